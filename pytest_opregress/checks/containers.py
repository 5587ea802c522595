"""Findings about a pod that has a node: whether it started, and stayed up."""

from collections.abc import Collection
from dataclasses import replace

from pytest_opregress.checks.findings import Finding, Outlook
from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.references import required_references
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    dig,
    is_true,
    maps,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.text import last_lines

PULL_FAILURES = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "RegistryUnavailable",
    "ImageInspectError",
)
WRONG_PLATFORM = "no match for platform"
_ON_THE_WAY = ("ContainerCreating", "PodInitializing")
LOG_LINES = 15


def judge_bound_pod(view: View, workload: Workload, pod: Object, states: Collection[str]) -> Finding | None:
    name = pod["spec"]["nodeName"]
    node = view.node(name)
    phase = dig(pod, "status", "phase") or "Pending"
    if node is None:
        finding: Finding | None = Finding(Cause.UNSCHEDULABLE, "", f"its nodeName {name} names no node")
    else:
        finding = None if "Scheduled" in states else _crash(view, pod)
        is_in_state = "Scheduled" in states or (phase in states and (phase != "Running" or is_true(pod, "Ready")))
        if is_in_state and not finding:
            return None
    finding = finding or _refused(pod) or _blocked(view, pod) or _other_state(pod, phase, states)
    where = f" on {node_title(node)}" if node else ""
    return replace(
        finding,
        subject=workload.subject(pod) + where,
        workload=workload.title,
        gist=finding.gist or frozenset([finding.message]),
        objects=(workload.object, pod),
    )


def events_of(view: View, obj: Object) -> list[Object]:
    events = view.items(EVENTS, namespace_of(obj))
    return [event for event in events if dig(event, "involvedObject", "uid") == uid_of(obj)]


def pull_failure(view: View, pod: Object) -> tuple[str, str] | None:
    """The image that could not be pulled, and why."""
    for status in container_statuses(pod):
        waiting = dig(status, "state", "waiting") or {}
        if waiting.get("reason") in PULL_FAILURES:
            why = waiting.get("message", "")
            if waiting["reason"] == "ImagePullBackOff" and "ErrImagePull" not in why:  # older kubelets omit the cause
                notes = [event.get("message", "") for event in events_of(view, pod)]
                why = next((note for note in notes if note.startswith("Failed to pull image")), why)
            return status["image"], f"{waiting['reason']}: {why}"
    return None


def _crash(view: View, pod: Object) -> Finding | None:
    init_containers = maps(pod, "spec", "initContainers")
    run_once = {item["name"] for item in init_containers if item.get("restartPolicy") != "Always"}
    for status in container_statuses(pod):
        ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated") or {}
        may_end = status["name"] in run_once or pod["spec"].get("restartPolicy") != "Always"
        is_stopped_sidecar = dig(pod, "status", "phase") == "Succeeded"
        has_exited = ended and (ended.get("exitCode") or not may_end) and not is_stopped_sidecar
        if ended.get("reason") == "StartError":
            return Finding(Cause.CANNOT_START, "", f"container {status['name']}: StartError: {ended.get('message')}")
        if has_exited or status.get("restartCount"):
            lines = last_lines(view.log(pod, status["name"]) or "", LOG_LINES).splitlines()
            return Finding(
                Cause.CRASHED,
                "",
                f"container {status['name']} exited with exit code {ended.get('exitCode')} ({ended.get('reason')})",
                ("end of its log:", *(f"  {line}" for line in lines)) if lines else ("its log is empty",),
            )
    return None


def _refused(pod: Object) -> Finding | None:
    status = pod.get("status") or {}
    if status.get("phase") != "Failed":
        return None
    return Finding(Cause.CANNOT_START, "", f"Failed, {status.get('reason')}: {status.get('message')}")


def _blocked(view: View, pod: Object) -> Finding | None:
    waiting = {status["name"]: dig(status, "state", "waiting") for status in container_statuses(pod)}
    waiting = {name: state for name, state in waiting.items() if state}
    if not waiting:
        return None
    if failure := pull_failure(view, pod):
        hint = "keep the pod off this node with a kubernetes.io/os or kubernetes.io/arch selector"
        return Finding(Cause.CANNOT_START, "", "image {}: {}".format(*failure), hint=hint)
    faults = {
        fault: reference
        for reference in required_references(pod)
        if (fault := reference.fault(lambda resource, name: view.get(resource, namespace_of(pod), name)))
    }
    hint = "ship it with the manifests, or mark the reference optional"
    if mounts := [fault for fault, reference in faults.items() if reference.container is None]:
        if any(event.get("reason") == "FailedMount" for event in events_of(view, pod)):
            message = "ContainerCreating, FailedMount: " + "; ".join(mounts)
            return Finding(Cause.CANNOT_START, "", message, hint=hint)
        return None
    for container in containers_of(pod):
        state = waiting.get(container["name"], {})
        if state.get("reason", _ON_THE_WAY[0]) not in _ON_THE_WAY:
            text = state.get("message", "")
            is_about_reference = "not found" in text or "couldn't find key" in text
            return Finding(
                Cause.CANNOT_START,
                "",
                f"container {container['name']} (image {container.get('image')}): {state['reason']}: {text}",
                hint=hint if faults else "",
                # The kubelet tries again, and what was missing may have come since.
                outlook=Outlook.PENDING if is_about_reference and not faults else Outlook.STEADY,
            )
    for event in events_of(view, pod):
        if event.get("reason") in ("FailedMount", "FailedCreatePodSandBox"):
            return Finding(Cause.CANNOT_START, "", f"{event['reason']}: {event['message']}", outlook=Outlook.PENDING)
    return None


def _other_state(pod: Object, phase: str, states: Collection[str]) -> Finding:
    actual = "Running but not Ready" if phase == "Running" and not is_true(pod, "Ready") else phase
    can_never_finish = actual == "Running" and pod["spec"].get("restartPolicy") == "Always"
    return Finding(
        Cause.MISMATCH,
        "",
        f"status.phase: expected {' or '.join(states)}, actual {actual}",
        hint="to accept a finished pod, write state: [Running, Succeeded]" if phase == "Succeeded" else "",
        outlook=Outlook.STEADY if phase == "Succeeded" or can_never_finish else Outlook.PENDING,
    )
