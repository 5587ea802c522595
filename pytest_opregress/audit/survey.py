"""Runs one shape. Unlike a scenario it goes on after a failed step, so that one fault does not hide the next."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_opregress.audit.attribution import Attributed, Culprit, attribute, culprit_of
from pytest_opregress.audit.composition import EARLIER_RELEASE_STARTS, Composed
from pytest_opregress.audit.request import PULL
from pytest_opregress.audit.subject import Subject
from pytest_opregress.checks.cron_jobs import select_cron_jobs
from pytest_opregress.checks.workloads import Workload, all_workloads, select
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.preparation import skipped_as_asked
from pytest_opregress.kube.objects import annotations_of, containers_of, dig, is_true, name_of, pod_template, title_of
from pytest_opregress.live.refusals import not_served
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import Cause, ExpectationFailed, Fault, Finding
from pytest_opregress.results.result import NoteKind
from pytest_opregress.runner.execution import Execution
from pytest_opregress.scenario.references import Selection
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep
from pytest_opregress.scenario.steps import Step
from pytest_opregress.verdict.allowances import Syntax


class Survey:
    """What one shape found, and what it got to look at. The `Auditor` makes it."""

    def __init__(self, execution: Execution, composed: Composed, subject: Subject) -> None:
        self._execution, self._composed, self._subject = execution, composed, subject
        self._shape = composed.shape
        self.findings: list[Attributed] = []
        self.selected: set[Culprit] = set()  # the workloads that its steps are about
        self.placed: set[Culprit] = set()  # those of them that got far enough to be judged
        self.exempt: set[Culprit] = set()  # those that the shape's rule does not reach
        self.has_gaps = False  # Something was not installed, or an operator was down, so workloads may be missing.
        self.obstacle = ""  # why the shape could not go on

    def run(self, version: Version, overrides: dict[str, str], known: Iterable[Attributed]) -> None:
        """`known` is what the plain install found. Raises HarnessError."""
        execution, content = self._execution, self._composed.variant.content
        execution.draft.redactor.learn_from(self._subject.secrets)
        execution.draft.add_notes(self._subject.notes())
        images = ImagePlan(content.images, self._subject.folder, overrides)
        execution.start(content, version, images, Syntax.NONE, shared_crds=self._subject.shared_crds)
        execution.context.built.update(self._subject.built)
        execution.context.waiter.fails_at_rest = True
        # Each shape would otherwise spend a timeout on finding the same loop.
        execution.context.waiter.allowances.note_caught(
            old.finding for old in known if old.finding.cause is Cause.LOOPING
        )
        for step in content.steps:
            self._perform(step)
            if self.obstacle:
                break
        if self._shape.judges == "APIs":
            self._add(self._unserved_objects())
        elif self._shape.then != "uninstall" and not self.obstacle:
            self._judge_operators()
        for obj in execution.draft.unserved:
            if obj["kind"] == self._shape.needs_kind and not self.obstacle:
                self.obstacle = f"{title_of(obj)} is in a removed API: add an older --cluster-version"
        self._tidy_notes()
        if not self.obstacle:
            self._require_images_used()
        execution.check_health()

    def _perform(self, step: Step, is_second_try: bool = False) -> None:
        try:
            self._execution.perform(step)
        except ExpectationFailed as failure:
            self._add(finding for finding in failure.findings if finding.cause is Cause.LOOPING)
            if failure.cause is Cause.LOOPING:  # The loop kept the step from being judged, and is excused from now on.
                if is_second_try:
                    self.obstacle = "the operator never comes to rest"
                else:
                    self._perform(step, is_second_try=True)
                return
            if step.install and not step.name and any("unknown field" in item.message for item in failure.findings):
                self._send_leniently(step.install)
            self._note_failure(step, failure.findings)
        self._execution.rounds.forget_expectations()  # Each shape ends by expecting what it is about.
        selection = step.restart.object if step.restart else step.expect and step.expect.pods
        if selection and not step.name:
            self._note_workloads(selection)
        if step.name == EARLIER_RELEASE_STARTS and not self._all_workloads():
            self.obstacle = "the earlier release has no workload"

    def _judge_operators(self) -> None:
        """Only the plain install has a closing check, since another shape may be meant to strand an operator."""
        context = self._execution.context
        if not context.view().can_run_programs:
            return
        # A loop that the first check finds is excused from then on, so a second one gets past it.
        if self._shape.is_plain and not self._passes_closing_check():
            self._passes_closing_check()
        health = context.waiter.health(context.view())
        self._add(finding for finding in health.faults if finding.fault is Fault.PANIC)
        self._add(item.finding for item in health.refusals if item.is_by_policy and item.state)

    def _passes_closing_check(self) -> bool:
        try:
            self._execution.close()
        except ExpectationFailed as failure:
            self._add(failure.findings)
            return False
        return True

    def _send_leniently(self, step: Install) -> None:
        """The server drops a field that it does not know unless it is asked to refuse it, so the shape can go on."""
        keys = {key: getattr(step, key) for key in SourceStep.model_fields if key != "release"}
        if any(release.path == step.path and release.is_for_kubectl for release in self._subject.releases):
            with suppress(ExpectationFailed):
                self._execution.perform(Step.model_construct(apply=Apply.model_construct(**keys)))

    def _note_failure(self, step: Step, findings: list[Finding]) -> None:
        is_scene = bool(step.name)
        self.has_gaps |= bool(step.source or (is_scene and self._subject.samples))
        if not is_scene:
            self._add(finding for finding in findings if not self._is_a_consequence(step, finding))
        if is_scene and not step.expect:
            self.obstacle = f"{step.name} failed: {findings[0].brief or findings[0].message}"
        elif step.source and (self._shape.judges != "workloads" or not self._all_workloads()):
            self.obstacle = "the operator did not install" if step.install else "a sample was refused"
        elif step.uninstall or step.delete:
            self.obstacle = "the uninstall did not end"

    def _is_a_consequence(self, step: Step, finding: Finding) -> bool:
        """A sample cannot be made while the operator is down, and the step after it says why that is."""
        is_unanswered = finding.cause is Cause.API_NOT_SERVED or "failed calling webhook" in finding.message
        if step.apply and is_unanswered and self._shape.judges == "workloads":
            wanted = [
                workload for workload in self._all_workloads() if workload.kind == "Deployment" and workload.wanted
            ]
            return not all(any(is_true(pod, "Ready") for pod in workload.pods) for workload in wanted)
        return finding.cause is Cause.WRONG_NODE and self._is_built_for_the_node(finding)

    def _is_built_for_the_node(self, finding: Finding) -> bool:
        platform, images = self._shape.image_needs, self._execution.context.images
        pod = pod_template(finding.objects[-1]) or {}
        named = [container["image"] for container in containers_of(pod)]
        return bool(platform) and all(
            self._subject.is_built_for(images.spec_of(name), name, platform) for name in named
        )

    def _add(self, findings: Iterable[Finding]) -> None:
        view = self._execution.context.view()
        self._keep(attribute(view, finding, self._subject.objects) for finding in findings)

    def _keep(self, found: Iterable[Attributed]) -> None:
        for new in found:
            same = [old.finding for old in self.findings if old.key == new.key]
            is_known = any(finding.signature <= new.finding.signature for finding in same)
            if not is_known and not self._is_blocked_by_own_fault(new):
                self.findings.append(new)

    def _is_blocked_by_own_fault(self, new: Attributed) -> bool:
        """A budget allows no disruption of pods that do not run, which is their fault and not the budget's."""
        allows_none = any(dig(obj, "spec", "maxUnavailable") in (0, "0%") for obj in new.finding.objects)
        if new.finding.cause is not Cause.DRAIN_BLOCKED or allows_none:
            return False
        return any(old.culprit == new.culprit and old.finding.cause is not Cause.DRAIN_BLOCKED for old in self.findings)

    def _all_workloads(self) -> list[Workload]:
        return all_workloads(self._execution.context.view())

    def _note_workloads(self, selection: Selection) -> None:
        view, mark = self._execution.context.view(), self._shape.pods_bear
        covered = (self._subject.operator.namespace, self._subject.sample_namespace)
        for workload in (*select(view, selection, None), *select_cron_jobs(view, selection, None)):
            culprit = culprit_of(view, workload.object)
            self.selected.add(culprit)
            pods = [pod for pod in workload.pods if pod["spec"].get("nodeName") or workload.kind == "CronJob"]
            is_elsewhere = self._shape.is_namespaced and culprit.namespace not in covered
            if is_elsewhere or (pods and mark and not any(mark in annotations_of(pod) for pod in pods)):
                self.exempt.add(culprit)
                text = (
                    f"{self._shape.name} on {culprit.title}: its rule does not reach the namespace {culprit.namespace}"
                )
                self._execution.draft.note(NoteKind.NOT_EXERCISED, text)
            elif pods:
                self.placed.add(culprit)

    def _unserved_objects(self) -> Iterator[Finding]:
        """An installer would stop at the first, so the install has left them all out."""
        version = self._execution.context.client.version
        for obj in self._execution.draft.unserved:
            title, signature = title_of(obj), frozenset([f"{obj['apiVersion']} {obj['kind']}"])
            message, hint = not_served(version, obj), "use a version that it serves"
            written = tuple(item for item in self._subject.objects if title_of(item) == title)[:1]
            yield Finding(Cause.API_NOT_SERVED, title, message, (), hint, title, signature=signature, objects=written)

    def _tidy_notes(self) -> None:
        draft = self._execution.draft
        # The audit's own first run of kubectl skips what the second one sends.
        for obj in self._subject.objects:
            draft.notes.pop(skipped_as_asked(obj), None)
        if self._shape.is_plain and self._subject.samples and not any(item.is_operand for item in self.selected):
            names = ", ".join(name_of(obj) for _, objects in self._subject.samples for obj in objects)
            draft.note(NoteKind.WARNING, f"no workload belongs to a sample ({names}), so perhaps no operand was judged")

    def _require_images_used(self) -> None:
        execution = self._execution
        execution.require_overrides_used()
        images = execution.context.images
        if self._subject.request.images != PULL:
            for key, image in images.mistyped_keys():
                raise HarnessError(f"--audit-images: nothing used {key!r}, while {image} has no key: correct the key")
        used = any(key in images.matched_keys for key in self._subject.images)
        if self._subject.images and images.seen and not used:
            raise HarnessError(
                f"--audit-images: no pod uses any of its images: name one of {', '.join(sorted(images.seen))}"
            )
