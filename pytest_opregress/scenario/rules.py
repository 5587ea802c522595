"""Mistakes that show only when the parts of a variant are read together."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from pytest_opregress.errors import Problem, suggest
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.documents import Location
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.references import NodeSet
from pytest_opregress.scenario.steps import Step
from pytest_opregress.scenario.topology import plan_nodes


def check_variant(variant: Variant, faulty: list[Location]) -> Iterator[Problem]:
    """The variant lacks its `faulty` parts, so a rule that depends on them is left for later."""
    missing = {place[0] for place in faulty if place}
    if missing <= {"title", "description", "bug", "tags", "namespace", "timeout", "images"}:
        yield from _check_purpose(variant)
    if not any(get_close_matches(str(key), ["cluster", "images", "vars"]) for key in missing):  # mistyped ones too
        yield from _check_node_sets(variant)


def _check_purpose(variant: Variant) -> Iterator[Problem]:
    steps, symptom = variant.content.steps, variant.spec.symptom

    def problem(message: str, *below: str) -> Problem:
        place = ("variants", variant.name, *below)
        line = variant.document.line_of(place if place[:2] in variant.document.lines else ("steps",))
        return Problem(variant.file, line, message)

    names = [step.name for step in steps if step.name]
    for index, step in enumerate(steps):
        if step.name and step.name in [earlier.name for earlier in steps[:index]]:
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


def node_sets(step: Step) -> Iterator[tuple[tuple[str, ...], NodeSet]]:
    if step.drain:
        yield ("drain",), step.drain
    if step.nodes:
        yield ("nodes", "select"), step.nodes.select
    if expect := step.expect:
        for key, nodes in (
            ("nodes", expect.nodes),
            ("everyNode", expect.every_node),
            ("onlyIfOn", expect.only_if_on),
        ):
            if nodes:
                yield ("expect", key), nodes


def _check_node_sets(variant: Variant) -> Iterator[Problem]:
    content = variant.content
    planned = plan_nodes(content.cluster)
    groups = [group.name for group in content.cluster.nodes]
    has_operator = any(image.run or image.build or image.use for image in content.images.values())
    relabelled = False
    for index, step in enumerate(content.steps):
        for below, nodes in node_sets(step):
            looks_like_group = all(re.fullmatch(r"[-a-z0-9]+", word) for word in nodes.words)
            may_match_later = relabelled or (has_operator and not looks_like_group)
            matches = any(nodes.includes(node.group.name, node.labels, groups) for node in planned)
            if nodes.unknown_groups(groups) or not (matches or may_match_later):
                yield Problem(variant.file, variant.line_of_step(index, *below), nodes.explain_empty(groups))
        relabelled |= bool((step.nodes and step.nodes.labels) or step.patch or step.run)
