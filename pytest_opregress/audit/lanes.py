"""Runs shapes side by side, since most of a shape's time is spent waiting. Each lane has a cluster of its own."""

import os
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.composition import Composed
from pytest_opregress.audit.installation import Installation
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.processes.threads import in_background
from pytest_opregress.programs.versions import Version
from pytest_opregress.runner.execution import SharedResources
from pytest_opregress.verdict.judgements import Judgement


@dataclass(eq=False)
class Task:
    """One run of one shape."""

    composed: Composed
    version: Version
    plane: Hashable
    work: Callable[["Task", "Lane"], tuple[Judgement, ResultDraft]]
    after: "Task | None" = None  # It will need that task's findings, so it must not start earlier.
    started: float | None = None
    found: Future[list[Attributed]] = field(default_factory=Future)  # all that it saw, for the tasks after it
    result: Future[tuple[Judgement, ResultDraft]] = field(default_factory=Future)

    @property
    def installation(self) -> Hashable:
        return self.composed.installation, self.version


class Lane:
    """A thread's clusters. Only that thread touches them."""

    def __init__(self, shared: SharedResources) -> None:
        self.shared = shared
        self.installation: Installation | None = None
        self.last: Task | None = None

    def vacate(self) -> None:
        installation, self.installation = self.installation, None
        if installation:
            installation.close()


def lane_count(shared: SharedResources, runs_programs: bool) -> int:
    """Without a program there is little to wait for, and the processors set the pace."""
    if shared.follow:  # The timelines of several shapes would be mixed.
        return 1
    return min(shared.pool.most_at_once, max(os.cpu_count() or 1, 2) * (2 if runs_programs else 1))


class Lanes:
    """The `Auditor` holds it. It starts a lane for each waiting task, up to the limit."""

    def __init__(self, shared: SharedResources, most: int) -> None:
        self._shared, self._most = shared, most
        self._waiting: list[Task] = []
        self._lanes: dict[Lane, threading.Thread] = {}
        self._wake, self._stopping = threading.Condition(), threading.Event()

    def submit(self, tasks: list[Task]) -> None:
        with self._wake:
            self._waiting += tasks
            # A lane for a shape that can follow another on its installation would only install once more.
            useful = len({task if task.composed.shape.trial else task.installation for task in self._waiting})
            while len(self._lanes) < min(self._most, useful):
                pool = self._shared.pool.for_one_lane()
                lane = Lane(replace(self._shared, pool=pool, stopping=self._stopping, shows_waits=False))
                self._lanes[lane] = in_background("audit", self._serve, lane)
            self._wake.notify_all()

    def close(self) -> None:
        with self._wake:
            self._stopping.set()
            self._wake.notify_all()
        for thread in self._lanes.values():
            thread.join()

    def _serve(self, lane: Lane) -> None:
        try:
            while task := self._take(lane):
                try:
                    task.result.set_result(task.work(task, lane))
                except Exception as error:  # The shape's own test raises it.
                    for future in (task.found, task.result):
                        if not future.done():
                            future.set_exception(error)
                    lane.vacate()
        finally:
            try:
                lane.vacate()
            finally:
                lane.shared.pool.close()

    def _take(self, lane: Lane) -> Task | None:
        with self._wake:
            self._wake.wait_for(lambda: self._waiting or self._stopping.is_set())
            if self._stopping.is_set():
                return None
            ready = [task for task in self._waiting if task.after not in self._waiting]
            task = min(ready, key=lambda task: self._cost(lane, task))
            self._waiting.remove(task)
            task.started, lane.last = time.monotonic(), task
            return task

    def _cost(self, lane: Lane, task: Task) -> tuple[bool, ...]:
        """A lane keeps to its installation, then leaves those of the others alone, and then keeps to its plane."""
        others = [other.last for other in self._lanes if other is not lane and other.last]
        is_anothers = not task.composed.shape.trial and any(task.installation == last.installation for last in others)
        own = lane.last
        return not (own and own.installation == task.installation), is_anothers, bool(own and own.plane != task.plane)
