"""Whether a failure is the one that a variant expects, and what the operators have to say about it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_opregress.checks.events import describe_event, event_holds
from pytest_opregress.checks.replicas import last_panic
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.kube.objects import COMPONENT_NAMESPACES, Object, namespace_of
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.scenario.model import Symptom, Wording
from pytest_opregress.text import clip, last_lines, one_line
from pytest_opregress.verdict.conduct import PANIC
from pytest_opregress.verdict.health import Health

_WARNING = re.compile(r"^[EWF]\d{4} |error|warn|panic|fatal|forbidden|exception", re.IGNORECASE)
_STACK_FRAME = re.compile(
    r"^.*\n[ \t]+\S+\.(go|s):\d+( \+0x.*)?\r?$"  # Go: a function, and then its file
    r'|^([ |]+)File ".*", line \d+.*(\n\3  .*)*'  # Python: a file, and then its source
    r"|^( *\d+: \S+\r?\n)?[ \t]+at .*(\)|:\d+)\r?$",  # Java and Node.js; Rust, with the function before it
    re.MULTILINE,
)
# An operator that did nothing, or the wrong thing, could be behind any of these.
_MAY_COME_FROM_OPERATOR = (Cause.API_NOT_SERVED, Cause.NODE_NOT_COVERED, Cause.MISSING, Cause.MISMATCH, Cause.LOOPING)
# Admission can set a pod's user, groups and capabilities, which any of these could come from.
_MAY_COME_FROM_ADMISSION = (Cause.CANNOT_START, Cause.CRASHED, Cause.MISMATCH)
MOST_NAMED = 8  # of faults, and of refusals


@dataclass(frozen=True)
class StepSymptom:
    """A variant's symptom, as it applies to one step."""

    symptom: Symptom
    step: str | None  # the step's name

    @property
    def can_show_here(self) -> bool:
        return self.symptom.step in (None, self.step)

    @property
    def is_bare_missing(self) -> bool:
        """Whether the symptom says only that something never came, and not why."""
        return self.symptom.cause is Cause.MISSING and not self.symptom.log and not self.symptom.event

    def differences(self, findings: Sequence[Finding], health: Health | None) -> Iterator[str]:
        """How a failure differs from the symptom. `health` is None if there never was a cluster."""
        symptom, view = self.symptom, health.view if health else None
        if not self.can_show_here:
            yield f"the step {symptom.step!r} should fail, not {repr(self.step) if self.step else 'an unnamed one'}"
        if findings[0].cause is not symptom.cause:
            yield f"the cause should be {symptom.cause}, but is {findings[0].cause}"
        elif health and symptom.cause is Cause.MISSING:
            yield from self._unnamed_fault(findings, health)
        if symptom.text:
            yield from _text_differences(symptom.text, [f for f in findings if f.cause is symptom.cause], findings)
        if symptom.event and not (view and any(event_holds(event, symptom.event) for event in view.items(EVENTS))):
            yield f"no Event holds {symptom.event!r}"
        if symptom.log and not (view and any(symptom.log in log for log in _every_log(view))):
            yield f"no pod's log holds {symptom.log!r}"

    def _unnamed_fault(self, findings: Sequence[Finding], health: Health) -> Iterator[str]:
        """While an operator is unhealthy everything is missing, so the symptom must name what is wrong with it."""
        loops = [finding for finding in findings if finding.cause is Cause.LOOPING]
        if not (faults := [*health.faults, *loops]):
            return
        symptom, view = self.symptom, health.view
        missing = replace(findings[0], details=())
        texts = [*symptom.text.all_of, *symptom.text.any_of] if symptom.text else []
        is_named = any(fault.shows(text) for fault in faults for text in texts if not missing.shows(text))
        if symptom.log:
            is_named |= any(symptom.log in text for log in _every_log(view) for text in _complaints_in(log))
        if symptom.event:
            is_named |= any(event_holds(event, symptom.event) for event in warning_events(view))
        if not is_named:
            remedy = "if that is the bug, name it in the symptom's `text`, `log` or `event`"
            yield f"anything would be missing, since the operator is unhealthy ({summary_of(faults[0])}); {remedy}"


def _complaints_in(log: str) -> list[str]:
    """The log's warnings with their stack frames, its last line (why a program exited), and all after a panic."""
    return [*filter(_WARNING.search, log.splitlines()), last_lines(log, 1), log.partition(PANIC)[2]]


def _every_log(view: View) -> Iterable[str]:
    logs_of(view, view.own_pods())  # Reading a log brings it into the record.
    return view.record.logs(lambda _: True).values()


def _text_differences(wording: Wording, of_cause: Sequence[Finding], every: Sequence[Finding]) -> Iterator[str]:
    def was_observed(text: str) -> bool:
        return any(finding.shows(text) for finding in of_cause)

    for text in wording.all_of:
        if not was_observed(text):
            if not any(text in str(finding) for finding in every):
                yield f"the explanation lacks {text!r}"
            else:
                yield (
                    f"{text!r} is only in a hint, in what was expected, or in a finding of another cause, "
                    "or in a `context` line"
                )
    if wording.any_of and not any(map(was_observed, wording.any_of)):
        yield f"what was observed holds none of {wording.any_of}"


def explained(health: Health, findings: Sequence[Finding]) -> list[Finding]:
    view = health.view
    first, *rest = (_with_admission_facts(view, finding) for finding in findings)
    lines = _section("the operator is unhealthy:", list(map(summary_of, faults_behind(health, findings))))
    if first.cause in (*_MAY_COME_FROM_OPERATOR, Cause.CRASHED):
        refusals = list(dict.fromkeys(str(item.request) for item in health.refusals))
        lines += _section("the operator's refused requests:", refusals[:MOST_NAMED])
    if first.cause in _MAY_COME_FROM_OPERATOR:
        lines += _section("the operator's last warnings:", last_warnings(view))
    if first.cause is Cause.MISSING and not view.running_programs():
        lines.append("no operator is running")
    return [replace(first, details=(*first.details, *lines)), *rest]


def _with_admission_facts(view: View, finding: Finding) -> Finding:
    pods = [obj for obj in finding.objects if obj.get("kind") == "Pod" and finding.cause in _MAY_COME_FROM_ADMISSION]
    return finding.with_context(view.platform.admission_facts(pods[-1])) if pods else finding


def faults_behind(health: Health, findings: Sequence[Finding]) -> list[Finding]:
    """The faults that could have led to these findings, and are not among them."""
    cause = findings[0].cause
    said = {(finding.cause, finding.workload) for finding in findings}
    if cause is Cause.CRASHED:
        faults = [fault for fault in health.faults if fault.cause is Cause.REJECTED]
    else:
        faults = health.faults if cause in _MAY_COME_FROM_OPERATOR else []
    return [fault for fault in faults if (fault.cause, fault.workload) not in said][:MOST_NAMED]


def summary_of(fault: Finding) -> str:
    return f"{fault.workload}: {fault.cause}: {clip(one_line(fault.brief or fault.message), 300)}"


def warnings_in(log: str) -> list[str]:
    """The lines that tell of trouble. A stack frame does not, even if its function is called `panic` or `Error`."""
    return list(filter(_WARNING.search, _STACK_FRAME.sub("", log).splitlines()))


def warning_events(view: View) -> list[Object]:
    """The Warning Events, except those that can only be about the cluster's own pods."""
    not_the_tests = set(COMPONENT_NAMESPACES) - {namespace_of(workload.object) for workload in all_workloads(view)}
    warnings = [event for event in view.items(EVENTS) if event.get("type") == "Warning"]
    return [event for event in warnings if namespace_of(event) not in not_the_tests]


def last_warnings(view: View) -> list[str]:
    if not (pods := view.running_programs()[:5]):
        return []
    logs = [log for *_, log in logs_of(view, pods)]
    in_logs = list(dict.fromkeys(line for log in logs for line in warnings_in(last_lines(log, 200))))[-3:]
    panics = dict.fromkeys(line for line in map(last_panic, logs) if line and line not in in_logs)
    in_events = list(dict.fromkeys(map(describe_event, warning_events(view))))
    return [clip(line, 500) for line in (*panics, *in_logs, *in_events[-3:])]


def _section(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []
