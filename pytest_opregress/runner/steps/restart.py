"""The `restart` step."""

from datetime import UTC, datetime
from functools import partial

from pytest_opregress.checks.pods import scope
from pytest_opregress.checks.workloads import CONTROLLERS, select
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import refusal_as_finding
from pytest_opregress.live.webhooks import once_answered
from pytest_opregress.runner.steps import expect
from pytest_opregress.runner.steps.targets import await_object
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.scenario.steps import Expect, Restart


def perform(context: StepContext, step: Restart) -> None:
    selection = step.object
    assert selection.kind
    if selection.name:
        reference = ObjectRef(selection.kind, selection.name)
        objects = [await_object(context, reference, step.namespace or context.namespace)[1]]
    else:
        namespace = scope(selection, step.namespace, context.namespace)
        objects = [workload.object for workload in select(context.view(), selection, namespace)]
    stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
    for obj in objects:
        with refusal_as_finding(obj):
            change = {"spec": {"template": {"metadata": {"annotations": stamp}}}}
            once_answered(context, obj, partial(context.lease.access.patch, CONTROLLERS[selection.kind], obj, change))
    expect.perform(
        context, Expect.model_construct(pods=selection, namespace=step.namespace, allow_empty=step.allow_empty)
    )
