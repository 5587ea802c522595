"""The rules by which Kubernetes' node lifecycle controller derives a node's taints and labels."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.objects import Object, condition, dig, is_true, labels_of, maps

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
NO_NETWORK = "node.kubernetes.io/network-unavailable"
CORDONED = "node.kubernetes.io/unschedulable"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
PRESSURES = {
    "node.kubernetes.io/memory-pressure": "MemoryPressure",
    "node.kubernetes.io/disk-pressure": "DiskPressure",
    "node.kubernetes.io/pid-pressure": "PIDPressure",
}
# The key of each taint that comes from a node's status, with the type and status of its condition.
CONDITIONS = {
    NOT_READY: ("Ready", "False"),
    UNREACHABLE: ("Ready", "Unknown"),
    NO_NETWORK: ("NetworkUnavailable", "True"),
    **{key: (kind, "True") for key, kind in PRESSURES.items()},
}
CONDITION_TAINTS = frozenset([*CONDITIONS, CORDONED])
DOWN = frozenset([NOT_READY, UNREACHABLE])
# Only a kubelet that answers can report these.
NEED_AN_ANSWER = frozenset([NOT_READY, *PRESSURES])
BETA_LABELS = {f"beta.kubernetes.io/{name}": f"kubernetes.io/{name}" for name in ("os", "arch")}
_NOT_COUNTED = "node.kubernetes.io/exclude-disruption"


def taints_of(node: Object) -> list[Taint]:
    return list(map(Taint.from_api, maps(node, "spec", "taints")))


def conditions_named(taints: Iterable[Taint]) -> frozenset[str]:
    return CONDITION_TAINTS & {taint.key for taint in taints}


def conditions_of(node: Object) -> frozenset[str]:
    """The keys of the taints that the node's status and cordon call for."""
    keys = {key for key, (kind, status) in CONDITIONS.items() if condition(node, kind).get("status") == status}
    if dig(node, "spec", "unschedulable"):
        keys.add(CORDONED)
    return frozenset(keys)


def is_silent(node: Object) -> bool:
    return condition(node, "Ready").get("status") == "Unknown"


def is_derived(taint: Taint) -> bool:
    """Whether the controller adds and removes this taint, whatever anyone else writes."""
    if taint.effect == "NoExecute":
        return taint.key in DOWN
    return taint.effect == "NoSchedule" and taint.key in CONDITION_TAINTS


def is_derived_eviction(taint: Taint) -> bool:
    return taint.effect == "NoExecute" and is_derived(taint)


def are_all_down(nodes: Iterable[Object]) -> bool:
    """With no node Ready, the controller suspects its own network, and takes its NoExecute taints off."""
    counted = [node for node in nodes if _NOT_COUNTED not in labels_of(node)]
    return bool(counted) and not any(is_true(node, "Ready") for node in counted)


def derived_taints(conditions: Collection[str], evicts: bool) -> set[Taint]:
    evicting = {Taint(key, "", "NoExecute") for key in conditions if evicts and key in DOWN}
    return {Taint(key, "", "NoSchedule") for key in conditions} | evicting


def has_derived_taints(node: Object, evicts: bool) -> bool:
    """Whether the controller has nothing left to do to the node's taints. It ignores their values."""
    present = {Taint(taint.key, "", taint.effect) for taint in taints_of(node) if is_derived(taint)}
    return present == derived_taints(conditions_of(node), evicts)


def refuse_contradiction(taints: list[Taint]) -> list[Taint]:
    keys = conditions_named(taints)
    if UNREACHABLE in keys and (others := keys & NEED_AN_ANSWER):
        raise ValueError(f"a node that is unreachable cannot also report {min(others)}: keep one of the two")
    return taints


def overwritten_labels(labels: Mapping[str, str], asked: Collection[str]) -> Iterator[str]:
    """A reason for each label in `asked` that Kubernetes would overwrite once it is set or removed."""
    for beta, stable in BETA_LABELS.items():
        if beta in asked and stable in labels and labels.get(beta) != labels[stable]:
            yield f"Kubernetes copies the label {stable} to {beta}: change or remove both"
