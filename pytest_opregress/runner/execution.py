"""One test's use of a cluster, from getting it to giving it back."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, TypeVar

from pytest_opregress import leaves
from pytest_opregress.backends.interface import AdmissionRefused, Cluster, ClusterRequest
from pytest_opregress.backends.pool import Pool
from pytest_opregress.checks.cron_jobs import unrun_cron_jobs
from pytest_opregress.cluster.addons import AddonHost, Addons
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.install.sources import is_for_an_installer
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.resources import NAMESPACES
from pytest_opregress.live.context import Releases, StepContext
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.live.interruptions import Interruptions
from pytest_opregress.live.observation import timed_evictions
from pytest_opregress.live.timeline_recorder import TimelineRecorder
from pytest_opregress.live.view import failed_call, learn_secrets, present_revision
from pytest_opregress.live.waiting import Waiter
from pytest_opregress.live.writer import Writer
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, FindingState
from pytest_opregress.results.record import Record, StepStart
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.runner import evidence
from pytest_opregress.runner.name_checks import NameChecks
from pytest_opregress.runner.rounds import CLIENT_WRITE, Rounds
from pytest_opregress.runner.steps import drain, expect, install, interrupt, nodes, run
from pytest_opregress.runner.steps.objects import delete, patch, restart
from pytest_opregress.scenario.model import ScenarioFile
from pytest_opregress.scenario.steps import Step
from pytest_opregress.text import last_lines, one_line
from pytest_opregress.verdict.allowances import Allowances, Syntax
from pytest_opregress.verdict.health import Health
from pytest_opregress.verdict.judgements import Judgement
from pytest_opregress.verdict.symptoms import StepSymptom, faults_behind

log = logging.getLogger(__name__)

T = TypeVar("T")
# Each function takes the value of its action's key, and raises ExpectationFailed or HarnessError.
ACTIONS: dict[str, Callable[[StepContext, Any], str | None]] = {
    "apply": install.apply,
    "install": install.install,
    "uninstall": install.uninstall,
    "patch": patch,
    "delete": delete,
    "nodes": nodes.perform,
    "restart": restart,
    "interrupt": interrupt.perform,
    "drain": drain.perform,
    "run": run.perform,
    "expect": expect.perform,
}


@dataclass(frozen=True)
class SharedResources:
    """What the tests of one pytest process share. The `PluginState` holds it."""

    pool: Pool
    programs: Programs
    wants_evidence: bool
    quiet: float | None = None  # from the command line
    wants_all_evidence: bool = False  # that of passing tests too
    follow: Callable[[str], None] | None = None  # It is given each line of the timeline as it happens.
    shows_waits: bool = True  # whether a long wait prints lines of progress
    stopping: Event = field(default_factory=Event)  # Once it is set, each wait ends in an error.


class Execution:
    """Performs one test's steps on its cluster, and keeps their `Record` and `ResultDraft`.

    The plugin holds one for each test. A `ScenarioRunner`, a `Survey` or an `OperatorCluster` drives it.
    """

    def __init__(self, shared: SharedResources, test: str) -> None:
        self.shared, self._test = shared, test
        self.record, self.draft = Record(), ResultDraft()
        self._cluster: Cluster | None = None
        self._addons: Addons | None = None
        self._context: StepContext | None = None
        self._timeline: TimelineRecorder | None = None

    @property
    def context(self) -> StepContext:
        if self._context is None:
            raise HarnessError("this test's cluster has been given back: use the fixture only within its test")
        return self._context

    @property
    def is_active(self) -> bool:
        return self._context is not None

    def start(
        self,
        content: ScenarioFile,
        version: Version,
        images: ImagePlan,
        syntax: Syntax = Syntax.YAML,
        has_own_program: Callable[[], bool] = lambda: False,
    ) -> None:
        """Raises ExpectationFailed if the API server refuses the scenario's admission settings, and ClusterUnfit."""
        draft, pool, programs = self.draft, self.shared.pool, self.shared.programs
        if not version.is_tested:
            draft.note(NoteKind.WARNING, f"pytest-opregress has not been tested with Kubernetes 1.{version.minor}")
        for name in (content.namespace, *(group.name for group in content.cluster.nodes)):
            draft.redactor.names.learn(name)
        platform = leaves.platforms()[content.cluster.profile]
        request = ClusterRequest(
            content.cluster,
            platform,
            version,
            images,
            draft.redactor,
            content.namespace,
            () if syntax is Syntax.PYTHON else content.steps,  # Those of an included file are only the first.
            self.record,
            draft.add_notes,
        )
        try:
            self._cluster = cluster = pool.acquire(request, self._test)
        except AdmissionRefused as refusal:
            draft.evidence[evidence.SERVER_LOG] = last_lines(refusal.log, evidence.MOST_LOG_LINES)
            subject = "kube-apiserver would not start with this `admission`"
            raise ExpectationFailed([Finding(Cause.CONTROL_PLANE_FAILED, subject, str(refusal))]) from None
        draft.stand_ins += [f"{name}: {spec.stand_in}" for name, spec in images.specs.items() if spec.stand_in]
        for name, image in images.overrides.items():
            draft.note(NoteKind.INFO, f"image {name} replaced by {image}")
        request = cluster.request
        host = AddonHost(cluster.client, draft.redactor, request.cluster, cluster.add_hook)
        self._addons = addons = Addons((*request.platform.addons, *request.cluster.addons), host)
        draft.stand_ins += [*request.platform.stand_ins(version), *addons.stand_ins]
        addons.start()
        quiet = max(filter(None, [content.quiet, self.shared.quiet]), default=None)
        timing = pool.backend.timing(version).for_test(content.timeout, quiet)
        waiter = Waiter(
            cluster,
            addons,
            timing,
            Allowances(content.allow, syntax),
            self._show_progress,
            has_own_program,
            self.shared.stopping,
            self._keep_timeline_up,
        )
        writer = Writer(cluster, programs, draft)
        cluster.client.round_trips.blocked.clear()
        writer.ensure_namespace(content.namespace)
        cluster.require_fit()
        interruptions = Interruptions(cluster, waiter)
        self._context = StepContext(
            cluster,
            programs,
            draft,
            waiter,
            writer,
            addons,
            Releases(),
            interruptions,
            content.namespace,
            timing.timeout,
        )
        self.rounds, self._name_checks = Rounds(self._context), NameChecks(self._context)
        if follow := self.shared.follow:
            follow(f"the timeline of {one_line(self._test)}")
        if follow or self.shared.wants_evidence:
            self._timeline = TimelineRecorder(cluster, follow)

    def _show_progress(self, text: str) -> None:
        if self.shared.shows_waits:
            self.learn_secrets()
            self.shared.programs.progress(self.draft.redactor.text(text))

    def _keep_timeline_up(self) -> None:
        if self._timeline:
            self._timeline.keep_up()

    def perform(self, step: Step, line: int | None = None, symptom: StepSymptom | None = None) -> str:
        """Returns the output of a `run` step. Raises ExpectationFailed or HarnessError."""
        context = replace(self.context, timeout=step.timeout or self.context.timeout, symptom=symptom)
        kind = "install" if step.apply and is_for_an_installer(step.apply) else step.action
        change = nullcontext() if step.expect else self.rounds.change(kind, context.timeout, step.immediately)
        with self._judging(), self.draft.step(str(step), line), self._judging_calls(str(step)), change:
            self._name_checks.note_step(step)
            self.rounds.note_step(step)
            if self._timeline:
                self._timeline.catch_up()
            if log.isEnabledFor(logging.DEBUG):
                log.debug("step: %s", one_line(self.draft.clean(str(step))))
            try:
                output = ACTIONS[step.action](context, getattr(step, step.action))
            except ExpectationFailed as failure:
                self._name_checks.require_namespace_of(step)
                raise self.rounds.blame(step, failure) from None
            if step.expect:
                self._name_checks.require_absent_elsewhere(step.expect)
                self.rounds.note_pass(step.expect, len(self.draft.steps))
        return output or ""

    def write(self, send: Callable[[], T]) -> T:
        """Send a request of the fixture's client as a change."""
        with self._judging(), self.rounds.change(CLIENT_WRITE, self.context.timeout):
            return send()

    def settle(self, immediately: bool) -> None:
        """Wait for rest before a command, such as kubectl, that may or may not change the cluster."""
        with self._judging():
            if not immediately:
                self.rounds.settle(self.context.timeout)

    @contextmanager
    def _judging(self) -> Iterator[None]:
        """A Python test that catches a failure expects it, so its faults are not held against the operator again."""
        waiter = self.context.waiter
        try:
            with self.rounds.in_the_plugin():
                yield
        except ExpectationFailed as failure:
            waiter.allowances.note_caught(failure.findings)
            if waiter.allowances.syntax is Syntax.PYTHON:  # The failure's explanation has named these.
                faults = faults_behind(waiter.health(self.context.view()), failure.findings)
                waiter.allowances.note_caught(fault for fault in faults if fault.state is not FindingState.PROGRESSING)
            raise

    @contextmanager
    def _judging_calls(self, subject: str) -> Iterator[None]:
        """Any read can depend on a conversion webhook or an aggregated API, whose fault is the operator's."""
        try:
            yield
        except ApiError as error:
            raise ExpectationFailed([failed_call(self.context.cluster, subject, error)]) from None

    def close(self, symptom: StepSymptom | None = None) -> None:
        """The closing check of a test whose steps have passed. If it fails, the result shows a failed step."""
        title = "the closing check"
        self.record.add(StepStart(time.monotonic(), title, None))
        with self._judging(), self.draft.step(title, None, is_hidden_if_passed=True), self._judging_calls(title):
            self.rounds.close(symptom)

    def require_right_names(self, has_passed: bool, later_steps: Sequence[Step] = ()) -> None:
        """Raise HarnessError if the test's verdict may come from a mistyped name. `later_steps` were not reached."""
        if self._context:
            self._name_checks.require_no_mistyped_key(later_steps)
            if has_passed:
                self._name_checks.require_programs_used()
                self._name_checks.require_namespaces()
                self._context.interruptions.require_all_done()

    def with_redacted_errors(self, action: Callable[[], T]) -> T:
        """Redact what the action raises, since a Python test can print it."""
        __tracebackhide__ = True
        try:
            return action()
        except ExpectationFailed as failure:
            self.learn_secrets()
            cleaned: Exception = ExpectationFailed(map(self.draft.clean_finding, failure.findings))
        except HarnessError as error:
            cleaned = HarnessError(self.draft.clean(str(error)))
        raise cleaned  # Raised outside the handler, the error is not chained to the unredacted one.

    def health(self) -> Health | None:
        """None if there never was a cluster."""
        return self._context.waiter.health(self._context.view()) if self._context else None

    def check_health(self) -> None:
        """A verdict counts only if the cluster worked to the end."""
        if self._cluster:
            self._cluster.check_health()
            present_revision(self._cluster)
        if self._addons:
            self._addons.check_health()

    def require_overrides_used(self, excused: Collection[str] = ()) -> None:
        images = self._cluster.request.images if self._cluster else None
        if images and (unused := images.overrides.keys() - images.used_overrides - set(excused)):
            name = min(unused)
            raise HarnessError(
                f"--scenario-image {name}: nothing that this test applied names that image, so the build "
                f"was not tested: {suggest(name, images.seen)}"
            )

    def note_what_was_not_real(self) -> None:
        if context := self._context:
            self.draft.simulated, not_exercised = context.cluster.limits()
            self.draft.add_notes(not_exercised)
            self.draft.add_notes(Note(NoteKind.ALLOWED, text) for text in context.waiter.allowances.used)
            for part in context.client.round_trips.blocked:
                text = f"a round trip through {part}, which this test's admission kept out: a pause replaced it"
                self.draft.note(NoteKind.NOT_EXERCISED, text)
            with suppress(HarnessError):
                context.addons.catch_up()
            self.draft.add_notes(context.addons.notes())
            with suppress(HarnessError):
                view = context.view()
                self.draft.add_notes(view.platform.notes(view.own_pods, lambda: view.items(NAMESPACES)))
                for title in unrun_cron_jobs(view):
                    self.draft.note(NoteKind.NOT_EXERCISED, f"a run of {title}")
                for workload, seconds in timed_evictions(view).items():
                    text = f"the eviction of {workload}, which tolerates its node's taint for {seconds}s"
                    self.draft.note(NoteKind.NOT_EXERCISED, text)

    def gather_evidence(self, judgement: Judgement) -> None:
        is_wanted = judgement.verdict.has_failed or judgement.findings or self.shared.wants_all_evidence
        if self._timeline and (is_wanted or self.shared.follow):
            self._timeline.catch_up(is_last=True)
        if self._cluster and self.shared.wants_evidence and is_wanted:
            self.draft.evidence |= evidence.gather(self._cluster, judgement.findings)
            self.draft.timeline = self._timeline.timeline() if self._timeline else None

    def learn_secrets(self) -> None:
        if self._cluster:
            learn_secrets(self._cluster)

    def finish(self, has_failed: bool) -> None:
        if self._timeline:
            self._timeline.close()
        if addons := self._addons:
            self._addons = None
            addons.stop()
        self.learn_secrets()
        cluster = self._cluster
        self._cluster = self._context = self._timeline = None
        if cluster:
            self.shared.pool.release(cluster, has_failed)
