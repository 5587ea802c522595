"""What the test's real programs have done: crashes, refused requests and warnings."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pytest_opregress.checks.containers import is_down, last_exit
from pytest_opregress.checks.events import describe_event
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    controller_of,
    dig,
    is_terminating,
    name_of,
    uid_of,
)
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, in_order
from pytest_opregress.text import clip, last_lines, one_line

_WARNING = re.compile(r"^[EWF]\d{4} |error|warn|panic|fatal|forbidden|exception", re.IGNORECASE)
# An operator that did nothing, or the wrong thing, could be behind any of these.
_MAY_BE_ITS_DOING = (Cause.API_NOT_SERVED, Cause.NODE_NOT_COVERED, Cause.MISSING, Cause.MISMATCH)
_KEEPS_IT_FROM_STARTING = (Cause.REJECTED, Cause.UNSCHEDULABLE, Cause.CANNOT_START)
MOST_REFUSALS = 8
# A restarted container has recovered once it has run longer than its last run, by the margin.
# Only the first `LONGEST_PROOF` seconds of the last run count.
LONGEST_PROOF, PROOF_MARGIN = 15, 3


@dataclass(frozen=True)
class Crash:
    """A container with a real program that has exited although it was meant to stay."""

    pod: Object
    status: Object

    @property
    def key(self) -> tuple[str, str]:
        return uid_of(self.pod), self.status["name"]

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount") or 0)

    @property
    def is_down(self) -> bool:
        return not dig(self.status, "state", "running")

    @property
    def will_restart(self) -> bool:
        return bool(dig(self.pod, "status", "phase") != "Failed")

    def has_recovered(self, now: datetime) -> bool:
        if self.is_down:
            return False
        last = dig(self.status, "lastState", "terminated") or {}
        lasted = _seconds_between(last.get("startedAt"), last.get("finishedAt"))
        running = _seconds_between(dig(self.status, "state", "running", "startedAt"), now.isoformat())
        return running >= min(lasted, LONGEST_PROOF) + PROOF_MARGIN

    def __str__(self) -> str:
        ended = last_exit(self.status)
        return (
            f"container {self.status['name']} of pod {name_of(self.pod)} exited with exit code {ended.get('exitCode')}"
        )


def crashes(view: View) -> Iterator[Crash]:
    """A Job is left out, since it may be meant to fail and is retried by rules of its own."""
    for pod in view.own_pods():
        if not is_terminating(pod) and controller_of(pod).get("kind") != "Job":
            programs = {item["name"] for item in containers_of(pod) if view.has_program(pod, item)}
            for status in container_statuses(pod):
                has_finished = dig(status, "state", "terminated") and not is_down(pod, status)
                if (
                    status["name"] in programs
                    and not has_finished
                    and (status.get("restartCount") or is_down(pod, status))
                ):
                    yield Crash(pod, status)


def blocked_operators(view: View, is_operator: Callable[[Object, Object], bool]) -> Iterator[Finding]:
    """Where no operator runs: why those that were installed cannot. `is_operator` takes a pod and its container."""
    for workload in () if view.operators() else all_workloads(view):
        if workload.kind != "Job" and any(
            is_operator(workload.template, item) for item in containers_of(workload.template)
        ):
            findings = in_order(judge_workload(view, workload, ("Running", "Succeeded")))
            yield from (finding for finding in findings[:1] if finding.cause in _KEEPS_IT_FROM_STARTING)


def with_operators_account(view: View, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, the first of them with what the operators have to say about it."""
    first = findings[0]
    lines: list[str] = []
    if first.cause in _MAY_BE_ITS_DOING:
        lines += [f"the operator has crashed: {crash}" for crash in list(crashes(view))[:3]]
        lines += [
            *_section("the operator's refused requests:", view.refused_requests()[:MOST_REFUSALS]),
            *_warnings(view),
        ]
        if first.cause is Cause.MISSING and not view.operators():
            lines.append("no operator is running")
            lines += [
                f"  {item.workload}: {item.cause}: {one_line(item.message)}"
                for item in blocked_operators(view, view.has_program)
            ][:3]
    elif first.cause is Cause.CRASHED:
        lines += _section("the operator's refused requests:", view.refused_requests()[:MOST_REFUSALS])
    return [replace(first, details=(*first.details, *lines)), *findings[1:]]


def _warnings(view: View) -> list[str]:
    operators = view.operators()[:5]
    lines = [line for *_, text in logs_of(view, operators) for line in last_lines(text, 200).splitlines()]
    events = [event for event in view.items(EVENTS) if event.get("type") == "Warning"] if operators else []
    in_logs = list(dict.fromkeys(filter(_WARNING.search, lines)))
    in_events = list(dict.fromkeys(describe_event(event) for event in events if not view.is_about_the_cluster(event)))
    return _section("the operator's last warnings:", [clip(line, 500) for line in (*in_logs[-3:], *in_events[-3:])])


def _section(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []


def _seconds_between(start: str | None, end: str | None) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds() if start and end else 0
