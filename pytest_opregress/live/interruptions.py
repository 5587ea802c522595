"""Kills an operator between two of its writes.

The audit log would come too late for that. An admission hook counts the writes, and holds back the one after the last.
"""

import threading
import time
from dataclasses import dataclass

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.workloads import select
from pytest_opregress.cluster.admission_hooks import Consent, Denial, Hook
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.locks import is_older_lock
from pytest_opregress.kube.objects import ACCOUNT_PREFIX, Object, dig
from pytest_opregress.kube.resources import LEASES, Resource
from pytest_opregress.live.view import LiveView
from pytest_opregress.live.waiting import Waiter
from pytest_opregress.processes.threads import in_background
from pytest_opregress.results.record import INTERRUPTING_HOOK, POD_UID, Killed, ObjectKey, PodKey, Request
from pytest_opregress.scenario.references import Selection
from pytest_opregress.verdict.health import is_sent_by

_EVERY_WRITE = {
    "apiGroups": ["*"],
    "apiVersions": ["*"],
    "resources": ["*/*"],
    "operations": ["CREATE", "UPDATE", "DELETE"],
}
_LONGEST_DELAY = 1  # With no further write to hold back, the operator is killed this long after the last.


@dataclass(eq=False)
class Interruption:
    pods: Selection
    namespace: str | None
    after_writes: int
    writes: int = 0
    last_write: Request | None = None
    killed_at: float | None = None


class Interruptions:
    """What the `interrupt` steps of one test have asked for. Its `StepContext` holds it."""

    def __init__(self, cluster: Cluster, waiter: Waiter) -> None:
        self._cluster, self._waiter = cluster, waiter
        self._lock = threading.Lock()
        self.asked: list[Interruption] = []
        self._has_hook = False

    def arm(self, interruption: Interruption) -> None:
        if not self._has_hook:
            self._cluster.add_hook(Hook(INTERRUPTING_HOOK, _EVERY_WRITE, self._review, is_mutating=False))
            self._has_hook = True
        self.asked = [*self.asked, interruption]

    def require_all_done(self) -> None:
        """A test must not pass for an interruption that never came."""
        for item in self.asked:
            if item.killed_at is None:
                raise HarnessError(
                    f"{item.pods} was never interrupted, since it made only {item.writes} of {item.after_writes} "
                    "writes: lower `afterWrites`, or put the step before the change that it should interrupt"
                )

    def _review(self, review: Object) -> Consent | Denial:
        if not (self.asked and review["userInfo"]["username"].startswith(ACCOUNT_PREFIX)):
            return Consent()
        write = _as_request(review)
        if not self._is_work(write, review):
            return Consent()
        with self._lock:
            for item in self.asked:
                # A write that came in while its sender was being killed is held back too.
                is_armed = item.killed_at is None or write.time < item.killed_at
                if is_armed and (pod := self._sender(item, write)) and not self._admit(item, write, pod):
                    return Denial("its sender was interrupted", code=409)
        return Consent()

    def _is_work(self, write: Request, review: Object) -> bool:
        key, record = write.key, self._cluster.request.record
        is_on_a_lock = key.is_of(LEASES) or is_older_lock(review.get("object") or {})
        if not write.is_write or is_on_a_lock:
            return False
        # The server finds out only after admission that an object is there already.
        is_new_object = write.verb == "create" and key.name and not write.subresource
        if is_new_object and self._cluster.client.api.metadata(key.resource, key.namespace, key.name):
            return False
        return not self._waiter.allowances.excuses_writes(str(key), record.writer_of(write))

    def _sender(self, item: Interruption, write: Request) -> Object | None:
        workloads = select(LiveView(self._cluster), item.pods, item.namespace)
        pods = [pod for workload in workloads for pod in (*workload.pods, *workload.outdated)]
        return next((pod for pod in pods if is_sent_by(write, pod)), None)

    def _admit(self, item: Interruption, write: Request, pod: Object) -> bool:
        if item.writes == item.after_writes:
            self._kill(item, pod)
            return False
        item.writes, item.last_write = item.writes + 1, write
        if item.writes == item.after_writes:
            in_background("interrupt", self._kill_soon, item, pod)
        return True

    def _kill_soon(self, item: Interruption, pod: Object) -> None:
        time.sleep(min(_LONGEST_DELAY, self._waiter.timing.quiet / 2))
        with self._lock:
            self._kill(item, pod)

    def _kill(self, item: Interruption, pod: Object) -> None:
        if item.killed_at is None:
            self._cluster.interrupt(pod)
            item.killed_at = time.monotonic()
            self._cluster.request.record.add(Killed(item.killed_at, "a program was interrupted", PodKey.of(pod)))


def _as_request(review: Object) -> Request:
    group, version, plural = (review["resource"][key] for key in ("group", "version", "resource"))
    namespace = "" if plural == "namespaces" else review.get("namespace", "")
    resource = Resource(f"{group}/{version}".removeprefix("/"), review["kind"]["kind"], plural, bool(namespace))
    (pod_uid,) = dig(review, "userInfo", "extra", POD_UID) or [""]
    return Request(
        time=time.monotonic(),
        verb=review["operation"].lower(),
        key=ObjectKey.of(resource, namespace, review.get("name", "")),
        user=review["userInfo"]["username"],
        pod_uid=pod_uid,
        subresource=review.get("subResource", ""),
        is_dry_run=bool(review.get("dryRun")),
    )
