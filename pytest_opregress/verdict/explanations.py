"""Adds to a failure what the operators have to say about it. That never changes its cause."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pytest_opregress.checks.events import describe_event
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding
from pytest_opregress.text import clip, last_lines, one_line
from pytest_opregress.verdict.health import Health

_WARNING = re.compile(r"^[EWF]\d{4} |error|warn|panic|fatal|forbidden|exception", re.IGNORECASE)
# An operator that did nothing, or the wrong thing, could be behind any of these.
_MAY_BE_ITS_DOING = (Cause.API_NOT_SERVED, Cause.NODE_NOT_COVERED, Cause.MISSING, Cause.MISMATCH, Cause.LOOPING)
MOST_NAMED = 8  # of faults, and of refusals


def explained(health: Health, findings: Sequence[Finding]) -> list[Finding]:
    first, view, lines = findings[0], health.view, []
    lines += _section("the operator is unhealthy:", list(map(summary_of, faults_behind(health, findings))))
    if first.cause in (*_MAY_BE_ITS_DOING, Cause.CRASHED):
        refusals = list(dict.fromkeys(str(item.request) for item in health.refusals))
        lines += _section("the operator's refused requests:", refusals[:MOST_NAMED])
    if first.cause in _MAY_BE_ITS_DOING:
        lines += _section("the operator's last warnings:", _last_warnings(view))
    if first.cause is Cause.MISSING and not view.running_programs():
        lines.append("no operator is running")
    return [replace(first, details=(*first.details, *lines)), *findings[1:]]


def faults_behind(health: Health, findings: Sequence[Finding]) -> list[Finding]:
    """The faults that could have led to these findings, and are not among them."""
    cause, said = findings[0].cause, {(finding.cause, finding.workload) for finding in findings}
    if cause is Cause.CRASHED:
        faults = [fault for fault in health.faults if fault.cause is Cause.REJECTED]
    else:
        faults = health.faults if cause in _MAY_BE_ITS_DOING else []
    return [fault for fault in faults if (fault.cause, fault.workload) not in said][:MOST_NAMED]


def summary_of(fault: Finding) -> str:
    return f"{fault.workload}: {fault.cause}: {clip(one_line(fault.brief or fault.message), 300)}"


def warnings_in(log: str) -> list[str]:
    return list(filter(_WARNING.search, log.splitlines()))


def warning_events(view: View) -> list[Object]:
    return [
        event for event in view.items(EVENTS) if event.get("type") == "Warning" and not view.is_about_the_cluster(event)
    ]


def _last_warnings(view: View) -> list[str]:
    if not (pods := view.running_programs()[:5]):
        return []
    in_logs = list(dict.fromkeys(line for *_, log in logs_of(view, pods) for line in warnings_in(last_lines(log, 200))))
    in_events = list(dict.fromkeys(map(describe_event, warning_events(view))))
    return [clip(line, 500) for line in (*in_logs[-3:], *in_events[-3:])]


def _section(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []
