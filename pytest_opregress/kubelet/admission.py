"""Whether a node takes a pod that is bound to it."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.node_conditions import PRESSURES, taints_of
from pytest_opregress.kube.objects import Object, condition, dig, is_terminating, is_true, labels_of
from pytest_opregress.kube.placement import (
    HostPort,
    amounts,
    host_ports_of,
    requests_of,
    selection_obstacles,
    tolerates,
)
from pytest_opregress.kube.pod_rules import kubelet_minor, sysctl_fault


@dataclass(frozen=True)
class PodRejection:
    """Why a kubelet fails a whole pod."""

    reason: str
    message: str
    prefix: str = ""  # what the pod's status puts before the message, and its event does not


PREEMPTED = PodRejection("Preempting", "Preempted in order to admit critical pod")
_PRESSURE_TAINTS = {condition: Taint(key, "", "NoSchedule") for key, condition in PRESSURES.items()}
_REPORTED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_Objection = tuple[str, str]  # a reason and a message
CRITICAL_PRIORITY = 2_000_000_000


class BoundPod:
    """One pod's admission state on its node. Its `SimulatedPod` holds it, and so does the `NodeAdmission`."""

    def __init__(self, latest: Callable[[], Object], ends_at_once: bool = False) -> None:
        self._latest = latest
        # A pod that succeeds as it starts takes no room, or chance would decide whether another pod fits.
        self.ends_at_once = ends_at_once
        self.names_its_node = not condition(self.pod, "PodScheduled")
        self.is_decided = self.has_ended = False
        self.refusal: PodRejection | None = None
        self.victims: list[BoundPod] = []  # the pods that are preempted for this pod
        self._demand: tuple[int | None, Counter[str], list[HostPort]] | None = None

    @property
    def pod(self) -> Object:
        return self._latest()

    @property
    def has_left(self) -> bool:
        """A terminating pod counts as gone, so that its successor's admission does not depend on how fast it stops."""
        pod = self.pod
        return self.has_ended or is_terminating(pod) or dig(pod, "status", "phase") in ("Succeeded", "Failed")

    @property
    def priority(self) -> int:
        return int(self.pod["spec"].get("priority") or 0)

    @property
    def is_critical(self) -> bool:
        return self.priority >= CRITICAL_PRIORITY

    @property
    def quality(self) -> str:
        return str(dig(self.pod, "status", "qosClass") or "BestEffort")

    @property
    def requests(self) -> Counter[str]:
        return self._current_demand()[1]

    @property
    def host_ports(self) -> list[HostPort]:
        return self._current_demand()[2]

    def _current_demand(self) -> tuple[int | None, Counter[str], list[HostPort]]:
        pod = self.pod
        generation = pod["metadata"].get("generation")  # A resize raises it.
        if self._demand is None or self._demand[0] != generation:
            self._demand = (generation, requests_of(pod), host_ports_of(pod))
        return self._demand


class NodeAdmission:
    """Admits or rejects the pods of one node, in the order of their arrival, whichever thread asks first.

    What the scheduler has checked is not checked again, since the two can briefly disagree on the node's pods.
    """

    def __init__(self, os: str, read_node: Callable[[], Object | None]) -> None:
        self._os, self._read_node = os, read_node
        self._lock = threading.Lock()
        self._arrivals: deque[BoundPod] = deque()
        self._admitted: dict[BoundPod, None] = {}  # ordered, so that a choice among equals is always the same

    def arrive(self, bound: BoundPod) -> None:
        """Queue the pod without blocking, since the watch of all pods calls this."""
        self._arrivals.append(bound)

    def decide(self, bound: BoundPod) -> None:
        """Decide on this pod and on all that arrived before it. A rejection is stored in `bound.refusal`."""
        with self._lock:
            while not bound.is_decided:
                self._decide(self._arrivals[0])
                self._arrivals.popleft().is_decided = True

    def leave(self, bound: BoundPod) -> None:
        bound.has_ended = True
        with self._lock:
            self._admitted.pop(bound, None)

    def _decide(self, bound: BoundPod) -> None:
        if bound.has_left:
            return
        is_new = not dig(bound.pod, "status", "startTime")
        node = self._read_node() if is_new and self._may_object(bound) else None
        if node and (objection := self._objection(bound, node)):
            bound.refusal = PodRejection(*objection, "Pod was rejected: " if kubelet_minor(node) >= 26 else "Pod ")
        elif not bound.ends_at_once:
            self._admitted[bound] = None

    def _may_object(self, bound: BoundPod) -> bool:
        """Whether the node could reject the pod at all. For most pods it cannot, which saves reading the node."""
        spec = bound.pod["spec"]
        return bool(
            bound.names_its_node
            or any(tolerates(spec, taint) for taint in _PRESSURE_TAINTS.values())
            or dig(spec, "securityContext", "sysctls")
            or _os_objection(bound.pod, self._os)
        )

    def _objection(self, bound: BoundPod, node: Object) -> _Objection | None:
        minor = kubelet_minor(node)
        if objection := _pressure_objection(bound, node):
            return objection
        if fault := sysctl_fault(bound.pod, self._os, minor):
            return "SysctlForbidden", fault
        if minor >= 23 and (objection := _os_objection(bound.pod, self._os)):
            return objection
        if not bound.names_its_node:
            return None
        if (shortages := self._shortages(bound, node)) or self._has_port_clash(bound):
            # Pods that have left may still count as admitted, so they are dropped before this pod is refused.
            self._admitted = {other: None for other in self._admitted if not other.has_left}
            shortages = self._shortages(bound, node)
        predicate = self._failed_predicate(bound, node)
        if shortages and not bound.is_critical:
            name, (used, capacity) = next(iter(shortages.items()))
            figures = f"requested: {bound.requests[name]}, used: {used}, capacity: {capacity}"
            return f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}"
        if predicate:
            return predicate[0], f"Predicate {predicate[0]} failed" + (f": {predicate[1]}" if minor >= 31 else "")
        lacking = {name: bound.requests[name] + used - capacity for name, (used, capacity) in shortages.items()}
        return self._preempt_for(bound, Counter(lacking)) if lacking else None

    def _shortages(self, bound: BoundPod, node: Object) -> dict[str, tuple[int, int]]:
        """How much is used, and how much there is, of each resource that does not suffice."""
        allocatable, shortages = amounts(dig(node, "status", "allocatable")), {}
        for name in dict.fromkeys([*_REPORTED_FIRST, *sorted(bound.requests)]):
            # A kubelet overlooks an extended resource that it has never heard of.
            is_overlooked = name not in allocatable and "/" in name and "kubernetes.io/" not in name
            if bound.requests[name] and not is_overlooked:
                used = len(self._admitted) if name == "pods" else sum(other.requests[name] for other in self._admitted)
                if used + bound.requests[name] > allocatable[name]:
                    shortages[name] = (used, allocatable[name])
        return shortages

    def _has_port_clash(self, bound: BoundPod) -> bool:
        return any(
            port.clashes_with(taken)
            for port in bound.host_ports
            for other in self._admitted
            for taken in other.host_ports
        )

    def _failed_predicate(self, bound: BoundPod, node: Object) -> _Objection | None:
        spec = bound.pod["spec"]
        if any(selection_obstacles(spec, node)):
            return "NodeAffinity", "node(s) didn't match Pod's node affinity/selector"
        if self._has_port_clash(bound):
            return "NodePorts", "node(s) didn't have free ports for the requested pod ports"
        is_evicting = any(taint.effect == "NoExecute" and not tolerates(spec, taint) for taint in taints_of(node))
        if is_evicting and kubelet_minor(node) >= 24:
            return "TaintToleration", "node(s) had taints that the pod didn't tolerate"
        return None

    def _preempt_for(self, bound: BoundPod, lacking: Counter[str]) -> _Objection | None:
        candidates = [other for other in self._admitted if other.priority < bound.priority]
        if rest := still_lacking(lacking, candidates):
            listed = "".join(f"(res: {name}, q: {amount}), " for name, amount in rest.items())
            return "UnexpectedAdmissionError", (
                "Unexpected error while attempting to recover from admission failure: preemption: error finding "
                f"a set of pods to preempt: no set of running pods found to reclaim resources: [{listed}]"
            )
        bound.victims = choose_victims(candidates, lacking)
        for victim in bound.victims:
            victim.refusal = PREEMPTED
            del self._admitted[victim]
        return None


def _pressure_objection(bound: BoundPod, node: Object) -> _Objection | None:
    pressures = [name for name in _PRESSURE_TAINTS if is_true(node, name)]
    is_tolerant = all(tolerates(bound.pod["spec"], _PRESSURE_TAINTS[name]) for name in pressures)
    if not pressures or bound.is_critical:
        return None
    if not bound.names_its_node and not is_tolerant:
        return None  # The scheduler placed it before the pressure's taint was there.
    if pressures == ["MemoryPressure"] and (is_tolerant or bound.quality != "BestEffort"):
        return None
    return "Evicted", f"The node had condition: [{' '.join(pressures)}]. "


def _os_objection(pod: Object, os: str) -> _Objection | None:
    if labels_of(pod).get("kubernetes.io/os", os) != os:
        why = "the `kubernetes.io/os` label doesn't match node label"
        return "PodOSSelectorNodeLabelDoesNotMatch", f"Failed to admit pod as {why}"
    if dig(pod, "spec", "os", "name") not in (None, os):
        return "PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"
    if os == "windows" and any((dig(pod, "spec", "resources") or {}).values()):
        return "PodLevelResourcesNotSupported", "pod-level resources are not supported on Windows"
    return None


def choose_victims(candidates: Sequence[BoundPod], lacking: Counter[str]) -> list[BoundPod]:
    """A QoS class loses pods only for what the lower ones cannot free. The candidates must be able to free all."""
    victims: list[BoundPod] = []
    worse = list(candidates)
    for quality in ("Guaranteed", "Burstable", "BestEffort"):
        own = [bound for bound in worse if bound.quality == quality]
        worse = [bound for bound in worse if bound.quality != quality]
        while rest := still_lacking(lacking, [*worse, *victims]):
            victims.append(min(own, key=lambda bound: _rank(bound, rest)))
            own.remove(victims[-1])
    return victims


def still_lacking(lacking: Counter[str], leaving: Iterable[BoundPod]) -> Counter[str]:
    return lacking - sum((bound.requests for bound in leaving), Counter[str]())


def _rank(bound: BoundPod, lacking: Counter[str]) -> tuple[float, int, int]:
    """The pod that comes nearest to covering the lack is first, and of several the smallest."""
    distance = sum((left / lacking[name]) ** 2 for name, left in (lacking - bound.requests).items())
    return distance, bound.requests["memory"], bound.requests["cpu"]
