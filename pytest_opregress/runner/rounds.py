"""Change, rest, judge: what happens between a test's steps, and after the last."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from pytest_opregress.checks import expectations
from pytest_opregress.checks.unchanged import remember_objects
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.draft import Lapsed
from pytest_opregress.live.view import record_logs
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, in_order
from pytest_opregress.results.record import Change, Request, StepStart
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.steps import Expect, Step
from pytest_opregress.verdict.allowances import with_hint
from pytest_opregress.verdict.health import has_program, key_of
from pytest_opregress.verdict.policy import Goal
from pytest_opregress.verdict.symptoms import StepSymptom, explained

CLIENT_WRITE = "a write of api_client"
_BATCHED = ("apply", CLIENT_WRITE)  # Consecutive changes of the same one of these kinds count as one.


@dataclass(frozen=True)
class _Passed:
    expect: Expect
    number: int  # its step's place in the result


class Rounds:
    """A round is a change and the expectations after it, which must still hold at rest. The `Execution` holds it."""

    def __init__(self, context: StepContext) -> None:
        self._context, self._waiter, self._record = context, context.waiter, context.cluster.request.record
        self._passed: list[_Passed] = []
        self._batch: tuple[str, float] | None = None  # the kind and start of the last step, if it was a change
        self._lapse: _Passed | None = None  # the first expectation that did not hold at the last look
        self._last_change: StepStart | None = None
        self._in_test_body_since = time.monotonic()

    @contextmanager
    def in_the_plugin(self) -> Iterator[None]:
        """A write with the test's credentials is a change outside this block, and an operator's work inside it."""
        if self._waiter.has_own_program():
            self.note_own_writes()
        try:
            yield
        finally:
            self._in_test_body_since = time.monotonic()

    def note_own_writes(self) -> bool:
        """Whether the test's body has changed the cluster. The plugin could not wait for rest first."""
        self._context.cluster.pods.update_record(self._context.view(), is_exact=True)
        writes = [item for item in self._own_writes(self._in_test_body_since) if not item.is_by_the_plugin]
        self._in_test_body_since = time.monotonic()
        if writes:
            self._record.add(Change(writes[-1].time))
            self._waiter.history.note_unannounced_change()
            self._passed, self._batch = [], None
        return bool(writes)

    @contextmanager
    def change(self, kind: str, timeout: float, immediately: bool = False) -> Iterator[None]:
        """Every change that the test makes to the cluster happens inside this block."""
        if not immediately and not self._continues_batch(kind):
            self.settle(timeout)
        self._passed = []
        self._context.addons.catch_up()
        self._waiter.history.note_coming_change()
        self._record.add(Change(started := time.monotonic()))
        self._batch = (kind, started)
        try:
            yield
            self._context.addons.catch_up()
        finally:
            self._record.add(Change(time.monotonic()))

    def note_step(self, step: Step) -> None:
        if step.name:
            self._prepare_for_looking_back(step.name)
        self._record.add(start := StepStart(time.monotonic(), str(step), step.name))
        if step.expect:
            self._batch = None
        else:
            self._last_change = start

    def _prepare_for_looking_back(self, name: str) -> None:
        """Keep what a later `since` needs of this moment. In a Python test the later steps are unknown."""
        known = self._context.cluster.request.steps
        later = [step.expect for step in known if step.expect and step.expect.since == name]
        unchanged = [expect.unchanged for expect in later if expect.unchanged]
        if later or not known:
            self._record_logs_and_events()
        if unchanged or not known:
            remember_objects(self._context.view(), name, unchanged)

    def note_pass(self, expect: Expect, number: int) -> None:
        if not expect.transient:
            self._passed.append(_Passed(expect, number))

    def forget_expectations(self) -> None:
        self._passed = []

    def blame(self, step: Step, failure: ExpectationFailed) -> ExpectationFailed:
        """An earlier expectation of the round that no longer holds is the failure, since the later one may follow."""
        if failure.cause is not Cause.LOOPING and self._passed and self._may_be_spoiled():
            passed, findings = self._first_lapse(self._context.view())
            if passed and not any(finding.state.is_pending for finding in findings):
                findings = explained(self._waiter.health(self._context.view()), in_order(findings))
                return self._lapsed(passed, findings, f"when a later step failed ({step})")
        first, *rest = failure.findings
        return ExpectationFailed([with_hint(first, self._since_hint(step.expect)), *rest])

    def settle(self, timeout: float) -> None:
        """Wait for rest, and judge the round. Raises ExpectationFailed."""
        if self._may_be_spoiled():
            line = self._waiter.allowances.syntax.line("immediately", True)
            goal = Goal("rest before this step", self._check_round, max(timeout, self._context.timeout))
            self._judge_at_rest(goal, None, f"if the next step is meant to race the operator, add {line} to it")
            self._record_logs_and_events()

    def close(self, symptom: StepSymptom | None) -> None:
        """After the last step, wait for rest, and judge the round and every operator's health."""
        waiter, draft = self._waiter, self._context.draft

        def check(view: View) -> list[Finding]:
            return self._check_round(view) or waiter.health(view).faults

        view = self._context.view()
        if view.can_run_programs:
            self._context.cluster.pods.update_record(view, is_exact=True)
        is_worth_a_wait = (self._passed or view.can_run_programs) and self._may_be_spoiled()
        if is_worth_a_wait or waiter.health(view).faults:  # An operator may have deleted itself.
            goal = Goal("rest after the last step", check, self._context.timeout, needs_rest=True)
            self._judge_at_rest(goal, symptom)
            self._record_logs_and_events()
            if view.can_run_programs or waiter.has_outside_actor:
                text = f"what a program does after more than {waiter.timing.quiet:g}s of silence (`quiet`)"
                draft.note(NoteKind.NOT_EXERCISED, text)
        if view.can_run_programs:
            draft.add_notes(Note(NoteKind.WARNING, text) for text in waiter.health(self._context.view()).warnings())

    def _may_be_spoiled(self) -> bool:
        """Where no program runs and no timer is due, nothing needs to be waited for."""
        if self._record.changed_at == -math.inf and not self._passed:
            return False
        view = self._context.view()
        if self._waiter.has_outside_actor:
            return True
        if view.can_run_programs and any(has_program(view, workload) for workload in all_workloads(view)):
            return True
        return bool(self._passed) and self._waiter.is_eviction_due()

    def _continues_batch(self, kind: str) -> bool:
        """A batch ends once it has updated an operator, since the next change is meant for the new version."""
        if not self._batch or self._batch[0] != kind or kind not in _BATCHED:
            return False
        if not (view := self._context.view()).can_run_programs:
            return True
        self._context.cluster.pods.update_record(view, is_exact=True)
        updated = {write.key for write in self._own_writes(self._batch[1]) if write.code != 201}
        return not updated or updated.isdisjoint(map(key_of, self._waiter.health(view).operators))

    def _own_writes(self, since: float) -> list[Request]:
        requests = [entry for entry in self._record.since(since) if isinstance(entry, Request)]
        return [request for request in requests if request.is_by_the_test and request.is_accepted_write]

    def _judge_at_rest(self, goal: Goal, symptom: StepSymptom | None, hint: str = "") -> None:
        try:
            self._waiter.wait(replace(goal, is_judged_at_rest=True), symptom)
        except ExpectationFailed as failure:
            if self._lapse and failure.cause is not Cause.LOOPING:
                raise self._lapsed(self._lapse, failure.findings, "when the cluster came to rest", hint) from None
            raise

    def _check_round(self, view: View) -> list[Finding]:
        self._lapse, findings = self._first_lapse(view)
        return findings

    def _first_lapse(self, view: View) -> tuple[_Passed | None, list[Finding]]:
        for passed in self._passed:
            if findings := expectations.check(view, passed.expect, self._context.namespace):
                return passed, findings
        return None, []

    def _lapsed(self, passed: _Passed, findings: list[Finding], when: str, hint: str = "") -> Lapsed:
        self._passed.remove(passed)  # A Python test may catch the failure, and go on.
        first, *rest = findings
        line = self._waiter.allowances.syntax.line("transient", True)
        remark = f"`expect {passed.expect}` was true at first, and had stopped being so {when}"
        first = with_hint(
            replace(first, details=(*first.details, remark), expected=(*first.expected, remark)),
            f"if it is a passing state, add {line} to that expectation",
        )
        return Lapsed([with_hint(first, hint), *rest], passed.number)

    def _since_hint(self, expect: Expect | None) -> str:
        """Suggest `since` where the forbidden Event or log line is older than the last change."""
        step = self._last_change
        if not (step and expect and expect.absent and (expect.log or expect.event)):
            return ""
        narrowed = expect.model_copy(update={"since": step.name or step.title})
        if expectations.check(self._context.view(), narrowed, self._context.namespace):
            return ""
        line = self._waiter.allowances.syntax.line
        name = step.name or "change"
        naming = "" if step.name else f", and {line('name', name)} to that step"
        return f"that came before `{step.title}`: to look only from there on, add {line('since', name)} here{naming}"

    def _record_logs_and_events(self) -> None:
        view = self._context.view()
        self._context.cluster.pods.update_record(view)
        record_logs(view)
        with suppress(NotAllowed):  # The result lists the reads that were not allowed.
            self._record.note_events(view.items(EVENTS), time.monotonic())
