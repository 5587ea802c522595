"""Which nodes would take a pod, and which resources and ports the pod needs there."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from pytest_opregress.kube.labels import HOSTNAME_LABEL, Requirement, Taint
from pytest_opregress.kube.node_conditions import CONDITION_TAINTS, CORDONED, DOWN, NO_NETWORK, PRESSURES, taints_of
from pytest_opregress.kube.objects import Object, controller_of, dig, is_sidecar, labels_of, maps, name_of

REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True)
class Obstacle:
    text: str
    label: str | None = None  # the node selector's key that is at fault
    taint: Taint | None = None


def obstacles(spec: Object, node: Object) -> list[Obstacle]:
    """Everything but a cordon that keeps a pod with this spec off the node."""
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
    for taint in taints_of(node):
        repels = taint.effect != "PreferNoSchedule" and taint.key != CORDONED
        if repels and not tolerates(spec, taint):
            yield Obstacle(f"has untolerated taint {taint}", taint=taint)


def seconds_until_eviction(spec: Object, node: Object) -> int | None:
    """How long the pod's tolerations let it stay under the node's NoExecute taints; None if there is no limit."""
    limits = []
    for taint in taints_of(node):
        if taint.effect == "NoExecute":  # The controller goes by the first toleration that matches.
            used = next((item for item in maps(spec, "tolerations") if _tolerates(item, taint)), None)
            if used is None:
                limits.append(0)
            elif "tolerationSeconds" in used:
                limits.append(used["tolerationSeconds"])
    return min(limits, default=None)


def would_take(spec: Object, node: Object) -> bool:
    """Whether the node would take the pod, ignoring its conditions: those pass with time, so they pin no pod.

    A `nodeName` in the spec counts as its author's choice: leave it out for a pod that was scheduled.
    """
    if spec.get("nodeName"):
        return bool(spec["nodeName"] == name_of(node))
    return not any(selection_obstacles(spec, node)) and all(
        obstacle.taint and obstacle.taint.key in CONDITION_TAINTS for obstacle in taint_obstacles(spec, node)
    )


def would_take_now(spec: Object, node: Object) -> bool:
    return would_take(spec, node) and (bool(spec.get("nodeName")) or not any(taint_obstacles(spec, node)))


def with_daemon_tolerations(spec: Object) -> Object:
    """The spec of a DaemonSet's template, with what its controller adds to each pod."""
    keys = [*PRESSURES, CORDONED]
    if spec.get("hostNetwork"):
        keys.append(NO_NETWORK)
    added = [{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in sorted(DOWN)]
    added += [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]
    return spec | {"tolerations": [*added, *maps(spec, "tolerations")]}


def _label_fault(key: str, wanted: str, labels: Mapping[str, str]) -> str:
    if key in labels and key != HOSTNAME_LABEL:
        return f'has label {key}="{labels[key]}", not "{wanted}"'
    return f"lacks label {key}" + (f"={wanted}" if wanted else "")


def _unmet(term: Object, node: Object) -> list[str]:
    checks = [(Requirement.from_api(item), labels_of(node)) for item in maps(term, "matchExpressions")]
    checks += [(Requirement.from_api(item), {"metadata.name": name_of(node)}) for item in maps(term, "matchFields")]
    if not checks:
        return ["(an empty term)"]
    return [str(requirement) for requirement, values in checks if not requirement.matches(values)]


def tolerates(spec: Object, taint: Taint) -> bool:
    return any(_tolerates(toleration, taint) for toleration in maps(spec, "tolerations"))


def _tolerates(toleration: Object, taint: Taint) -> bool:
    return (
        toleration.get("effect") in (None, "", taint.effect)
        and toleration.get("key") in (None, "", taint.key)
        and (toleration.get("operator") == "Exists" or (toleration.get("value") or "") == taint.value)
    )


def target_node(pod: Object) -> str | None:
    """The node that a pod is on, or that its DaemonSet made it for."""
    terms = maps(pod, "spec", *REQUIRED_AFFINITY, "nodeSelectorTerms")
    fields = maps(terms[0], "matchFields") if terms and controller_of(pod).get("kind") == "DaemonSet" else []
    return pod["spec"].get("nodeName") or (fields[0]["values"][0] if fields else None)


@dataclass(frozen=True)
class HostPort:
    address: str
    protocol: str
    number: int

    def clashes_with(self, other: "HostPort") -> bool:
        is_same_address = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return is_same_address and (self.protocol, self.number) == (other.protocol, other.number)


def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    """CPU is in thousandths, and all else in whole units."""
    return Counter(
        {name: math.ceil(quantity(text) * (1000 if name == "cpu" else 1)) for name, text in (quantities or {}).items()}
    )


def requests_of(pod: Object) -> Counter[str]:
    """The most that the pod requests at any stage of its life. It also takes 1 of the node's `pods`."""
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in maps(pod, "spec", "initContainers"):
        beside_sidecars = lasting + amounts(dig(container, "resources", "requests"))
        peak |= beside_sidecars
        if is_sidecar(container):
            lasting = beside_sidecars
    for container in maps(pod, "spec", "containers"):
        lasting += amounts(dig(container, "resources", "requests"))
    needed = Counter({**(peak | lasting), **amounts(dig(pod, "spec", "resources", "requests")), "pods": 1})
    return needed + amounts(dig(pod, "spec", "overhead"))


def host_ports_of(pod: Object) -> list[HostPort]:
    """The API server has already given each port of a `hostNetwork` pod its `hostPort`."""
    lasting = [*filter(is_sidecar, maps(pod, "spec", "initContainers")), *maps(pod, "spec", "containers")]
    return [
        HostPort(port.get("hostIP") or _ANY_ADDRESS, port.get("protocol") or "TCP", port["hostPort"])
        for container in lasting
        for port in maps(container, "ports")
        if port.get("hostPort")
    ]


def quantity(written: str | float) -> Decimal:
    from kubernetes.utils import parse_quantity  # This import takes a second, and few tests need it.

    return Decimal(parse_quantity(written))
