"""Findings about a workload as a whole: whether it has all its pods, at its present generation."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from pytest_opregress.checks.containers import judge_bound_pod
from pytest_opregress.checks.crowding import explain_crowding
from pytest_opregress.checks.deletion import what_holds
from pytest_opregress.checks.events import events_of
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.scheduling import uncovered, unschedulable
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.objects import condition, dig, is_observed, is_terminating, is_true
from pytest_opregress.kube.resources import NODES
from pytest_opregress.kube.templates import next_pod
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, Outlook
from pytest_opregress.scenario.quantities import Count

MATCHES_NO_NODE = "it matches no node"


def judge_workload(
    view: View, workload: Workload, states: Collection[str], restarts: Count | None = None
) -> list[Finding]:
    if workload.is_scheduled_run and "Running" in states:  # Chance decides whether a look finds it finished.
        states = ("Running", "Succeeded")
    findings = list(_judge_pods(view, workload, states, restarts))
    if not workload.is_whole or workload.kind == "Pod":
        return findings
    if is_terminating(workload.object):
        return [_waiting(workload, f"it is being deleted{what_holds(view, workload.object)}")]
    if workload.kind != "Job" and not is_observed(workload.object):  # A Job's status has no generation.
        # An older StatefulSet controller writes no status for as long as it cannot make a pod.
        refusal = _failed_create(view, workload) if workload.kind == "StatefulSet" else None
        if (progress := condition(workload.object, "Progressing")).get("reason") == "ReplicaSetCreateError":
            refusal = rejected(workload.title, workload.title, progress.get("message", ""), workload.object)
            refusal = replace(refusal, outlook=Outlook.BACKING_OFF)
        return [refusal or _waiting(workload, "its controller has not seen its latest change")]
    if any(dig(pod, "status", "phase") == "Failed" for pod in workload.pods) and "Scheduled" not in states:
        # Its controller replaces failed pods without end, so some are always on their way.
        return [finding for finding in findings if not finding.outlook.is_pending][:5] or findings
    shortfall = _shortfall(workload, states)
    refusal = _failed_create(view, workload) if shortfall else None
    is_short = len(workload.pods) < max(workload.wanted, 1)
    if refusal and (not refusal.outlook.is_pending or (is_short and not findings)):
        return [refusal, *findings]
    if workload.kind == "DaemonSet" and not workload.wanted and not workload.pods:
        return list(uncovered(view, workload.title, [workload], view.items(NODES), MATCHES_NO_NODE))
    if shortfall and not findings:  # Where there are findings, they are what holds the rollout up.
        return [_waiting(workload, shortfall)]
    return findings


def _judge_pods(view: View, workload: Workload, states: Collection[str], restarts: Count | None) -> Iterator[Finding]:
    turned_down = []
    for pod in workload.pods:
        if pod["spec"].get("nodeName"):
            if finding := judge_bound_pod(view, workload, pod, states, restarts):
                yield finding
        elif (reason := condition(pod, "PodScheduled").get("reason")) == "Unschedulable":
            turned_down.append(pod)
        else:
            is_queued = not reason and pod["spec"].get("schedulerName") == "default-scheduler"
            message = f"not scheduled yet ({reason or 'no word from ' + pod['spec'].get('schedulerName', '')})"
            yield Finding(
                Cause.MISMATCH,
                workload.subject(pod),
                message,
                workload=workload.title,
                outlook=Outlook.PROGRESSING if is_queued else Outlook.PENDING,
            )
    yield from (explain_crowding(view, workload, finding) for finding in unschedulable(view, workload, turned_down))


def _shortfall(workload: Workload, states: Collection[str]) -> str | None:
    have, wanted = len(workload.pods), workload.wanted
    if workload.kind == "Job":
        spec = workload.object["spec"]
        if is_true(workload.object, "Complete") or spec.get("suspend"):
            return None
        if set(states) == {"Succeeded"}:
            return "it is not complete"
        wanted = min(spec.get("parallelism", 1), spec.get("completions") or spec.get("parallelism", 1))
        is_between_pods = all(dig(pod, "status", "phase") == "Succeeded" for pod in workload.pods)
        return f"it has {have} pods and is not complete" if have < wanted or is_between_pods else None
    # A DaemonSet's pod stays on a node that has since been tainted.
    if have < wanted or (have > wanted and workload.kind != "DaemonSet") or workload.outdated:
        old = f", and {len(workload.outdated)} older" if workload.outdated else ""
        return f"it has {have} of {wanted} pods at its present generation{old}"
    return None


def _failed_create(view: View, workload: Workload) -> Finding | None:
    """Why the workload's controller could not make a pod, if it has said so."""
    maker = workload.maker
    if not maker:
        return None
    events = [event for event in events_of(view, maker) if event.get("reason") == "FailedCreate"]
    reports = [event.get("message", "") for event in sorted(events, key=lambda event: event.get("lastTimestamp") or "")]
    reports += [condition(maker, "ReplicaFailure").get("message", "")] if is_true(maker, "ReplicaFailure") else []
    if not reports:
        return None
    # The controller's own record outlives its cause, so the server is asked again.
    answer = view.dry_run(next_pod(maker))
    message = answer if isinstance(answer, str) else reports[-1]
    finding = rejected(f"pods of {workload.title}", workload.title, f"{message} (FailedCreate)", workload.object)
    return finding if isinstance(answer, str) else replace(finding, outlook=Outlook.BACKING_OFF)


def _waiting(workload: Workload, message: str) -> Finding:
    cause = Cause.MISMATCH if workload.pods or workload.outdated else Cause.MISSING
    return Finding(
        cause, workload.title, message, workload=workload.title, outlook=Outlook.PENDING, objects=(workload.object,)
    )
