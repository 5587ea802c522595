"""What OLM refuses in a bundle. Where OLM has a message for it, that is used, since users search for it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_opregress.checks.unserved import unserved_hint
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object, dig, entries, is_true, maps, title_of
from pytest_opregress.kube.resources import CRDS, is_built_in
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.groups import ALL, MULTI, OWN, SINGLE, Group
from pytest_opregress.olm.serving import CONFIGURATIONS
from pytest_opregress.results.findings import Cause, Finding

SUPPORTED_KINDS = (
    *(CRD, "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("ConfigMap", "Secret", "Service", "PodDisruptionBudget", "PriorityClass", "NetworkPolicy"),
    *("PrometheusRule", "ServiceMonitor", "VerticalPodAutoscaler"),
    *("ConsoleYAMLSample", "ConsoleQuickStart", "ConsoleCLIDownload", "ConsoleLink", "ConsolePlugin"),
)
_NO_CRD, _NO_VERSION = "CRD is not present", "CRD version not served"
_CRD_HINTS = {
    ("owned", _NO_CRD): "ship the CRD in the bundle, or take it out of the CSV",
    ("owned", _NO_VERSION): "serve that version in the bundle's CRD, or take it out of the CSV",
    ("required", _NO_CRD): "install what provides it in an earlier step, or set `missingCRDs: stub`",
    ("required", _NO_VERSION): "require a version that the CRD serves, or install a CRD that has this one",
}
_SEMANTIC = re.compile(r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?")
_VERSION = re.compile(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})([-+].*)?")


class OlmRefusal(NamedTuple):
    """The reason is one that a CSV's status can have. The reason is empty for what stops the InstallPlan."""

    reason: str
    message: str
    hint: str = ""

    @property
    def phase(self) -> str:
        """OLM keeps trying what is pending."""
        return "Pending" if self.reason in ("RequirementsNotMet", "OperatorConditionNotUpgradeable") else "Failed"

    def finding(self, csv: Object) -> Finding:
        title, text = title_of(csv), f"{self.reason}: {self.message}" if self.reason else self.message
        return Finding(Cause.REJECTED, title, text, (), self.hint, title, signature=frozenset([text]))


def of_kinds(shipped: list[Object]) -> Iterator[OlmRefusal]:
    for obj in shipped:
        if obj["kind"] not in SUPPORTED_KINDS:
            message = f"{title_of(obj)}: a bundle cannot hold a {obj['kind']}"
            hint = "take it out of the bundle, and have the operator create it"
            yield OlmRefusal("UnsupportedResource", message, hint)


def of_own_version(bundle: Bundle) -> Iterator[OlmRefusal]:
    """The schema takes any text, but OLM cannot read a CSV whose version is not a semantic one."""
    if isinstance(version := dig(bundle.csv, "spec", "version"), str) and not _SEMANTIC.fullmatch(version):
        yield OlmRefusal("", f"spec.version {version!r} is no semantic version", "write it like 1.2.0")


def of_strategy(bundle: Bundle) -> Iterator[OlmRefusal]:
    if (strategy := dig(bundle.csv, "spec", "install", "strategy")) not in (None, "deployment"):
        yield OlmRefusal("InvalidInstallStrategy", f"unrecognized install strategy {strategy!r}", "write `deployment`")
    names = [entry.get("name") for entry in bundle.deployments]
    for item in bundle.api_services("owned") + bundle.webhooks:
        if (name := item.get("deploymentName")) not in names:
            message = f"{item.get('generateName') or item.get('name')} names the deployment {name}"
            hint = f"set its deploymentName to one of {', '.join(map(str, names))}"
            yield OlmRefusal("DeploymentNotFound", message, hint)


def of_modes(bundle: Bundle, group: Group) -> Iterator[OlmRefusal]:
    listed = [str(mode.get("type")) for mode in maps(bundle.csv, "spec", "installModes")]
    if len(listed) != len(set(listed)):
        yield OlmRefusal("InvalidInstallModes", "InstallMode list contains duplicates", "list each mode once")
    if group.selects_nothing:
        message = "no targetNamespaces are matched operatorgroups namespace selection"
        yield OlmRefusal("NoTargetNamespaces", message, f"label a namespace for operatorgroup/{group.name} first")
        return
    watched = {ALL: "all namespaces", OWN: "own namespace", SINGLE: "one namespace"}
    needed = [group.mode, *([OWN] if group.namespace in group.targets else [])]
    if mode := next((mode for mode in needed if mode not in bundle.modes), None):
        what = f"{len(group.targets)} namespaces" if mode == MULTI else watched[mode]
        yield OlmRefusal(
            "UnsupportedOperatorGroup",
            f"{mode} InstallModeType not supported, cannot configure to watch {what}",
            f"its spec.installModes supports {', '.join(sorted(bundle.modes)) or 'no mode'}",
        )


def of_version(bundle: Bundle, server_version: str) -> Iterator[OlmRefusal]:
    if not (asked := dig(bundle.csv, "spec", "minKubeVersion")):
        return
    if not (least := _numbers(str(asked))):
        message = f"CSV version parsing error: minKubeVersion ({asked})"
        yield OlmRefusal("RequirementsNotMet", message, "write all three numbers, like 1.29.0")
    elif (actual := _numbers(server_version)) and least > actual:
        versions = f"minKubeVersion ({asked}) > server version ({'.'.join(map(str, actual))})"
        yield OlmRefusal("RequirementsNotMet", f"CSV version requirement not met: {versions}")


def of_webhooks(bundle: Bundle) -> Iterator[OlmRefusal]:
    seen = []
    for hook in bundle.webhooks:
        name = hook.get("generateName")
        faults = ["CSV contains repeated WebhookDescription name"] if name in seen else []
        seen.append(name)
        faults += filter(None, map(_forbidden, maps(hook, "rules")))
        if hook.get("type") == "ConversionWebhook":
            faults += _conversion_faults(bundle, entries(hook, "conversionCRDs"))
        yield from (OlmRefusal("InvalidWebhookDescription", f"{name}: {fault}") for fault in dict.fromkeys(faults))


def of_requirements(client: KubeClient, bundle: Bundle) -> Iterator[OlmRefusal]:
    for relation in ("owned", "required"):
        for item in bundle.crds(relation):
            if fault := _fault_of(client.api.get(CRDS, None, str(item.get("name"))), item.get("version")):
                message = f"{relation} {item.get('name')} {item.get('version')}: {fault}"
                yield OlmRefusal("RequirementsNotMet", message, _CRD_HINTS.get((relation, fault), ""))
    yield from _of_apis(client, [*bundle.api_services("required"), *maps(bundle.csv, "spec", "nativeAPIs")])
    yield from of_dependencies(client, bundle)


def of_dependencies(client: KubeClient, bundle: Bundle) -> Iterator[OlmRefusal]:
    """A catalog resolves these, so not even a real OLM checks them for a CSV that came without one."""
    return _of_apis(client, [item.get("value") for item in bundle.dependencies() if item.get("type") == "olm.gvk"])


def _of_apis(client: KubeClient, apis: list[Any]) -> Iterator[OlmRefusal]:
    for api in apis:
        api_version = "/".join(str(part) for part in (dig(api, "group"), dig(api, "version")) if part)
        if not client.discovery.find(api_version, kind := str(dig(api, "kind"))):
            message = f"the API {api_version} {kind} does not exist"
            hint = "install what provides it in an earlier step"
            if is_built_in(api_version):
                hint = unserved_hint(client.discovery.resources(), api_version, kind)
            yield OlmRefusal("RequirementsNotMet", message, hint)


def _fault_of(crd: Object | None, version: object) -> str | None:
    if crd is None:
        return _NO_CRD
    if not any(item["name"] == version and item["served"] for item in maps(crd, "spec", "versions")):
        return _NO_VERSION
    return None if is_true(crd, "Established") and is_true(crd, "NamesAccepted") else "CRD is not established"


def upgrade_hold(condition: Object) -> str | None:
    """Why OLM would not upgrade. OLM copies the spec's conditions over those of the status, and an override wins."""
    for path in (("spec", "overrides"), ("spec", "conditions"), ("status", "conditions")):
        for item in maps(condition, *path):
            if item.get("type") == "Upgradeable":
                is_held = item.get("status") != "True" if "overrides" in path else item.get("status") == "False"
                return f"the operator is not upgradeable: {item.get('message') or ''}" if is_held else None
    return None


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
