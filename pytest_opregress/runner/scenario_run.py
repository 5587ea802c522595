"""Runs one variant of a scenario to its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from pytest_opregress.checks.findings import ExpectationFailed, explain
from pytest_opregress.clusters.cluster import Request
from pytest_opregress.clusters.images import ImagePlan
from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.runner import symptoms
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.runner.result import StepRecord, Verdict
from pytest_opregress.runner.session import Session
from pytest_opregress.runner.trial import Trial
from pytest_opregress.scenario.model import Variant
from pytest_opregress.sources.source import Sources
from pytest_opregress.tools.versions import Version


@dataclass(frozen=True)
class Overrides:
    images: Mapping[str, str] = field(default_factory=dict)
    meant_for_others: frozenset[str] = frozenset()  # those that another chosen scenario declares, and this one not


class ScenarioRun:
    def __init__(self, trial: Trial, variant: Variant, version: Version, overrides: Overrides) -> None:
        self._trial, self._variant, self._version, self._overrides = trial, variant, version, overrides
        self._content, self._symptom = variant.content, variant.spec.symptom
        self._session: Session | None = None
        self._index: int | None = None  # of the step in hand

    def run(self) -> None:
        """Fills in the trial's result. Raises only HarnessError."""
        result = self._trial.result
        try:
            try:
                self.start()
                for index in range(len(self._content.steps)):
                    self.perform(index)
            except ExpectationFailed:
                self._judge_failure()
            else:
                self._index = None
                self._trial.require_overrides_used(set(self._overrides.meant_for_others))
                self._judge_success()
            self._trial.check_health()
        except HarnessError as error:
            result.verdict, result.cause = Verdict.ERROR, None
            is_placed = self._index is None or (isinstance(error, InputError) and all(p.line for p in error.problems))
            result.explanation = str(error) if is_placed else f"{self._place()}: {error}"
            raise
        finally:
            steps = list(enumerate(self._content.steps))[len(result.steps) :]
            result.steps += [StepRecord(str(step), self._variant.line_of_step(i), "not run") for i, step in steps]

    def start(self) -> None:
        content = self._content
        self._check_sources()
        images = ImagePlan(content.images, self._variant.file.parent, self._overrides.images)
        self._session = self._trial.start(
            Request(content.cluster, self._version, images), content.namespace, content.timeout
        )

    def _check_sources(self) -> None:
        """A chart that cannot be rendered should say so before a cluster starts."""
        for index, step in enumerate(self._content.steps):
            if step.apply and step.apply.path:
                self._index = index
                Sources(self._trial.lab.programs, self._version).check(step.apply, self._content.namespace)
            if step.run:  # it may generate the later ones
                break
        self._index = None

    def perform(self, index: int) -> None:
        assert self._session
        self._index, step = index, self._content.steps[index]
        if self._symptom:
            self._session.waiter.is_symptom = partial(symptoms.counts_early, self._symptom, step.name)
            self._session.waiter.symptom_needs_event = bool(self._symptom.event)
        with self._trial.recording(step, self._variant.line_of_step(index)):
            self._session.perform(step)

    def _place(self) -> str:
        file = display_path(self._variant.file)
        if self._index is None:
            return f"{file}:{self._variant.document.line_of(('cluster', 'admission'))}"
        name = self._content.steps[self._index].name
        return f"{file}:{self._variant.line_of_step(self._index)}, step " + (
            f'"{name}"' if name else f"{self._index + 1}"
        )

    def _judge_failure(self) -> None:
        result, findings = self._trial.result, self._trial.findings
        result.cause, result.explanation = findings[0].cause.value, explain(findings, self._place())
        if not self._symptom:
            result.verdict = Verdict.SKIPPED if result.known_issue else Verdict.REGRESSED
            return
        step = None if self._index is None else self._content.steps[self._index].name
        view = LiveView(self._session.cluster) if self._session else None
        if differences := list(symptoms.differences(self._symptom, step, findings, view)):
            result.verdict = Verdict.NOT_REPRODUCED
            result.explanation = (
                f"not reproduced, a different failure: {'; '.join(differences)}\n\n{result.explanation}"
            )
        else:
            result.verdict = Verdict.REPRODUCED
            if result.steps:
                result.steps[-1].status = "reproduced"

    def _judge_success(self) -> None:
        result = self._trial.result
        place = f"{display_path(self._variant.file)}:{self._variant.document.line_of(('variants', self._variant.name))}"
        result.verdict = Verdict.NOT_REPRODUCED if self._symptom or result.known_issue else Verdict.VERIFIED
        if self._symptom:
            result.explanation = (
                f"not reproduced: every step passed, but one should fail as {self._symptom.cause}\n  {place}"
            )
        elif result.known_issue:
            result.explanation = (
                f"not reproduced: every step passed despite the known issue {result.known_issue}\n  {place}\n\n"
                "  hint: if it has been fixed, remove `knownIssue`"
            )
