"""The `delete` step."""

from functools import partial

from pytest_opregress.checks.objects import check_object
from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import pod_template, uid_of
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import refusal_as_finding, require_refusal
from pytest_opregress.live.webhooks import once_answered
from pytest_opregress.results.findings import Finding
from pytest_opregress.runner.steps.targets import await_object
from pytest_opregress.scenario.steps import Delete
from pytest_opregress.verdict.policy import Goal


def perform(context: StepContext, step: Delete) -> None:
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
