"""Findings about a workload as a whole: whether it has all its pods, at its present generation."""

import re
from collections.abc import Collection, Iterator

from pytest_opregress.checks.containers import events_of, judge_bound_pod
from pytest_opregress.checks.findings import Finding, Outlook
from pytest_opregress.checks.scheduling import uncovered, unschedulable
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.objects import Object, condition, dig, is_observed, is_terminating, is_true
from pytest_opregress.kube.resources import NODES
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.labels import CURLY_QUOTES

MATCHES_NO_NODE = "it matches no node"
_REMEDIES = {
    "violates PodSecurity": "set the securityContext that it names, or label the namespace with the level it needs",
    "insufficient quota to match these scopes": "ship a ResourceQuota for that priority class in the namespace",
    "must specify": "set requests and limits on every container, sidecars and init containers too",
    "exceeded quota": "lower the requests, or raise the quota",
    "conflicts with its namespace node label selector": "exempt the namespace from the default node selector",
    "error looking up service account": "ship the ServiceAccount with the manifests",
    "no PriorityClass": "ship the PriorityClass with the manifests",
}


def rejected(subject: str, title: str, message: str, obj: Object) -> Finding:
    hint = next((remedy for text, remedy in _REMEDIES.items() if text in message), "")
    if CURLY_QUOTES.search(message):
        hint = 'this has curly quotes, as pasted from a web page: use straight ones, like ""'
    brief = re.sub(r'^pods "[^"]*" is forbidden: ', "", message)
    return Finding(
        Cause.REJECTED,
        subject,
        message,
        (),
        hint,
        title,
        gist=frozenset([brief]),
        brief=brief,
        objects=(obj,),
    )


def judge_workload(view: View, workload: Workload, states: Collection[str]) -> list[Finding]:
    findings = list(_judge_pods(view, workload, states))
    if not workload.is_whole or workload.kind == "Pod":
        return findings
    if is_terminating(workload.object):
        return [_waiting(workload, "it is being deleted")]
    if workload.kind != "Job" and not is_observed(workload.object):  # a Job's status has no generation
        return [_waiting(workload, "its controller has not seen its latest change")]
    if any(dig(pod, "status", "phase") == "Failed" for pod in workload.pods) and "Scheduled" not in states:
        # Its controller replaces failed pods without end, so some are always on their way.
        return [finding for finding in findings if finding.outlook is not Outlook.PENDING][:5] or findings
    shortfall = _shortfall(workload, states)
    if shortfall and (message := _refusal(view, workload)):
        return [
            rejected(f"pods of {workload.title}", workload.title, f"{message} (FailedCreate)", workload.object),
            *findings,
        ]
    if workload.kind == "DaemonSet" and not workload.wanted and not workload.pods:
        return list(uncovered(view, workload.title, [workload], view.items(NODES), MATCHES_NO_NODE))
    if shortfall and not findings:  # with findings, they are what holds the rollout up
        return [_waiting(workload, shortfall)]
    return findings


def _judge_pods(view: View, workload: Workload, states: Collection[str]) -> Iterator[Finding]:
    turned_down = []
    for pod in workload.pods:
        if pod["spec"].get("nodeName"):
            if finding := judge_bound_pod(view, workload, pod, states):
                yield finding
        elif (reason := condition(pod, "PodScheduled").get("reason")) == "Unschedulable":
            turned_down.append(pod)
        else:
            message = f"not scheduled yet ({reason or 'no word from ' + pod['spec'].get('schedulerName', '')})"
            yield Finding(
                Cause.MISMATCH,
                workload.subject(pod),
                message,
                workload=workload.title,
                outlook=Outlook.PENDING,
            )
    yield from unschedulable(view, workload, turned_down)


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


def _refusal(view: View, workload: Workload) -> str | None:
    maker = workload.maker
    if not maker:
        return None
    has_failed = is_true(maker, "ReplicaFailure") or any(
        event.get("reason") == "FailedCreate" for event in events_of(view, maker)
    )
    # The controller's own record outlives its cause, so ask the server again.
    return view.refusal(maker) if has_failed else None


def _waiting(workload: Workload, message: str) -> Finding:
    cause = Cause.MISMATCH if workload.pods or workload.outdated else Cause.MISSING
    return Finding(
        cause,
        workload.title,
        message,
        workload=workload.title,
        outlook=Outlook.PENDING,
        objects=(workload.object,),
    )
