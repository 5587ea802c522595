"""Gathers what a timeline needs while its test runs, and prints the timeline as it grows."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.nodes import node_title, visible_nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.node_conditions import taints_of
from pytest_opregress.kube.objects import name_of
from pytest_opregress.live.changes import ChangeWatches
from pytest_opregress.live.timeline import Narrator, Timeline
from pytest_opregress.live.view import LiveView, learn_secrets, record_logs
from pytest_opregress.results.record import MOST_ENTRIES, Entry

_PAUSE_SECONDS = 0.2
_PAUSE_SECONDS_ON_REAL_NODES = 1  # A real kubelet sends the whole log each time.


class TimelineRecorder:
    """The `Execution` holds one if the run wants timelines. It only reads from the cluster."""

    def __init__(self, cluster: Cluster, show: Callable[[str], None] | None) -> None:
        """`show` is given each row as it becomes known."""
        self._cluster, self._record, self._show = cluster, cluster.request.record, show
        self._start, self._due = time.monotonic(), -math.inf
        self._narrator = Narrator(self._record, cluster.request.redactor, self._start)
        self._watches = ChangeWatches(cluster)
        self._watched: deque[Entry] = deque(maxlen=MOST_ENTRIES)
        self._unshown: deque[Entry] = deque()
        if show:
            self._record.follow(self._unshown.append)

    def close(self) -> None:
        self._watches.close()

    def keep_up(self) -> None:
        if time.monotonic() >= self._due:
            self.catch_up()

    def catch_up(self, is_last: bool = False) -> None:
        with suppress(HarnessError):  # Looking must not change the verdict.
            watched = self._watches.new_entries(is_last)
            self._watched += watched
            self._unshown += watched if self._show else []
            if is_last or self._cluster.has_real_nodes:  # A simulated kubelet passes its logs on by itself.
                record_logs(LiveView(self._cluster))
        if self._show and (self._unshown or is_last):
            entries = [self._unshown.popleft() for _ in range(len(self._unshown))]
            learn_secrets(self._cluster)
            for row in self._narrator.rows(entries, is_last):
                self._show(str(row))
        self._due = time.monotonic() + (
            _PAUSE_SECONDS_ON_REAL_NODES if self._cluster.has_real_nodes else _PAUSE_SECONDS
        )

    def timeline(self) -> Timeline:
        nodes = {}
        with suppress(HarnessError):
            for node in visible_nodes(LiveView(self._cluster)):
                nodes[name_of(node)] = ", ".join([node_title(node), *map(str, taints_of(node))])
        record = self._record
        return Timeline(
            record, [*record.entries(), *self._watched], record.dropped, self._start, time.monotonic(), nodes
        )
