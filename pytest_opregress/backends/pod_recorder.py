"""Adds to a test's record what its pods do."""

import threading
import time
from collections import Counter

from pytest_opregress.checks.containers import is_down, last_exit
from pytest_opregress.kube.objects import Object, container_statuses, dig, is_terminating, is_true, uid_of
from pytest_opregress.results.entries import Exit, Output, PodChange, PodKey
from pytest_opregress.results.record import Record


class PodRecorder:
    """It is shown each pod by a watch, or where there is none by each look. The test's `Lease` holds it."""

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
                while self._exits[container] < (status.get("restartCount") or 0) + is_down(pod, status):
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
