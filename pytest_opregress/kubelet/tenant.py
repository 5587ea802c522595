"""A pod, as its node's admission sees it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pytest_opregress.kube.demand import HostPort, host_ports_of, requests_of
from pytest_opregress.kube.objects import Object, condition, dig, is_terminating

CRITICAL_PRIORITY = 2_000_000_000


@dataclass(frozen=True)
class Refusal:
    """Why a kubelet fails a whole pod."""

    reason: str
    message: str
    prefix: str = ""  # what the pod's status puts before the message, and its event does not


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
