"""What the test and its pods have done that a verdict must not forget, however long the record grows."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.resources import PODS
from pytest_opregress.results.record import Entry, Exit, LogKey, ObjectKey, Output, PodChange, PodKey, Record, Request
from pytest_opregress.verdict.refusals import Refusals

PANIC = "Observed a panic"  # apimachinery and controller-runtime log this for each panic that they recover from.
MOST_PANICS = 1000
WORKLOADS = {resource.kind: resource for resource in (*CONTROLLERS.values(), PODS)}
_LONGEST_LINE = 4000
_VARYING = re.compile(r"[0-9a-f-]*[0-9][0-9a-f-]*")  # Times, addresses and ids differ each time that a line is logged.


@dataclass
class _Lock:
    """A lock of leader election."""

    holder: Request | None = None  # the latest write
    asks: dict[str, Request] = field(default_factory=dict)  # each pod's latest read
    requests: int = 0


class Conduct:
    """Hears of every entry in a test's record, and keeps the facts that outlast the record's size limit."""

    def __init__(self, record: Record) -> None:
        self.pods: dict[str, PodKey] = {}  # by uid
        self.created: set[ObjectKey] = set()  # the workloads that the test itself made
        self.served: set[str] = set()  # the pods, or else the users, that RBAC has let through to more than a lock
        self.own_acts: dict[ObjectKey, str] = {}  # the verb, for each of `created` that its own pod wrote last
        self.panics: dict[tuple[PodKey, str], str] = {}  # one line for each distinct panic of each pod
        self.took_lock_at = -math.inf
        self.refusals = Refusals()
        self._locks: dict[ObjectKey, _Lock] = {}
        self._exited_at: dict[str, float] = {}
        self._open_lines: dict[LogKey, str] = {}
        record.follow(self._take)

    def writer_of(self, request: Request) -> str:
        if request.is_by_the_test:
            return "the test"
        return pod.workload if (pod := self.pods.get(request.pod_uid)) else request.user

    def abandoned_locks(self, running: Collection[str]) -> list[ObjectKey]:
        """The locks that a running pod waits for, while their holder has gone or has exited. `running` holds uids."""
        return [key for key, lock in list(self._locks.items()) if lock.holder and self._is_abandoned(lock, running)]

    def _is_abandoned(self, lock: _Lock, running: Collection[str]) -> bool:
        assert lock.holder
        holder = lock.holder.pod_uid
        if holder in running:
            asked_at = lock.asks[holder].time if holder in lock.asks else -math.inf
            return lock.holder.time < self._exited_at.get(holder, -math.inf) < asked_at
        # Others may read a lock to learn who leads, and a Lease that is written and read once is no election.
        rivals = [ask for pod, ask in lock.asks.items() if pod in running and self._are_peers(ask, lock.holder)]
        return bool(rivals) and lock.requests > 2

    def _are_peers(self, one: Request, other: Request) -> bool:
        return one.user == other.user or self.writer_of(one) == self.writer_of(other)

    def _take(self, entry: Entry) -> None:
        match entry:
            case PodChange():
                self.pods[entry.pod.uid] = entry.pod
            case Exit():
                self._exited_at[entry.pod.uid] = entry.time
            case Output():
                self._take_output(entry)
            case Request():
                self._take_request(entry)

    def _take_output(self, piece: Output) -> None:
        text = self._open_lines.get((piece.pod, piece.container), "") + piece.text
        whole, _, rest = text.rpartition("\n")
        self._open_lines[piece.pod, piece.container] = rest[:_LONGEST_LINE]
        if PANIC in whole:
            for line in whole.splitlines():
                if PANIC in line and len(self.panics) < MOST_PANICS:
                    line = line[:_LONGEST_LINE]
                    self.panics.setdefault((piece.pod, _VARYING.sub("", line)), line)

    def _take_request(self, request: Request) -> None:
        self.refusals.take(request)
        if request.is_on_a_lock:
            self._take_lock_request(request)
        elif not request.is_rbac_denial and not request.is_incidental:
            self.served.add(request.pod_uid or request.user)
        if request.is_accepted_write and any(request.key.is_of(resource) for resource in WORKLOADS.values()):
            if request.is_by_the_test:
                self.own_acts.pop(request.key, None)
                if request.code == 201 and not request.subresource:
                    self.created.add(request.key)
            elif request.key in self.created and self.writer_of(request) == request.key.title:
                self.own_acts[request.key] = request.verb

    def _take_lock_request(self, request: Request) -> None:
        if not (request.is_accepted and request.pod_uid):
            return
        lock = self._locks.setdefault(request.key, _Lock())
        lock.requests += 1
        if request.verb == "get":
            lock.asks[request.pod_uid] = request
        elif request.is_write:
            last, pod = lock.holder, request.pod_uid
            if not last or last.pod_uid != pod or last.time < self._exited_at.get(pod, -math.inf):
                self.took_lock_at = request.time
            lock.holder = request
