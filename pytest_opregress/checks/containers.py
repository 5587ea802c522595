"""Findings about a pod that has a node: whether it started, and stayed up."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pytest_opregress.checks.events import events_of
from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.start_failures import start_failure
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.errors import LogUnreadable
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    dig,
    is_sidecar,
    is_true,
    maps,
)
from pytest_opregress.kube.pod_rules import unknown_probe_ports
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, Outlook
from pytest_opregress.scenario.quantities import Count
from pytest_opregress.text import last_lines

LOG_LINES = 15


def judge_bound_pod(
    view: View, workload: Workload, pod: Object, states: Collection[str], restarts: Count | None
) -> Finding | None:
    name = pod["spec"]["nodeName"]
    node = view.node(name)
    phase = dig(pod, "status", "phase") or "Pending"
    if node is None:
        finding: Finding | None = Finding(Cause.UNSCHEDULABLE, "", f"its nodeName {name} names no node")
    else:
        is_preempted = dig(pod, "status", "reason") == "Preempting"  # Its containers were killed, and did not crash.
        finding = None if "Scheduled" in states or is_preempted else _crash(view, pod, restarts)
        is_in_state = "Scheduled" in states or (phase in states and (phase != "Running" or is_true(pod, "Ready")))
        if is_in_state and not (finding := finding or _too_few_restarts(pod, restarts)):
            return None
    finding = finding or start_failure(view, pod)
    finding = finding or _explain_void_probe(
        pod, _unfinished_init_container(view, pod) or _other_state(view, pod, phase, states)
    )
    where = f" on {node_title(node)}" if node else ""
    return replace(
        finding,
        subject=workload.subject(pod) + where,
        workload=workload.title,
        gist=finding.gist or frozenset([finding.message]),
        objects=(workload.object, pod),
    )


def last_exit(status: Object) -> Object:
    return dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}


def is_down(pod: Object, status: Object) -> bool:
    """Whether the container has exited although it was meant to stay, and has not been started again."""
    ended = last_exit(status)
    if not ended or dig(status, "state", "running") or dig(pod, "status", "phase") == "Succeeded":
        return False
    run_once = {item["name"] for item in maps(pod, "spec", "initContainers") if not is_sidecar(item)}
    may_end = status["name"] in run_once or pod["spec"].get("restartPolicy") != "Always"
    return bool(ended.get("exitCode")) or not may_end


def crashed(view: View, pod: Object, status: Object, remark: str = "") -> Finding:
    ended = last_exit(status)
    message = f"container {status['name']} exited with exit code {ended.get('exitCode')} ({ended.get('reason')})"
    killings = [event.get("message", "") for event in events_of(view, pod) if event.get("reason") == "Killing"]
    by_probe = [text for text in killings if "probe" in text][-1:]
    return Finding(Cause.CRASHED, "", message + remark, (*by_probe, *_end_of_log(view, pod, status["name"])))


def _end_of_log(view: View, pod: Object, container: str) -> tuple[str, ...]:
    if lines := last_lines(view.log(pod, container) or "", LOG_LINES).splitlines():
        return ("end of its log:", *(f"  {line}" for line in lines))
    try:
        view.is_log_complete(pod)
    except LogUnreadable:
        return ("its log could not be read",)
    return ("its log is empty",)


def _crash(view: View, pod: Object, allowed: Count | None) -> Finding | None:
    for status in container_statuses(pod):
        if (ended := last_exit(status)).get("reason") == "StartError":
            return Finding(Cause.CANNOT_START, "", f"container {status['name']}: StartError: {ended.get('message')}")
        exits = (status.get("restartCount") or 0) + is_down(pod, status)
        if exits and (allowed is None or dig(pod, "status", "phase") == "Failed"):
            return crashed(view, pod, status)
        if allowed and allowed.is_exceeded_by(exits):
            return crashed(view, pod, status, f"; that makes {exits} exits, more than `restarts` allows")
        if is_down(pod, status):
            return replace(crashed(view, pod, status, ", and has not started again"), outlook=Outlook.PENDING)
    return None


def _too_few_restarts(pod: Object, wanted: Count | None) -> Finding | None:
    most = max((status.get("restartCount") or 0 for status in container_statuses(pod)), default=0)
    if wanted is None or wanted.allows(most):
        return None
    expectation = f"expected {wanted}"
    return Finding(Cause.MISMATCH, "", f"restarts: {expectation}, actual {most}", expected=(expectation,))


def _explain_void_probe(pod: Object, finding: Finding) -> Finding:
    """A running container never gets ready if its startup or readiness probe names a port that it lacks."""
    running = {status["name"] for status in container_statuses(pod) if dig(status, "state", "running")}
    for container in containers_of(pod):
        for probe, port in unknown_probe_ports(container).items():
            if container["name"] in running and probe != "livenessProbe":
                detail = f'the {probe} of container {container["name"]} names the port "{port}", which it lacks'
                hint = "give one of that container's ports this name, or give the probe a number"
                outlook = Outlook.STEADY if pod["spec"].get("restartPolicy") == "Always" else finding.outlook
                return replace(finding, details=(detail, *finding.details), hint=hint, outlook=outlook, brief=detail)
    return finding


def _unfinished_init_container(view: View, pod: Object) -> Finding | None:
    if dig(pod, "status", "phase") != "Pending":
        return None
    sidecars = {item["name"] for item in maps(pod, "spec", "initContainers") if is_sidecar(item)}
    for status in maps(pod, "status", "initContainerStatuses"):
        stays = status["name"] in sidecars
        if dig(status, "state", "running") and not (stays and status.get("started")):
            message = f"Pending: its init container {status['name']} has not {'started up' if stays else 'ended'}"
            return Finding(Cause.MISMATCH, "", message, _end_of_log(view, pod, status["name"]), outlook=Outlook.PENDING)
    return None


def _is_probe_delayed(pod: Object) -> bool:
    """Whether a container that is not ready has yet to be asked."""
    specs = {container["name"]: container for container in containers_of(pod)}
    for status in container_statuses(pod):
        if not status.get("ready") and (started := dig(status, "state", "running", "startedAt")):
            probes = filter(None, map(specs.get(status["name"], {}).get, ("startupProbe", "readinessProbe")))
            delays = [probe.get("initialDelaySeconds", 0) + 2 for probe in probes]
            if delays and datetime.now(UTC) < datetime.fromisoformat(started) + timedelta(seconds=max(delays)):
                return True
    return False


def _other_state(view: View, pod: Object, phase: str, states: Collection[str]) -> Finding:
    actual = "Running but not Ready" if phase == "Running" and not is_true(pod, "Ready") else phase
    can_never_finish = actual == "Running" and pod["spec"].get("restartPolicy") == "Always"
    outlook = Outlook.PROGRESSING if phase == "Pending" or _is_probe_delayed(pod) else Outlook.PENDING
    events = events_of(view, pod) if actual == "Running but not Ready" else []
    complaints = dict.fromkeys(event.get("message", "") for event in events if event.get("reason") == "Unhealthy")
    expectation = f"expected {' or '.join(states)}"
    return Finding(
        Cause.MISMATCH,
        "",
        f"status.phase: {expectation}, actual {actual}",
        tuple(complaints)[-3:],
        hint="to accept a finished pod, write state: [Running, Succeeded]" if phase == "Succeeded" else "",
        outlook=Outlook.STEADY if phase == "Succeeded" or can_never_finish else outlook,
        expected=(expectation,),
    )
