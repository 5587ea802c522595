"""Matches the node groups of a `cluster` block to real nodes. It reads no cluster."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_opregress.cluster.platform import Platform
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.node_conditions import CORDONED, is_derived, is_derived_eviction, taints_of
from pytest_opregress.kube.objects import Object, dig, labels_of, name_of
from pytest_opregress.kube.quantities import quantity
from pytest_opregress.scenario.cluster import NodeGroup

_ROLES = {role: NodeGroup.model_construct(name=role, role=role) for role in ("control-plane", "worker")}
_OS, _ARCH = "kubernetes.io/os", "kubernetes.io/arch"


class Difference(NamedTuple):
    text: str
    command: str = ""  # what would mend it, if anything can


@dataclass(frozen=True)
class Match:
    groups: dict[str, str]  # by node
    differences: list[Difference]


def by_role(nodes: Sequence[Object], platform: Platform) -> Match:
    """For a test that asks for no nodes, whose groups are then named after the roles."""
    return Match({name_of(node): _role_of(node, platform) for node in nodes}, [])


def match(groups: Sequence[NodeGroup], nodes: Sequence[Object], platform: Platform) -> Match:
    """A group needs at least its `count`. Every node must fit some group, since any could take a pod."""
    wanted = [group for group in groups if group.count]
    # A label by which groups differ must be absent where it is not asked for.
    telling = {key for group in (*groups, *_ROLES.values()) for key in platform.node_defaults(group)[0] | group.labels}
    pairs = sorted(
        ((node, group, _differences(node, group, telling, platform)) for node in nodes for group in wanted),
        key=lambda pair: (
            bool(pair[2]) and _role_of(pair[0], platform) != pair[1].role,
            len(pair[2]),
            name_of(pair[0]),
        ),
    )
    chosen: dict[str, tuple[str, list[Difference]]] = {}
    sizes: Counter[str] = Counter()
    for is_filling in (True, False):
        for node, group, differences in pairs:
            if name_of(node) not in chosen and (sizes[group.name] < group.count or not is_filling):
                chosen[name_of(node)] = group.name, differences
                sizes[group.name] += 1
    found = [
        Difference(f"the group {group.name} needs {group.count} nodes, and only {sizes[group.name]} are left for it")
        for group in wanted
        if sizes[group.name] < group.count
    ]
    if sum(group.count for group in wanted) == 1 < len(nodes):
        found.append(Difference(f"the test is about a single node, and the cluster has {len(nodes)}"))
    found += [difference for name in sorted(chosen) for difference in chosen[name][1]]
    return Match({name: group for name, (group, _) in chosen.items()}, found)


def _role_of(node: Object, platform: Platform) -> str:
    marks = platform.node_defaults(_ROLES["control-plane"])[0]
    return "control-plane" if marks.keys() & labels_of(node).keys() else "worker"


def _differences(node: Object, group: NodeGroup, telling: set[str], platform: Platform) -> list[Difference]:
    name, labels, found = name_of(node), labels_of(node), []

    def differs(text: str, *words: str) -> None:
        found.append(
            Difference(
                f"node {name}, as one of {group.name}, {text}", (words and shlex.join(["kubectl", *words])) or ""
            )
        )

    defaults, default_taints = platform.node_defaults(group)
    machine = {_OS: group.os, **({_ARCH: group.arch} if group.arch else {})}
    absent = dict.fromkeys(
        key for key in sorted(telling) if not key.startswith(("kubernetes.io/", "beta.kubernetes.io/"))
    )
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
