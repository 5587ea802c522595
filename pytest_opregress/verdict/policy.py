"""Decides when a wait is over. It reads no clock and no cluster, so that every rule can be tested at once."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from pytest_opregress.checks.view import View
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.verdict.timing import Timing
from pytest_opregress.verdict.work import Loop

# Findings with these causes do not say what went wrong, so time alone could mend them.
_UNEXPLAINED = (Cause.MISSING, Cause.MISMATCH)


@dataclass(frozen=True)
class WatchedObjects:
    """The objects whose changes can make a goal false for a moment."""

    kind: str
    namespace: str | None
    name: str | None = None


@dataclass(frozen=True)
class Goal:
    """What a step waits for. The goal is true when `check` returns no findings."""

    description: str
    check: Callable[[View], list[Finding]]
    timeout: float
    holds: float = 0  # Once reached, the goal must stay true this long. So must a symptom.
    # Set if a container's exit would make the goal false. It returns whether such a container runs a program.
    has_program: Callable[[View], bool] | None = None
    needs_rest: bool = False  # The goal counts as reached only once the cluster is at rest.
    can_be_stale: bool = False  # The goal needs rest if it was true before a change that an operator may act on.
    # The goal waits for nothing but rest, and is judged then. Stuck pods do not delay that.
    is_judged_at_rest: bool = False
    can_lag: bool = False  # The goal is about something that Kubernetes writes a while after its cause.
    must_not_lapse: bool = False  # Once true, the goal fails if it turns false.
    subject: WatchedObjects | None = None


@dataclass(frozen=True)
class Workloads:
    """The state of all the test's workloads at one look."""

    fingerprint: Hashable = None  # changes when a pod comes, goes, gets a node or changes phase
    progress: Hashable = None  # A value that has not been seen before shows that pods have got further.
    states: frozenset[FindingState] = frozenset()  # of the findings that keep the workloads from running
    eviction_in: float | None = None  # the shortest timed toleration that is running out


class Observation(Protocol):
    """One look at a cluster. Most of it costs requests, so the policy reads only what it needs."""

    @property
    def findings(self) -> Sequence[Finding]:
        """What the goal's check found, in order."""

    @property
    def workloads(self) -> Workloads: ...

    @property
    def has_operator(self) -> bool:
        """Whether the program of a pod could still change the findings."""

    @property
    def has_outside_actor(self) -> bool:
        """Whether a program outside the test's pods, such as a thread of the test, could change the findings."""

    @property
    def rested_at(self) -> float:
        """The latest moment at which the programs were at rest."""

    @property
    def unwritten_since(self) -> float:
        """Since when no object has changed. That can be before this wait began."""

    def loops(self, start: float, end: float) -> Sequence[Loop]:
        """What operators wrote over and over between these times."""

    @property
    def is_starting(self) -> bool:
        """Whether an operator is not yet rolled out, an init container still runs, or a program is ending."""

    @property
    def is_slow_to_end(self) -> bool:
        """Whether a program has been in its grace period for longer than a stuck pod is waited for."""

    @property
    def is_about_a_program(self) -> bool:
        """Whether the goal selects a pod that runs a real program."""

    @property
    def was_true_before_change(self) -> bool:
        """Whether the goal held when the test made a change that an operator may still act on."""

    @property
    def has_timer(self) -> bool:
        """Whether a CronJob or an autoscaler may do something later."""

    @property
    def is_getting_image(self) -> bool: ...

    @property
    def shows_symptom(self) -> bool: ...

    @property
    def is_symptom_explained(self) -> bool:
        """Whether the symptom also shows why waiting for an operator cannot help."""

    @property
    def lacks_symptom_event(self) -> bool: ...


class Decision(Enum):
    PASS = auto()
    FAIL = auto()
    WAIT = auto()  # Pause, and look again.
    FLUSH = auto()  # Send a marker through the controllers, and look again at once.
    LOOPING = auto()  # An operator kept the cluster from rest, so the goal could not be judged.
    # With the last three, time ran out. That is an error and not a verdict.
    CAME_TOO_LATE = auto()
    STILL_MOVING = auto()
    SYMPTOM_TOO_BRIEF = auto()


class WaitPolicy:
    """The rules of one wait. The `Waiter` makes one for each goal, and shows it every look.

    The timeout does not end a wait. It starts an overtime, which tells a cluster that is stuck from one that is slow.
    """

    def __init__(
        self, goal: Goal, timing: Timing, started: float, expects_symptom: bool = False, fails_at_rest: bool = False
    ) -> None:
        self._fails_at_rest = fails_at_rest or goal.is_judged_at_rest
        self._goal, self._timing, self._started = goal, timing, started
        self._symptom_must_last = goal.holds if expects_symptom else 0
        self._deadline = started + goal.timeout + self._symptom_must_last
        self._rest = _Rest(timing, goal.timeout)
        self._true_since: float | None = None
        self._holding_since: float | None = None
        self._symptom_since: float | None = None
        self._is_stale: bool | None = None
        self._last_true_at = -math.inf
        self._is_reached = self._was_false_in_overtime = False
        self._overtime_ends: float | None = None
        self.has_seen_rest = False
        self.loops: Sequence[Loop] = ()

    @property
    def is_overtime(self) -> bool:
        return self._overtime_ends is not None

    @property
    def is_holding(self) -> bool:
        """Whether the goal fails if it is false even for a moment from now on."""
        return self._holding_since is not None

    def decide(self, look: Observation, now: float) -> Decision:
        if not self._is_reached:
            self._allow_for_grace(look, now)
            if self._goal.is_judged_at_rest or now > self._deadline - self._timing.stuck:
                self._rest.track_progress(look, now)
            if now > self._deadline and (decision := self._if_looping(look, now)):
                return decision
        decision = self._while_false(look, now) if look.findings else self._while_true(look, now)
        if decision not in (Decision.WAIT, Decision.FLUSH) or self._is_reached or now <= self._deadline:
            return decision
        if self._overtime_ends is None:
            # Rest has the scenario's timeout, even in a step with a shorter one.
            timeout_ends = max(now, self._started + self._timing.timeout)
            self._overtime_ends = timeout_ends + self._timing.quiet + self._timing.overtime
            return Decision.FLUSH  # A stalled control plane is then an error of its own.
        return Decision.STILL_MOVING if now > self._overtime_ends and decision is Decision.WAIT else decision

    def _allow_for_grace(self, look: Observation, now: float) -> None:
        """The default timeout starts anew when a grace period ends. One that the test has set stands."""
        timeout, longest = self._goal.timeout, self._timing.longest_grace
        if longest and timeout >= self._timing.timeout and not self.is_overtime and look.is_slow_to_end:
            self._deadline = max(self._deadline, min(now, self._started + longest) + timeout)

    def _if_looping(self, look: Observation, now: float) -> Decision | None:
        """Looks for a loop in the second half of the timeout, and then in the overtime, in case the machine is busy."""
        timeout = max(self._goal.timeout, self._timing.timeout)
        half, end = self._started + timeout / 2, self._started + timeout
        self.loops = look.loops(half, end) if now > end else ()
        if not self.loops and self._overtime_ends is not None and now > self._overtime_ends:
            self.loops = look.loops(half, now)
        if not self.loops:
            return None
        if self._goal.is_judged_at_rest or self._last_true_at >= half:  # The loop may flip what the goal is about.
            return Decision.LOOPING
        is_undecided = not look.findings or any(item.state is FindingState.PROGRESSING for item in look.findings)
        return None if is_undecided else Decision.FAIL

    def _while_true(self, look: Observation, now: float) -> Decision:
        goal, timing = self._goal, self._timing
        if self._was_false_in_overtime:
            return Decision.CAME_TOO_LATE
        self._symptom_since, self._last_true_at = None, now
        if self._true_since is None:
            self._true_since = now
            if goal.must_not_lapse:
                self._holding_since = now
        if not self._is_reached:
            if self._is_stale is None:
                self._is_stale = goal.can_be_stale and not goal.needs_rest and look.was_true_before_change
            if goal.needs_rest or goal.is_judged_at_rest or self._is_stale:
                quiet = timing.quiet_for_latecomers if goal.can_lag else timing.quiet_alone
                if wait := self._rest.await_rest(look, quiet, now, self._may_be_stuck(look)):
                    return wait
                self.has_seen_rest = True
            # A program that dies while it starts must never be seen Running.
            elif goal.has_program and look.is_about_a_program and look.rested_at < self._true_since:
                return Decision.WAIT
            if goal.has_program and now - self._true_since < timing.exit_notice:
                return Decision.WAIT
            self._is_reached = True
        if self._holding_since is None:
            self._holding_since = now
        return Decision.PASS if now - self._holding_since >= goal.holds else Decision.WAIT

    def _while_false(self, look: Observation, now: float) -> Decision:
        if self.is_holding or any(finding.state is FindingState.FINAL for finding in look.findings):
            return Decision.FAIL
        self._true_since = None
        self._was_false_in_overtime = self.is_overtime and not self._goal.is_judged_at_rest
        is_symptom_too_brief = self._is_symptom_too_brief(look, now)
        quiet = self._quiet_before_failing(look)
        if quiet is None and not self.is_overtime:
            self._rest.start_over()
            return Decision.WAIT
        if wait := self._rest.await_rest(look, quiet or self._timing.quiet_alone, now, self._may_be_stuck(look)):
            return wait
        if is_symptom_too_brief:
            return Decision.SYMPTOM_TOO_BRIEF if self.is_overtime else Decision.WAIT
        return Decision.FAIL

    def _may_be_stuck(self, look: Observation) -> bool:
        """Whether stuck pods count as at rest. An operand that never gets Ready must not cost each change a timeout."""
        return self.is_overtime or (self._goal.is_judged_at_rest and not look.is_starting)

    def _is_symptom_too_brief(self, look: Observation, now: float) -> bool:
        if not self._symptom_must_last or not look.shows_symptom:
            self._symptom_since = None
            return False
        if self._symptom_since is None:
            self._symptom_since = now
        return now - self._symptom_since < self._symptom_must_last

    def _quiet_before_failing(self, look: Observation) -> float | None:
        """How long the cluster must be quiet before the goal fails; None if only the timeout can fail it."""
        timing = self._timing
        if any(finding.state.is_pending for finding in look.findings):
            return None
        may_be_mended = (look.has_operator or look.has_outside_actor) and not self._fails_at_rest
        if may_be_mended and not (look.shows_symptom and look.is_symptom_explained):
            return None
        if look.workloads.eviction_in is not None and not self._goal.is_judged_at_rest:
            return None
        if look.lacks_symptom_event:
            return timing.quiet  # An Event is written some time after what it tells of.
        if look.findings[0].cause in _UNEXPLAINED:
            is_up_to_a_timer = not self._goal.is_judged_at_rest and not look.has_operator and look.has_timer
            return None if is_up_to_a_timer else timing.quiet_for_latecomers
        return timing.quiet_alone


class _Rest:
    """Tells when a cluster is at rest. Silence is not enough, since a controller may be backing off or starved.

    So no workload may be rolling out, nothing may have changed for a while, the operators must have stopped
    working, and a look after a marker has passed through the controllers must show the same.
    """

    def __init__(self, timing: Timing, timeout: float) -> None:
        self._timing, self._timeout = timing, timeout
        self._stages: set[Hashable] = set()
        self._progressed_at = 0.0
        self._timers: dict[float, float] = {}  # each timed toleration, and when it was first seen
        self.start_over()

    def start_over(self) -> None:
        self._state: Hashable = None
        self._since = 0.0
        self._has_flushed = False

    def track_progress(self, look: Observation, now: float) -> None:
        if (stage := (look.workloads.progress, len(look.findings))) not in self._stages:
            self._stages.add(stage)
            self._progressed_at = now

    def _is_eviction_due(self, seconds: float | None, now: float) -> bool:
        """An eviction is awaited only once, since a replacement pod under the same taint starts the timer anew."""
        if seconds is None or seconds > self._timeout:
            return False
        return now < self._timers.setdefault(seconds, now) + seconds + self._timing.stuck

    def await_rest(self, look: Observation, quiet: float, now: float, may_be_stuck: bool) -> Decision | None:
        """What to do next; None once the cluster is at rest. With `may_be_stuck`, stuck pods are at rest too."""
        timing, workloads = self._timing, look.workloads
        states = workloads.states | {finding.state for finding in look.findings}
        is_eviction_due = self._is_eviction_due(workloads.eviction_in, now)
        is_stuck = may_be_stuck and now - self._progressed_at >= timing.stuck
        is_pending = any(state.is_pending for state in states)
        is_on_its_way = FindingState.PROGRESSING in states or (is_pending and not is_stuck)
        if is_on_its_way or is_eviction_due or look.is_getting_image:
            self.start_over()
            return Decision.WAIT
        causes = frozenset((finding.cause, finding.workload) for finding in look.findings)
        state = (causes, workloads.fingerprint)
        # Stuck pods that keep being replaced never have the same fingerprint twice, so their first state stands.
        if state != self._state and not (is_stuck and self._state):
            self._state, self._since = state, now
            self._has_flushed = False
        if FindingState.RETRIED in states:
            quiet = max(quiet, timing.scheduler_backoff)
        are_programs_at_work = (look.has_operator or look.has_outside_actor) and look.rested_at < self._since
        if now - min(self._since, look.unwritten_since) < quiet or are_programs_at_work:
            self._has_flushed = False
            return Decision.WAIT
        if self._has_flushed:
            return None
        self._has_flushed = True
        return Decision.FLUSH
