"""Finds the object that a `patch`, `delete` or `restart` step names."""

from pytest_opregress.checks.objects import check_object
from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource
from pytest_opregress.live.context import StepContext
from pytest_opregress.results.findings import Finding
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.verdict.policy import Goal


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
