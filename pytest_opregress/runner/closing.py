"""The check that a test must pass after its last step, since an operator can still spoil what the steps saw."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pytest_opregress.checks.containers import crashed
from pytest_opregress.checks.operators import Crash, blocked_operators, crashes
from pytest_opregress.checks.pods import scope
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import all_workloads, select
from pytest_opregress.kube.objects import Object, dig, name_of, namespace_of, uid_of, workload_title_of
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, Outlook, in_order
from pytest_opregress.results.notes import NoteKind
from pytest_opregress.runner.context import StepContext
from pytest_opregress.runner.observation import timed_evictions
from pytest_opregress.runner.steps.expect import goal_of
from pytest_opregress.scenario.quantities import Count
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.verdict.policy import Goal
from pytest_opregress.verdict.symptoms import StepSymptom

# Whatever came before, an operand in one of these states is broken, and not just further along.
_BROKEN = (Cause.REJECTED, Cause.UNSCHEDULABLE, Cause.WRONG_NODE, Cause.CANNOT_START, Cause.NODE_NOT_COVERED)
_ANY_RESTARTS = Count(">=", 0)


@dataclass(frozen=True)
class PassedExpectation:
    """An expectation that has passed since the test's last change."""

    expect: Expect
    context: StepContext
    number: int  # its step's place in the record


class Closing:
    """Remembers what the steps saw, and judges the cluster once more at rest. The test's `Execution` holds it."""

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._passed: list[PassedExpectation] = []
        self._every_expectation: list[Expect] = []
        self._reported: set[str] = set()  # workloads whose failure a Python test has caught, and so expects
        self._restarts_at_start: dict[tuple[str, str], int] = {}

    def note_change(self) -> None:
        self._passed.clear()

    def note_pass(self, passed: PassedExpectation) -> None:
        remaining = [(other, _what_remains(other.expect, passed.expect)) for other in self._passed]
        self._passed = [*(replace(other, expect=left) for other, left in remaining if left), passed]
        self._every_expectation.append(passed.expect)

    def note_failure(self, findings: Iterable[Finding]) -> None:
        self._passed.clear()
        self._reported |= {finding.workload for finding in findings}

    def is_needed(self) -> bool:
        context = self._context
        return context.lease.pods.can_run_programs or bool(self._passed and timed_evictions(context.view()))

    def await_rest(self, symptom: StepSymptom | None, least_timeout: float) -> None:
        """Raises ExpectationFailed if an operator is then down or crash-looping."""
        context, self._restarts_at_start = self._context, {}
        timeout = max(context.timeout, least_timeout)
        goal = Goal(
            "the operators to come to rest", self._check_operators, timeout, needs_rest=True, ignores_stuck_pods=True
        )
        context.waiter.wait(goal, symptom)

    def lapsed(self) -> list[tuple[PassedExpectation, Goal]]:
        """The expectations that must still hold and do not, each with the goal that judges it again.

        The last one describes how the test ends. An earlier one may have been about a passing state.
        """
        if self._context.waiter.has_outside_actor():  # The test itself may have changed what it had expected.
            return []
        view, found = self._context.view(), []
        for passed in self._passed:
            if passed.expect.pods or passed.expect.object or passed.expect.is_negative:
                goal = _goal_again(passed, is_last=self._describes_the_end(passed))
                if goal.check(view):
                    found.append((passed, goal))
                elif _goal_again(passed, is_last=True).check(view):
                    self._context.draft.note(NoteKind.WARNING, f"`expect {passed.expect}` no longer held at the end")
        return found

    def note_remarks(self) -> None:
        context, view = self._context, self._context.view()
        allowed = self._pods_allowed_to_restart(view)
        for crash in crashes(view):
            if uid_of(crash.pod) not in allowed and not self._is_reported(crash.pod):
                context.draft.note(NoteKind.WARNING, f"the operator crashed and recovered: {crash}")
        for habit in sorted(context.waiter.operator_rest.habits)[:3]:
            context.draft.note(NoteKind.INFO, f"this never stopped, and was not waited for: {habit}")

    def _check_operators(self, view: View) -> list[Finding]:
        findings = [self._judge_crash(view, crash) for crash in crashes(view) if not self._is_reported(crash.pod)]
        return [*filter(None, findings), *self._vanished_operators(view), *self._unstarted_operators(view)]

    def _judge_crash(self, view: View, crash: Crash) -> Finding | None:
        """A container gets one more run, since what made it crash may have been mended by a later step."""
        first_seen = self._restarts_at_start.setdefault(crash.key, crash.restarts)
        if crash.has_recovered(datetime.now(UTC)):
            return None
        is_looping = crash.restarts + crash.is_down > first_seen + 1
        remark = ", and keeps doing so" if is_looping else ", and is down" if crash.is_down else ""
        return replace(
            crashed(view, crash.pod, crash.status, remark),
            subject=f"pod {name_of(crash.pod)} ({workload_title_of(crash.pod)})",
            workload=workload_title_of(crash.pod),
            outlook=Outlook.FINAL if is_looping or not crash.will_restart else Outlook.PROGRESSING,
            objects=(crash.pod,),
        )

    def _vanished_operators(self, view: View) -> Iterator[Finding]:
        """An operator that ran, and whose pod has since been replaced by one that cannot."""
        gone = set(map(_workload_key, self._context.lease.pods.api_clients())) - set(
            map(_workload_key, view.operators())
        )
        for workload in all_workloads(view) if gone else ():
            is_gone = (namespace_of(workload.object), workload.title) in gone and workload.kind not in ("Pod", "Job")
            if is_gone and workload.title not in self._reported:
                for reason in in_order(judge_workload(view, workload, ("Running",)))[:1]:
                    yield _as_down(reason)

    def _unstarted_operators(self, view: View) -> Iterator[Finding]:
        """An operator that never started would make any expectation of absence true.

        A test that also expects an Event is spared, since it may be about that very failure to start.
        """
        expected, images = self._every_expectation, self._context.images

        def is_operator(template: Object, container: Object) -> bool:
            # Where every container is real, only an account of its own tells an operator from any other pod.
            has_account = dig(template, "spec", "serviceAccountName") not in (None, "default")
            is_real = view.has_program(template, container)
            return images.spec_of(container["image"]).has_program or (has_account and is_real)

        if any(item.is_negative for item in expected) and not any(item.event and not item.absent for item in expected):
            blocked = blocked_operators(view, is_operator)
            yield from (_as_down(reason) for reason in blocked if reason.workload not in self._reported)

    def _describes_the_end(self, passed: PassedExpectation) -> bool:
        """Whether it is the last expectation, or is about other fields of the same object as the last."""
        last = self._passed[-1]
        return passed is last or bool(passed.expect.object and passed.expect.object == last.expect.object)

    def _is_reported(self, pod: Object) -> bool:
        return workload_title_of(pod) in self._reported

    def _pods_allowed_to_restart(self, view: View) -> set[str]:
        selections = [
            (expect.pods, expect.namespace) for expect in self._every_expectation if expect.pods and expect.restarts
        ]
        workloads = [
            w for pods, asked in selections for w in select(view, pods, scope(pods, asked, self._context.namespace))
        ]
        return {uid_of(pod) for workload in workloads for pod in workload.pods}


def _as_down(reason: Finding) -> Finding:
    return replace(reason, cause=Cause.CRASHED, message=f"the operator is down ({reason.cause}): {reason.message}")


def _what_remains(earlier: Expect, later: Expect) -> Expect | None:
    """The part of an expectation that a later one leaves in force."""
    if not _supersedes(later, earlier):
        return earlier
    if later.is_negative or earlier.is_negative:
        return None
    if later.object and not _fields(later) and not later.cel:
        return earlier if earlier.matches or earlier.cel else None
    every_node = None if later.count else earlier.every_node
    if later.pods and not (later.nodes or later.every_node) and (earlier.nodes or every_node):
        return earlier.model_copy(update={"state": later.state, "count": None, "cel": None, "every_node": every_node})
    return None


def _supersedes(later: Expect, earlier: Expect) -> bool:
    """Whether the later one is about a later state of the same thing, and not about another side of it."""
    subjects = [(item.pods, item.object, item.event, item.log, item.namespace) for item in (later, earlier)]
    if subjects[0] != subjects[1]:
        return False
    if later.matches and earlier.matches:
        return bool(_paths(later.matches) & _paths(earlier.matches))
    if later.object and (new := _fields(later)) and (old := _fields(earlier)):
        # An expression that reads a map or a list may be about anything in it.
        return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a in new for b in old)
    return True


def _fields(expect: Expect) -> set[str]:
    read = {"".join(f".{key}" for key in keys) for keys in expect.cel.paths} if expect.cel else set()
    return read | (_paths(expect.matches) if expect.matches else set())


def _paths(pattern: object, path: str = "") -> set[str]:
    if isinstance(pattern, dict) and pattern:
        return {found for key, value in pattern.items() for found in _paths(value, f"{path}.{key}")}
    return {path}


def _workload_key(pod: Object) -> tuple[str, str]:
    return namespace_of(pod), workload_title_of(pod)


def _goal_again(passed: PassedExpectation, is_last: bool) -> Goal:
    expect, context = passed.expect, passed.context
    may_finish = bool(expect.pods) and (
        "Succeeded" in expect.state or getattr(expect.pods, "kind", "") in ("Pod", "Job", "CronJob")
    )
    if expect.pods and not expect.is_negative:  # Crashes have been judged already, and a pod is free to finish.
        expect = expect.model_copy(update={"restarts": _ANY_RESTARTS, "state": [*expect.state, "Succeeded"]})
    goal = goal_of(expect, context.namespace, context.timeout)

    broken = (*_BROKEN, Cause.MISSING) if expect.pods and expect.pods.name and not may_finish else _BROKEN
    is_final = is_last and not may_finish

    def check(view: View) -> list[Finding]:
        return [finding for finding in goal.check(view) if is_final or finding.cause in broken]

    return replace(goal, check=check, holds=0, needs_rest=True, must_not_lapse=False)
