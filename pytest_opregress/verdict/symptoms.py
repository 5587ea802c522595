"""Whether a failure is the one that a variant expects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pytest_opregress.checks.events import event_holds
from pytest_opregress.checks.operators import blocked_operators, crashes
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding
from pytest_opregress.scenario.model import Symptom, Wording


@dataclass(frozen=True)
class StepSymptom:
    """A variant's symptom, as it applies to one step. That step's `StepContext` holds it."""

    symptom: Symptom
    step: str | None  # the step's name

    @property
    def can_show_here(self) -> bool:
        return self.symptom.step in (None, self.step)

    @property
    def is_bare_missing(self) -> bool:
        """Whether it says only that something never came, and not why."""
        return self.symptom.cause is Cause.MISSING and not self.symptom.log and not self.symptom.event

    def differences(self, findings: Sequence[Finding], view: View | None) -> Iterator[str]:
        """How a failure differs from the symptom. `view` is None if there never was a cluster."""
        symptom = self.symptom
        if not self.can_show_here:
            yield f"the step {symptom.step!r} should fail, not {repr(self.step) if self.step else 'an unnamed one'}"
        if findings[0].cause is not symptom.cause:
            yield f"the cause should be {symptom.cause}, but is {findings[0].cause}"
        elif view and self.is_bare_missing:
            for crash in [crash for crash in crashes(view) if not crash.has_recovered(datetime.now(UTC))][:1]:
                yield f"anything would be missing, since {crash} (if that is the bug, give the symptom a `log`)"
            for blocked in list(blocked_operators(view, view.has_program))[:1]:
                yield f"anything would be missing, since {blocked.workload} never started ({blocked.cause})"
        if symptom.text:
            yield from _text_differences(symptom.text, [f for f in findings if f.cause is symptom.cause], findings)
        if symptom.event and not (view and any(event_holds(event, symptom.event) for event in view.items(EVENTS))):
            yield f"no Event holds {symptom.event!r}"
        if symptom.log and not (view and any(symptom.log in text for *_, text in logs_of(view, view.own_pods()))):
            yield f"no pod's log holds {symptom.log!r}"


def _text_differences(wording: Wording, of_cause: Sequence[Finding], every: Sequence[Finding]) -> Iterator[str]:
    def was_observed(text: str) -> bool:
        return any(finding.shows(text) for finding in of_cause)

    for text in wording.all_of:
        if not was_observed(text):
            if not any(text in str(finding) for finding in every):
                yield f"the explanation lacks {text!r}"
            else:
                yield f"{text!r} is only in a hint, in what was expected, or in a finding of another cause"
    if wording.any_of and not any(map(was_observed, wording.any_of)):
        yield f"what was observed holds none of {wording.any_of}"
