"""Fills a test's record: with the requests in the API server's audit log, and with what its pods do."""

import math
import threading
import time
import uuid
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pytest_opregress.backends.audit_log import ARRIVAL, AuditTail
from pytest_opregress.checks.replicas import is_down, last_exit
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.locks import OLDER_LOCKS, is_older_lock
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    container_statuses,
    dig,
    is_terminating,
    is_true,
    uid_of,
)
from pytest_opregress.kube.resources import CONFIG_MAPS, LEASES, Resource
from pytest_opregress.results.record import (
    POD_UID,
    Exit,
    ObjectKey,
    Output,
    PodChange,
    PodKey,
    Record,
    Request,
)
from pytest_opregress.text import clip, one_line


class RequestLog:
    """Copies into a test's record each request that the audit log gains after the test's `Cluster` was made."""

    def __init__(self, folder: Path, client: KubeClient, record: Record, ignored_users: Collection[str]) -> None:
        self._client, self._record, self._ignored = client, record, ignored_users
        self._tail = AuditTail(folder)
        self._offset = math.inf  # from the server's clock to the monotonic one
        self._last_marker = ""
        self._resources: dict[tuple[str, str], Resource] = {}
        self._is_lock: dict[ObjectKey, bool] = {}

    def close(self) -> None:
        self._tail.close()

    def catch_up(self, is_exact: bool = False) -> None:
        """Read the new entries. A node's log lags, so `is_exact` sends a marker request and waits for its entry."""
        if not is_exact:
            self._read()
            return
        marker = f"marker-{uuid.uuid4().hex}"
        self._client.api.delete(CONFIG_MAPS, {"metadata": {"name": marker, "namespace": SYSTEM_NAMESPACE}})

        def has_arrived() -> bool:
            self._read()
            return self._last_marker == marker

        self._client.round_trips.require(has_arrived, "the audit log")

    def _read(self) -> None:
        events = [event for event in self._tail.read() if event["stage"] != ARRIVAL]
        now = time.monotonic()
        # No request is read before it is made, so the smallest difference is the best estimate.
        self._offset = min([self._offset, *(now - _seconds_of(event) for event in events)])
        for event in events:
            target = event.get("objectRef")
            if not target or event["user"].get("username") in self._ignored:
                continue
            if target.get("namespace") != SYSTEM_NAMESPACE:
                self._record.add(self._request(event, target))
            elif target.get("resource") == CONFIG_MAPS.plural:
                self._last_marker = target.get("name", "")

    def _request(self, event: Object, target: Object) -> Request:
        status = event.get("responseStatus") or {}
        code, resource = status.get("code", 200), self._resource_of(target)
        # A request about a namespace names it as its namespace too.
        key = ObjectKey.of(resource, target.get("namespace", "") if resource.namespaced else "", target.get("name", ""))
        (pod_uid,) = dig(event, "user", "extra", POD_UID) or [""]
        request = Request(
            time=_seconds_of(event) + self._offset,
            verb=event["verb"],
            key=key,
            code=code,
            user=event["user"].get("username", ""),
            pod_uid=pod_uid,
            agent=event.get("userAgent", ""),
            subresource=target.get("subresource", ""),
            message=clip(one_line(status.get("message") or status.get("reason") or ""), 400) if code >= 300 else "",
            is_dry_run="dryRun=" in event["requestURI"],
            is_rbac_denial=dig(event, "annotations", "authorization.k8s.io/decision") == "forbid",
            seconds=_seconds_of(event) - _seconds_of(event, "requestReceivedTimestamp"),
        )
        return replace(request, is_on_a_lock=True) if self._is_on_a_lock(request) else request

    def _resource_of(self, target: Object) -> Resource:
        api_version = "/".join(filter(None, [target.get("apiGroup"), target.get("apiVersion")]))
        plural = target.get("resource", "")
        if (api_version, plural) not in self._resources:
            with suppress(HarnessError):
                for served in self._client.discovery.served_by(api_version):
                    self._resources[api_version, served.plural] = served
        return self._resources.get((api_version, plural)) or Resource(api_version, "", plural)

    def _is_on_a_lock(self, request: Request) -> bool:
        key = request.key
        if key.is_of(LEASES):
            return True
        may_be_one = key.name and any(map(key.is_of, OLDER_LOCKS))
        is_unknown = may_be_one and key not in self._is_lock and request.is_write and not request.is_by_the_test
        if is_unknown and (found := self._client.api.metadata(key.resource, key.namespace, key.name)):
            self._is_lock[key] = is_older_lock(found)
        return self._is_lock.get(key, False)


def _seconds_of(event: Object, field: str = "stageTimestamp") -> float:
    return datetime.fromisoformat(event[field]).timestamp()


class PodRecorder:
    """Records the changes, exits and output of a test's pods, as a watch or else each look shows them."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.changed = threading.Event()
        self._present: dict[str, tuple[PodKey, object]] = {}  # by uid: the pod, and its state when last seen
        self._exits: Counter[tuple[str, str]] = Counter()

    def observe(self, pod: Object) -> None:
        now, node, stage = time.monotonic(), pod["spec"].get("nodeName", ""), _stage_of(pod)
        key, before = self._present.get(uid_of(pod)) or (PodKey.of(pod), None)
        statuses = container_statuses(pod)
        state = (stage, node, [(item.get("restartCount"), *item.get("state", ())) for item in statuses])
        if state != before:
            self._present[key.uid] = (key, state)
            self._record.add(PodChange(now, key, stage, node))
        if not is_terminating(pod):
            for status in statuses:
                container = (key.uid, status["name"])
                exits = (status.get("restartCount") or 0) + (1 if is_down(pod, status) else 0)
                while self._exits[container] < exits:
                    self._exits[container] += 1
                    self._record.add(Exit(now, key, status["name"], last_exit(status).get("exitCode")))
        self.changed.set()

    def note_gone(self, uid: str) -> None:
        if known := self._present.pop(uid, None):
            self._record.add(PodChange(time.monotonic(), known[0], "Gone", ""))
            self.changed.set()

    def observe_all(self, pods: list[Object]) -> None:
        for uid in self._present.keys() - set(map(uid_of, pods)):
            self.note_gone(uid)
        for pod in pods:
            self.observe(pod)

    def add_output(self, pod: Object, container: str, text: str) -> None:
        self._record.add(Output(time.monotonic(), PodKey.of(pod), container, text))


def _stage_of(pod: Object) -> str:
    if is_terminating(pod):
        return "Terminating"
    return "Ready" if is_true(pod, "Ready") else str(dig(pod, "status", "phase") or "Pending")
