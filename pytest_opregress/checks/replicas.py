"""Findings about a workload: whether it has all its pods, and whether they started and stayed up."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pytest_opregress.checks.deletion import what_holds
from pytest_opregress.checks.events import events_of
from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.objects import reasons_beside
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.scheduling import explain_crowding, uncovered, unschedulable
from pytest_opregress.checks.start_failures import start_failure
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.errors import LogUnreadable
from pytest_opregress.kube.objects import (
    Object,
    condition,
    container_statuses,
    containers_of,
    dig,
    is_observed,
    is_sidecar,
    is_terminating,
    is_true,
    maps,
)
from pytest_opregress.kube.pod_rules import memory_limit_of, next_pod, restart_policy_of, unknown_probe_ports
from pytest_opregress.kube.resources import NODES
from pytest_opregress.results.findings import Cause, Fault, Finding, FindingState
from pytest_opregress.scenario.fields import Count
from pytest_opregress.text import last_lines

LOG_LINES = 15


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
            refusal = replace(refusal, state=FindingState.BACKING_OFF)
        return [refusal or _waiting(workload, "its controller has not seen its latest change")]
    if any(dig(pod, "status", "phase") == "Failed" for pod in workload.pods) and "Scheduled" not in states:
        # Its controller replaces failed pods without end, so some are always on their way.
        return [finding for finding in findings if not finding.state.is_pending][:5] or findings
    shortfall = _shortfall(workload, states)
    refusal = _failed_create(view, workload) if shortfall else None
    is_short = len(workload.pods) < max(workload.wanted, 1)
    if refusal and (not refusal.state.is_pending or (is_short and not findings)):
        return [refusal, *findings]
    if workload.kind == "DaemonSet" and not workload.wanted and not workload.pods:
        idle = uncovered(view, workload.title, [workload], view.items(NODES), "it matches no node", needs_each=False)
        return [replace(finding, fault=Fault.MATCHES_NO_NODE) for finding in idle]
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
                state=FindingState.PROGRESSING if is_queued else FindingState.PENDING,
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
    if is_true(maker, "ReplicaFailure"):
        reports.append(condition(maker, "ReplicaFailure").get("message", ""))
    if not reports:
        return None
    # The controller's own record outlives its cause, so the server is asked again.
    answer = view.dry_run(next_pod(maker))
    message = answer if isinstance(answer, str) else reports[-1]
    finding = rejected(f"pods of {workload.title}", workload.title, f"{message} (FailedCreate)", workload.object)
    return finding if isinstance(answer, str) else replace(finding, state=FindingState.BACKING_OFF)


def _waiting(workload: Workload, message: str) -> Finding:
    cause = Cause.MISMATCH if workload.pods or workload.outdated else Cause.MISSING
    return Finding(
        cause, workload.title, message, workload=workload.title, state=FindingState.PENDING, objects=(workload.object,)
    )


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
        if is_in_state and not finding:
            finding = _too_few_restarts(pod, restarts)
            if not finding:
                return None
    finding = finding or start_failure(view, pod)
    if not finding:
        finding = _unfinished_init_container(view, pod) or _other_state(view, pod, phase, states)
        finding = _explain_unknown_probe_port(pod, finding)
    where = f" on {node_title(node)}" if node else ""
    return replace(
        finding,
        subject=workload.subject(pod) + where,
        workload=workload.title,
        signature=finding.signature or frozenset([finding.message]),
        objects=(workload.object, pod),
    )


def last_exit(status: Object) -> Object:
    return dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}


def is_down(pod: Object, status: Object) -> bool:
    """Whether the container has exited although it was meant to stay, and has not been started again."""
    ended = last_exit(status)
    if not ended or dig(status, "state", "running") or dig(pod, "status", "phase") == "Succeeded":
        return False
    specs = [item for item in containers_of(pod) if item["name"] == status["name"]]
    if any(is_sidecar(item) and item in maps(pod, "spec", "initContainers") for item in specs) and _has_finished(pod):
        return False  # A kubelet stops the sidecars before it changes the pod's phase.
    return bool(ended.get("exitCode")) or any(restart_policy_of(pod, item) == "Always" for item in specs)


def _has_finished(pod: Object) -> bool:
    main = maps(pod, "status", "containerStatuses")
    return pod["spec"].get("restartPolicy") != "Always" and all(
        dig(item, "state", "terminated") for item in main or [{}]
    )


def crashed(view: View, pod: Object, status: Object, remark: str = "") -> Finding:
    ended = last_exit(status)
    message = f"container {status['name']} exited with exit code {ended.get('exitCode')} ({ended.get('reason')})"
    events = events_of(view, pod)
    killings = [event.get("message", "") for event in events if event.get("reason") == "Killing"]
    reasons = [text for text in killings if "probe" in text][-1:]
    reasons += [event.get("message", "") for event in events if event.get("reason") == "FailedPostStartHook"][-1:]
    hint = ""
    if ended.get("reason") == "OOMKilled":
        specs = [item for item in containers_of(pod) if item["name"] == status["name"]]
        limits = [f"its memory limit is {limit}" for item in specs if (limit := memory_limit_of(pod, item))]
        remedy = "raise its memory limit" if limits else "it has no limit, so its node ran short: request more memory"
        reasons, hint = [*reasons, *limits], f"{remedy}, or have it cache and list only the objects that it needs"
    end = _end_of_log(view, pod, status["name"])
    panic = last_panic(view.log(pod, status["name"]) or "")
    finding = Finding(Cause.CRASHED, "", message + remark, (*reasons, *end), hint)
    return finding.with_context([f"earlier it logged: {panic}"] if panic and f"  {panic}" not in end else [])


def last_panic(log: str) -> str:
    """The line with which a Go program last died. Its stack trace is often longer than what is shown of a log."""
    start = max(map(f"\n{log}".rfind, ("\npanic: ", "\nfatal error: ")))
    return last_lines(log[start:].partition("\n")[0], 1) if start >= 0 else ""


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
            message = f"container {status['name']}: StartError: {ended.get('message')}"
            return Finding(Cause.CANNOT_START, "", message, fault=Fault.START_ERROR)
        exits = (status.get("restartCount") or 0) + is_down(pod, status)
        if exits and (allowed is None or dig(pod, "status", "phase") == "Failed"):
            return crashed(view, pod, status)
        if allowed and allowed.is_exceeded_by(exits):
            return crashed(view, pod, status, f"; that makes {exits} exits, more than `restarts` allows")
        if is_down(pod, status):
            return replace(crashed(view, pod, status, ", and has not started again"), state=FindingState.PENDING)
    return None


def _too_few_restarts(pod: Object, wanted: Count | None) -> Finding | None:
    most = max((status.get("restartCount") or 0 for status in container_statuses(pod)), default=0)
    if wanted is None or wanted.allows(most):
        return None
    expectation = f"expected {wanted}"
    return Finding(Cause.MISMATCH, "", f"restarts: {expectation}, actual {most}", expected=(expectation,))


def _explain_unknown_probe_port(pod: Object, finding: Finding) -> Finding:
    """A running container never gets ready if its startup or readiness probe names a port that it lacks."""
    running = {status["name"] for status in container_statuses(pod) if dig(status, "state", "running")}
    for container in containers_of(pod):
        for probe, port in unknown_probe_ports(container).items():
            if container["name"] in running and probe != "livenessProbe":
                detail = f'the {probe} of container {container["name"]} names the port "{port}", which it lacks'
                hint = "give one of that container's ports this name, or give the probe a number"
                state = FindingState.STEADY if pod["spec"].get("restartPolicy") == "Always" else finding.state
                return replace(finding, details=(detail, *finding.details), hint=hint, state=state, brief=detail)
    return finding


def _unfinished_init_container(view: View, pod: Object) -> Finding | None:
    if dig(pod, "status", "phase") != "Pending":
        return None
    sidecars = {item["name"] for item in maps(pod, "spec", "initContainers") if is_sidecar(item)}
    for status in maps(pod, "status", "initContainerStatuses"):
        stays = status["name"] in sidecars
        if dig(status, "state", "running") and not (stays and status.get("started")):
            message = f"Pending: its init container {status['name']} has not {'started up' if stays else 'ended'}"
            log = _end_of_log(view, pod, status["name"])
            return Finding(Cause.MISMATCH, "", message, log, state=FindingState.PENDING)
    return None


def _is_probe_delayed(pod: Object) -> bool:
    """Whether a container that is not ready is still within the initial delay of its probes."""
    specs = {container["name"]: container for container in containers_of(pod)}
    for status in container_statuses(pod):
        if not status.get("ready") and (started := dig(status, "state", "running", "startedAt")):
            spec = specs.get(status["name"], {})
            probes = [spec.get("startupProbe"), spec.get("readinessProbe")]
            delays = [probe.get("initialDelaySeconds", 0) + 2 for probe in probes if probe]
            if delays and datetime.now(UTC) < datetime.fromisoformat(started) + timedelta(seconds=max(delays)):
                return True
    return False


def _other_state(view: View, pod: Object, phase: str, states: Collection[str]) -> Finding:
    actual = "Running but not Ready" if phase == "Running" and not is_true(pod, "Ready") else phase
    can_never_finish = actual == "Running" and pod["spec"].get("restartPolicy") == "Always"
    state = FindingState.PROGRESSING if phase == "Pending" or _is_probe_delayed(pod) else FindingState.PENDING
    events = events_of(view, pod) if actual == "Running but not Ready" else []
    complaints = dict.fromkeys(event.get("message", "") for event in events if event.get("reason") == "Unhealthy")
    expectation = f"expected {' or '.join(states)}"
    conditions = enumerate(maps(pod, "status", "conditions") if phase == "Running" else [])
    unready = [f"status.conditions[{index}].status" for index, item in conditions if item.get("type") == "Ready"]
    return Finding(
        Cause.MISMATCH,
        "",
        f"status.phase: {expectation}, actual {actual}",
        tuple(complaints)[-3:],
        hint="to accept a finished pod, write state: [Running, Succeeded]" if phase == "Succeeded" else "",
        state=FindingState.STEADY if phase == "Succeeded" or can_never_finish else state,
        expected=(expectation,),
    ).with_context(reasons_beside(pod, ["status.phase", *unready]))
