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
class Refusal:
    """Why a kubelet fails a whole pod."""

    reason: str
    message: str
    prefix: str = ""  # what the pod's status puts before the message, and its event does not


PREEMPTED = Refusal("Preempting", "Preempted in order to admit critical pod")
_PRESSURE_TAINTS = {condition: Taint(key, "", "NoSchedule") for key, condition in PRESSURES.items()}
_REPORTED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_Objection = tuple[str, str]  # a reason and a message
CRITICAL_PRIORITY = 2_000_000_000


class Tenant:
    """One pod's standing with its node. Its `SimulatedPod` holds it, and so does the node's `Admission`."""

    def __init__(self, latest: Callable[[], Object], is_fleeting: bool = False) -> None:
        self._latest = latest
        # A fleeting pod succeeds as it starts. It takes no room, or chance would decide whether another pod fits.
        self.is_fleeting = is_fleeting
        self.names_its_node = not condition(self.pod, "PodScheduled")
        self.is_decided = self.has_ended = False
        self.refusal: Refusal | None = None
        self.victims: list[Tenant] = []  # those that must make way for it
        self._demand: tuple[int | None, Counter[str], list[HostPort]] | None = None

    @property
    def pod(self) -> Object:
        return self._latest()

    @property
    def has_left(self) -> bool:
        """A pod that is being deleted has left, so that its successor's fate does not depend on how fast it goes."""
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


class Admission:
    """One node's ledger of pods. It decides on them in the order of their arrival, whichever thread asks first.

    What the scheduler has checked is not checked again, since the two can briefly disagree on who is on the node.
    """

    def __init__(self, os: str, read_node: Callable[[], Object | None]) -> None:
        self._os, self._read_node = os, read_node
        self._lock = threading.Lock()
        self._arrivals: deque[Tenant] = deque()
        self._tenants: dict[Tenant, None] = {}  # ordered, so that a choice among equals is always the same

    def arrive(self, tenant: Tenant) -> None:
        """It never blocks, since the watch of all pods calls it."""
        self._arrivals.append(tenant)

    def decide(self, tenant: Tenant) -> None:
        """Leaves the answer in the tenant."""
        with self._lock:
            while not tenant.is_decided:
                self._decide(self._arrivals[0])
                self._arrivals.popleft().is_decided = True

    def leave(self, tenant: Tenant) -> None:
        tenant.has_ended = True
        with self._lock:
            self._tenants.pop(tenant, None)

    def _decide(self, tenant: Tenant) -> None:
        if tenant.has_left:
            return
        is_new = not dig(tenant.pod, "status", "startTime")
        node = self._read_node() if is_new and self._may_object(tenant) else None
        if node and (objection := self._objection(tenant, node)):
            tenant.refusal = Refusal(*objection, "Pod was rejected: " if kubelet_minor(node) >= 26 else "Pod ")
        elif not tenant.is_fleeting:
            self._tenants[tenant] = None

    def _may_object(self, tenant: Tenant) -> bool:
        """This spares most pods a request for their node."""
        spec = tenant.pod["spec"]
        return bool(
            tenant.names_its_node
            or any(tolerates(spec, taint) for taint in _PRESSURE_TAINTS.values())
            or dig(spec, "securityContext", "sysctls")
            or _os_objection(tenant.pod, self._os)
        )

    def _objection(self, tenant: Tenant, node: Object) -> _Objection | None:
        minor = kubelet_minor(node)
        if objection := _pressure_objection(tenant, node):
            return objection
        if fault := sysctl_fault(tenant.pod, self._os, minor):
            return "SysctlForbidden", fault
        if minor >= 23 and (objection := _os_objection(tenant.pod, self._os)):
            return objection
        if not tenant.names_its_node:
            return None
        if (shortages := self._shortages(tenant, node)) or self._has_port_clash(tenant):
            # Pods that have left may still be in the ledger, so they are taken out before this one is refused.
            self._tenants = {other: None for other in self._tenants if not other.has_left}
            shortages = self._shortages(tenant, node)
        misfit = self._misfit(tenant, node)
        if shortages and not tenant.is_critical:
            name, (used, capacity) = next(iter(shortages.items()))
            figures = f"requested: {tenant.requests[name]}, used: {used}, capacity: {capacity}"
            return f"OutOf{name}", f"Node didn't have enough resource: {name}, {figures}"
        if misfit:
            return misfit[0], f"Predicate {misfit[0]} failed" + (f": {misfit[1]}" if minor >= 31 else "")
        lacking = {name: tenant.requests[name] + used - capacity for name, (used, capacity) in shortages.items()}
        return self._preempt_for(tenant, Counter(lacking)) if lacking else None

    def _shortages(self, tenant: Tenant, node: Object) -> dict[str, tuple[int, int]]:
        """How much is used, and how much there is, of each resource that does not suffice."""
        allocatable, shortages = amounts(dig(node, "status", "allocatable")), {}
        for name in dict.fromkeys([*_REPORTED_FIRST, *sorted(tenant.requests)]):
            # A kubelet overlooks an extended resource that it has never heard of.
            is_overlooked = name not in allocatable and "/" in name and "kubernetes.io/" not in name
            if tenant.requests[name] and not is_overlooked:
                used = len(self._tenants) if name == "pods" else sum(other.requests[name] for other in self._tenants)
                if used + tenant.requests[name] > allocatable[name]:
                    shortages[name] = (used, allocatable[name])
        return shortages

    def _has_port_clash(self, tenant: Tenant) -> bool:
        return any(
            port.clashes_with(taken)
            for port in tenant.host_ports
            for other in self._tenants
            for taken in other.host_ports
        )

    def _misfit(self, tenant: Tenant, node: Object) -> _Objection | None:
        spec = tenant.pod["spec"]
        if any(selection_obstacles(spec, node)):
            return "NodeAffinity", "node(s) didn't match Pod's node affinity/selector"
        if self._has_port_clash(tenant):
            return "NodePorts", "node(s) didn't have free ports for the requested pod ports"
        taints = taints_of(node) if kubelet_minor(node) >= 24 else ()
        if any(taint.effect == "NoExecute" and not tolerates(spec, taint) for taint in taints):
            return "TaintToleration", "node(s) had taints that the pod didn't tolerate"
        return None

    def _preempt_for(self, tenant: Tenant, lacking: Counter[str]) -> _Objection | None:
        candidates = [other for other in self._tenants if other.priority < tenant.priority]
        if rest := still_lacking(lacking, candidates):
            listed = "".join(f"(res: {name}, q: {amount}), " for name, amount in rest.items())
            return "UnexpectedAdmissionError", (
                "Unexpected error while attempting to recover from admission failure: preemption: error finding "
                f"a set of pods to preempt: no set of running pods found to reclaim resources: [{listed}]"
            )
        tenant.victims = choose_victims(candidates, lacking)
        for victim in tenant.victims:
            victim.refusal = PREEMPTED
            del self._tenants[victim]
        return None


def _pressure_objection(tenant: Tenant, node: Object) -> _Objection | None:
    pressures = [name for name in _PRESSURE_TAINTS if is_true(node, name)]
    is_tolerant = all(tolerates(tenant.pod["spec"], _PRESSURE_TAINTS[name]) for name in pressures)
    if not pressures or tenant.is_critical:
        return None
    if not tenant.names_its_node and not is_tolerant:
        return None  # The scheduler placed it before the pressure's taint was there.
    if pressures == ["MemoryPressure"] and (is_tolerant or tenant.quality != "BestEffort"):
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


def choose_victims(candidates: Sequence[Tenant], lacking: Counter[str]) -> list[Tenant]:
    """A QoS class loses pods only for what the lower ones cannot free. The candidates must be able to free all."""
    victims: list[Tenant] = []
    worse = list(candidates)
    for quality in ("Guaranteed", "Burstable", "BestEffort"):
        own = [tenant for tenant in worse if tenant.quality == quality]
        worse = [tenant for tenant in worse if tenant.quality != quality]
        while rest := still_lacking(lacking, [*worse, *victims]):
            victims.append(min(own, key=lambda tenant: _rank(tenant, rest)))
            own.remove(victims[-1])
    return victims


def still_lacking(lacking: Counter[str], leaving: Iterable[Tenant]) -> Counter[str]:
    return lacking - sum((tenant.requests for tenant in leaving), Counter[str]())


def _rank(tenant: Tenant, lacking: Counter[str]) -> tuple[float, int, int]:
    """The pod that comes nearest to covering the lack is first, and of several the smallest."""
    distance = sum((left / lacking[name]) ** 2 for name, left in (lacking - tenant.requests).items())
    return distance, tenant.requests["memory"], tenant.requests["cpu"]
