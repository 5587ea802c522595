"""What the test and its pods have done that a verdict must not forget, however long the record grows."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.resources import PODS
from pytest_opregress.results.entries import Entry, Exit, ObjectKey, Output, PodChange, PodKey, Request
from pytest_opregress.results.record import LogKey, Record

PANIC = "Observed a panic"  # apimachinery and controller-runtime log this for each panic that they recover from.
MOST_REMEMBERED = 1000  # of refusals, and of panics
WORKLOADS = {resource.kind: resource for resource in (*CONTROLLERS.values(), PODS)}
_WORKLOAD_KINDS = {(resource.group, resource.plural) for resource in WORKLOADS.values()}
_LONGEST_LINE = 4000
_VARYING = re.compile(r"[0-9a-f-]*[0-9][0-9a-f-]*")  # Times, addresses and ids differ each time that a line is logged.


@dataclass
class _Lock:
    """A lock of leader election, as the pods of one ServiceAccount use it."""

    holder: str = ""  # a pod's uid
    renewed_at: float = -math.inf
    asked_at: dict[str, float] = field(default_factory=dict)  # by pod


class Conduct:
    """Follows a test's record. Its `Waiter` holds it."""

    def __init__(self, record: Record) -> None:
        self.pods: dict[str, PodKey] = {}  # by uid
        self.created: set[ObjectKey] = set()  # the workloads that the test itself made
        self.served: set[str] = set()  # the pods, or else the users, that RBAC has let through
        self.panics: dict[tuple[PodKey, str], str] = {}  # one line for each distinct panic of each pod
        self.took_lock_at = -math.inf
        self._refusals: dict[tuple[str, str, ObjectKey], Request] = {}
        self._locks: dict[tuple[str, ObjectKey], _Lock] = {}
        self._exited_at: dict[str, float] = {}
        self._open_lines: dict[LogKey, str] = {}
        record.follow(self._take)

    def refusals(self) -> list[Request]:
        """What failed for a pod and has not succeeded since. Writes come first, since operators probe with reads."""
        return sorted(self._refusals.values(), key=lambda request: not request.is_write)

    def writer_of(self, request: Request) -> str:
        if request.is_by_the_test:
            return "the test"
        return pod.workload if (pod := self.pods.get(request.pod_uid)) else request.user

    def abandoned_locks(self, running: Collection[str]) -> list[ObjectKey]:
        """Those that one of these pods asks for, while their holder has gone or has exited."""
        found = []
        for (_, key), lock in list(self._locks.items()):
            exited_at = self._exited_at.get(lock.holder, -math.inf)
            if lock.holder in running:
                is_abandoned = lock.renewed_at < exited_at < lock.asked_at.get(lock.holder, -math.inf)
            else:
                is_abandoned = bool(lock.holder) and any(pod in lock.asked_at for pod in running)
            found += [key] if is_abandoned else []
        return found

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
                if PANIC in line and len(self.panics) < MOST_REMEMBERED:
                    line = line[:_LONGEST_LINE]
                    self.panics.setdefault((piece.pod, _VARYING.sub("", line)), line)

    def _take_request(self, request: Request) -> None:
        asker = request.pod_uid or request.user
        if _has_failed(request):
            if not request.is_by_the_test and len(self._refusals) < MOST_REMEMBERED:
                name = "" if request.is_incidental else request.key.name  # Each Event has a new name.
                key = ObjectKey.of(request.key.resource, request.key.namespace, name)
                self._refusals[asker, request.action, key] = request
        elif not request.is_dry_run:
            self._refusals = {key: old for key, old in self._refusals.items() if not _settles(request, old)}
        if not request.is_rbac_denial and not request.is_incidental:
            self.served.add(asker)
        if request.is_by_the_test and request.code == 201 and request.is_write and not request.subresource:
            self.created |= {request.key} if (request.key.group, request.key.plural) in _WORKLOAD_KINDS else set()
        if request.is_on_a_lock and request.is_accepted and request.pod_uid:
            self._take_lock_request(request)

    def _take_lock_request(self, request: Request) -> None:
        lock = self._locks.setdefault((request.user, request.key), _Lock())
        if request.verb == "get":
            lock.asked_at[request.pod_uid] = request.time
        elif request.is_write:
            if lock.holder != request.pod_uid or lock.renewed_at < self._exited_at.get(lock.holder, -math.inf):
                self.took_lock_at = request.time
            lock.holder, lock.renewed_at = request.pod_uid, request.time


def _has_failed(request: Request) -> bool:
    """A conflict, an expired watch and an object that is not there are ordinary answers."""
    if request.code == 404:
        return request.verb in ("create", "list")
    return not request.is_accepted and request.code not in (409, 410)


def _settles(later: Request, refused: Request) -> bool:
    """Whether a request that went through makes an earlier refusal a thing of the past."""
    new, old = later.key, refused.key
    if (new.group, new.plural, new.namespace) != (old.group, old.plural, old.namespace):
        return False
    # RBAC refuses a create before its name has been read.
    if old.name and old.name != new.name and not refused.is_incidental:
        return False
    if (later.user, later.action) == (refused.user, refused.action):
        return True
    # An operator that may not change a field often deletes the object, and makes it again.
    return later.verb in ("create", "delete") and later.is_accepted and bool(old.name) and not refused.is_rbac_denial
