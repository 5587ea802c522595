"""What OLM refuses in a bundle. Where OLM has a message for it, that is used, since users search for it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_opregress.kube.objects import Object, dig, entries, maps, name_of, title_of
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.groups import ALL, MULTI, OWN, SINGLE, Group
from pytest_opregress.olm.serving import CONFIGURATIONS

SUPPORTED_KINDS = (
    *(CRD, "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("ConfigMap", "Secret", "Service", "PodDisruptionBudget", "PriorityClass", "NetworkPolicy"),
    *("PrometheusRule", "ServiceMonitor", "PodMonitor", "VerticalPodAutoscaler"),
    *("ConsoleYAMLSample", "ConsoleQuickStart", "ConsoleCLIDownload", "ConsoleLink", "ConsolePlugin"),
)
_VERSION = re.compile(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})([-+].*)?")


class OlmRefusal(NamedTuple):
    message: str
    hint: str = ""


def of_kinds(shipped: list[Object]) -> Iterator[OlmRefusal]:
    for obj in shipped:
        if obj["kind"] not in SUPPORTED_KINDS:
            message = f"UnsupportedResource: {title_of(obj)}: a bundle cannot hold a {obj['kind']}"
            yield OlmRefusal(message, "take it out of the bundle, and have the operator create it")


def of_strategy(bundle: Bundle) -> Iterator[OlmRefusal]:
    if (strategy := dig(bundle.csv, "spec", "install", "strategy")) not in (None, "deployment"):
        yield OlmRefusal(f"InvalidInstallStrategy: unrecognized install strategy {strategy!r}", "write `deployment`")
    names = [entry.get("name") for entry in bundle.deployments]
    for item in bundle.api_services("owned") + bundle.webhooks:
        if (name := item.get("deploymentName")) not in names:
            message = f"DeploymentNotFound: {item.get('generateName') or item.get('name')} names the deployment {name}"
            yield OlmRefusal(message, f"set its deploymentName to one of {', '.join(map(str, names))}")


def of_modes(bundle: Bundle, group: Group) -> Iterator[OlmRefusal]:
    listed = [str(mode.get("type")) for mode in maps(bundle.csv, "spec", "installModes")]
    if len(listed) != len(set(listed)):
        yield OlmRefusal("InvalidInstallModes: InstallMode list contains duplicates", "list each mode once")
    watched = {ALL: "all namespaces", OWN: "own namespace", SINGLE: "one namespace"}
    needed = [group.mode, *([OWN] if group.namespace in group.targets else [])]
    if mode := next((mode for mode in needed if mode not in bundle.modes), None):
        what = f"{len(group.targets)} namespaces" if mode == MULTI else watched[mode]
        yield OlmRefusal(
            f"UnsupportedOperatorGroup: {mode} InstallModeType not supported, cannot configure to watch {what}",
            f"its spec.installModes supports {', '.join(sorted(bundle.modes)) or 'no mode'}",
        )


def of_version(bundle: Bundle, server_version: str) -> Iterator[OlmRefusal]:
    if not (asked := dig(bundle.csv, "spec", "minKubeVersion")):
        return
    if not (least := _numbers(str(asked))):
        message = f"RequirementsNotMet: CSV version parsing error: minKubeVersion ({asked})"
        yield OlmRefusal(message, "write all three numbers, like 1.29.0")
    elif (actual := _numbers(server_version)) and least > actual:
        versions = f"minKubeVersion ({asked}) > server version ({'.'.join(map(str, actual))})"
        yield OlmRefusal(f"RequirementsNotMet: CSV version requirement not met: {versions}")


def of_webhooks(bundle: Bundle) -> Iterator[OlmRefusal]:
    seen = []
    for hook in bundle.webhooks:
        name = hook.get("generateName")
        faults = ["CSV contains repeated WebhookDescription name"] if name in seen else []
        seen.append(name)
        faults += filter(None, map(_forbidden, maps(hook, "rules")))
        if hook.get("type") == "ConversionWebhook":
            faults += _conversion_faults(bundle, entries(hook, "conversionCRDs"))
        elif str(hook.get("type")) not in CONFIGURATIONS:
            faults.append(f"its type must be {', '.join(CONFIGURATIONS)} or ConversionWebhook")
        yield from (OlmRefusal(f"InvalidWebhookDescription: {name}: {fault}") for fault in dict.fromkeys(faults))


def of_stored_versions(present: Object, crd: Object) -> Iterator[OlmRefusal]:
    kept = [version.get("name") for version in maps(crd, "spec", "versions")] or [dig(crd, "spec", "version")]
    for version in entries(present, "status", "storedVersions"):
        if version not in kept:
            yield OlmRefusal(
                f'risk of data loss updating "{name_of(crd)}": new CRD removes version {version} '
                "that is listed as a stored version on the existing CRD",
                "keep the version, with `served: false`, until a release has migrated its objects",
            )


def _numbers(version: str) -> tuple[int, ...]:
    match = _VERSION.fullmatch(version)
    return tuple(map(int, match.groups()[:3])) if match else ()


def _forbidden(rule: Object) -> str | None:
    groups, resources = entries(rule, "apiGroups"), set(entries(rule, "resources"))
    if "*" in groups:
        return "webhook rules cannot include all groups"
    if "operators.coreos.com" in groups:
        return "webhook rules cannot include the OLM group"
    # OLM looks for the kinds here, so it lets their plurals through.
    if "admissionregistration.k8s.io" in groups and resources & {"*", *CONFIGURATIONS.values()}:
        return "webhook rules cannot include MutatingWebhookConfiguration or ValidatingWebhookConfiguration resources"
    return None


def _conversion_faults(bundle: Bundle, crds: list[str]) -> Iterator[str]:
    if bundle.modes != {ALL}:
        yield "CSVs with conversion webhooks must support only AllNamespaces"
    if not crds:
        yield "conversion webhook must have at least one CRD specified"
    yield from (f"csv {bundle.name} does not own CRD {name}" for name in crds if name not in bundle.owned_crd_names)
