"""Runs one variant of a scenario to its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from pytest_opregress import leaves
from pytest_opregress.backends.interface import ClusterUnfit
from pytest_opregress.cluster.features import FeatureRefused
from pytest_opregress.cluster.forecast import foresee
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError, InputError, display_path, suggest
from pytest_opregress.install import installers
from pytest_opregress.install.sources import Sources
from pytest_opregress.live.draft import Lapsed
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import ExpectationFailed
from pytest_opregress.results.result import StepResult, StepStatus
from pytest_opregress.runner.execution import Execution
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.steps import Step
from pytest_opregress.verdict import judgements
from pytest_opregress.verdict.judgements import Judgement
from pytest_opregress.verdict.symptoms import StepSymptom


@dataclass(frozen=True)
class ImageOverrides:
    """What --scenario-image asks of one scenario."""

    images: Mapping[str, str] = field(default_factory=dict)
    meant_for_others: frozenset[str] = frozenset()  # those that another chosen scenario declares, and this one not


class ScenarioRunner:
    """Drives an `Execution` through a variant's steps. The scenario's test function holds it."""

    def __init__(self, execution: Execution, variant: Variant, version: Version, overrides: ImageOverrides) -> None:
        self._execution, self._variant, self._version, self._overrides = execution, variant, version, overrides
        self._content = variant.content
        self._index: int | None = None  # of the step in hand

    def run(self) -> Judgement:
        """Raises ClusterUnfit."""
        try:
            judgement = self._run_steps()
            self._execution.check_health()
            return judgement
        except ClusterUnfit:
            raise
        except HarnessError as error:
            return judgements.of_error(self._with_place(error))
        finally:
            results, steps = self._execution.draft.steps, self._content.steps
            for index in range(len(results), len(steps)):
                line = self._variant.line_of_step(index)
                results.append(StepResult(title=str(steps[index]), line=line, status=StepStatus.NOT_RUN))

    def _with_place(self, error: HarnessError) -> str:
        """Bad input names its own file and line, where it knows them."""
        if isinstance(error, InputError) and (self._index is None or all(item.line for item in error.problems)):
            return str(error)
        if isinstance(error, FeatureRefused):
            return f"{self._variant.place(('cluster', error.key))}: {error}"
        if self._index is not None:
            return f"{self._place()}: {error}"
        return f"{display_path(self._variant.file)}: {error}" if self._execution.draft.steps else str(error)

    def start(self) -> None:
        self._check_sources()
        content, variant = self._content, self._variant
        images = ImagePlan(content.images, variant.file.parent, self._overrides.images, variant.included_images)
        cluster = foresee(content.cluster, leaves.platforms()[content.cluster.profile], content.steps)
        self._execution.start(content.model_copy(update={"cluster": cluster}), self._version, images)

    def perform(self, index: int) -> None:
        self._index = index
        self._execution.perform(self._content.steps[index], self._variant.line_of_step(index), self._symptom())

    def _run_steps(self) -> Judgement:
        variant = self._variant
        try:
            self.start()
            for index in range(len(self._content.steps)):
                self.perform(index)
            self._index = None
            self._execution.close(self._symptom())
        except ExpectationFailed as failure:
            if isinstance(failure, Lapsed):
                self._index = failure.number
            execution, symptom, place = self._execution, self._symptom(), self._place()
            differences = list(symptom.differences(failure.findings, execution.health())) if symptom else []
            self._index = None
            later_steps = self._content.steps[len(execution.draft.steps) :]
            execution.require_right_names(has_passed=False, later_steps=later_steps)
            return judgements.of_failed_step(variant.spec, failure.findings, place, differences)
        self._execution.require_right_names(has_passed=True)
        self._execution.require_overrides_used(self._overrides.meant_for_others)
        if self._overrides.images and not self._execution.context.images.used_overrides:
            return judgements.of_unused_overrides(self._overrides.images)
        return judgements.of_passed_steps(variant.spec, variant.place(("variants", variant.name)))

    def _check_sources(self) -> None:
        """A chart that cannot be rendered should say so before a cluster starts, and every secret be known."""
        execution, steps, namespace = self._execution, self._content.steps, self._content.namespace
        sources = Sources(execution.shared.programs, self._version, execution.draft.redactor)
        first_run = next((index for index, step in enumerate(steps) if step.run), len(steps))
        try:
            self._check_steps(sources, steps[:first_run])  # A command may generate the later steps' files.
        finally:
            first_unchecked = first_run if self._index is None else self._index + 1
            for step in steps[first_unchecked:]:
                if step.source:
                    sources.learn_secrets(step.source, namespace)

    def _check_steps(self, sources: Sources, steps: Sequence[Step]) -> None:
        namespace = self._content.namespace
        releases: set[str] = set()
        for index, step in enumerate(steps):
            self._index = index
            if step.source and (step.install or step.source.path):
                releases |= installers.check(sources, step.source, namespace)
            name = step.uninstall.release if step.uninstall else None
            if name is not None and name not in releases and PurePath(name).name not in releases:
                raise HarnessError(f"no earlier step installs a release {name!r}: {suggest(name, sorted(releases))}")
        self._index = None

    def _symptom(self) -> StepSymptom | None:
        symptom = self._variant.spec.symptom
        name = None if self._index is None else self._content.steps[self._index].name
        return StepSymptom(symptom, name) if symptom else None

    def _place(self) -> str:
        if self._index is not None:
            return self._variant.place_of_step(self._index)
        if self._execution.draft.steps:
            return f"{display_path(self._variant.file)}, the closing check after the last step"
        return self._variant.place(("cluster", "admission"))
