"""One ordered account of what happened in a test."""

import math
import threading
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.objects import Object, uid_of
from pytest_opregress.results.entries import (
    WRITE_VERBS,
    Change,
    Entry,
    EventSeen,
    Output,
    PodChange,
    PodKey,
    Request,
    StepStart,
)

MOST_ENTRIES = 20_000
MOST_LOG_CHARACTERS = 32 * 2**20
_CHARACTERS_PER_PIECE = 200  # Each piece of a log takes about this much memory besides its text.
_TIME = attrgetter("time")

LogKey = tuple[PodKey, str]  # the pod and the container's name


class Record:
    """The backend and the runner add to it from any thread. The test's `Execution` makes it.

    Past its limits it drops the oldest entries, and the middle of the longest log. What a verdict must never
    forget is therefore kept by a follower, which hears of every entry.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: list[Entry] = []
        self._logs: dict[LogKey, list[Output]] = defaultdict(list)
        self._log_sizes: Counter[LogKey] = Counter()
        self._followers: list[Callable[[Entry], None]] = []
        self._step_times: dict[str, float] = {}
        self._event_times: dict[tuple[str, str], float] = {}
        self._pod_times: dict[str, float] = {}
        self.shortened_logs: set[PodKey] = set()
        self.changed_at = -math.inf  # when the test last changed the cluster

    def follow(self, follower: Callable[[Entry], None]) -> None:
        self._followers.append(follower)

    def add(self, entry: Entry) -> None:
        with self._lock:
            for follower in self._followers:
                follower(entry)
            match entry:
                case Output():
                    self._add_output(entry)
                    return
                case Request() if entry.is_on_a_lock or (entry.is_accepted and entry.verb not in WRITE_VERBS):
                    return  # Reads and renewals would crowd out all else.
                case PodChange():
                    self._pod_times.setdefault(entry.pod.uid, entry.time)
                case StepStart():
                    self._step_times[entry.name or entry.title] = entry.time
                case Change():
                    self.changed_at = max(self.changed_at, entry.time)
            insort(self._entries, entry, key=_TIME)
            if len(self._entries) > MOST_ENTRIES:
                del self._entries[0]

    def add_events(self, events: Iterable[Object], describe: Callable[[Object], str], now: float) -> None:
        """`events` are all that there are now. One that has been repeated counts as new."""
        known, self._event_times = self._event_times, {}
        for event in events:
            if _version_of(event) not in known:
                self.add(EventSeen(now, describe(event)))
            self._event_times[_version_of(event)] = known.get(_version_of(event), now)

    def since(self, time: float) -> list[Entry]:
        """The entries from that time on, without the logs."""
        with self._lock:
            return self._entries[bisect_left(self._entries, time, key=_TIME) :]

    def entries(self) -> list[Entry]:
        with self._lock:
            return sorted([*self._entries, *(piece for log in self._logs.values() for piece in log)], key=_TIME)

    def logs(self, is_wanted: Callable[[PodKey], bool], since: float = -math.inf) -> dict[LogKey, str]:
        with self._lock:
            logs = [(key, log) for key, log in self._logs.items() if is_wanted(key[0])]
            return {key: "".join(piece.text for piece in log if piece.time >= since) for key, log in logs}

    def time_of_event(self, event: Object) -> float:
        return self._event_times.get(_version_of(event), math.inf)

    def time_of_pod(self, pod: PodKey) -> float:
        """When it was first seen."""
        return self._pod_times.get(pod.uid, math.inf)

    def time_of_step(self, name: str) -> float:
        if name not in self._step_times:
            raise HarnessError(f"`since`: no earlier step is named {name!r}: {suggest(name, self._step_times)}")
        return self._step_times[name]

    def _add_output(self, piece: Output) -> None:
        self._logs[piece.pod, piece.container].append(piece)
        self._log_sizes[piece.pod, piece.container] += _size_of(piece)
        while self._log_sizes.total() > MOST_LOG_CHARACTERS:
            ((longest, _),) = self._log_sizes.most_common(1)
            log = self._logs[longest]
            self._log_sizes[longest] -= _size_of(log.pop((len(log) - 1) // 2))
            self.shortened_logs.add(longest[0])


def _size_of(piece: Output) -> int:
    return len(piece.text) + _CHARACTERS_PER_PIECE


def _version_of(event: Object) -> tuple[str, str]:
    return uid_of(event), event["metadata"].get("resourceVersion", "")
