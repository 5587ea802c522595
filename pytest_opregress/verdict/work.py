"""What counts as work, and when the test's programs have rested from it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from pytest_opregress.results.findings import Cause
from pytest_opregress.results.record import (
    Busy,
    Change,
    Entry,
    Exit,
    ObjectChange,
    ObjectKey,
    PodChange,
    Record,
    Request,
)
from pytest_opregress.verdict.allowances import Allowances
from pytest_opregress.verdict.conduct import Conduct
from pytest_opregress.verdict.timing import EXITS_OF_A_CRASH_LOOP, WRITES_OF_A_LOOP, Timing

Write = Request | ObjectChange


@dataclass(frozen=True)
class Activity:
    """What a backend can see of the programs at one look, apart from their requests."""

    is_computing: bool = False
    cpu_seconds: float = 0  # the total of the programs that run now
    file_updates: int = 0  # the total for the files that those programs have mounted
    is_getting_image: bool = False  # A pod whose pull has failed is about to be given its image.
    revisions: Mapping[str, str] | None = None  # of all the cluster's objects, where the backend can tell


@dataclass(frozen=True)
class Loop:
    """The writes of one writer to one object."""

    key: ObjectKey
    writer: str
    writes: list[Write]

    @property
    def period(self) -> float:
        return (self.writes[-1].time - self.writes[0].time) / max(len(self.writes) - 1, 1)


class Work:
    """Reads the programs' work from the record, whose times do not depend on when the plugin looks."""

    def __init__(self, record: Record, conduct: Conduct, allowances: Allowances, timing: Timing) -> None:
        self._record, self._conduct, self._allowances, self._timing = record, conduct, allowances, timing
        self._last = Activity()
        self._computing_since: float | None = None
        self._unwritten_since = math.inf
        self._cpu_spent: dict[float, float] = defaultdict(float)  # by the time of the change that it followed

    def observe(self, activity: Activity, awaits_lock: bool, now: float) -> None:
        """Add the work that only a look can see."""
        timing, change = self._timing, self._record.changed_at
        cpu_seconds = max(activity.cpu_seconds - self._last.cpu_seconds, 0)
        is_within_limit = self._cpu_spent[change] < timing.most_cpu
        self._cpu_spent[change] += cpu_seconds
        if not (activity.is_computing and is_within_limit):
            self._computing_since = None
        elif self._computing_since is None:
            self._computing_since = now
        if self._computing_since is not None:
            lasted = max(now - self._computing_since, cpu_seconds)
            if lasted >= timing.sustained_computing:
                self._record.add(Busy(now, "a program was computing"))
        if awaits_lock:
            self._record.add(Busy(now, "a program was waiting for the lock of one that had gone"))
        if activity.file_updates != self._last.file_updates:
            self._record.add(Busy(now, "a mounted file was updated"))
        if activity.revisions != self._last.revisions:
            self._unwritten_since = now
        self._last = activity

    def forget_silence(self) -> None:
        self._last, self._unwritten_since = replace(self._last, revisions=None), math.inf

    @property
    def unwritten_since(self) -> float:
        """Every look since then has found the same objects, unchanged. Infinite if that is not known."""
        return max(self._unwritten_since, self._record.changed_at)

    def rested_at(self, now: float) -> float:
        """The latest moment at which the programs were at rest."""
        return max((end for _, end in self._rests(now)), default=-math.inf)

    def loops(self, start: float, end: float, now: float) -> list[Loop]:
        """The objects that were written over and over between these times, with no rest."""
        if any(first <= end and last >= start for first, last in self._rests(now)):
            return []
        writes: dict[tuple[ObjectKey, str], list[Write]] = defaultdict(list)
        for entry in self._work():
            if isinstance(entry, Write) and entry.key.name and start <= entry.time <= end:
                writes[entry.key, self._record.writer_of(entry)].append(entry)
        return [Loop(*key, found) for key, found in writes.items() if len(found) >= WRITES_OF_A_LOOP]

    def describe_latest(self) -> str:
        match self._work()[-1:]:
            case [Request() | ObjectChange() as write]:
                remedy = self._allowances.remedy(Cause.LOOPING, str(write.key))
                return f"{self._record.writer_of(write)} wrote {write.key}" + (f" ({remedy})" if remedy else "")
            case [PodChange() | Exit() as entry]:
                return f"pod {entry.pod.name} changed"
            case [Busy() as busy]:
                return busy.reason
        return "the test changed the cluster"

    def _rests(self, now: float) -> Iterator[tuple[float, float]]:
        """The start and end of each period of rest since the test's last change."""
        quiet, work = self._timing.quiet, self._work()
        # Only a request has its exact time. Anything else may have been going on for long when it was noticed.
        noticed_at = max((entry.time for entry in work if isinstance(entry, Busy)), default=-math.inf)
        for earlier, later in pairwise(entry for entry in work if entry.time >= noticed_at):
            if isinstance(later, Request) and later.time - earlier.time >= quiet:
                yield earlier.time + quiet, later.time
        rest_begins = work[-1].time + quiet if work else -math.inf
        if now >= rest_begins and self._computing_since is None:
            yield rest_begins, now

    def _work(self) -> list[Entry]:
        work: list[Entry] = []
        failures: Counter[tuple[str, str]] = Counter()
        excused: dict[tuple[ObjectKey, str], bool] = {}
        for entry in self._record.since(self._record.changed_at):
            if isinstance(entry, PodChange | Exit):
                workload = (entry.pod.namespace, entry.pod.workload)
                is_work = failures[workload] < EXITS_OF_A_CRASH_LOOP  # A crash loop would never end.
                failures[workload] += isinstance(entry, Exit) or entry.stage == "Failed"
            elif isinstance(entry, ObjectChange) or (isinstance(entry, Request) and entry.is_accepted_write):
                writer = self._record.writer_of(entry)
                if (entry.key, writer) not in excused:
                    excused[entry.key, writer] = self._allowances.excuses_writes(str(entry.key), writer)
                is_work = not excused[entry.key, writer]
            else:
                is_work = isinstance(entry, Change | Busy)
            if is_work:
                work.append(entry)
        if self._conduct.took_lock_at > self._record.changed_at:
            work.append(Busy(self._conduct.took_lock_at, "a program became the leader"))
        return sorted(work, key=lambda entry: entry.time)
