"""The `interrupt` step."""

from pytest_opregress.checks.pods import scope
from pytest_opregress.checks.workloads import select
from pytest_opregress.errors import HarnessError
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.interruptions import Interruption
from pytest_opregress.runner.steps import expect
from pytest_opregress.scenario.steps import Expect, Interrupt
from pytest_opregress.verdict.health import has_program


def perform(context: StepContext, step: Interrupt) -> None:
    view, namespace = context.view(), scope(step.pods, step.namespace, context.namespace)
    if not select(view, step.pods, namespace):
        expect.perform(context, Expect.model_construct(pods=step.pods, namespace=step.namespace))
        view = context.view()
    if not any(has_program(view, workload) for workload in select(view, step.pods, namespace)):
        raise HarnessError(f"{step.pods} has no program to interrupt: give its image `files`, `pull` or `run`")
    context.interruptions.arm(Interruption(step.pods, namespace, step.after_writes))
