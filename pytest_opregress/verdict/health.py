"""Whether a test's operators are healthy."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from pytest_opregress.checks.containers import LOG_LINES, crashed, is_down, last_exit
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.silent_nodes import blame_silent_nodes
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.checks.workloads import Workload, all_workloads
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Object,
    container_statuses,
    containers_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import NAMESPACES
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.entries import Exit, PodKey, Request
from pytest_opregress.results.findings import Finding, Outlook, in_order
from pytest_opregress.scenario.quantities import Count
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict.allowances import Allowances, with_hint
from pytest_opregress.verdict.conduct import PANIC, Conduct
from pytest_opregress.verdict.operators import is_sent_by, is_the_tests, operator_behind, operators_of
from pytest_opregress.verdict.timing import EXITS_OF_A_CRASH_LOOP, Timing
from pytest_opregress.verdict.work import Loop

_ANY_RESTARTS = Count(">=", 0)
_ROUNDING = 1  # A container's times are given in whole seconds.

Fault = tuple[Finding, str]  # with the text by which `allow` can name it


class Health:
    """The health of a test's operators at one look. The `Waiter` makes it."""

    def __init__(self, view: View, conduct: Conduct, allowances: Allowances, timing: Timing, now: datetime) -> None:
        self.view, self._conduct, self._allowances, self._timing, self._now = view, conduct, allowances, timing, now

    @cached_property
    def operators(self) -> list[Workload]:
        return operators_of(self.view, self._conduct)

    @cached_property
    def faults(self) -> list[Finding]:
        """What is wrong with the operators, and is not excused."""
        found: dict[tuple[Cause, str, str], Finding] = {}
        for operator in self.operators:
            role = f"{operator.title} is an operator of this test, so it must be healthy"
            for finding, text in [*self._pod_faults(operator), *self._panics(operator), *self._rejections(operator)]:
                finding = replace(finding, details=(role, *finding.details))
                if not self._allowances.excuses(finding):
                    remedy = self._allowances.remedy(finding.cause, text)
                    found.setdefault((finding.cause, finding.subject, text), with_hint(finding, remedy))
        return in_order(blame_silent_nodes(self.view, list(found.values())))

    @cached_property
    def refusals(self) -> list[Request]:
        """What the server still refuses the pods that are there. A pod's successor asks again for what it needs."""
        refusals = self._conduct.refusals()
        pods = self.view.own_pods() if refusals else []
        return [item for item in refusals if any(is_sent_by(item, pod) for pod in pods) and self._still_stands(item)]

    def operator_behind(self, loop: Loop) -> Workload | None:
        return operator_behind(loop, self.operators, self._conduct)

    def warnings(self) -> Iterator[str]:
        """What is amiss in a test whose operators are healthy."""
        for operator in self.operators:
            for pod, status in self._crashed_containers(operator):
                if self._has_recovered(status):
                    code = last_exit(status).get("exitCode")
                    what = f"container {status['name']} of pod {name_of(pod)} exited with exit code {code}"
                    yield f"the operator crashed and recovered: {what}"
            yield from (f"the operator was refused: {item}" for item in self._refused(operator) if not item.is_write)
        for workload in all_workloads(self.view):
            if not is_the_tests(workload, self._conduct) and not is_terminating(workload.object):
                for finding in in_order(judge_workload(self.view, workload, ("Running", "Succeeded")))[:1]:
                    why = clip(one_line(finding.brief or finding.message), 200)
                    yield f"the operand {workload.title} is unhealthy at the end ({finding.cause}): {why}"

    def _pod_faults(self, operator: Workload) -> Iterator[Fault]:
        """A crash is judged first, since the rollout would call it only a pod that is not Ready."""
        crashes = [self._judge_crash(operator, *container) for container in self._crashed_containers(operator)]
        findings = list(filter(None, crashes)) or judge_workload(self.view, operator, ("Running",), _ANY_RESTARTS)
        for finding in findings or self._judge_liveness(operator):
            yield finding, finding.brief if finding.cause is Cause.CRASHED and finding.brief else operator.title

    def _crashed_containers(self, operator: Workload) -> Iterator[tuple[Object, Object]]:
        for pod in operator.pods:
            for status in container_statuses(pod):
                has_restarted = status.get("restartCount") and not dig(status, "state", "terminated")
                has_started = last_exit(status).get("reason") != "StartError"
                if has_started and (has_restarted or is_down(pod, status)):
                    yield pod, status

    def _judge_crash(self, operator: Workload, pod: Object, status: Object) -> Finding | None:
        """Exits count from the test's last change, which may have mended their cause."""
        if self._has_recovered(status):
            return None
        record = self.view.record
        exits = [entry for entry in record.since(record.changed_at) if isinstance(entry, Exit)]
        count = sum((entry.pod.uid, entry.container) == (uid_of(pod), status["name"]) for entry in exits)
        if count >= EXITS_OF_A_CRASH_LOOP:
            remark, outlook = ", and keeps doing so", Outlook.STEADY
        elif dig(pod, "status", "phase") == "Failed":
            remark, outlook = ", and is down", Outlook.STEADY
        else:
            remark, outlook = ", and has yet to show that it stays up", Outlook.PROGRESSING
        finding = crashed(self.view, pod, status, remark)
        brief = finding.message.removesuffix(remark)
        return _about(operator, pod, replace(finding, outlook=outlook, gist=frozenset([brief]), brief=brief))

    def _has_recovered(self, status: Object) -> bool:
        """Whether the container has outlived its last run by the quiet time."""
        if not (started := dig(status, "state", "running", "startedAt")):
            return False
        last = last_exit(status)
        lasted = min(_seconds_between(last.get("startedAt"), last.get("finishedAt")), self._timing.longest_proof)
        return _seconds_between(started, self._now.isoformat()) >= lasted + self._timing.quiet + _ROUNDING

    def _judge_liveness(self, operator: Workload) -> Iterator[Finding]:
        for pod in operator.pods:
            starts = {
                status["name"]: dig(status, "state", "running", "startedAt") for status in container_statuses(pod)
            }
            for container in containers_of(pod):
                probe, started = container.get("livenessProbe"), starts.get(container["name"])
                if probe and started and (failure := self.view.liveness_failure(pod, container)):
                    is_due = _seconds_between(started, self._now.isoformat()) > probe.get("initialDelaySeconds", 0)
                    brief = f"container {container['name']} has never passed its liveness probe"
                    finding = Finding(
                        Cause.CRASHED,
                        "",
                        f"{brief}, so a kubelet will restart it again and again: {failure}",
                        outlook=Outlook.PENDING if is_due else Outlook.PROGRESSING,
                        gist=frozenset([brief]),
                        brief=brief,
                    )
                    yield _about(operator, pod, finding)

    def _panics(self, operator: Workload) -> Iterator[Fault]:
        logs_of(self.view, [*operator.pods, *operator.outdated])  # Reading a log brings it into the record.
        for (pod, _), line in list(self._conduct.panics.items()):
            if (pod.namespace, pod.workload) == (namespace_of(operator.object), operator.title):
                finding = Finding(
                    Cause.CRASHED,
                    f"pod {pod.name} ({operator.title})",
                    f"it recovered from a panic: {clip(line, 1000)}",
                    self._lines_after(pod, line),
                    workload=operator.title,
                    gist=frozenset([PANIC]),
                    brief=clip(line[line.index(PANIC) :], 200),
                    objects=(operator.object,),
                )
                yield finding, _lasting_words(line[line.index(PANIC) :])

    def _lines_after(self, pod: PodKey, line: str) -> tuple[str, ...]:
        """The stack trace follows the line, and ends at the latest where the next panic is logged."""
        for text in self.view.record.logs(pod.__eq__).values():
            if line in text:
                trace = text.partition(line)[2].split("\n", LOG_LINES + 1)[1 : LOG_LINES + 1]
                return tuple(
                    f"  {clip(item, 300)}" for item in takewhile(lambda item: PANIC not in item, trace) if item
                )
        return ()

    def _rejections(self, operator: Workload) -> Iterator[Fault]:
        refused = self._refused(operator)
        writes = [request for request in refused if request.is_write]
        yield from ((refusal_finding(request), request.action) for request in writes)
        asked = [request for request in refused if not request.is_incidental]
        if asked and not writes and not any((item.pod_uid or item.user) in self._conduct.served for item in asked):
            message = "the server has refused all that it asked for"
            details, hint = tuple(map(str, asked[:LOG_LINES])), "bind its ServiceAccount to a role that grants this"
            finding = Finding(Cause.REJECTED, operator.title, message, details, hint, operator.title)
            yield replace(finding, objects=(operator.object,)), operator.title

    def _refused(self, operator: Workload) -> list[Request]:
        by_policy = filter(is_refused_by_policy, self.refusals)
        return [request for request in by_policy if any(is_sent_by(request, pod) for pod in operator.pods)]

    def _still_stands(self, request: Request) -> bool:
        if request.key.namespace and is_refused_by_policy(request):
            namespace = self.view.get(NAMESPACES, None, request.key.namespace)
            if not namespace or is_terminating(namespace) or "because it is being terminated" in request.message:
                return False
        # A right may have been granted since, while the operator is backing off.
        return not request.is_rbac_denial or not self.view.is_authorized(request)


def is_refused_by_policy(request: Request) -> bool:
    """Whether RBAC, admission or validation said no. Other failures tell of probing or of passing trouble."""
    return request.code in (400, 403, 422) or "webhook" in request.message


def refusal_finding(request: Request) -> Finding:
    namespace, _, name = request.user.removeprefix(ACCOUNT_PREFIX).partition(":")
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}
    verb, _, resource = request.action.partition(" ")
    return Finding(
        Cause.REJECTED,
        f"serviceaccount/{name}",
        str(request),
        hint=f"grant it `{verb}` on {resource}, or stop asking" if request.is_rbac_denial else "",
        workload=f"serviceaccount/{name}",
        # Only the operator's next try can show whether admission still refuses it.
        outlook=Outlook.STEADY if request.is_rbac_denial else Outlook.PENDING,
        gist=frozenset([request.action]),
        brief=f"the operator was refused: {request.action} ({request.code})",
        objects=(account,),
    )


def _lasting_words(panic: str) -> str:
    """Its first words, up to one with a digit, which may be an address or an id that differs on the next run."""
    words = takewhile(lambda word: not any(map(str.isdigit, word)), panic.split(" ")[:12])
    return max(PANIC, " ".join(words), key=len)


def _about(operator: Workload, pod: Object, finding: Finding) -> Finding:
    return replace(finding, subject=operator.subject(pod), workload=operator.title, objects=(operator.object, pod))


def _seconds_between(start: str | None, end: str | None) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds() if start and end else 0
