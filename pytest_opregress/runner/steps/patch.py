"""The `patch` step."""

import copy
from functools import partial

from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import selector_faults
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import refusal_as_finding, require_refusal
from pytest_opregress.live.stub_status import patch_status
from pytest_opregress.live.webhooks import once_answered
from pytest_opregress.runner.steps.targets import await_object
from pytest_opregress.scenario.steps import Patch


def perform(context: StepContext, step: Patch) -> None:
    for fault in selector_faults(step.merge):
        raise HarnessError(f"patch {step.object}: {fault}")
    resource, obj = await_object(context, step.object, step.namespace or context.namespace)
    merge = copy.deepcopy(step.merge) | {"kind": resource.kind}
    context.prepare([merge])
    send = partial(once_answered, context, obj, partial(context.lease.access.patch, resource, obj, merge))
    if step.refused:
        require_refusal(context, step.refused, obj, send)
        return
    with refusal_as_finding(obj):
        patched = send()
        patch_status(context.client.api, resource, obj, merge)
    await_effect(context, [patched] if patched else [])
