"""Whether a failure is the one that a variant expects."""

from collections.abc import Iterator

from pytest_opregress.checks.expectations import event_holds
from pytest_opregress.checks.findings import Finding
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.model import Symptom


def differences(symptom: Symptom, step: str | None, findings: list[Finding], view: LiveView | None) -> Iterator[str]:
    """How a failure differs from the symptom. `view` is None if there never was a cluster."""
    if symptom.step not in (None, step):
        yield f"the step {symptom.step!r} should fail, not {repr(step) if step else 'an unnamed one'}"
    if findings[0].cause is not symptom.cause:
        yield f"the cause should be {symptom.cause}, but is {findings[0].cause}"
    if wording := symptom.text:
        # Only what was found counts: a file's name or the command to run again could hold the text too.
        said = "\n".join(map(str, findings))
        yield from (f"the explanation lacks {text!r}" for text in wording.all_of if text not in said)
        if wording.any_of and not any(text in said for text in wording.any_of):
            yield f"the explanation holds none of {wording.any_of}"
    if symptom.event and not (view and any(event_holds(event, symptom.event) for event in view.items(EVENTS))):
        yield f"no Event holds {symptom.event!r}"
    if symptom.log and not (view and any(symptom.log in text for *_, text in view.logs(view.own_pods()))):
        yield f"no pod's log holds {symptom.log!r}"


def counts_early(symptom: Symptom, step: str | None, findings: list[Finding], view: LiveView) -> bool:
    """While an operator runs, something that is merely missing may still come."""
    is_unexplained = symptom.cause is Cause.MISSING and not symptom.log and not symptom.event
    return not is_unexplained and not any(differences(symptom, step, findings, view))
