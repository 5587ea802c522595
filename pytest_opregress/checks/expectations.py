"""Judges any expectation; holds the `object`, `event` and `log` ones."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.checks.findings import Finding, Outlook
from pytest_opregress.checks.matching import Difference, differences
from pytest_opregress.checks.missing import missing, near_names, no_pods
from pytest_opregress.checks.pods import check_pods, scope
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS, select
from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    dig,
    is_observed,
    is_terminating,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import EVENTS, is_built_in
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.text import clip, last_lines

# Kubernetes makes or fills these some time after their cause.
_FILLED_LATE = ("Endpoints", "EndpointSlice", "PersistentVolume", "PersistentVolumeClaim", "Lease")


def check(view: View, expect: Expect, default_namespace: str) -> list[Finding]:
    namespace = expect.namespace or default_namespace
    if expect.pods:
        return check_pods(view, expect, default_namespace)
    if expect.object:
        return list(check_object(view, expect.object, namespace, expect.matches, expect.absent))
    if expect.event:
        return list(_check_event(view, expect.event, namespace, expect.absent))
    return _check_log(view, expect, default_namespace)


def check_object(
    view: View, reference: ObjectRef, namespace: str, pattern: Object | None = None, absent: bool = False
) -> Iterator[Finding]:
    title = str(reference)
    resource = view.resolve(reference.kind)
    if resource is None:
        message = f"the server serves no kind {reference.kind!r}: {suggest(reference.kind, view.kinds())}"
        # An operator may yet define it; but a mistyped kind must never count as absent.
        yield Finding(Cause.API_NOT_SERVED, title, message, workload=title)
        return
    found = view.get(resource, namespace, reference.name)
    if found is None:
        if not absent:
            where = f" in namespace {namespace}" if resource.namespaced else ""
            near = near_names(view, [resource], reference.name, namespace)
            yield missing(view, title, f"never appeared{where}", near)
    elif absent:
        finalizers = dig(found, "metadata", "finalizers") or []
        message = "expected absent, actual present"
        message += (
            f"; its deletion waits for the finalizers {', '.join(finalizers)}"
            if is_terminating(found) and finalizers
            else ""
        )
        yield Finding(
            Cause.MISMATCH,
            title,
            message,
            workload=title,
            outlook=_outlook_of_presence(found),
            objects=(found,),
        )
    elif pattern and "status" in pattern and resource.kind in CONTROLLERS and _has_stale_status(found):
        message = "its status is older than its latest change"
        yield Finding(Cause.MISMATCH, title, message, workload=title, outlook=Outlook.PENDING, objects=(found,))
    elif differing := list(differences(pattern or {}, found)):
        lines = [
            d.describe(resource.kind == "Secret" and not d.path.startswith(("metadata.", "type"))) for d in differing
        ]
        stays = any(_is_settled_path(found, difference) for difference in differing)
        outlook = Outlook.STEADY if stays else Outlook.PENDING
        yield Finding(Cause.MISMATCH, title, "\n".join(lines), workload=title, outlook=outlook, objects=(found,))


def _has_stale_status(workload: Object) -> bool:
    return workload["kind"] != "Job" and not is_observed(workload)  # a Job's status has no generation


def _outlook_of_presence(obj: Object) -> Outlook:
    if is_terminating(obj):
        finalizers = dig(obj, "metadata", "finalizers") or []
        is_up_to_operator = any(
            "/" in name and "kubernetes.io/" not in name and "k8s.io/" not in name for name in finalizers
        )
        return Outlook.STEADY if is_up_to_operator else Outlook.PENDING
    may_be_collected = maps(obj, "metadata", "ownerReferences") or obj["kind"] in ("Job", *_FILLED_LATE)
    return Outlook.PENDING if may_be_collected else Outlook.STEADY


def _is_settled_path(obj: Object, difference: Difference) -> bool:
    """Whether no built-in controller will change this once the workloads have caught up."""
    if not is_built_in(obj["apiVersion"]):
        return True
    if obj["kind"] in _FILLED_LATE or obj.get("aggregationRule"):
        return False
    if not difference.path.startswith("status"):
        return True
    is_timed = "conditions" in difference.path or dig(obj, "spec", "minReadySeconds")
    if obj["kind"] == "Pod":  # a kubelet sets the last phase a moment after the containers have ended
        is_timed = is_timed or any(dig(status, "state", "terminated") for status in container_statuses(obj))
    return obj["kind"] in (*CONTROLLERS, "Pod", "Node") and not is_timed


def event_holds(event: Object, text: str) -> bool:
    return text in (event.get("reason") or "") or text in (event.get("message") or "")


def describe_event(event: Object) -> str:
    about = f"{dig(event, 'involvedObject', 'kind') or ''}/{dig(event, 'involvedObject', 'name')}".lower()
    return f"{event.get('type', 'Normal')} {event.get('reason')} on {about}: {event.get('message', '')}"


def _check_event(view: View, text: str, namespace: str, absent: bool) -> Iterator[Finding]:
    events = view.items(EVENTS, namespace)
    found = [event for event in events if event_holds(event, text)]
    if found and absent:
        message = f"expected absent, actual {describe_event(found[0])}"
        yield Finding(Cause.MISMATCH, f"event {text!r}", message, outlook=Outlook.FINAL, objects=(found[0],))
    elif not found and not absent:
        near = dict.fromkeys(map(describe_event, events[-5:]))
        yield missing(view, f"event {text!r}", f"no Event in namespace {namespace} holds this text", near)


def _check_log(view: View, expect: Expect, default_namespace: str) -> list[Finding]:
    assert expect.log
    assert expect.of
    subject = f"log {expect.log!r} of {expect.of}"
    namespace = scope(expect.of, expect.namespace, default_namespace)
    workloads = select(view, expect.of, namespace)
    pods = [pod for workload in workloads for pod in workload.pods]
    logs = [(pod, item["name"], view.log(pod, item["name"])) for pod in pods for item in containers_of(pod)]
    for pod, container, text in logs:
        if text and (start := text.find(expect.log)) >= 0:
            if not expect.absent:
                return []
            line = clip(text[text.rfind("\n", 0, start) + 1 :].partition("\n")[0], 2000)
            message = f"expected absent, actual in pod {name_of(pod)}, container {container}: {line}"
            return [Finding(Cause.MISMATCH, subject, message, outlook=Outlook.FINAL, objects=(pod,))]
    if logs and all(text is None for _, _, text in logs):
        raise HarnessError(
            f"no container of {expect.of} has a process, so there is no log to read: give its image a command "
            "(`images.NAME.run`), or run it on a real node with --cluster-backend kind"
        )
    # A log that lacks the text tells nothing unless its container got to run.
    findings = [f for workload in workloads for f in judge_workload(view, workload, ("Running", "Succeeded"))]
    if findings or not pods:
        return findings or [no_pods(view, expect.of, namespace, exists=bool(workloads))]
    if expect.absent:
        if not all(map(view.is_log_complete, pods)):
            raise HarnessError(f"the log of {expect.of} grew too long to keep whole: make it log less")
        return []
    finding = missing(view, subject, "no container's log holds this text")
    ends = [line for _, _, text in logs[:3] for line in last_lines(text or "", 5).splitlines()]
    return [replace(finding, details=(*finding.details, "end of the log:", *(f"  {line}" for line in ends)))]
