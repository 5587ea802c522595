"""The `expect` step."""

from dataclasses import replace
from functools import partial

from pytest_opregress.checks import expectations
from pytest_opregress.checks.cron_jobs import SECONDS_BETWEEN_RUNS
from pytest_opregress.checks.pods import scope, selects_a_program
from pytest_opregress.live.context import StepContext
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.verdict.policy import Goal, WatchedObjects


def perform(context: StepContext, expect: Expect) -> None:
    if expect.is_negative and (expect.pods or expect.object):
        context.learn_new_kinds()  # The garbage collector may be what removes the object.
    context.wait(goal_of(expect, context.namespace, context.timeout))


def goal_of(expect: Expect, default_namespace: str, timeout: float) -> Goal:
    holds_fixed_selection = bool(expect.holds and not expect.has_open_selection and not expect.restarts)
    waits_for_schedule = expect.pods and expect.pods.kind == "CronJob" and not expect.is_negative
    goal = Goal(
        str(expect),
        partial(expectations.check, expect=expect, default_namespace=default_namespace),
        timeout + (SECONDS_BETWEEN_RUNS if waits_for_schedule else 0),
        holds=expect.holds,
        can_lag=not expect.pods,
        must_not_lapse=expect.is_negative or holds_fixed_selection,
        subject=_subject_of(expect, default_namespace),
    )
    if expect.transient:
        return goal
    if expect.pods and "Running" in expect.state and not expect.is_negative:
        goal = replace(goal, has_program=partial(selects_a_program, expect=expect, default_namespace=default_namespace))
    # Nothing can take back an Event or a line of a log, so those cannot be stale.
    return replace(goal, needs_rest=expect.can_be_true_too_early, can_be_stale=bool(expect.pods or expect.object))


def _subject_of(expect: Expect, default_namespace: str) -> WatchedObjects | None:
    if expect.pods:
        return WatchedObjects("pod", scope(expect.pods, expect.namespace, default_namespace))
    if expect.object:
        return WatchedObjects(expect.object.kind, expect.namespace or default_namespace, expect.object.name or None)
    return None
