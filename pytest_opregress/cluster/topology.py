"""The nodes that a `cluster` block asks for, and what a `nodes` step asks of one of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_opregress.cluster.platform import Platform
from pytest_opregress.kube.labels import HOSTNAME_LABEL, Taint
from pytest_opregress.kube.node_conditions import (
    CORDONED,
    DOWN,
    NEED_AN_ANSWER,
    UNREACHABLE,
    conditions_named,
    conditions_of,
    is_derived,
    is_derived_eviction,
    overwritten_labels,
    taints_of,
)
from pytest_opregress.kube.objects import Object, labels_of, name_of
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes

GROUP_ANNOTATION = "opregress.test/group"
DEFAULT_ARCH = "amd64"
DEFAULT_CAPACITY = {"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi"}


@dataclass(frozen=True)
class PlannedNode:
    """A node as the test asks for it. The backend makes it real or simulates it."""

    name: str
    group: NodeGroup
    arch: str
    labels: dict[str, str]
    taints: list[Taint]

    @property
    def capacity(self) -> dict[str, str]:
        return DEFAULT_CAPACITY | self.group.capacity


def plan_nodes(spec: ClusterSpec, platform: Platform, native_arch: str = DEFAULT_ARCH) -> list[PlannedNode]:
    return [node for group in spec.nodes for node in plan_group(group, platform, native_arch)]


def plan_group(group: NodeGroup, platform: Platform, native_arch: str = DEFAULT_ARCH) -> list[PlannedNode]:
    return [_plan_node(name, group, platform, group.arch or native_arch) for name in group.node_names]


def _plan_node(name: str, group: NodeGroup, platform: Platform, arch: str) -> PlannedNode:
    roles, taints = platform.node_defaults(group)
    labels = {
        HOSTNAME_LABEL: name,
        "kubernetes.io/os": group.os,
        "kubernetes.io/arch": arch,
        # The node lifecycle controller makes these follow the two above.
        "beta.kubernetes.io/os": group.labels.get("kubernetes.io/os") or group.os,
        "beta.kubernetes.io/arch": group.labels.get("kubernetes.io/arch") or arch,
        **roles,
        **group.labels,
    }
    kept = {key: value for key, value in labels.items() if value is not None}
    return PlannedNode(name, group, arch, kept, taints if group.taints is None else group.taints)


@dataclass(frozen=True)
class WantedNode:
    """What must be true of a node once it has been made or changed."""

    labels: Mapping[str, str | None]  # A label with the value None must be absent.
    taints: Sequence[Taint] | None  # None if the taints were left alone. Derived taints are not compared.
    conditions: frozenset[str]  # by the keys of their taints
    has_other_labels: bool = True

    @classmethod
    def planned(cls, node: PlannedNode) -> "WantedNode":
        removed = {key: None for key in node.group.labels if key not in node.labels}
        return cls(removed | node.labels, node.taints, conditions_named(node.taints), has_other_labels=False)

    def differences(self, node: Object) -> Iterator[str]:
        name, labels = name_of(node), labels_of(node)
        compared = set(self.labels) if self.has_other_labels else {*self.labels, *labels}
        for key in sorted(compared):
            if (wanted := self.labels.get(key)) != labels.get(key):
                has = f"has the label {key}={labels[key]}" if key in labels else f"lacks the label {key}={wanted}"
                yield f"{name} {has}"
        yield from (f"on {name}, {reason}" for reason in overwritten_labels(labels, self.labels))
        if self.taints is not None:
            yield from _compare(name, "the taint", _not_derived(taints_of(node)), _not_derived(self.taints))
        yield from _compare(name, "the condition of", conditions_of(node), self.conditions)


def _not_derived(taints: Collection[Taint]) -> set[str]:
    return {str(taint) for taint in taints if not is_derived(taint)}


def _compare(node: str, what: str, actual: Collection[str], wanted: Collection[str]) -> Iterator[str]:
    yield from (f"{node} has {what} {item}" for item in sorted(actual) if item not in wanted)
    yield from (f"{node} lacks {what} {item}" for item in sorted(wanted) if item not in actual)


def wanted_after(step: ChangeNodes, node: Object, declared: Collection[Taint]) -> WantedNode:
    """Return what must be true of the node after the step. `declared` are the condition taints of an earlier `taints`.

    A new `taints` list ends those conditions, but does not undo an earlier `cordon: true` or `ready: false`.
    """
    conditions, taints = conditions_of(node), step.taints
    if step.taints is not None:
        kept = (conditions & {CORDONED, UNREACHABLE}) - conditions_named(declared)
        asked = conditions_named(step.taints)
        conditions = asked | (kept - {UNREACHABLE} if asked & NEED_AN_ANSWER else kept)
    if step.cordon is not None:
        conditions = conditions | {CORDONED} if step.cordon else conditions - {CORDONED}
    if step.ready is not None:
        conditions = conditions - DOWN if step.ready else (conditions - NEED_AN_ANSWER) | {UNREACHABLE}
    ended = conditions_of(node) - conditions
    if taints is None and any(taint.key in ended and not is_derived(taint) for taint in taints_of(node)):
        taints = [taint for taint in taints_of(node) if taint.key not in ended]
    return WantedNode(step.labels, taints, conditions)


def taints_to_write(wanted: WantedNode, present: list[Object]) -> list[Object]:
    """Return the node's new taints. Derived ones that stay are unchanged, since a new NoExecute restarts its timers.

    No derived NoExecute taint is added: the controller takes those off a node when it first sees the node.
    """
    asked = [taint for taint in wanted.taints or () if not is_derived_eviction(taint)]
    places = {(taint.key, taint.effect) for taint in asked}
    staying = [
        item
        for item in present
        if is_derived(taint := Taint.from_api(item))
        and taint.key in wanted.conditions
        and (taint.key, taint.effect) not in places
    ]
    return [*(taint.to_api() for taint in asked), *staying]
