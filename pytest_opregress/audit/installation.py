"""The operator, installed on a cluster that one shape after another can use."""

from dataclasses import replace

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver
from pytest_opregress.audit.behaviour.operands import Creations
from pytest_opregress.audit.behaviour.trials import TRIALS
from pytest_opregress.audit.composition import Composed
from pytest_opregress.audit.request import PULL
from pytest_opregress.audit.subject import Subject
from pytest_opregress.audit.suite_survey import SuiteSurvey
from pytest_opregress.audit.survey import Outcome, Survey
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError, OutOfTime
from pytest_opregress.install.preparation import skipped_as_asked
from pytest_opregress.kube.objects import uid_of
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import Cause, ExpectationFailed
from pytest_opregress.results.result import NoteKind
from pytest_opregress.runner.execution import Execution, SharedResources
from pytest_opregress.scenario.steps import Step
from pytest_opregress.verdict.allowances import Syntax
from pytest_opregress.verdict.judgements import Judgement
from pytest_opregress.verdict.timing import Timing

_PAUSE_SECONDS = 0.3


class Installation:
    """A `Lane` holds one at a time. It serves another shape only if the last one has left nothing behind."""

    def __init__(
        self, shared: SharedResources, subject: Subject, first: Composed, version: Version, judges_crds: bool
    ) -> None:
        """Unless it `judges_crds`, it gets them without the parts that take seconds to install."""
        self._judges_crds = judges_crds
        self.key = (first.installation, version)
        self.execution = Execution(shared, f"the audit's {first.shape.name}")
        self._subject, self._first, self._version = subject, first, version
        self._creations = Creations(self.execution.record)
        self._driver: SampleDriver | None = None
        self._last: Composed | None = None  # the shape that has yet to be undone
        self._installed = ResultDraft()  # the steps and notes of the install
        self._workloads: set[str] = set()  # the uids of those that the first shape ended with
        self._plain_faults: set[tuple[object, ...]] = set()
        self._is_reusable = False
        self.has_failed = False
        self.execution.draft.redactor.learn_from(subject.secrets)
        self.execution.draft.add_notes(subject.notes())

    def make_ready(self) -> bool:
        """Undo the last shape. Returns whether another can follow."""
        if not (self._is_reusable and self._last):
            return False
        try:
            if self._driver:
                self._driver.clear()
            for step in self._last.parsed_own_steps:
                if step.nodes and step.nodes.add:
                    self.execution.perform(
                        Step.model_validate({"nodes": {"select": step.nodes.add.name, "remove": True}})
                    )
                    self.execution.rounds.settle(self.execution.context.timeout)
        except (HarnessError, ExpectationFailed, NotJudged):
            return False
        draft = self.execution.draft
        draft.steps, draft.notes, draft.evidence = list(self._installed.steps), dict(self._installed.notes), {}
        return not self._driver.faults if self._driver else self._present_workloads() == self._workloads

    def survey(self, composed: Composed, known: list[Attributed], leads: set[int] | None = None) -> Outcome:
        """`known` has what other shapes have found so far. Raises HarnessError."""
        execution, kind = self.execution, SuiteSurvey if self._runs_the_suite(composed) else Survey
        survey = kind(execution, composed, self._subject, self._creations)
        is_new, self._is_reusable = not execution.is_active, False
        if is_new:
            self._start(known)
            survey.set_up()
            self._installed = ResultDraft(steps=list(execution.draft.steps), notes=dict(execution.draft.notes))
        is_whole = not survey.has_failed_a_step
        outcome = self._try(composed, survey.outcome, leads) if composed.shape.trial else survey.run()
        if self._subject.request.command and (what := composed.shape.not_in_a_suite):
            advice = "" if self._subject.samples else ": add --audit-sample"
            execution.draft.note(NoteKind.NOT_EXERCISED, f"{what} of what --audit-command makes{advice}")
        # The audit's own first run of kubectl skips what the second one sends.
        for obj in self._subject.objects:
            execution.draft.notes.pop(skipped_as_asked(obj), None)
        if not outcome.obstacle:
            self._require_images_used()
        execution.check_health()
        if composed.shape.is_plain:
            self._plain_faults = {found.key for found in outcome.findings}
        if is_new:
            self._workloads = self._present_workloads()
        self._last, self._is_reusable = composed, is_whole and not self._is_spoiled_by(composed, outcome)
        return outcome

    def hand_over(self, judgement: Judgement) -> ResultDraft:
        """A copy of what the last shape has gathered, for its test's result."""
        self.has_failed = judgement.verdict.has_failed
        self.execution.gather_evidence(judgement)
        self.execution.note_what_was_not_real()
        self.execution.learn_secrets()
        draft = ResultDraft()
        draft.take_over(self.execution.draft)
        return draft

    def close(self) -> None:
        self.execution.finish(self.has_failed)

    def _start(self, known: list[Attributed]) -> None:
        execution, content, subject = self.execution, self._first.variant.content, self._subject
        images = ImagePlan(content.images, subject.folder, subject.overrides)
        execution.start(content, self._version, images, Syntax.NONE)
        execution.context.built.update(subject.built if self._judges_crds else subject.built_lightly)
        waiter = execution.context.waiter
        waiter.fails_at_rest = True
        if subject.images:  # Rest then takes seconds, and each look takes processor time from the other lanes.
            waiter.timing = replace(waiter.timing, longest_pause=max(waiter.timing.longest_pause, _PAUSE_SECONDS))
        waiter.timing = replace(waiter.timing, longest_grace=Timing.longest_grace)  # No user has set these timeouts.
        # Each shape would otherwise spend a timeout on finding the same loop.
        loops = [old.finding for old in known if old.finding.cause is Cause.LOOPING]
        waiter.allowances.note_caught(loops if not self._first.shape.trial else ())

    def _try(self, composed: Composed, set_up: Outcome, leads: set[int] | None) -> Outcome:
        if set_up.obstacle:
            return Outcome(obstacle=set_up.obstacle)
        driver = self._driver = self._driver or SampleDriver(
            self.execution, self._subject, self._creations, composed.setup
        )
        driver.has_gaps, driver.leads, driver.new_leads = False, leads, set()
        outcome = Outcome()
        try:
            outcome.findings.extend(TRIALS[composed.shape.trial](driver))
            driver.note_faults()
        except NotJudged as error:
            outcome.obstacle, outcome.is_inapplicable = str(error), not error.is_blocked
        except OutOfTime as error:
            outcome.obstacle = error.summary
        if outcome.obstacle and driver.knows_plain_faults:  # A crash may be why the trial could not go on.
            driver.note_faults()
        outcome.findings += driver.faults
        outcome.has_gaps, outcome.leads = driver.has_gaps, driver.new_leads
        return outcome

    def _is_spoiled_by(self, composed: Composed, outcome: Outcome) -> bool:
        if self._driver:
            return bool(
                self._driver.is_spoiled or outcome.findings or (outcome.obstacle and not outcome.is_inapplicable)
            )
        # A pod that a node would take changes nothing, while any other fault may have left its mark.
        faults = {found.key for found in outcome.findings if found.finding.cause is not Cause.WRONG_NODE}
        has_left_a_mark = composed.shape.then or outcome.obstacle or self._runs_the_suite(composed)
        return bool(has_left_a_mark or faults - self._plain_faults)

    def _runs_the_suite(self, composed: Composed) -> bool:
        return bool(self._subject.request.command) and composed.shape.judges == "workloads" and not composed.shape.trial

    def _present_workloads(self) -> set[str]:
        return {uid_of(workload.object) for workload in all_workloads(self.execution.context.view())}

    def _require_images_used(self) -> None:
        self.execution.require_overrides_used()
        images, subject = self.execution.context.images, self._subject
        if subject.request.images != PULL:
            for key, image in images.mistyped_keys():
                raise HarnessError(f"--audit-images: nothing used {key!r}, while {image} has no key: correct the key")
        if subject.images and images.seen and not any(key in images.matched_keys for key in subject.images):
            raise HarnessError(
                f"--audit-images: no pod uses any of its images: name one of {', '.join(sorted(images.seen))}"
            )
