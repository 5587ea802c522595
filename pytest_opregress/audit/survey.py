"""Runs one shape. Unlike a scenario it goes on after a failed step, so that one fault does not hide the next."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_opregress import leaves
from pytest_opregress.audit.attribution import Attributed, Culprit, attribute, culprit_of
from pytest_opregress.audit.behaviour.operands import Creations
from pytest_opregress.audit.composition import EARLIER_RELEASE_STARTS, SECONDS_FOR_A_TIMER, Composed
from pytest_opregress.audit.subject import Subject
from pytest_opregress.checks.cron_jobs import select_cron_jobs
from pytest_opregress.checks.unserved import move_hint
from pytest_opregress.checks.workloads import Workload, all_workloads, select
from pytest_opregress.kube.errors import is_unanswered_call
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    containers_of,
    dig,
    is_finished,
    is_true,
    name_of,
    namespace_of,
    pod_template,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import group_of
from pytest_opregress.live.refusals import not_served
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.findings import Cause, ExpectationFailed, Fault, Finding
from pytest_opregress.results.record import ObjectKey, Request
from pytest_opregress.results.result import NoteKind
from pytest_opregress.runner.execution import Execution
from pytest_opregress.scenario.references import Selection
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep
from pytest_opregress.scenario.steps import Step
from pytest_opregress.text import clip
from pytest_opregress.verdict.allowances import with_hint
from pytest_opregress.verdict.symptoms import last_warnings

_NO_SUCCESSOR = "ship it only to clusters that serve its kind"
_OF_A_BARREN_SAMPLE = "see that the sample is complete, that what it names is there, and that its namespace is watched"


@dataclass
class Outcome:
    """What one shape found, and what it got to look at."""

    findings: list[Attributed] = field(default_factory=list)
    selected: set[Culprit] = field(default_factory=set)  # the workloads that its steps are about
    placed: set[Culprit] = field(default_factory=set)  # those of them that got far enough to be judged
    exempt: set[Culprit] = field(default_factory=set)  # those that the shape's rule does not reach
    has_gaps: bool = False  # Something was not installed, or an operator was down, so workloads may be missing.
    obstacle: str = ""  # why the shape could not go on
    is_inapplicable: bool = False  # The obstacle is no fault: the operator has nothing that the shape is about.
    leads: set[int] = field(default_factory=set)  # where a trial's second try should look
    unconfirmed: list[Attributed] = field(default_factory=list)  # what the second try did not find again


class Survey:
    """Performs the steps of one shape. Its `Installation` makes it."""

    def __init__(self, execution: Execution, composed: Composed, subject: Subject, creations: Creations) -> None:
        self._execution, self._composed, self._subject, self._creations = execution, composed, subject, creations
        self._shape = composed.shape
        self.outcome, self.has_failed_a_step = Outcome(), False
        self._earlier_pods: dict[Culprit, set[str]] = {}  # the uids of each operand's, before an upgrade

    def set_up(self) -> None:
        """Raises HarnessError."""
        self._perform_all(self._composed.parsed_setup)

    def run(self) -> Outcome:
        """Raises HarnessError."""
        self._perform_own(self._composed.parsed_own_steps)
        if self._shape.judges == "APIs":
            self._add(self._unserved_objects())
        elif self._shape.then != "uninstall" and not self.outcome.obstacle:
            self._judge_operators()
        for obj in self._execution.draft.unserved:
            if obj["kind"] == self._shape.needs_kind and not self.outcome.obstacle:
                self.outcome.obstacle = f"{title_of(obj)} is in a removed API: add an older --cluster-version"
        return self.outcome

    def _perform_own(self, steps: list[Step]) -> None:
        self._perform_all(steps)

    def _perform_all(self, steps: list[Step]) -> None:
        for step in steps:
            if not self.outcome.obstacle:
                self._perform(step)

    def _perform(self, step: Step, is_second_try: bool = False) -> None:
        try:
            self._execution.perform(step)
        except ExpectationFailed as failure:
            self.has_failed_a_step = True
            self._add(finding for finding in failure.findings if finding.cause is Cause.LOOPING)
            if failure.cause is Cause.LOOPING:  # The loop kept the step from being judged, and is excused from now on.
                if is_second_try:
                    self.outcome.obstacle = "the operator never comes to rest"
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
        if step.name == EARLIER_RELEASE_STARTS:
            self._earlier_pods = self._operand_pods()
            if not self._all_workloads():
                self.outcome.obstacle = "the earlier release has no workload"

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
        self._add(self._barren_samples() if self._shape.is_plain else self._replaced_operands())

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
        self.outcome.has_gaps |= bool(step.source or (is_scene and self._subject.samples))
        if not is_scene:
            self._add(finding for finding in findings if not self._is_a_consequence(step, finding))
        if is_scene and not step.expect:
            self.outcome.obstacle = f"{step.name} failed: {findings[0].brief or findings[0].message}"
        elif step.source and (self._shape.judges != "workloads" or not self._all_workloads()):
            self.outcome.obstacle = "the operator did not install" if step.install else "a sample was refused"
        elif step.uninstall or step.delete:
            self.outcome.obstacle = "the uninstall did not end"

    def _is_a_consequence(self, step: Step, finding: Finding) -> bool:
        """A sample cannot be made while the operator is down, and the step after it says why that is."""
        is_unanswered = finding.cause is Cause.API_NOT_SERVED or is_unanswered_call(finding.message)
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
        self._keep(attribute(view, self._with_profile_hint(item), self._subject.objects) for item in findings)

    def _keep(self, found: Iterable[Attributed]) -> None:
        for new in found:
            same = [old.finding for old in self.outcome.findings if old.key == new.key]
            is_known = any(finding.signature <= new.finding.signature for finding in same)
            if not is_known and not self._is_blocked_by_own_fault(new):
                self.outcome.findings.append(new)

    def _is_blocked_by_own_fault(self, new: Attributed) -> bool:
        """A budget allows no disruption of pods that do not run, which is their fault and not the budget's."""
        allows_none = any(dig(obj, "spec", "maxUnavailable") in (0, "0%") for obj in new.finding.objects)
        if new.finding.cause is not Cause.DRAIN_BLOCKED or allows_none:
            return False
        return any(
            old.culprit == new.culprit and old.finding.cause is not Cause.DRAIN_BLOCKED for old in self.outcome.findings
        )

    def _all_workloads(self) -> list[Workload]:
        return all_workloads(self._execution.context.view())

    def _note_workloads(self, selection: Selection) -> None:
        view, mark = self._execution.context.view(), self._shape.pods_bear
        covered = (self._subject.operator.namespace, self._subject.sample_namespace)
        for workload in (*select(view, selection, None), *select_cron_jobs(view, selection, None)):
            culprit = culprit_of(view, workload.object)
            self.outcome.selected.add(culprit)
            pods = [pod for pod in workload.pods if pod["spec"].get("nodeName") or workload.kind == "CronJob"]
            is_elsewhere = self._shape.is_namespaced and culprit.namespace not in covered
            if is_elsewhere or (pods and mark and not any(mark in annotations_of(pod) for pod in pods)):
                self.outcome.exempt.add(culprit)
                text = (
                    f"{self._shape.name} on {culprit.title}: its rule does not reach the namespace {culprit.namespace}"
                )
                self._execution.draft.note(NoteKind.NOT_EXERCISED, text)
            elif pods:
                self.outcome.placed.add(culprit)

    def _unserved_objects(self) -> Iterator[Finding]:
        """An installer would stop at the first, so the install has left them all out."""
        client = self._execution.context.client
        for obj in self._execution.draft.unserved:
            title, signature = title_of(obj), frozenset([f"{obj['apiVersion']} {obj['kind']}"])
            message = not_served(client.version, obj)
            hint = move_hint(client.discovery.resources(), obj["apiVersion"], obj["kind"]) or _NO_SUCCESSOR
            written = tuple(item for item in self._subject.objects if title_of(item) == title)[:1]
            yield Finding(Cause.API_NOT_SERVED, title, message, (), hint, title, signature=signature, objects=written)

    def _operand_pods(self) -> dict[Culprit, set[str]]:
        view = self._execution.context.view()
        running = [item for item in all_workloads(view) if item.kind != "Job" and not is_finished(item.object)]
        pods = {culprit_of(view, item.object): set(map(uid_of, item.pods)) for item in running}
        return {culprit: uids for culprit, uids in pods.items() if culprit.is_operand}

    def _replaced_operands(self) -> Iterator[Finding]:
        view, present = self._execution.context.view(), self._operand_pods()
        for workload in all_workloads(view):
            culprit = culprit_of(view, workload.object)
            if self._earlier_pods.get(culprit, set()) - present.get(culprit, set()):
                hint = "keep its pod template as it was, or say in the release notes that its pods are replaced"
                message = "the upgrade of the operator replaces its pods"
                yield Finding(
                    Cause.MISMATCH, "", message, (), hint, objects=(workload.object,), fault=Fault.ONLY_ADVICE
                )

    def _barren_samples(self) -> Iterator[Finding]:
        """Of several samples, one that only configures the others counts as used once the operator writes to it."""
        context, record = self._execution.context, self._execution.record
        writes = [entry for entry in record.since(-math.inf) if isinstance(entry, Request) and entry.is_accepted_write]
        samples = {}
        for manifest in self._subject.custom_samples:
            if resource := context.view().find(manifest["apiVersion"], manifest["kind"]):
                namespace = namespace_of(manifest) or self._subject.sample_namespace
                key = ObjectKey.of(resource, namespace if resource.namespaced else "", name_of(manifest))
                samples[key] = context.client.api.get(resource, namespace, key.name)
        created_at = min((write.time for write in writes if write.key in samples), default=math.inf)

        def made() -> list[Object]:
            context.waiter.check_health()
            context.cluster.pods.update_record(view := context.view(), is_exact=True)
            return list(self._creations.since(created_at, view).values())

        is_healthy = not context.waiter.health(context.view()).faults
        if any(samples.values()) and is_healthy:
            wait_until(made, SECONDS_FOR_A_TIMER, longest_pause=1)
        said = json.dumps(operands := made())
        written = {write.key for write in writes if not write.is_by_the_test}
        for key, sample in samples.items():
            if sample and not (operands and (key in written or key.name in said)):
                status = (f"its status: {clip(json.dumps(sample['status']), 500)}",) if sample.get("status") else ()
                yield Finding(
                    Cause.MISSING,
                    "",
                    "the operator makes nothing of it",
                    (*status, *last_warnings(context.view())),
                    _OF_A_BARREN_SAMPLE if is_healthy else "the operator is unhealthy: mend that first",
                    objects=(sample,),
                    fault=Fault.ONLY_ADVICE if is_healthy else None,
                )

    def _with_profile_hint(self, finding: Finding) -> Finding:
        """An operator that dies for want of a platform's APIs says their name as it does."""
        context = self._execution.context
        said = " ".join([*finding.details, *last_warnings(context.view())]) if finding.cause is Cause.CRASHED else ""
        for platform in leaves.platforms().values():
            domains = {group_of(api_version).partition(".")[2] for api_version in platform.required_apis}
            if platform.name != context.cluster.request.platform.name and any(domain in said for domain in domains):
                return with_hint(finding, f"if it needs that platform's APIs, add --audit-profile={platform.name}")
        return finding
