"""Simulates the kubelet for the pods that are bound to simulated nodes."""

import itertools
import math
import queue
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from pytest_opregress.cluster.addresses import POD_NETWORK
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError, Conflict, NotFound, Unreachable, WebhookUnavailable
from pytest_opregress.kube.objects import (
    ROOT_CERTIFICATE,
    Object,
    dig,
    is_terminating,
    is_true,
    maps,
    name_of,
    namespace_of,
    timestamp,
    uid_of,
)
from pytest_opregress.kube.resources import PODS, Resource
from pytest_opregress.kubelet.container import GRACE_IF_DEAF
from pytest_opregress.kubelet.pod import OutputListener, PodServices, SimulatedPod, send_status
from pytest_opregress.kubelet.runtime import Runtime
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import in_background
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import DEFAULT_DOMAIN

WORKERS = 3
TICK_SECONDS = 0.05
BLOCKED_SECONDS = 0.2
# This is less than a step's default timeout, so that the step ends in an error and not in a verdict.
PATIENCE_SECONDS = 20
# A webhook may be down until a later step starts its pod, and a real kubelet would wait for it too.
WEBHOOK_PATIENCE_SECONDS = 300


@dataclass
class _Entry:
    pod: SimulatedPod
    node: str
    lock: threading.Lock = field(default_factory=threading.Lock)
    sent: Object = field(default_factory=dict)
    is_queued: bool = False
    is_deleted: bool = False  # This kubelet has deleted the pod, but a finalizer may still hold it.
    is_gone: bool = False
    is_released: bool = False
    is_behind: bool = False  # The pod's node answers again, and has not synced the pod since.
    due: float | None = None
    failing_since: dict[float, float] = field(default_factory=dict)  # when errors began, by their `_patience`


class Kubelet:
    """The kubelet of all the simulated nodes of one test. The test's `Cluster` holds it, and tells it of pods."""

    def __init__(
        self,
        api: Api,
        nodes: Iterable[PlannedNode],
        images: ImagePlan,
        runtimes: Sequence[Runtime],
        on_output: OutputListener,
        dns_domain: str = DEFAULT_DOMAIN,
    ) -> None:
        self._api = api
        self._nodes = {node.name: node for node in nodes}
        self._silent: set[str] = set()  # the nodes that do not answer, or have been removed
        self._catching_up: list[_Entry] = []
        self._services = PodServices(api, images, runtimes, self._look_up, on_output, dns_domain)
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._looked_up: dict[tuple[Resource, str], Object | None] = {}
        self._numbers = itertools.count()
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        in_background("kubelet", self._tick)
        for _ in range(WORKERS):
            in_background("kubelet", self._work)

    def not_exercised(self) -> list[Note]:
        why = f"whose program has no handler for its stop signal, and was killed after {GRACE_IF_DEAF}s"
        titles = sorted(self._services.cut_short)
        return [Note(NoteKind.NOT_EXERCISED, f"the rest of the grace period of {title}, {why}") for title in titles]

    def simulates(self, pod: Object) -> bool:
        return pod["spec"].get("nodeName") in self._nodes

    def answering_nodes(self) -> list[str]:
        with self._lock:
            return [name for name in self._nodes if name not in self._silent]

    def add_nodes(self, nodes: Collection[PlannedNode]) -> None:
        with self._lock:
            self._nodes |= {node.name: node for node in nodes}
            returning = self._silent & {node.name for node in nodes}
        for name in returning:
            self.resume(name)

    def silence(self, node: str) -> None:
        """Once this returns, nothing is sent for the node's pods, and their programs are frozen."""
        with self._lock:
            self._silent.add(node)
        for entry in self._entries_on({node}):
            with entry.lock:
                _set_frozen(entry.pod, True)

    def resume(self, node: str) -> None:
        entries = self._entries_on({node})
        for entry in entries:
            with entry.lock:
                _set_frozen(entry.pod, False)
                entry.sent, entry.is_behind = {}, True  # Controllers may have changed the pod's status meanwhile.
        with self._lock:
            self._silent.discard(node)
            self._catching_up += entries
        for entry in self._entries_on({node}):
            with self._lock:
                self._enqueue(entry)

    def has_caught_up(self) -> bool:
        """Whether every resumed node has synced each of its pods."""
        self._catching_up = [entry for entry in self._catching_up if entry.is_behind and not entry.is_released]
        return not self._catching_up

    def kill_pods(self, nodes: Collection[str]) -> None:
        """Kill and forget the pods of silenced nodes that will not be resumed."""
        for entry in self._entries_on(nodes):
            with entry.lock:
                self._forget(entry)

    def interrupt(self, pod: Object) -> None:
        if entry := self._entries.get(uid_of(pod)):
            with entry.lock:
                for container in entry.pod.containers:
                    container.interrupt()
            with self._lock:
                self._enqueue(entry)

    def _entries_on(self, nodes: Collection[str]) -> list[_Entry]:
        with self._lock:
            return [entry for entry in self._entries.values() if entry.node in nodes]

    def stop(self) -> None:
        """Kill every process, and serve no node."""
        self._stopping.set()
        for _ in range(WORKERS):
            self._queue.put(None)
        for entry in self._let_go():
            with entry.lock:
                entry.pod.kill()

    def detach(self) -> list[Process]:
        """Stop looking after the pods, and return their processes alive."""
        processes = []
        for entry in self._let_go():
            with entry.lock:
                processes += [container.process for container in entry.pod.containers if container.process]
        self.stop()
        return [process for process in processes if process.exit_code() is None]

    def _let_go(self) -> list[_Entry]:
        with self._lock:
            entries, self._entries, self._nodes = list(self._entries.values()), {}, {}
        for entry in entries:
            entry.is_released = True
        return entries

    def check_health(self) -> None:
        if isinstance(self._failure, HarnessError):
            raise HarnessError(str(self._failure))
        if self._failure:
            raise HarnessError(f"the simulated kubelet failed: {self._failure!r}") from self._failure

    def find(self, pod: Object) -> SimulatedPod | None:
        entry = self._entries.get(uid_of(pod))
        return entry.pod if entry else None

    def pods(self) -> list[SimulatedPod]:
        """The pods whose node is not silenced."""
        with self._lock:
            return [entry.pod for entry in self._entries.values() if entry.node not in self._silent]

    def observe(self, pod: Object, is_gone: bool) -> None:
        with self._lock:
            entry = self._entries.get(uid_of(pod))
            if entry is None:
                node = self._nodes.get(dig(pod, "spec", "nodeName"))
                if is_gone or not node:
                    return
                address = str(POD_NETWORK[1 + next(self._numbers) % (POD_NETWORK.num_addresses - 3)])
                entry = self._entries[uid_of(pod)] = _Entry(SimulatedPod(pod, node, self._services, address), node.name)
            pod["metadata"].pop("managedFields", None)
            entry.is_gone = is_gone
            if not is_gone:
                entry.pod.pod = pod
            self._enqueue(entry)

    def _enqueue(self, entry: _Entry) -> None:
        if not entry.is_queued:
            entry.is_queued = True
            self._queue.put(entry)

    def _tick(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            with self._lock:
                now = time.monotonic()
                for entry in self._entries.values():
                    if entry.due is not None and entry.due <= now:
                        self._enqueue(entry)

    def _work(self) -> None:
        while entry := self._queue.get():
            with entry.lock:
                entry.is_queued, entry.due = False, None
                started, was_silent = time.monotonic(), entry.node in self._silent
                try:
                    if not entry.is_released:
                        self._sync(entry)
                    entry.failing_since.clear()
                except (ApiError, Unreachable) as error:
                    self._fail_if_error_lasts(entry, error, started)
                    entry.due = time.monotonic() + BLOCKED_SECONDS
                except Exception as error:
                    self._fail(entry, error)
                entry.is_behind &= was_silent

    def _fail_if_error_lasts(self, entry: _Entry, error: ApiError | Unreachable, started: float) -> None:
        """Record a failure once the pod's requests have failed for longer than `_patience` allows."""
        patience = _patience(error)
        # Time spent waiting for a webhook does not count against an error with a shorter limit.
        entry.failing_since = {other: since for other, since in entry.failing_since.items() if other >= patience}
        if time.monotonic() - entry.failing_since.setdefault(patience, started) >= patience:
            pod = entry.pod.pod
            lasted = f" for {patience} s" if patience else ""
            what = f"the simulated kubelet could not run pod {namespace_of(pod)}/{name_of(pod)}{lasted}"
            self._fail(entry, HarnessError(f"{what}: {error}\n{_remedy(error)}"))

    def _fail(self, entry: _Entry, error: Exception) -> None:
        """The first failure is kept, since later ones may follow from it."""
        if not entry.is_released:
            self._failure = self._failure or error

    def _sync(self, entry: _Entry) -> None:
        simulated, pod = entry.pod, entry.pod.pod
        if entry.is_gone:
            self._forget(entry)
        elif entry.node in self._silent:
            return
        elif is_terminating(pod):
            if not simulated.wind_down():
                entry.due = 0
            elif not entry.is_deleted:
                simulated.kill()
                self._api.delete(PODS, pod, gracePeriodSeconds=0, preconditions={"uid": uid_of(pod)})
                entry.is_deleted, simulated.phase = True, "Failed"
        elif dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
            self._send_status(entry, simulated.advance())
            if simulated.is_live or simulated.is_blocked:
                entry.due = time.monotonic() + (0 if simulated.is_live else BLOCKED_SECONDS)

    def _forget(self, entry: _Entry) -> None:
        if not entry.is_released:
            entry.pod.kill()
            entry.is_released = True
            with self._lock:
                self._entries.pop(uid_of(entry.pod.pod), None)

    def _send_status(self, entry: _Entry, status: Object) -> None:
        # The node lifecycle controller marks the pods of a not-ready node as not ready. A live kubelet undoes that.
        pod = entry.pod.pod
        if is_true({"status": entry.sent}, "Ready") and is_true(pod, "ContainersReady") and not is_true(pod, "Ready"):
            entry.sent = {}
        if status == entry.sent:
            return
        before = maps(entry.sent, "conditions")
        changed = [
            item | {"lastTransitionTime": timestamp()} for item in maps(status, "conditions") if item not in before
        ]
        send_status(self._api, pod, status | {"conditions": changed})
        entry.sent = status

    def _look_up(self, resource: Resource, namespace: str, name: str) -> Object | None:
        if name != ROOT_CERTIFICATE:
            return self._api.get(resource, namespace, name)
        # The root certificate is cached, since every pod mounts it and it never changes.
        if not self._looked_up.get((resource, namespace)):
            self._looked_up[resource, namespace] = self._api.get(resource, namespace, name)
        return self._looked_up.get((resource, namespace))


def _set_frozen(pod: SimulatedPod, is_frozen: bool) -> None:
    for container in pod.containers:
        if container.probes and is_frozen:
            container.probes.pause()
        if container.process:
            container.process.set_frozen(is_frozen)
        if container.probes and not is_frozen:
            container.probes.resume()


def _patience(error: ApiError | Unreachable) -> float:
    """For how many seconds this error is tolerated, since a correct test can cause it for that long."""
    if isinstance(error, WebhookUnavailable):
        return WEBHOOK_PATIENCE_SECONDS
    if isinstance(error, Unreachable) or error.is_denial:
        return PATIENCE_SECONDS
    # The pod, its ServiceAccount or its namespace is going or gone, which would hold up a real kubelet too.
    if isinstance(error, NotFound | Conflict) or "because it is being terminated" in error.message:
        return math.inf
    if error.status in (400, 422):
        return math.inf if "uid" in error.message.lower() else 0  # A pod of the same name may have replaced it.
    return PATIENCE_SECONDS


def _remedy(error: ApiError | Unreachable) -> str:
    if isinstance(error, WebhookUnavailable) or (isinstance(error, ApiError) and error.is_denial):
        return "Let the test's webhooks and policies admit pods/status, serviceaccounts/token and the deletion of pods"
    return "Check that the test has not changed the cluster's own RBAC, admission or server flags"
