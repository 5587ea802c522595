"""Passes each expectation to its check. The checks for `event` and `log` are here."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pytest_opregress.checks.events import describe_event, event_holds, missing, no_pods
from pytest_opregress.checks.objects import check_object, check_objects
from pytest_opregress.checks.pods import check_pods, scope
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.unchanged import check_unchanged
from pytest_opregress.checks.view import View
from pytest_opregress.checks.wiring import check_wiring
from pytest_opregress.checks.workloads import owner_kind, select
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import containers_of, dig, namespace_of, uid_of
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.results.record import PodKey
from pytest_opregress.scenario.references import Selection
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.text import clip, last_lines


def check(view: View, expect: Expect, default_namespace: str) -> list[Finding]:
    namespace = expect.namespace or default_namespace
    if expect.pods:
        return check_pods(view, expect, default_namespace)
    if expect.unchanged:
        assert expect.since
        return list(check_unchanged(view, expect.unchanged, namespace, expect.since))
    if expect.object and not expect.object.name:
        return list(check_objects(view, expect, namespace))
    if expect.object:
        return list(check_object(view, expect.object, namespace, expect.matches, expect.absent, expect.cel))
    if expect.wiring:
        return list(check_wiring(view, expect.wiring, expect.namespace))
    if expect.event:
        return list(_check_event(view, expect, namespace))
    return _check_log(view, expect, default_namespace)


def _check_event(view: View, expect: Expect, namespace: str) -> Iterator[Finding]:
    assert expect.event
    text, absent = expect.event, expect.absent
    events = view.items(EVENTS, namespace)
    if not expect.namespace and namespace != "default":
        # Events about Nodes and other cluster-scoped objects are kept in `default`.
        with suppress(NotAllowed):  # The result lists the reads that were not allowed.
            events = [*(e for e in view.items(EVENTS, "default") if not dig(e, "involvedObject", "namespace")), *events]
    since = _start_of(view, expect)
    events = [event for event in events if view.record.time_of_event(event) >= since]
    found = [event for event in events if event_holds(event, text)]
    if found and absent:
        message = f"expected absent, actual {describe_event(found[0])}"
        yield Finding(Cause.MISMATCH, f"event {text!r}", message, state=FindingState.FINAL, objects=(found[0],))
    elif not found and not absent:
        near = dict.fromkeys(map(describe_event, events[-5:]))
        yield missing(f"event {text!r}", f"no Event in namespace {namespace} holds this text{_from(expect)}", near)


def _check_log(view: View, expect: Expect, default_namespace: str) -> list[Finding]:
    assert expect.log
    assert expect.of
    subject = f"log {expect.log!r} of {expect.of}"
    namespace = scope(expect.of, expect.namespace, default_namespace)
    workloads = select(view, expect.of, namespace)
    pods = [pod for workload in workloads for pod in workload.pods]
    logs = [(pod, item["name"], view.log(pod, item["name"])) for pod in pods for item in containers_of(pod)]
    selection = expect.of
    present = set(map(uid_of, pods))
    since = _start_of(view, expect)

    def is_selected(pod: PodKey) -> bool:
        """A pod that has gone counts only if it is newer than `since`: a step did not cause an older pod's log."""
        is_ours = namespace in (None, pod.namespace) and _selects(selection, pod)
        if owner_kind(view, selection):
            is_ours = any((pod.namespace, pod.workload) == (namespace_of(w.object), w.title) for w in workloads)
        return pod.uid in present or (is_ours and view.record.time_of_pod(pod) >= since)

    for (key, container), text in view.record.logs(is_selected, since).items():
        if (start := text.find(expect.log)) >= 0:
            if not expect.absent:
                return []
            line = clip(text[text.rfind("\n", 0, start) + 1 :].partition("\n")[0], 2000)
            message = f"expected absent, actual in pod {key.name}, container {container}: {line}"
            objects = tuple(pod for pod in pods if uid_of(pod) == key.uid)
            return [Finding(Cause.MISMATCH, subject, message, state=FindingState.FINAL, objects=objects)]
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
        if not all(map(view.is_log_complete, pods)) or any(map(is_selected, list(view.record.shortened_logs))):
            raise HarnessError(f"the log of {expect.of} grew too long to keep whole: make it log less")
        return []
    finding = missing(subject, f"no container's log holds this text{_from(expect)}")
    ends = [line for _, _, text in logs[:3] for line in last_lines(text or "", 5).splitlines()]
    return [replace(finding, details=(*finding.details, "end of the log:", *(f"  {line}" for line in ends)))]


def _selects(selection: Selection, pod: PodKey) -> bool:
    """Whether the selection covers the pod. This goes by names and labels, since the pod and its owners may be gone."""
    if selection.selector:
        return selection.selector.matches(pod.labels)
    kind, _, name = pod.workload.partition("/")
    if selection.kind == "Pod":
        return selection.name in (None, pod.name)
    if selection.kind == "CronJob":  # Each of its Jobs is named after it and the scheduled minute.
        cron_job, _, minute = name.rpartition("-")
        return kind == "job" and minute.isdigit() and selection.name in (None, cron_job)
    return (selection.kind or kind).lower() == kind and selection.name in (None, name)


def _start_of(view: View, expect: Expect) -> float:
    return view.record.time_of_step(expect.since) if expect.since else -math.inf


def _from(expect: Expect) -> str:
    return f" since the step {expect.since!r}" if expect.since else ""
