"""The `cluster` block and the steps, as requirements. What a test leaves unsaid, it does not require."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_opregress.backends.interface import ClusterRequest, ClusterUnfit
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.labels import Taint, format_pairs
from pytest_opregress.kube.node_conditions import CORDONED, is_derived, is_derived_eviction, taints_of
from pytest_opregress.kube.objects import Object, dig, labels_of, name_of
from pytest_opregress.kube.placement import quantity
from pytest_opregress.kube.resources import PODS
from pytest_opregress.kube.volumes import DEFAULT_MARKS, STORAGE_CLASSES, is_default_class
from pytest_opregress.scenario.cluster import NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes

MOST_SHOWN = 20
NEEDS_CONSENT = "changes nodes, which others use too: add --cluster-allow-disruption"
_RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_ROLES = {role: NodeGroup.model_construct(name=role, role=role) for role in ("control-plane", "worker")}
_OS, _ARCH = "kubernetes.io/os", "kubernetes.io/arch"


class UnmetRequirement(NamedTuple):
    text: str
    command: str = ""  # what would mend it, if anything can


def require(differences: Sequence[UnmetRequirement]) -> None:
    if differences:
        lines = ["the cluster does not fit:", *(f"  {item.text}" for item in differences[:MOST_SHOWN])]
        if len(differences) > MOST_SHOWN:
            lines.append(f"  and {len(differences) - MOST_SHOWN} more")
        if commands := [f"  {item.command}" for item in differences if item.command]:
            is_all = len(commands) == len(differences)
            lines += ["to make it fit:" if is_all else "to mend what commands can:", *commands]
        raise ClusterUnfit("\n".join(lines))


def why_impossible(step: ChangeNodes) -> str | None:
    """Why real nodes cannot do the step, in words that follow "a step". None if they can."""
    reason = "adds nodes" if step.add else step.disruption
    return f"{reason}, which takes simulated ones" if reason else None


def of_steps(request: ClusterRequest, allows_disruption: bool) -> Iterator[UnmetRequirement]:
    for step in request.steps:
        if step.nodes and (reason := why_impossible(step.nodes)):
            yield UnmetRequirement(f"the step `{step}` {reason}")
        elif step.interrupt:
            yield UnmetRequirement(f"the step `{step}` works only on the embedded backend")
        elif (step.nodes or step.drain) and not allows_disruption:
            yield UnmetRequirement(f"the step `{step}` {NEEDS_CONSENT}")


def of_components(client: KubeClient, request: ClusterRequest) -> Iterator[UnmetRequirement]:
    cluster = request.cluster
    for api_version in request.platform.required_apis:
        if not client.discovery.served_by(api_version):
            yield UnmetRequirement(f"it does not serve {api_version}, which the profile {cluster.profile} needs")
    if "cert-manager" in cluster.addons and not client.discovery.served_by("cert-manager.io/v1"):
        yield UnmetRequirement("it does not serve cert-manager.io/v1: install cert-manager")
    needs_storage = {"storage", "network-storage"} & set(cluster.addons)
    if needs_storage and not any(map(is_default_class, client.api.items(STORAGE_CLASSES))):
        yield UnmetRequirement(
            "it has no default StorageClass", f"kubectl annotate storageclass NAME {DEFAULT_MARKS[0]}=true"
        )
    if "mutating-policy" in cluster.addons:
        yield UnmetRequirement("the add-on mutating-policy would change objects that are not the test's")
    for api_version in cluster.apis:
        if not client.discovery.served_by(api_version):
            yield UnmetRequirement(f"it does not serve {api_version}")
    for gate in cluster.feature_gates:
        yield UnmetRequirement(f"its feature gate {gate} can be neither read nor set")
    if "dns_domain" in cluster.model_fields_set:
        yield UnmetRequirement("its DNS domain can be neither read nor set")
    for plugin in cluster.admission:
        yield UnmetRequirement(f"the settings of its admission plugin {plugin} can be neither read nor set")


def of_admission(client: KubeClient, request: ClusterRequest, namespace: str) -> Iterator[UnmetRequirement]:
    cluster = request.cluster
    if (wanted := cluster.default_node_selector) and (actual := injected_labels(client, namespace)) != wanted:
        command = request.platform.selector_command(client, format_pairs(wanted))
        text = f"a new pod gets the node selector {format_pairs(actual) or '(none)'}, not {format_pairs(wanted)}"
        remedy = "" if command else ": set clusterDefaultNodeSelector, of the API server's PodNodeSelector plugin"
        yield UnmetRequirement(text + remedy, command or "")
    if cluster.pod_security and (level := _enforced_level(client, namespace)) != cluster.pod_security:
        name, label = request.namespace, f"pod-security.kubernetes.io/enforce={cluster.pod_security}"
        yield UnmetRequirement(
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
    """Try to create a pod. The pod has resource limits, since a quota may demand them."""
    resources = {"limits": {"cpu": "100m", "memory": "64Mi"}}
    image = "opregress.test/never-pulled:1"
    container = {"name": "a", "image": image, "securityContext": security, "resources": resources}
    pod = {"metadata": {"generateName": "opregress-", "namespace": namespace}, "spec": {"containers": [container]}}
    return client.api.create(PODS, pod, dryRun="All")


@dataclass(frozen=True)
class GroupMatch:
    groups: dict[str, str]  # the name of each node's group
    differences: list[UnmetRequirement]


def groups_by_role(nodes: Sequence[Object], platform: Platform) -> GroupMatch:
    """Group the nodes by their roles, for a test that asks for no nodes."""
    return GroupMatch({name_of(node): _role_of(node, platform) for node in nodes}, [])


def match_groups(groups: Sequence[NodeGroup], nodes: Sequence[Object], platform: Platform) -> GroupMatch:
    """A group needs at least its `count`. Every node must fit some group, since any could take a pod."""
    wanted = [group for group in groups if group.count]
    # A label by which groups differ must be absent where it is not asked for.
    all_groups = (*groups, *_ROLES.values())
    distinguishing = {key for group in all_groups for key in platform.node_defaults(group)[0] | group.labels}

    def best_fit_first(pair: tuple[Object, NodeGroup, list[UnmetRequirement]]) -> tuple[bool, int, str]:
        node, group, differences = pair
        return bool(differences) and _role_of(node, platform) != group.role, len(differences), name_of(node)

    pairs = [(node, group, _differences(node, group, distinguishing, platform)) for node in nodes for group in wanted]
    pairs.sort(key=best_fit_first)
    chosen: dict[str, tuple[str, list[UnmetRequirement]]] = {}
    sizes: Counter[str] = Counter()
    for is_filling in (True, False):
        for node, group, differences in pairs:
            if name_of(node) not in chosen and (sizes[group.name] < group.count or not is_filling):
                chosen[name_of(node)] = group.name, differences
                sizes[group.name] += 1
    found = []
    for group in wanted:
        if sizes[group.name] < group.count:
            text = f"the group {group.name} needs {group.count} nodes, and only {sizes[group.name]} are left for it"
            found.append(UnmetRequirement(text))
    if sum(group.count for group in wanted) == 1 and len(nodes) > 1:
        found.append(UnmetRequirement(f"the test is about a single node, and the cluster has {len(nodes)}"))
    found += [difference for name in sorted(chosen) for difference in chosen[name][1]]
    return GroupMatch({name: group for name, (group, _) in chosen.items()}, found)


def _role_of(node: Object, platform: Platform) -> str:
    marks = platform.node_defaults(_ROLES["control-plane"])[0]
    return "control-plane" if marks.keys() & labels_of(node).keys() else "worker"


def _differences(
    node: Object, group: NodeGroup, distinguishing: set[str], platform: Platform
) -> list[UnmetRequirement]:
    name, labels, found = name_of(node), labels_of(node), []

    def differs(text: str, *words: str) -> None:
        command = shlex.join(["kubectl", *words]) if words else ""
        found.append(UnmetRequirement(f"node {name}, as one of {group.name}, {text}", command))

    defaults, default_taints = platform.node_defaults(group)
    machine = {_OS: group.os, **({_ARCH: group.arch} if group.arch else {})}
    built_in = ("kubernetes.io/", "beta.kubernetes.io/")
    absent = {key: None for key in sorted(distinguishing) if not key.startswith(built_in)}
    for key, value in {**absent, **machine, **defaults, **group.labels}.items():
        if labels.get(key) == value:
            continue
        if key in (_OS, _ARCH):
            differs(f"has {key}={labels.get(key)}, not {value}")
        elif value is None:
            differs(f"has the label {key}", "label", "node", name, f"{key}-")
        else:
            differs(f"lacks the label {key}={value}", "label", "node", name, f"{key}={value}", "--overwrite")
    actual, asked = _compared(taints_of(node)), _compared(default_taints if group.taints is None else group.taints)
    for taint in sorted(actual - asked, key=str):
        if taint.effect != "PreferNoSchedule":
            differs(f"has the taint {taint}", *_taint_command(name, taint, adds=False))
    for taint in sorted(asked - actual, key=str):
        differs(f"lacks the taint {taint}", *_taint_command(name, taint, adds=True))
    for resource, amount in group.capacity.items():
        if quantity(has := dig(node, "status", "allocatable", resource) or "0") != quantity(amount):
            differs(f"has {has} of {resource}, not {amount}")
    return found


def _compared(taints: Sequence[Taint]) -> set[Taint]:
    return {taint for taint in taints if not is_derived_eviction(taint)}


def _taint_command(node: str, taint: Taint, adds: bool) -> list[str]:
    if taint.key == CORDONED:
        return ["cordon" if adds else "uncordon", node]
    return [] if is_derived(taint) else ["taint", "node", node, f"{taint}{'' if adds else '-'}"]
