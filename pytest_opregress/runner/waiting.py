"""Looks at a cluster again and again, and does what the wait policy decides."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from pytest_opregress.backends.interface import Lease
from pytest_opregress.checks.pods import NoSuchNodes
from pytest_opregress.checks.silent_nodes import blame_silent_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError, LogUnreadable
from pytest_opregress.platforms.addons.running import Addons
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import ExpectationFailed, Finding, Outlook, explain, in_order
from pytest_opregress.runner.history import History
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.runner.observation import Look
from pytest_opregress.runner.operator_rest import OperatorRest
from pytest_opregress.text import clip, one_line
from pytest_opregress.tools.programs import Progress
from pytest_opregress.verdict.policy import Decision, Goal, WaitPolicy
from pytest_opregress.verdict.symptoms import StepSymptom
from pytest_opregress.verdict.timing import Timing

# A pod whose image could not be pulled could be the reason for any of these.
_NEED_RUNNING_PODS = (
    Cause.API_NOT_SERVED,
    Cause.DRAIN_BLOCKED,
    *(cause for cause in Cause if cause.rank >= Cause.CANNOT_START.rank),
)


_OUT_OF_TIME = {
    Decision.CAME_TOO_LATE: "it came true just afterwards",
    Decision.STILL_MOVING: "pods were still progressing, or an operator was still at work or waiting for leadership",
    Decision.SYMPTOM_TOO_BRIEF: "the symptom had not yet lasted for `holds`",
}


class Waiter:
    """Carries out the waits of one test. Its `StepContext` holds it."""

    def __init__(self, lease: Lease, addons: Addons, progress: Progress, has_outside_actor: Callable[[], bool]) -> None:
        self._lease, self._pods, self._addons = lease, lease.pods, addons
        self._progress, self.has_outside_actor = progress, has_outside_actor
        self.timing = Timing.for_backend(
            lease.plane.scheduler_backoff, lease.pods.exit_notice_seconds, lease.access.is_shared
        )
        self.history = History(lease)
        self.fails_at_rest = False  # An operator that has stopped working is not given the rest of the timeout.
        self.operator_rest = OperatorRest(self.timing, time.monotonic())

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Whatever changes the cluster does so within this. The add-ons have caught up at both ends."""
        self._addons.catch_up()
        self.history.note_coming_change()
        self.operator_rest.note_change(time.monotonic())
        try:
            yield
            self._addons.catch_up()
        finally:
            self.operator_rest.note_change(time.monotonic())

    def wait(self, goal: Goal, symptom: StepSymptom | None) -> None:
        """Raises ExpectationFailed, or HarnessError if time runs out before there is an answer."""
        self._catch_up()
        started = time.monotonic()
        policy = WaitPolicy(goal, self.timing, started, bool(symptom and symptom.can_show_here), self.fails_at_rest)
        next_progress, hurry_at = started + self.timing.first_progress, started + self.timing.controller_backoff
        while True:
            now = time.monotonic()
            look = self._look(goal, symptom, policy.is_overtime, now)
            decision = policy.decide(look, now)
            if decision not in (Decision.WAIT, Decision.FLUSH):
                if policy.has_seen_rest:
                    self.history.note_rest()
                self._conclude(decision, look)
                return
            if now > next_progress:
                self._show_progress(goal, look.findings, now - started)
                next_progress = now + self.timing.progress_every
            if now > hurry_at and any(finding.outlook is Outlook.BACKING_OFF for finding in look.findings):
                self._lease.plane.end_back_offs()
                hurry_at = math.inf
            elif decision is Decision.FLUSH:
                self._catch_up()
                self._lease.plane.client.round_trips.await_controllers()
            else:
                self._pause(look_seconds=time.monotonic() - now)
            del look  # With a thousand pods, two looks at once take a sixth more memory.

    def _catch_up(self) -> None:
        if self._addons.catch_up():  # An operator may act on what they have just written.
            self.operator_rest.note_change(time.monotonic())

    def _check_health(self) -> None:
        self._lease.check_health()
        self._addons.check_health()

    @retry(
        retry=retry_if_exception_type(LogUnreadable), stop=stop_after_attempt(40), wait=wait_fixed(0.25), reraise=True
    )
    def _look(self, goal: Goal, symptom: StepSymptom | None, is_overtime: bool, now: float) -> Look:
        self._pods.changed.clear()
        self._check_health()
        view, is_at_rest = LiveView(self._lease), True
        findings = self._check(goal, view, is_overtime)
        if self._pods.can_run_programs:
            self.operator_rest.observe(self._pods.activity(view), time.monotonic())
            is_at_rest = self.operator_rest.is_at_rest(now)
        has_outside_actor = self._lease.access.is_shared or self.has_outside_actor()
        look = Look(view, goal, findings, symptom, self._pods, self.history, has_outside_actor, is_at_rest)
        if findings and not look.is_getting_image and findings[0].cause is Cause.CANNOT_START:
            self._pods.require_images(view)
        return look

    def _check(self, goal: Goal, view: View, is_overtime: bool) -> list[Finding]:
        try:
            return in_order(blame_silent_nodes(view, goal.check(view)))
        except NoSuchNodes as error:
            if is_overtime or not (self.has_outside_actor() or view.operators()):
                raise
            # An operator may yet label them.
            return [Finding(Cause.MISSING, "nodes", str(error), outlook=Outlook.PENDING)]

    def _conclude(self, decision: Decision, look: Look) -> None:
        goal, findings = look.goal, look.findings
        needs_pods = goal.needs_rest
        if findings:
            needs_pods = findings[0].cause in _NEED_RUNNING_PODS or "failed calling webhook" in findings[0].message
        if needs_pods:
            self._pods.require_images(look.view)
        if decision is Decision.PASS:
            return
        self._check_health()
        if decision is Decision.FAIL:
            raise ExpectationFailed(look.explained_findings)
        seen = f"\n\nAt the last look:\n{explain(look.explained_findings[:3])}" if findings else ""
        raise HarnessError(
            f"time ran out after {goal.timeout:g}s of waiting for {goal.description}, and {_OUT_OF_TIME[decision]}. "
            f"That is no verdict: raise `timeout`.{seen}"
        )

    def _show_progress(self, goal: Goal, findings: list[Finding], waited: float) -> None:
        why = clip(one_line(f"{findings[0].subject}: {findings[0].message}"), 160) if findings else "true so far"
        limit = f"of {goal.timeout:g}s" if waited <= goal.timeout else f"(the timeout is {goal.timeout:g}s)"
        self._progress(f"waiting {waited:.0f}s {limit} for {goal.description} ({why})")

    def _pause(self, look_seconds: float) -> None:
        # A look that took long is followed by a longer pause, which leaves the cluster most of the CPU.
        time.sleep(min(look_seconds * (2 if look_seconds > 0.15 else 0.5), 1.5))
        self._pods.changed.wait(self.timing.longest_pause)
