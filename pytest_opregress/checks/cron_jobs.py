"""Judges a CronJob by its template, so that a verdict does not depend on when it last ran."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.checks.objects import check_cel
from pytest_opregress.checks.owners import is_owned_by
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.scheduling import no_node_would_take, wrong_nodes
from pytest_opregress.checks.start_failures import MISSING_REFERENCE_HINT, foreseen_refusals
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload, owner_kind
from pytest_opregress.cluster.platform import ADMISSION_DOUBT
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    containers_of,
    dig,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
)
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.pod_rules import next_pod, required_references
from pytest_opregress.kube.resources import CLAIMS, NODES
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.scenario.references import Selection
from pytest_opregress.scenario.steps import Expect

_EVERY_MINUTE = re.compile(r"((CRON_)?TZ=\S+\s+)?(\*(/1)?|0/1|0-59)(\s+[*?]){4}")
SECONDS_BETWEEN_RUNS = 60  # for a CronJob that runs as often as it can


def select_cron_jobs(view: View, selection: Selection, namespace: str | None) -> list[Workload]:
    """A suspended CronJob is selected only by its name."""
    resource = view.resolve("cronjob") if selection.kind in (None, "CronJob") else None

    if (owner := owner_kind(view, selection)) and not owner.namespaced:
        namespace = None

    def is_selected(cron_job: Object) -> bool:
        if selection.name:
            return name_of(cron_job) == selection.name
        if dig(cron_job, "spec", "suspend") or is_terminating(cron_job) or view.is_preinstalled(cron_job):
            return False
        if selection.owner and owner:
            return is_owned_by(view, cron_job, owner, selection.owner.name)
        return not selection.selector or selection.selector.matches(labels_of(pod_template(cron_job) or {}))

    return [Workload(item) for item in view.items(resource, namespace) if is_selected(item)] if resource else []


def judge_template(view: View, cron_job: Workload, expect: Expect, allowed_nodes: set[str]) -> Iterator[Finding]:
    title = cron_job.title
    answer = view.dry_run(next_pod(cron_job.object))
    if isinstance(answer, str):
        yield rejected(f"pods of {title}", title, answer, cron_job.object)
        return
    if doubt := annotations_of(answer).get(ADMISSION_DOUBT):
        raise HarnessError(
            f"cannot tell whether the Job controller may make the pod of {title}: {doubt}. Correct the pod or its "
            "ServiceAccount's rights, or use a context that may impersonate kube-system's ServiceAccount job-controller"
        )
    pod = answer | {"metadata": answer["metadata"] | {"name": "of its next Job"}}
    pod["spec"] = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    workload = replace(cron_job, pods=[pod])
    subject = workload.subject(pod)
    yield from no_node_would_take(view, workload)
    if expect.nodes:  # No pod exists whose node could be judged, so the template must be pinned.
        yield from wrong_nodes(view, workload, expect.nodes, allowed_nodes, pinned=True)
    for finding in check_cel(pod, expect.cel):
        yield replace(finding, subject=subject, workload=title, state=FindingState.STEADY)
    for volume in maps(pod, "spec", "volumes"):
        claim = dig(volume, "persistentVolumeClaim", "claimName")
        if claim and not view.get(CLAIMS, namespace_of(pod), claim):
            message = f'persistentvolumeclaim "{claim}" not found'
            yield Finding(Cause.UNSCHEDULABLE, subject, message, workload=title, signature=frozenset([message]))
    nodes = [node for node in view.items(NODES) if would_take(pod["spec"], node)]
    if "Scheduled" in expect.state:
        return
    for finding in foreseen_refusals(pod, nodes):
        yield replace(finding, subject=subject, workload=title, objects=(cron_job.object,))
    for reference in required_references(pod):
        if fault := reference.fault(lambda resource, name: view.get(resource, namespace_of(pod), name)):
            yield Finding(
                Cause.CANNOT_START,
                subject,
                fault,
                hint=MISSING_REFERENCE_HINT,
                workload=title,
                signature=frozenset([fault]),
                objects=(cron_job.object,),
            )


def unrun_cron_jobs(view: View) -> list[str]:
    """The titles of the test's CronJobs that have made no Job."""
    cron_jobs = select_cron_jobs(view, Selection.parse("all"), None)
    return [item.title for item in cron_jobs if not dig(item.object, "status", "lastScheduleTime")]


def await_first_run(view: View, cron_job: Workload, expect: Expect) -> Iterator[Finding]:
    """For a CronJob with no pod yet: a finding if its template alone cannot answer the expectation."""
    schedule = str(dig(cron_job.object, "spec", "schedule")).strip()
    has_program = any(view.has_program(cron_job.template, item) for item in containers_of(cron_job.template))
    is_due_soon = _EVERY_MINUTE.fullmatch(schedule) and not dig(cron_job.object, "spec", "suspend")
    assert expect.pods
    needs_a_pod = expect.count or expect.every_node or (has_program and (is_due_soon or expect.state == ["Succeeded"]))
    must_wait = is_due_soon if expect.pods.selector else needs_a_pod
    if must_wait:
        options = f"--from={cron_job.title}, --namespace={namespace_of(cron_job.object)}"
        yield Finding(
            Cause.MISSING,
            cron_job.title,
            f"it has made no pod yet; its schedule is {schedule!r}",
            hint=f"start a run with `run: [kubectl, create, job, now, {options}]`",
            workload=cron_job.title,
            state=FindingState.PROGRESSING,
        )
