"""Runs the shapes against one operator, and reports each finding once."""

import queue
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_opregress import leaves
from pytest_opregress.audit import export
from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.baseline import Baseline
from pytest_opregress.audit.behaviour.chart import place_chart
from pytest_opregress.audit.behaviour.driver import NotJudged
from pytest_opregress.audit.composition import Composed, compose, read_shapes
from pytest_opregress.audit.installation import Installation
from pytest_opregress.audit.judging import Judge
from pytest_opregress.audit.lanes import Lane, Lanes, Task, lane_count
from pytest_opregress.audit.request import AuditRequest, users_path
from pytest_opregress.audit.subject import Subject
from pytest_opregress.audit.survey import Outcome
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import Cause, Fault
from pytest_opregress.results.result import NoteKind, Verdict
from pytest_opregress.runner.execution import Execution, SharedResources
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict import judgements
from pytest_opregress.verdict.judgements import Judgement

PROGRESS_SECONDS = 15
Choice = tuple[Path, Version]  # a shape's file, and the version to run it on


class Auditor:
    """Judges each shape by what it adds to the findings of another. The `ScenarioSelection` holds it.

    Making it raises HarnessError for any mistake in what the audit is given.
    """

    def __init__(self, request: AuditRequest, overrides: dict[str, str], programs: Programs, version: Version) -> None:
        shapes = read_shapes()
        baseline = Baseline(users_path(request.baseline), request.updates_baseline) if request.baseline else None
        if baseline:
            baseline.require_shapes([shape.name for shape in shapes.values()])
        secrets = Redactor()
        try:
            self.subject = subject = Subject(request, overrides, programs, version, secrets)
        except HarnessError as error:
            raise HarnessError(secrets.text(str(error))) from None
        self.shapes = {
            file: compose(file, shape, subject) for file, shape in shapes.items() if shape.applies_to(subject)
        }
        self._plain = next(composed for composed in self.shapes.values() if composed.shape.is_plain)
        self._judge = Judge(subject, baseline)
        self._chosen: list[Choice] = []
        self._is_alone = True  # Whether this process runs all the chosen shapes, and so may start them early.
        self._tasks: dict[Choice, Task] = {}
        self._claimed: set[Task] = set()
        self._lanes: Lanes | None = None
        self.news: queue.SimpleQueue[str] = queue.SimpleQueue()  # Only pytest's own thread may print.

    def choose(self, chosen: Iterable[Choice], is_alone: bool) -> None:
        self._chosen, self._is_alone = list(chosen), is_alone

    def run(self, execution: Execution, file: Path, version: Version) -> Judgement:
        """The test's own execution gets no cluster, but all that the shape has gathered on its lane."""
        execution.draft.redactor.learn_from(self.subject.secrets)
        if self._tasks.get((file, version)) in self._claimed:  # A plugin is running the test again.
            del self._tasks[file, version]
        self._submit(execution.shared, [(file, version), *(self._chosen if self._is_alone else ())])
        self._claimed.add(task := self._tasks[file, version])
        self._show_progress_until_done(task)
        judgement, draft = task.result.result()
        execution.draft.take_over(draft)
        return judgement

    def close(self) -> None:
        if self._lanes:
            self._lanes.close()

    def _submit(self, shared: SharedResources, choices: list[Choice]) -> None:
        before = set(self._tasks.values())
        for file, version in choices:
            self._task(shared, self.shapes[file], version)
        if not self._lanes:
            most = lane_count(shared, bool(self.subject.images)) if self._is_alone else 1
            self._lanes = Lanes(shared, most)
        new = [task for task in self._tasks.values() if task not in before]
        self._lanes.submit(sorted(new, key=_urgency))

    def _task(self, shared: SharedResources, composed: Composed, version: Version) -> Task:
        if (composed.file, version) not in self._tasks:
            other = self._compared_with(composed, version)
            cluster = composed.variant.content.cluster
            plane = shared.pool.backend.plane_spec(cluster, leaves.platforms()[cluster.profile], version).key
            after = self._task(shared, other, version) if other else None
            self._tasks[composed.file, version] = Task(composed, version, plane, self._work, after)
        return self._tasks[composed.file, version]

    def _compared_with(self, composed: Composed, version: Version) -> Composed | None:
        """That shape is run even if -k left it out. A trial makes its own comparisons, and needs no plain install."""
        shape = composed.shape
        if shape.compared_with:
            return next(other for other in self.shapes.values() if other.shape.name == shape.compared_with)
        if shape.reports_loops:
            return self._plain if (self._plain.file, version) in self._chosen else None
        return None if shape.is_plain or shape.is_about_behaviour else self._plain

    def _work(self, task: Task, lane: Lane) -> tuple[Judgement, ResultDraft]:
        shape, draft = task.composed.shape, ResultDraft()
        draft.redactor.learn_from(self.subject.secrets)
        has_cluster = shape.judges != "the chart" and not self._why_not_tried(task, lane)
        try:
            outcome = self._survey(task, lane) if has_cluster else self._without_a_cluster(task, lane)
            task.found.set_result(outcome.findings)
            new = self._new_findings(task, outcome.findings, lane.shared.pool.backend.can_run_trials)
            if new and shape.trial:
                outcome, new = self._confirmed(task, lane, outcome, new)
            if has_cluster and lane.installation:
                lane.installation.execution.learn_secrets()
                draft = lane.installation.execution.draft
            self._note_what_is_left_out(task, outcome, new, draft)
            judgement = self._judge.judge(shape, outcome, new, draft)
            if folder := self.subject.request.export:
                for file in export.findings(task.composed, new, draft, users_path(folder)):
                    draft.note(NoteKind.INFO, text := f"a finding of {shape.name} was written to {display_path(file)}")
                    self.news.put(text)
        except HarnessError as error:
            if not task.found.done():
                task.found.set_exception(error)
            judgement = judgements.of_error(str(error))
        if has_cluster and lane.installation:
            draft = lane.installation.hand_over(judgement)
        self._announce(task, judgement, draft)
        return judgement, draft

    def _why_not_tried(self, task: Task, lane: Lane) -> NotJudged | None:
        shape = task.composed.shape
        if shape.trial and not lane.shared.pool.backend.can_run_trials:
            return NotJudged("behaviour is judged on the embedded backend", is_blocked=False)
        if shape.trial and shape.needs_samples and not self.subject.custom_samples:
            return NotJudged("there is no sample of a custom resource: add one with --audit-sample", is_blocked=False)
        return None

    def _without_a_cluster(self, task: Task, lane: Lane) -> Outcome:
        why = self._why_not_tried(task, lane)
        try:
            if not why:
                return Outcome(findings=list(place_chart(self.subject, task.composed.setup)))
        except NotJudged as error:
            why = error
        return Outcome(obstacle=str(why), is_inapplicable=not why.is_blocked)

    def _survey(self, task: Task, lane: Lane, leads: set[int] | None = None) -> Outcome:
        composed, old = task.composed, lane.installation
        is_kept = old and old.has_failed and lane.shared.pool.keeps_clusters
        if is_kept or not (old and old.key == task.installation and old.make_ready()):
            lane.vacate()
        judges_crds = composed.installation == self._plain.installation or bool(composed.shape.then)
        lane.installation = lane.installation or Installation(
            lane.shared, self.subject, composed, task.version, judges_crds
        )
        known: list[Attributed] = []
        if task.after and task.after.found.done():
            known = task.after.found.result()
        return lane.installation.survey(composed, known, leads)

    def _new_findings(self, task: Task, findings: list[Attributed], can_run_trials: bool) -> list[Attributed]:
        """A loop shows in every shape. It is reported by the one that is about loops, if that has been chosen."""
        shape = task.composed.shape
        known = task.after.found.result() if task.after else []
        if shape.reports_loops:
            known = [old for old in known if old.finding.cause is not Cause.LOOPING]
        if shape.is_plain and can_run_trials and any(self.shapes[file].shape.reports_loops for file, _ in self._chosen):
            known = [old for old in findings if old.finding.cause is Cause.LOOPING]
        new = [found for found in findings if not _is_among(found, known)]
        # A suite may well make a workload that cannot run, to see that the operator passes a field on.
        return [found for found in new if not (shape.is_plain and found.is_of_the_suite)]

    def _confirmed(
        self, task: Task, lane: Lane, first: Outcome, new: list[Attributed]
    ) -> tuple[Outcome, list[Attributed]]:
        """A finding counts only if a second try, on a new installation, has it too."""
        self.news.put(f"{task.composed.shape.name}: trying again, to confirm {len(new)} finding{'s' * (len(new) > 1)}")
        assert lane.installation
        secrets = lane.installation.execution.draft.redactor  # The findings are the first try's, and may quote these.
        lane.vacate()
        second = self._survey(task, lane, first.leads)
        lane.installation.execution.draft.redactor.learn_from(secrets)
        confirmed = [found for found in new if any(_is_repeated(found, again) for again in second.findings)]
        first.unconfirmed = [found for found in new if found not in confirmed]
        first.obstacle = first.obstacle or second.obstacle
        return first, confirmed

    def _note_what_is_left_out(self, task: Task, outcome: Outcome, new: list[Attributed], draft: ResultDraft) -> None:
        name = task.composed.shape.name
        for found in outcome.unconfirmed:
            text = f"{name} dropped a finding that a second try did not repeat: {found.culprit.title}"
            draft.note(NoteKind.INFO, f"{text}: {found.finding.brief}")
        if new and outcome.obstacle and task.composed.shape.trial:
            draft.note(NoteKind.NOT_EXERCISED, f"the rest of {name}: {clip(one_line(outcome.obstacle), 300)}")
        for found in outcome.findings if task.composed.shape.is_plain else ():
            if found not in new:
                what = "left out, as perhaps meant by the suite," if found.is_of_the_suite else "went on past a loop of"
                draft.note(NoteKind.WARNING, f"{name} {what} {found.culprit.title}: {found.finding.brief}")

    def _announce(self, task: Task, judgement: Judgement, draft: ResultDraft) -> None:
        """Each finding is shown as it comes, since the tests are reported in their order."""
        for finding in judgement.findings[:3] if judgement.verdict is not Verdict.ERROR else ():
            text = draft.clean(f"{finding.workload}: {finding.cause}: {finding.brief}")
            self.news.put(f"{task.composed.shape.name} found {clip(one_line(text), 200)}")

    def _show_progress_until_done(self, task: Task) -> None:
        say, due = self.subject.programs.progress, time.monotonic() + PROGRESS_SECONDS
        while not (task.result.done() and self.news.empty()):
            with suppress(queue.Empty):
                say(self.news.get(timeout=0.05))
            if (now := time.monotonic()) > due:
                tasks, due = list(self._tasks.values()), now + PROGRESS_SECONDS
                busy = [(item.composed.shape.name, item.started) for item in tasks if not item.result.done()]
                running = ", ".join(f"{name} ({now - started:.0f}s)" for name, started in busy if started)
                say(f"{len(tasks) - len(busy)} of {len(tasks)} shapes are done; running {running}")


def _urgency(task: Task) -> tuple[bool, ...]:
    """The plain shape comes first, since the others need it."""
    shape = task.composed.shape
    return not shape.is_plain, not shape.is_long, not shape.trial


def _is_among(new: Attributed, known: list[Attributed]) -> bool:
    return any(
        old.key == new.key
        and (
            old.finding.signature <= new.finding.signature
            # A suite's DaemonSets share a title, so one that matches no node cannot speak for the others.
            or (old.finding.fault is Fault.MATCHES_NO_NODE and not old.is_of_the_suite)
        )
        for old in known
    )


def _is_repeated(first: Attributed, second: Attributed) -> bool:
    return first.key == second.key and not first.finding.signature.isdisjoint(second.finding.signature)
