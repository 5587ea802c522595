"""Looks at a cluster again and again, and does what the wait policy decides."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.pods import NoSuchNodes
from pytest_opregress.checks.silent_nodes import blame_silent_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.cluster.addons import Addons
from pytest_opregress.errors import HarnessError, LogUnreadable, OutOfTime
from pytest_opregress.kube import locks
from pytest_opregress.kube.errors import ApiError, Refused, WebhookUnavailable, is_unanswered_call
from pytest_opregress.kube.objects import uid_of
from pytest_opregress.live.observation import Look, loop_findings, timed_evictions
from pytest_opregress.live.progress import WaitProgress
from pytest_opregress.live.view import History, LiveView, can_run_programs, failed_call
from pytest_opregress.programs.cache import Progress
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, FindingState, explain, in_order
from pytest_opregress.results.record import ObjectKey, Rested
from pytest_opregress.text import one_line
from pytest_opregress.verdict.allowances import Allowances
from pytest_opregress.verdict.conduct import Conduct
from pytest_opregress.verdict.health import Health
from pytest_opregress.verdict.policy import Decision, Goal, WaitPolicy
from pytest_opregress.verdict.symptoms import StepSymptom, explained
from pytest_opregress.verdict.timing import Timing
from pytest_opregress.verdict.work import Activity, Work

log = logging.getLogger(__name__)

# A pod whose image could not be pulled could be the reason for any of these.
_NEED_RUNNING_PODS = (
    Cause.API_NOT_SERVED,
    Cause.DRAIN_BLOCKED,
    *(cause for cause in Cause if cause.rank >= Cause.CANNOT_START.rank),
)


_HAD_HELD = "it had been true, and `holds` asks that it stays so"
_OUT_OF_TIME = {
    Decision.CAME_TOO_LATE: "it came true just afterwards",
    Decision.STILL_MOVING: "pods were still progressing, or a program was still at work",
    Decision.SYMPTOM_TOO_BRIEF: "the symptom had not yet lasted for `holds`",
}

_again_if_a_log_is_unreadable = retry(
    retry=retry_if_exception_type(LogUnreadable), stop=stop_after_attempt(40), wait=wait_fixed(0.25), reraise=True
)


class Waiter:
    """Carries out the waits of one test. Its `StepContext` holds it."""

    def __init__(
        self,
        cluster: Cluster,
        addons: Addons,
        timing: Timing,
        allowances: Allowances,
        progress: Progress,
        has_own_program: Callable[[], bool],
        stopping: Event,
        after_look: Callable[[], None],
    ) -> None:
        """`has_own_program` tells whether a Python test may have started a thread or a process that can write."""
        self._cluster, self._pods, self._addons, self._show = cluster, cluster.pods, addons, progress
        self.timing, self.allowances, self.has_own_program = timing, allowances, has_own_program
        self.history, self._stopping = History(cluster), stopping
        self.after_look = after_look
        self.fails_at_rest = False  # An operator that has stopped working is not given the rest of the timeout.
        self._conduct = Conduct(cluster.request.record)
        self._work = Work(cluster.request.record, self._conduct, allowances, timing)

    @property
    def has_outside_actor(self) -> bool:
        return self._cluster.is_shared or self.has_own_program()

    def health(self, view: View) -> Health:
        return Health(view, self._conduct, self.allowances, self.timing, time.monotonic(), datetime.now(UTC))

    def wait(self, goal: Goal, symptom: StepSymptom | None) -> None:
        """Raises ExpectationFailed, or HarnessError if time runs out before there is an answer."""
        self._addons.catch_up()
        started = time.monotonic()
        policy = WaitPolicy(goal, self.timing, started, bool(symptom and symptom.can_show_here), self.fails_at_rest)
        progress = self.progress_of(goal.description, goal.timeout)
        hurry_at = started + self.timing.controller_backoff
        unfollowed = goal.subject if goal.holds or self._can_be_worked_on else None
        decision = Decision.WAIT
        with ExitStack() as stack:
            while True:
                now = time.monotonic()
                look = self._look(goal, symptom, policy.is_overtime, decision is Decision.FLUSH, now)
                decision = policy.decide(look, now)
                if decision not in (Decision.WAIT, Decision.FLUSH):
                    break
                if unfollowed and policy.is_holding:
                    stack.enter_context(self.history.following(unfollowed))
                    unfollowed = None
                self.after_look()
                if progress.is_due(now - started):
                    self._tell(progress, look, now - started)
                if now > hurry_at and any(finding.state is FindingState.BACKING_OFF for finding in look.findings):
                    self.hurry_controllers()
                    hurry_at = math.inf
                elif decision is Decision.FLUSH:
                    self._addons.catch_up()
                    self._cluster.client.round_trips.await_controllers()
                else:
                    self._pause(look_seconds=time.monotonic() - now)
                del look  # With a thousand pods, two looks at once take a sixth more memory.
        if policy.has_seen_rest:
            self.history.note_rest()
            self._cluster.request.record.add(Rested(now))
        if log.isEnabledFor(logging.DEBUG):
            description = one_line(self._cluster.request.redactor.text(goal.description))
            log.debug("waited %.2fs for %s: %s", now - started, description, decision.name.lower())
        self._conclude(decision, look, policy)

    def progress_of(self, description: str, timeout: float) -> WaitProgress:
        return WaitProgress(self._show, self._cluster.request.redactor, self.timing, description, timeout)

    def hurry_controllers(self, only_for_new_kinds: bool = False) -> None:
        """Hurrying restarts the controller manager, and with it each timed toleration, so no eviction may be due."""
        if not self.is_eviction_due():
            self._cluster.hurry_controllers(only_for_new_kinds)
            self._work.forget_silence()  # The controllers have yet to act on what they now know.

    def are_programs_at_rest(self) -> bool:
        """Unlike a wait for rest, this takes no notice of pods that are on their way."""
        self.check_health()
        self._observe_work(LiveView(self._cluster), is_exact=True)
        return self._work.rested_at(now := time.monotonic()) == now

    def is_eviction_due(self) -> bool:
        return any(seconds <= self.timing.timeout for seconds in timed_evictions(LiveView(self._cluster)).values())

    @property
    def _can_be_worked_on(self) -> bool:
        return can_run_programs(self._cluster) or self.has_outside_actor

    def check_health(self) -> None:
        if self._stopping.is_set():
            raise HarnessError("the run has ended")
        self._cluster.check_health()
        self._addons.check_health()

    @_again_if_a_log_is_unreadable
    def _look(self, goal: Goal, symptom: StepSymptom | None, is_overtime: bool, is_flushed: bool, now: float) -> Look:
        self._pods.changed.clear()
        self.check_health()
        view = LiveView(self._cluster)
        if self._can_be_worked_on:
            activity = self._observe_work(view, is_flushed)
        else:  # A thread of the test may have ended since the last look.
            activity = Activity()
            self._work.forget_silence()
        findings = self._check(goal, view, is_overtime) or in_order(self.history.lapse(goal.check))
        health = self.health(view)
        look = Look(
            health,
            goal,
            findings,
            symptom,
            activity.is_getting_image,
            self.history,
            self._work,
            self.has_outside_actor,
            now,
        )
        if findings and not look.is_getting_image and findings[0].cause is Cause.CANNOT_START:
            self._pods.require_images(view)
        return look

    def _observe_work(self, view: View, is_exact: bool) -> Activity:
        self._pods.update_record(view, is_exact)
        abandoned, activity = self._abandoned_locks(view), self._pods.activity(view)
        self._work.observe(activity, awaits_lock=bool(abandoned), now=time.monotonic())
        if not self._cluster.has_real_nodes:  # A leader on a real node that is cut off may still be at work.
            for lock in abandoned:
                self._expire(lock, view)
        return activity

    def _abandoned_locks(self, view: View) -> list[ObjectKey]:
        return self._conduct.abandoned_locks(set(map(uid_of, view.running_programs())))

    def _expire(self, lock: ObjectKey, view: View) -> None:
        """Spare a program the wait for a leader that has gone."""
        api = self._cluster.client.api
        found = api.get(lock.resource, lock.namespace, lock.name)
        if found and locks.is_held(found):
            self._pods.update_record(view, is_exact=True)  # A new leader may have taken it just before it was read.
            if lock in self._abandoned_locks(view):
                with suppress(Refused, WebhookUnavailable):
                    api.patch(lock.resource, found, locks.release_patch(found))

    def _check(self, goal: Goal, view: View, is_overtime: bool) -> list[Finding]:
        try:
            return in_order(blame_silent_nodes(view, goal.check(view)))
        except ApiError as error:
            return [failed_call(self._cluster, goal.description, error)]
        except NoSuchNodes as error:
            if is_overtime or not (self.has_own_program() or view.running_programs()):
                raise
            # An operator may yet label them.
            return [Finding(Cause.MISSING, "nodes", str(error), state=FindingState.PENDING)]

    def _conclude(self, decision: Decision, look: Look, policy: WaitPolicy) -> None:
        goal = look.goal
        findings = [] if decision is Decision.LOOPING else look.findings
        needs_pods = goal.needs_rest
        if findings:
            needs_pods = findings[0].cause in _NEED_RUNNING_PODS or is_unanswered_call(findings[0].message)
        if needs_pods:
            self._pods.require_images(look.view)
        if decision is Decision.PASS:
            return
        self.check_health()
        if decision is Decision.FAIL and policy.is_holding and goal.holds:
            findings = [replace(findings[0], details=(*findings[0].details, _HAD_HELD)), *findings[1:]]
        if decision in (Decision.FAIL, Decision.LOOPING):
            culprits = [(loop, operator) for loop in policy.loops if (operator := look.health.operator_behind(loop))]
            looping = loop_findings(self._cluster.client.api, culprits, self.allowances)
            raise ExpectationFailed(explained(look.health, [*findings, *looping]))
        seen = f"\n\nAt the last look:\n{explain(look.explained_findings[:3])}" if findings else ""
        if decision is Decision.STILL_MOVING and self._can_be_worked_on and look.rested_at < look.now:
            seen = f"\n\nThe last work: {self._work.describe_latest()}.{seen}"
        summary = (
            f"time ran out after {goal.timeout:g}s of waiting for {goal.description}, and {_OUT_OF_TIME[decision]}"
        )
        raise OutOfTime(summary, f"That is no verdict: raise `timeout`.{seen}")

    def _tell(self, progress: WaitProgress, look: Look, waited: float) -> None:
        is_at_work = not look.findings and look.rested_at < look.now
        last_work = f"the last work: {self._work.describe_latest()}" if is_at_work else ""
        progress.tell(waited, look.view, look.findings, last_work)

    def _pause(self, look_seconds: float) -> None:
        # A look that took long is followed by a longer pause, which leaves the cluster most of the CPU.
        time.sleep(min(look_seconds * (2 if look_seconds > 0.15 else 0.5), 1.5))
        self._pods.changed.wait(self.timing.longest_pause)
