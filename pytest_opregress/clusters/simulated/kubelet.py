"""Plays the kubelet for the pods that are bound to simulated nodes."""

import ipaddress
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pytest_opregress.clusters.images import ImagePlan
from pytest_opregress.clusters.simulated.nodes import timestamp
from pytest_opregress.clusters.simulated.pod import Host, SimulatedPod
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api, ApiError, Unreachable
from pytest_opregress.kube.objects import (
    ROOT_CERTIFICATE,
    Object,
    dig,
    is_terminating,
    maps,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import PODS, Resource
from pytest_opregress.kube.watch import THREAD_PREFIX
from pytest_opregress.scenario.topology import PlannedNode
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.process import Process

WORKERS = 3
TICK_SECONDS = 0.05
BLOCKED_SECONDS = 0.2
# Endpoints refuse loopback addresses. This range is reserved for benchmarks, and routed nowhere.
POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")
_STRATEGIC = {"Content-Type": "application/strategic-merge-patch+json"}


@dataclass
class _Entry:
    pod: SimulatedPod
    lock: threading.Lock = field(default_factory=threading.Lock)
    sent: Object = field(default_factory=dict)
    is_queued: bool = False
    is_deleted: bool = False  # by us; a finalizer may still hold it
    is_gone: bool = False
    is_released: bool = False
    due: float | None = None


class Kubelet:
    def __init__(self, api: Api, folder: RunFolder, on_change: Callable[[], None]) -> None:
        self._api, self._folder, self._on_change = api, folder, on_change
        self._nodes: dict[str, PlannedNode] = {}
        self._host: Host | None = None
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._looked_up: dict[tuple[Resource, str], Object | None] = {}
        self._numbers = itertools.count()
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        for target in (self._tick, *[self._work] * WORKERS):
            threading.Thread(target=target, name=f"{THREAD_PREFIX}-kubelet", daemon=True).start()

    def serve(self, nodes: Iterable[PlannedNode], images: ImagePlan, runs_commands: bool) -> None:
        self._host = Host(self._api, self._folder, images, runs_commands, self._look_up)
        self._nodes = {node.name: node for node in nodes}

    def simulates(self, pod: Object) -> bool:
        return pod["spec"].get("nodeName") in self._nodes

    def clear(self) -> None:
        """Kill every process, and serve no node."""
        for entry in self._let_go():
            with entry.lock:
                entry.pod.kill()
        self._looked_up.clear()
        self._failure = None

    def stop(self) -> None:
        self._stopping.set()
        for _ in range(WORKERS):
            self._queue.put(None)
        self.clear()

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
        with self._lock:
            return [entry.pod for entry in self._entries.values()]

    def observe(self, pod: Object, is_gone: bool) -> None:
        with self._lock:
            entry = self._entries.get(uid_of(pod))
            if entry is None:
                node = self._nodes.get(dig(pod, "spec", "nodeName"))
                if is_gone or not node or not self._host:
                    return
                address = str(POD_NETWORK[1 + next(self._numbers) % (POD_NETWORK.num_addresses - 2)])
                entry = self._entries[uid_of(pod)] = _Entry(SimulatedPod(pod, node, self._host, address))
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
                try:
                    if not entry.is_released:
                        self._sync(entry)
                except (ApiError, Unreachable) as error:
                    if getattr(error, "status", None) in (400, 422) and "uid" not in str(error).lower():
                        self._failure = error
                    entry.due = time.monotonic() + BLOCKED_SECONDS
                except Exception as error:
                    self._failure = None if entry.is_released else error
                    self._on_change()

    def _sync(self, entry: _Entry) -> None:
        simulated, pod = entry.pod, entry.pod.pod
        if entry.is_gone:
            simulated.kill()
            entry.is_released = True
            with self._lock:
                self._entries.pop(uid_of(pod), None)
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

    def _send_status(self, entry: _Entry, status: Object) -> None:
        if status == entry.sent:
            return
        before = maps(entry.sent, "conditions")
        changed = [
            item | {"lastTransitionTime": timestamp()} for item in maps(status, "conditions") if item not in before
        ]
        pod = entry.pod.pod
        body = {"metadata": {"uid": uid_of(pod)}, "status": status | {"conditions": changed}}
        self._api.send("PATCH", PODS.path(namespace_of(pod), name_of(pod), "status"), body, headers=_STRATEGIC)
        entry.sent = status

    def _look_up(self, resource: Resource, namespace: str, name: str) -> Object | None:
        if name != ROOT_CERTIFICATE:
            return self._api.get(resource, namespace, name)
        # Every pod mounts this one, and it never changes.
        if not self._looked_up.get((resource, namespace)):
            self._looked_up[resource, namespace] = self._api.get(resource, namespace, name)
        return self._looked_up.get((resource, namespace))
