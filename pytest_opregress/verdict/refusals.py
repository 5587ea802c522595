"""Which of the requests that failed for a test's pods the server still refuses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import is_terminating
from pytest_opregress.kube.resources import EVENTS, NAMESPACES
from pytest_opregress.results.findings import Cause, Fault, Finding, FindingState
from pytest_opregress.results.record import ObjectKey, Request
from pytest_opregress.verdict.timing import Timing

MOST_REFUSALS = 1000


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
    """A conflict, an expired watch and an object that is not there are ordinary answers."""
    if request.code == 404:
        return request.verb in ("create", "list")
    return not request.is_accepted and request.code not in (409, 410)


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
