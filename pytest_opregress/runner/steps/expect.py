"""The `expect` step."""

from functools import partial

from pytest_opregress.checks import expectations
from pytest_opregress.checks.cron_jobs import SECONDS_BETWEEN_RUNS
from pytest_opregress.checks.pods import selects_a_program
from pytest_opregress.runner.context import StepContext
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.verdict.policy import Goal


def perform(context: StepContext, expect: Expect) -> None:
    if expect.is_negative and (expect.pods or expect.object):
        context.lease.plane.learn_new_kinds()  # The garbage collector may be the one to remove it.
    context.wait(goal_of(expect, context.namespace, context.timeout))


def goal_of(expect: Expect, default_namespace: str, timeout: float) -> Goal:
    is_about_running = bool(expect.pods) and "Running" in expect.state and not expect.is_negative
    waits_for_schedule = expect.pods and expect.pods.kind == "CronJob" and not expect.is_negative
    return Goal(
        str(expect),
        partial(expectations.check, expect=expect, default_namespace=default_namespace),
        timeout + (SECONDS_BETWEEN_RUNS if waits_for_schedule else 0),
        holds=expect.holds,
        has_program=partial(selects_a_program, expect=expect, default_namespace=default_namespace)
        if is_about_running
        else None,
        needs_rest=expect.can_be_true_too_early,
        can_be_stale=bool(expect.pods or expect.object),  # Nothing can take back an Event or a line of a log.
        can_lag=not expect.pods,
        must_not_lapse=expect.is_negative
        or bool(expect.holds and not expect.has_open_selection and not expect.restarts),
    )
