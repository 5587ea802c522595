"""Mistakes that show only when the parts of a variant are read together."""

from collections.abc import Iterator

from pytest_opregress.errors import Problem, suggest
from pytest_opregress.results.causes import Cause
from pytest_opregress.scenario.documents import Location
from pytest_opregress.scenario.model import Variant


def check_variant(variant: Variant, faulty: list[Location]) -> Iterator[Problem]:
    """The variant lacks its `faulty` parts, so a rule that depends on them is left for later."""
    missing = {place[0] for place in faulty if place}
    if missing <= {"title", "description", "bug", "tags", "namespace", "timeout", "quiet", "allow", "images"}:
        yield from _check_purpose(variant)


def _check_purpose(variant: Variant) -> Iterator[Problem]:
    steps, symptom = variant.content.steps, variant.spec.symptom

    def problem(message: str, *below: str) -> Problem:
        place = ("variants", variant.name, *below)
        line = variant.document.line_of(place if place[:2] in variant.document.lines else ("steps",))
        return Problem(variant.file, line, message)

    names = [step.name for step in steps if step.name]
    for index, step in enumerate(steps):
        earlier = [other.name for other in steps[:index] if other.name]
        if step.expect and (since := step.expect.since) and since not in earlier:
            message = f"no earlier step of the variant {variant.name!r} is named {since!r}: {suggest(since, earlier)}"
            yield Problem(variant.file, variant.line_of_step(index, "expect", "since"), message)
        if step.name in earlier:
            yield Problem(variant.file, variant.line_of_step(index), f"two steps are named {step.name!r}: rename one")
    if not symptom:
        if not any(step.checks_something for step in steps):
            yield problem(f"the variant {variant.name!r} checks nothing: give it an `expect` step")
    elif symptom.cause is Cause.CONTROL_PLANE_FAILED:
        if not variant.content.cluster.admission:
            yield problem("ControlPlaneFailed needs a `cluster.admission` to be refused: add it", "symptom", "cause")
        for key in sorted(symptom.model_fields_set & {"step", "log", "event"}):
            yield problem(f"ControlPlaneFailed comes before any step or pod: remove `{key}`", "symptom", key)
    elif not steps:
        yield problem(f"the variant {variant.name!r} checks nothing: give it a step that shows the symptom")
    elif symptom.step and symptom.step not in names:
        message = f"the variant {variant.name!r} has no step named {symptom.step!r}: {suggest(symptom.step, names)}"
        yield problem(message, "symptom", "step")
