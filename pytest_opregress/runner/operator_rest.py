"""Tells when a test's operators have stopped working. It reads no clock and no cluster."""

from collections import Counter

from pytest_opregress.results.activity import Activity
from pytest_opregress.verdict.timing import Timing

MOST_REPEATS = 3  # of one request
MOST_ALIKE = 20  # of requests with the same verb and resource


class OperatorRest:
    """Follows the operators across all of a test's waits, so that rest is waited for once. The `Waiter` holds it."""

    def __init__(self, timing: Timing, now: float) -> None:
        self._timing = timing
        self._last = Activity()
        self._computing_since: float | None = None
        self.note_change(now)

    def note_change(self, now: float) -> None:
        """The test has changed something, which an operator may now act on."""
        self._changed_at = self._worked_at = now
        self._repeats: Counter[str] = Counter()
        self._cpu_seconds = 0.0
        self.habits: set[str] = set()  # what has since been changed over and over, and was not waited for

    def observe(self, activity: Activity, now: float) -> None:
        changed = [name for name, count in activity.changes.items() if count != self._last.changes.get(name)]
        self._repeats.update({*changed, *map(_without_name, changed)})
        self._cpu_seconds += max(activity.cpu_seconds - self._last.cpu_seconds, 0)
        is_early = now - self._changed_at < self._timing.restless
        habits = [] if is_early else list(filter(None, map(self._habit_of, changed)))
        self.habits |= set(habits)
        if not activity.is_computing:
            self._computing_since = None
        elif self._computing_since is None:
            self._computing_since = now
        is_sustained = (
            self._computing_since is not None and now - self._computing_since >= self._timing.sustained_computing
        )
        if activity.awaits_leadership:  # For the new leader, the test's change comes only when it takes over.
            self.note_change(now)
        if len(habits) < len(changed) or activity.runs != self._last.runs or (is_sustained and self._has_cpu_left):
            self._worked_at = now
        self._last = activity

    def is_at_rest(self, now: float) -> bool:
        is_computing = self._last.is_computing and self._has_cpu_left
        return now - self._worked_at >= self._timing.quiet_with_operator and not is_computing

    def _habit_of(self, change: str) -> str | None:
        if self._repeats[change] > MOST_REPEATS:
            return change
        return _without_name(change) if self._repeats[_without_name(change)] > MOST_ALIKE else None

    @property
    def _has_cpu_left(self) -> bool:
        return self._cpu_seconds < self._timing.most_cpu


def _without_name(change: str) -> str:
    return " ".join([*change.split()[:2], "..."])
