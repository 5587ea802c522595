"""Which nodes would take a pod, by its selector, required node affinity and tolerations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object, dig, labels_of, maps, name_of
from pytest_opregress.scenario.labels import Requirement, Taint

# These pass with time, so a pod that only they keep away is not pinned.
PASSING_TAINTS = tuple(
    f"node.kubernetes.io/{name}"
    for name in (
        *("not-ready", "unreachable", "unschedulable"),
        *("disk-pressure", "memory-pressure", "pid-pressure", "network-unavailable"),
    )
)
REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


@dataclass(frozen=True)
class Obstacle:
    text: str
    label: str | None = None  # the node selector's key that is at fault
    taint: Taint | None = None


def obstacles(spec: Object, node: Object) -> list[Obstacle]:
    """Everything that keeps a pod with this spec off the node."""
    return [*selection_obstacles(spec, node), *taint_obstacles(spec, node)]


def selection_obstacles(spec: Object, node: Object) -> Iterator[Obstacle]:
    labels = labels_of(node)
    for key, wanted in (spec.get("nodeSelector") or {}).items():
        if labels.get(key) != wanted:
            yield Obstacle(_label_fault(key, wanted, labels), label=key)
    if (required := dig(spec, *REQUIRED_AFFINITY)) is not None:
        unmet = [_unmet(term, node) for term in maps(required, "nodeSelectorTerms")]
        if all(unmet):
            yield Obstacle("fails node affinity " + " or ".join(",".join(term) for term in unmet))


def taint_obstacles(spec: Object, node: Object) -> Iterator[Obstacle]:
    for taint in map(Taint.from_api, maps(node, "spec", "taints")):
        repels = taint.effect != "PreferNoSchedule" and taint.key not in PASSING_TAINTS
        if repels and not any(_tolerates(toleration, taint) for toleration in maps(spec, "tolerations")):
            yield Obstacle(f"has untolerated taint {taint}", taint=taint)


def would_take(spec: Object, node: Object) -> bool:
    """A `nodeName` in the spec counts as its author's choice: leave it out for a pod that was scheduled."""
    if spec.get("nodeName"):
        return bool(spec["nodeName"] == name_of(node))
    return not any(selection_obstacles(spec, node)) and not any(taint_obstacles(spec, node))


def _label_fault(key: str, wanted: str, labels: Mapping[str, str]) -> str:
    if key in labels and key != "kubernetes.io/hostname":
        return f'has label {key}="{labels[key]}", not "{wanted}"'
    return f"lacks label {key}" + (f"={wanted}" if wanted else "")


def _unmet(term: Object, node: Object) -> list[str]:
    checks = [(Requirement.from_api(item), labels_of(node)) for item in maps(term, "matchExpressions")]
    checks += [(Requirement.from_api(item), {"metadata.name": name_of(node)}) for item in maps(term, "matchFields")]
    if not checks:
        return ["(an empty term)"]
    return [str(requirement) for requirement, values in checks if not requirement.matches(values)]


def _tolerates(toleration: Object, taint: Taint) -> bool:
    return (
        toleration.get("effect") in (None, "", taint.effect)
        and toleration.get("key") in (None, "", taint.key)
        and (toleration.get("operator") == "Exists" or (toleration.get("value") or "") == taint.value)
    )
