"""The `cluster` block and the steps, as requirements. What a test leaves unsaid, it does not require."""

import re
from collections.abc import Iterator, Sequence

from pytest_opregress.backends.existing.node_groups import Difference
from pytest_opregress.backends.interface import ClusterUnfit, LeaseRequest
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, dig
from pytest_opregress.kube.resources import PODS
from pytest_opregress.kube.volumes import DEFAULT_MARKS, STORAGE_CLASSES, is_default_class
from pytest_opregress.scenario.steps import ChangeNodes

MOST_SHOWN = 20
NEEDS_CONSENT = "changes nodes, which others use too: add --cluster-allow-disruption"
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def require(differences: Sequence[Difference]) -> None:
    if differences:
        lines = ["the cluster does not fit:", *(f"  {item.text}" for item in differences[:MOST_SHOWN])]
        lines += [f"  and {len(differences) - MOST_SHOWN} more"] if len(differences) > MOST_SHOWN else []
        if commands := [f"  {item.command}" for item in differences if item.command]:
            is_all = len(commands) == len(differences)
            lines += ["to make it fit:" if is_all else "to mend what commands can:", *commands]
        raise ClusterUnfit("\n".join(lines))


def why_impossible(step: ChangeNodes) -> str | None:
    """In words that follow "a step"."""
    return (reason := "adds nodes" if step.add else step.disruption) and f"{reason}, which takes simulated ones"


def of_steps(request: LeaseRequest, allows_disruption: bool) -> Iterator[Difference]:
    for step in request.steps:
        if step.nodes and (reason := why_impossible(step.nodes)):
            yield Difference(f"the step `{step}` {reason}")
        elif (step.nodes or step.drain) and not allows_disruption:
            yield Difference(f"the step `{step}` {NEEDS_CONSENT}")


def of_components(client: KubeClient, request: LeaseRequest) -> Iterator[Difference]:
    cluster = request.cluster
    for api_version in request.platform.required_apis:
        if not client.discovery.served_by(api_version):
            yield Difference(f"it does not serve {api_version}, which the profile {cluster.profile} needs")
    if "cert-manager" in cluster.addons and not client.discovery.served_by("cert-manager.io/v1"):
        yield Difference("it does not serve cert-manager.io/v1: install cert-manager")
    if "storage" in cluster.addons and not any(map(is_default_class, client.api.items(STORAGE_CLASSES))):
        yield Difference(
            "it has no default StorageClass", f"kubectl annotate storageclass NAME {DEFAULT_MARKS[0]}=true"
        )
    for plugin in cluster.admission:
        yield Difference(f"the settings of its admission plugin {plugin} can be neither read nor set")


def of_admission(client: KubeClient, request: LeaseRequest, namespace: str) -> Iterator[Difference]:
    cluster = request.cluster
    if (wanted := cluster.default_node_selector) and (actual := injected_labels(client, namespace)) != wanted:
        command = request.platform.selector_command(client, format_pairs(wanted))
        text = f"a new pod gets the node selector {format_pairs(actual) or '(none)'}, not {format_pairs(wanted)}"
        remedy = "" if command else ": set clusterDefaultNodeSelector, of the API server's PodNodeSelector plugin"
        yield Difference(text + remedy, command or "")
    if cluster.pod_security and (level := _enforced_level(client, namespace)) != cluster.pod_security:
        name, label = request.namespace, f"pod-security.kubernetes.io/enforce={cluster.pod_security}"
        yield Difference(
            f"Pod Security enforces {level}, not {cluster.pod_security}",
            f"kubectl create namespace {name}; kubectl label namespace {name} {label} --overwrite",
        )


def injected_labels(client: KubeClient, namespace: str) -> dict[str, str]:
    try:
        return dig(_dry_run(client, namespace, _RESTRICTED), "spec", "nodeSelector") or {}
    except Refused as error:
        raise HarnessError(f"cannot tell the default node selector of namespace {namespace}: {error}") from None


def _enforced_level(client: KubeClient, namespace: str) -> str:
    """A refusal names the level. The milder pod comes first, since other admission may refuse the privileged one."""
    for security in ({}, {"privileged": True}):
        try:
            _dry_run(client, namespace, security)
        except Refused as error:
            found = re.search(r'violates PodSecurity "(\w+)', error.message)
            return found[1] if found else f"a level that cannot be told ({error.message})"
    return "privileged"


def _dry_run(client: KubeClient, namespace: str, security: Object) -> Object:
    """Its pod has what a quota may demand."""
    resources = {"limits": {"cpu": "100m", "memory": "64Mi"}}
    container = {
        "name": "a",
        "image": "opregress.test/never-pulled:1",
        "securityContext": security,
        "resources": resources,
    }
    pod = {"metadata": {"generateName": "opregress-", "namespace": namespace}, "spec": {"containers": [container]}}
    return client.api.create(PODS, pod, dryRun="All")
