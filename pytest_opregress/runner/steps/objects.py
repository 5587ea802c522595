"""The `patch`, `delete` and `restart` steps, which act on an object that is there."""

import copy
from datetime import UTC, datetime
from functools import partial

from pytest_opregress.checks.objects import check_object
from pytest_opregress.checks.pods import scope
from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS, select
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import selector_faults
from pytest_opregress.kube.api import reporting_warnings
from pytest_opregress.kube.objects import Object, pod_template, title_of, uid_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.live.barriers import await_effect, await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import once_answered, require_refusal
from pytest_opregress.live.writer import patch_status
from pytest_opregress.results.findings import Finding
from pytest_opregress.runner.steps import expect
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.scenario.steps import Delete, Expect, Patch, Restart
from pytest_opregress.verdict.policy import Goal


def patch(context: StepContext, step: Patch) -> None:
    for fault in selector_faults(step.merge):
        raise HarnessError(f"patch {step.object}: {fault}")
    resource, obj = await_object(context, step.object, step.namespace or context.namespace)
    merge = copy.deepcopy(step.merge) | {"kind": resource.kind}
    context.prepare([merge])

    def send_once() -> Object | None:
        with reporting_warnings(partial(context.draft.note_server_warning, subject=f"{title_of(obj)}: ")):
            return context.cluster.patch(resource, obj, merge)

    send = partial(once_answered, context, obj, send_once)
    if step.refused:
        require_refusal(context, step.refused, obj, send)
        return
    with refusal_as_finding(obj):
        patched = send()
        patch_status(context.client.api, resource, obj, merge)
    await_effect(context, [patched] if patched else [])


def delete(context: StepContext, step: Delete) -> None:
    namespace = step.namespace or context.namespace
    resource, obj = await_object(context, step.object, namespace)
    # A workload's pods must go with it, or the next step could take them for the new ones.
    policy = "Foreground" if pod_template(obj) and resource.kind != "Pod" else "Background"
    send = partial(
        once_answered, context, obj, partial(context.client.api.delete, resource, obj, propagationPolicy=policy)
    )
    if step.refused:
        require_refusal(context, step.refused, obj, send)
        return
    context.learn_new_kinds()
    with refusal_as_finding(obj):
        send()

    def check(view: View) -> list[Finding]:
        if uid_of(view.get(resource, namespace, step.object.name) or {}) != uid_of(obj):
            return []  # Its owner may already have made a new one.
        return list(check_object(view, step.object, namespace, absent=True))

    context.wait(Goal(f"{step.object} to go", check, context.timeout))
    await_kinds_seen(context, {resource.kind})


def restart(context: StepContext, step: Restart) -> None:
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
            once_answered(context, obj, partial(context.cluster.patch, CONTROLLERS[selection.kind], obj, change))
    expect.perform(
        context, Expect.model_construct(pods=selection, namespace=step.namespace, allow_empty=step.allow_empty)
    )


def await_object(context: StepContext, reference: ObjectRef, namespace: str) -> tuple[Resource, Object]:
    """Waits for the object, as an expectation would."""
    found: list[tuple[Resource, Object]] = []

    def check(view: View) -> list[Finding]:
        resource = view.resolve(reference.kind)
        if resource and (obj := view.get(resource, namespace, reference.name)):
            found.append((resource, obj))
        return list(check_object(view, reference, namespace))

    context.wait(Goal(str(reference), check, context.timeout))
    return found[-1]
