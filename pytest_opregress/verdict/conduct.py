"""What the test and its pods have done that a verdict must not forget, however long the record grows."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.cluster.admission_hooks import DOMAIN
from pytest_opregress.kube.objects import is_terminating
from pytest_opregress.kube.resources import EVENTS, NAMESPACES, PODS
from pytest_opregress.results.findings import Cause, Fault, Finding, FindingState
from pytest_opregress.results.record import (
    INTERRUPTING_HOOK,
    Entry,
    Exit,
    Killed,
    LogKey,
    ObjectKey,
    Output,
    PodKey,
    Record,
    Request,
)
from pytest_opregress.verdict.timing import Timing

PANIC = "Observed a panic"  # apimachinery and controller-runtime log this for each panic that they recover from.
MOST_PANICS = 1000
WORKLOADS = {resource.kind: resource for resource in (*CONTROLLERS.values(), PODS)}
_LONGEST_LINE = 4000
VARYING = re.compile(r"[0-9a-f-]*[0-9][0-9a-f-]*")  # Times, addresses and ids differ each time that a line is logged.
MOST_REFUSALS = 1000


@dataclass
class _Lock:
    """A lock of leader election."""

    holder: Request | None = None  # the latest write
    asks: dict[str, Request] = field(default_factory=dict)  # each pod's latest read
    requests: int = 0


class Conduct:
    """Hears of every entry in a test's record, and keeps the facts that outlast the record's size limit."""

    def __init__(self, record: Record) -> None:
        self._record = record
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
        return one.user == other.user or self._record.writer_of(one) == self._record.writer_of(other)

    def _take(self, entry: Entry) -> None:
        match entry:
            case Exit() | Killed():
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
                    self.panics.setdefault((piece.pod, VARYING.sub("", line)), line)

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
            elif request.key in self.created and self._record.writer_of(request) == request.key.title:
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


@dataclass(frozen=True)
class Refusal:
    request: Request
    is_by_policy: bool  # RBAC, admission or validation said no. Other failures tell of probing or of passing trouble.
    state: FindingState | None  # None if the test has since changed something, and the pod has stopped asking.

    @property
    def finding(self) -> Finding:
        request = self.request
        namespace, name = request.account
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}
        verb, _, resource = request.action.partition(" ")
        is_minor = request.verb in ("get", "list", "watch") or request.key.plural == EVENTS.plural
        return Finding(
            Cause.REJECTED,
            f"serviceaccount/{name}",
            str(request),
            hint=f"grant it `{verb}` on {resource}, or stop asking" if request.is_rbac_denial else "",
            workload=f"serviceaccount/{name}",
            state=self.state or FindingState.STEADY,
            fault=Fault.REFUSED_READ_OR_EVENT if is_minor else Fault.REFUSED_WRITE,
            signature=frozenset([request.action]),
            brief=f"the operator was refused: {request.action} ({request.code})",
            objects=(account,),
        )


@dataclass
class _Tries:
    """The failures of one request of one pod."""

    latest: Request
    first_at: float
    is_superseded: bool = False  # A request like it has gone through since.
    has_come_back: bool = False  # The request has failed again after that, so the two differ in their content.


class Refusals:
    """Tracks the failed requests of the test's pods. `take` must be given every request, failed or not."""

    def __init__(self) -> None:
        self._tries: dict[tuple[str, str, ObjectKey], _Tries] = {}
        self._revised_at = -math.inf  # when the test last updated or deleted an object

    def take(self, request: Request) -> None:
        if request.is_by_the_test and request.is_write and request.code == 200:
            self._revised_at = request.time
        if not _has_failed(request):
            for tries in self._tries.values():
                tries.is_superseded |= _supersedes(request, tries.latest)
        elif not request.is_by_the_test:
            name = "" if request.is_incidental else request.key.name  # Each Event has a new name.
            key = (request.pod_uid or request.user, request.action, replace(request.key, name=name))
            if old := self._tries.get(key):
                self._tries[key] = _Tries(request, old.first_at, has_come_back=old.has_come_back or old.is_superseded)
            elif len(self._tries) < MOST_REFUSALS:
                self._tries[key] = _Tries(request, request.time)

    def standing(self, view: View, timing: Timing, now: float) -> Iterator[Refusal]:
        """The refusals that still stand. Writes come first, since operators also probe for what they may read."""
        for tries in sorted(self._tries.values(), key=lambda tries: not tries.latest.is_write):
            request = tries.latest
            if tries.is_superseded and (request.is_rbac_denial or not tries.has_come_back):
                continue
            namespace = request.key.namespace
            found = view.get(NAMESPACES, None, namespace) if namespace else None
            is_dying = is_terminating(found) if found else bool(namespace) and view.has_had_namespace(namespace)
            if is_dying or "because it is being terminated" in request.message:
                continue
            if request.is_rbac_denial:
                if not view.is_authorized(request):  # A right may have been granted while the pod was backing off.
                    yield Refusal(request, True, FindingState.STEADY)
                continue
            state = self._state(tries, timing, now)
            lacks_namespace = request.verb == "create" and bool(namespace) and not found
            if state or not tries.is_superseded:
                is_by_policy = request.code in (400, 403, 422) or "webhook" in request.message or lacks_namespace
                yield Refusal(request, is_by_policy, state)

    def _state(self, tries: _Tries, timing: Timing, now: float) -> FindingState | None:
        """Only the pod's next try can show whether admission still refuses it.

        If the cause may have gone, that try is awaited. A doubling back-off lasts as long as all earlier ones together.
        """
        last_at = tries.latest.time
        if not tries.is_superseded and self._revised_at < last_at:
            return FindingState.PENDING
        if now - last_at >= min(last_at - tries.first_at, timing.longest_proof) + timing.quiet:
            return None
        return FindingState.PENDING if tries.is_superseded else FindingState.PROGRESSING


def _has_failed(request: Request) -> bool:
    """A request that the test itself has cut off does not count."""
    return request.has_failed and f"{INTERRUPTING_HOOK}.{DOMAIN}" not in request.message


def _supersedes(later: Request, refused: Request) -> bool:
    new, old = later.key, refused.key
    if later.is_dry_run or (new.group, new.plural, new.namespace) != (old.group, old.plural, old.namespace):
        return False
    # RBAC refuses a create before its name has been read. For admission, no name means one that is to be generated.
    if old.name != new.name and (old.name or not refused.is_rbac_denial) and not refused.is_incidental:
        return False
    is_same = (later.user, later.action) == (refused.user, refused.action)
    if refused.is_rbac_denial:
        return is_same
    if is_same:  # Only a create meets its conflict after admission.
        return later.is_accepted or later.verb == "create"
    # An operator that may not change a field often deletes the object, and makes it again.
    return later.verb in ("create", "delete") and later.is_accepted and bool(old.name)
