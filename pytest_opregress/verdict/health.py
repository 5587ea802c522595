"""What an operator is, on every backend, and whether a test's operators are healthy."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property
from itertools import takewhile

from pytest_opregress.checks.replicas import LOG_LINES, crashed, is_down, judge_workload, last_exit
from pytest_opregress.checks.silent_nodes import blame_silent_nodes
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.checks.workloads import Workload, all_workloads
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Object,
    container_statuses,
    containers_of,
    controller_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from pytest_opregress.kube.resources import JOBS, SERVICE_VERSIONS
from pytest_opregress.results.findings import Cause, Fault, Finding, FindingState, in_order
from pytest_opregress.results.record import Exit, ObjectChange, ObjectKey, PodKey, Request
from pytest_opregress.scenario.fields import Count
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict.allowances import Allowances, with_hint
from pytest_opregress.verdict.conduct import PANIC, WORKLOADS, Conduct, Refusal
from pytest_opregress.verdict.timing import EXITS_OF_A_CRASH_LOOP, Timing
from pytest_opregress.verdict.work import Loop

ANY_RESTARTS = Count(">=", 0)
_LONGEST_TRACE = 20_000  # characters
_ROUNDING = 1  # A container's times are given in whole seconds.
_Excusable = tuple[Finding, str]  # a fault, and the text by which `allow` can name it


class Health:
    """The health of a test's operators at one look."""

    def __init__(
        self, view: View, conduct: Conduct, allowances: Allowances, timing: Timing, now: float, date: datetime
    ) -> None:
        """`now` is on the record's monotonic clock. `date` is the same moment on the wall clock, as in pod statuses."""
        self.view, self._conduct, self._allowances, self._timing = view, conduct, allowances, timing
        self._now, self._date = now, date.isoformat()

    @cached_property
    def operators(self) -> list[Workload]:
        """The workloads that the test installed and has not removed, that have a program and must keep running."""
        view, conduct = self.view, self._conduct
        if not view.can_run_programs:
            return []
        candidates = [workload for workload in self._meant_to_stay if has_program(view, workload)]
        # A chart may ship a DaemonSet for other nodes, or a Deployment with no replicas. But something must have run.
        has_one_run = any(is_pod_of(item, pod) for pod in list(view.record.pods.values()) for item in candidates)
        if all(map(is_idle, candidates)) and not has_one_run:
            return candidates
        return [item for item in candidates if not is_idle(item) or key_of(item) in conduct.own_acts]

    @property
    def without_a_program(self) -> list[Workload]:
        """The workloads that would be operators if they had one."""
        return [workload for workload in self._meant_to_stay if not has_program(self.view, workload)]

    @cached_property
    def _meant_to_stay(self) -> list[Workload]:
        return [
            workload
            for workload in all_workloads(self.view)
            if is_the_tests(workload, self._conduct)
            and not is_terminating(workload.object)
            and dig(workload.template, "spec", "restartPolicy") == "Always"
        ]

    @cached_property
    def faults(self) -> list[Finding]:
        """What is wrong with the operators, and is not excused."""
        faults = []
        for key in deleted_by_themselves(self.view, self._conduct):
            finding = Finding(Cause.MISSING, key.title, "it has deleted itself", workload=key.title)
            faults += self._unexcused(key.title, [(finding, key.title)])
        for operator in self.operators:
            found = [*self._pod_faults(operator), *self._panics(operator), *self._rejections(operator)]
            faults += self._unexcused(operator.title, found)
        return in_order(faults)

    @property
    def is_something_starting(self) -> bool:
        """Whether an init container runs, an operator is not yet rolled out, or a program is in its grace period.

        Only pods younger than the timeout count. Otherwise a pod that never starts would delay every change as long.
        """
        oldest = self._now - self._timing.timeout
        young = [pod for pod in self.view.own_pods() if self.view.record.time_of_pod(PodKey.of(pod)) > oldest]
        pending = [pod for pod in young if dig(pod, "status", "phase") == "Pending"]
        if any(dig(status, "state", "running") for pod in pending for status in container_statuses(pod)):
            return True
        if any(since > oldest - self._timing.longest_grace for since in self._times_of_signals()):
            return True
        for operator in self.operators:
            if any(pod in young for pod in operator.pods):
                faults = [(finding, operator.title) for finding in judge_workload(self.view, operator, ("Running",))]
                if any(fault.state.is_pending for fault in self._unexcused(operator.title, faults)):
                    return True
        return False

    @property
    def is_slow_to_end(self) -> bool:
        return any(since < self._now - self._timing.stuck for since in self._times_of_signals())

    def _times_of_signals(self) -> list[float]:
        """When each pod was told to stop that still runs a program."""
        told = self.view.record.terminating_since
        running = self.view.running_programs() if told and self.view.can_run_programs else []
        return [since for pod in running if (since := told.get(uid_of(pod)))]

    @cached_property
    def refusals(self) -> list[Refusal]:
        """The refused requests of pods that still exist. A pod's successor asks again for what it needs."""
        standing = self._conduct.refusals.standing(self.view, self._timing, self._now)
        return [item for item in standing if any(is_sent_by(item.request, pod) for pod in self.view.own_pods())]

    def operator_behind(self, loop: Loop) -> Workload | None:
        write = loop.writes[-1]
        if isinstance(write, ObjectChange):  # Only the field manager is known, which rules out just Kubernetes' own.
            return self.operators[0] if self.operators and not write.manager.startswith("kube-controller") else None
        pod = self.view.record.pods.get(write.pod_uid)
        for operator in self.operators:
            has_sent_it = any(is_sent_by(write, item) for item in operator.pods)
            if has_sent_it or (pod and is_pod_of(operator, pod)):
                return operator
        return None

    def warnings(self) -> Iterator[str]:
        """Problems that are worth a warning, but do not make an operator unhealthy."""
        for operator in self.operators:
            for pod, status in self._crashed_containers(operator):
                if self._has_recovered(status):
                    code = last_exit(status).get("exitCode")
                    what = f"container {status['name']} of pod {name_of(pod)} exited with exit code {code}"
                    yield f"the operator crashed and recovered: {what}"
            for refusal in self._refusals_of(operator):
                if not (refusal.request.is_write and refusal.state):
                    yield f"the operator was refused: {refusal.request}"
        panicked = {pod for pod, _ in list(self._conduct.panics)}
        others = {pod.workload for pod in panicked if not any(is_pod_of(item, pod) for item in self.operators)}
        yield from (f"{title}, which is not an operator at the end, logged `{PANIC}`" for title in sorted(others))
        for workload in all_workloads(self.view):
            if is_the_tests(workload, self._conduct) or is_terminating(workload.object):
                continue
            if findings := judge_workload(self.view, workload, ("Running", "Succeeded")):
                finding = in_order(findings)[0]
                why = clip(one_line(finding.brief or finding.message), 200)
                yield f"the operand {workload.title} is unhealthy at the end ({finding.cause}): {why}"

    def _unexcused(self, title: str, faults: list[_Excusable]) -> list[Finding]:
        found: dict[tuple[Cause, str, str], Finding] = {}
        role = f"{title} is an operator of this test, so it must be healthy"
        for finding, text in faults:
            finding = replace(finding, details=(role, *finding.details))
            if not self._allowances.excuses(finding):
                remedy = self._allowances.remedy(finding.cause, text)
                found.setdefault((finding.cause, finding.subject, text), with_hint(finding, remedy))
        return blame_silent_nodes(self.view, list(found.values()))

    def _pod_faults(self, operator: Workload) -> Iterator[_Excusable]:
        """A crash is judged first, since the rollout would call it only a pod that is not Ready."""
        crashes = [self._judge_crash(operator, *container) for container in self._crashed_containers(operator)]
        findings = list(filter(None, crashes)) or judge_workload(self.view, operator, ("Running",), ANY_RESTARTS)
        if not findings and is_idle(operator):
            message = "it has 0 replicas, so it does not run"
            idle = Finding(Cause.MISSING, operator.title, message, workload=operator.title, objects=(operator.object,))
            findings = [idle]
        for finding in findings or self._judge_liveness(operator):
            is_named_by_brief = finding.cause is Cause.CRASHED and finding.brief
            yield finding, finding.brief if is_named_by_brief else operator.title

    def _crashed_containers(self, operator: Workload) -> Iterator[tuple[Object, Object]]:
        for pod in operator.pods:
            if dig(pod, "status", "phase") == "Failed":  # A kubelet has evicted it, which is no crash.
                continue
            for status in container_statuses(pod):
                has_restarted = status.get("restartCount") and not dig(status, "state", "terminated")
                has_started = last_exit(status).get("reason") != "StartError"
                if has_started and (has_restarted or is_down(pod, status)):
                    yield pod, status

    def _judge_crash(self, operator: Workload, pod: Object, status: Object) -> Finding | None:
        """Exits count from the test's last change, which may have mended their cause."""
        record = self.view.record
        exits = [entry for entry in record.since(record.changed_at) if isinstance(entry, Exit)]
        count = sum((entry.pod.uid, entry.container) == (uid_of(pod), status["name"]) for entry in exits)
        if count >= EXITS_OF_A_CRASH_LOOP:
            remark, state = ", and keeps doing so", FindingState.STEADY
        elif self._has_recovered(status):
            return None
        else:
            remark, state = ", and has yet to show that it stays up", FindingState.PROGRESSING
        finding = crashed(self.view, pod, status, remark)
        brief = finding.message.removesuffix(remark)
        return _with_subject(operator, pod, replace(finding, state=state, signature=frozenset([brief]), brief=brief))

    def _has_recovered(self, status: Object) -> bool:
        """Whether the container has outlived its last run by the quiet time."""
        if not (started := dig(status, "state", "running", "startedAt")):
            return False
        last = last_exit(status)
        lasted = min(_seconds_between(last.get("startedAt"), last.get("finishedAt")), self._timing.longest_proof)
        return _seconds_between(started, self._date) >= lasted + self._timing.quiet + _ROUNDING

    def _judge_liveness(self, operator: Workload) -> Iterator[Finding]:
        for pod in operator.pods:
            starts = {item["name"]: dig(item, "state", "running", "startedAt") for item in container_statuses(pod)}
            for container in containers_of(pod):
                probe, started = container.get("livenessProbe"), starts.get(container["name"])
                if probe and started and (failure := self.view.liveness_failure(pod, container)):
                    is_due = _seconds_between(started, self._date) > probe.get("initialDelaySeconds", 0)
                    brief = f"container {container['name']} has never passed its liveness probe"
                    finding = Finding(
                        Cause.CRASHED,
                        "",
                        f"{brief}, so a kubelet will restart it again and again: {failure}",
                        state=FindingState.PENDING if is_due else FindingState.PROGRESSING,
                        signature=frozenset([brief]),
                        brief=brief,
                    )
                    yield _with_subject(operator, pod, finding)

    def _panics(self, operator: Workload) -> Iterator[_Excusable]:
        with suppress(NotAllowed):  # The result lists the reads that were not allowed.
            logs_of(self.view, [*operator.pods, *operator.outdated])  # Reading a log brings it into the record.
        log_of = cache(lambda pod: "".join(self.view.record.logs(lambda other: other == pod).values()))
        for (pod, _), line in list(self._conduct.panics.items()):
            if is_pod_of(operator, pod):
                finding = Finding(
                    Cause.CRASHED,
                    f"pod {pod.name} ({operator.title})",
                    f"it recovered from a panic: {clip(line, 1000)}",
                    _trace_after(line, log_of(pod)),
                    workload=operator.title,
                    fault=Fault.PANIC,
                    signature=frozenset([PANIC]),
                    brief=clip(line[line.index(PANIC) :], 200),
                    objects=(operator.object,),
                )
                yield finding, _text_to_allow(line)

    def _rejections(self, operator: Workload) -> Iterator[_Excusable]:
        refusals = [item for item in self._refusals_of(operator) if item.state]
        writes = [item for item in refusals if item.request.is_write]
        yield from ((item.finding, item.request.action) for item in writes)
        asked = [item.request for item in refusals if not item.request.is_incidental]
        if asked and not writes and not any((item.pod_uid or item.user) in self._conduct.served for item in asked):
            message = "the server has refused all that it asked for"
            details, hint = tuple(map(str, asked[:LOG_LINES])), "bind its ServiceAccount to a role that grants this"
            finding = Finding(Cause.REJECTED, operator.title, message, details, hint, operator.title)
            yield replace(finding, objects=(operator.object,)), operator.title

    def _refusals_of(self, operator: Workload) -> list[Refusal]:
        by_policy = [item for item in self.refusals if item.is_by_policy]
        return [item for item in by_policy if any(is_sent_by(item.request, pod) for pod in operator.pods)]


def _trace_after(line: str, log: str) -> tuple[str, ...]:
    """The stack trace that follows a panic's line in the log. It ends at the latest where the next panic begins."""
    if (start := log.find(line)) < 0:
        return ()
    after = log[start : start + _LONGEST_TRACE].split("\n")[1:-1][:LOG_LINES]
    return tuple(f"  {clip(item, 300)}" for item in takewhile(lambda item: PANIC not in item, after))


def _text_to_allow(line: str) -> str:
    """The part of a panic's line that a hint offers for `allow`.

    A digit may be in an address that differs on the next run. A long text, once cut, could show part of a secret.
    """
    panic = line[line.index(PANIC) :].rstrip()
    return PANIC if len(panic) > 120 or any(map(str.isdigit, panic)) else panic


def _with_subject(operator: Workload, pod: Object, finding: Finding) -> Finding:
    return replace(finding, subject=operator.subject(pod), workload=operator.title, objects=(operator.object, pod))


def _seconds_between(start: str | None, end: str | None) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds() if start and end else 0


def deleted_by_themselves(view: View, conduct: Conduct) -> list[ObjectKey]:
    """The test's workloads that their own pods have deleted. A Job is left out, since it is not meant to stay."""
    keys = [key for key, verb in list(conduct.own_acts.items()) if verb == "delete" and key.plural != JOBS.plural]
    found = {key: view.get(key.resource, key.namespace, key.name) for key in keys}
    return [key for key, obj in found.items() if not obj or is_terminating(obj)]


def is_idle(workload: Workload) -> bool:
    return not workload.wanted and not workload.pods


def is_the_tests(workload: Workload, conduct: Conduct) -> bool:
    obj = workload.object
    if any(map(SERVICE_VERSIONS.is_kind_of, owners_of(obj))):
        return True
    # The request that creates an object does not know a name that the server generates.
    prefix = dig(obj, "metadata", "generateName")
    names = [name_of(obj), prefix, ""] if prefix else [name_of(obj)]
    # An operator in a thread of a Python test makes its operands with the test's credentials.
    is_an_operand = controller_of(obj) and key_of(workload) not in conduct.own_acts
    return not is_an_operand and any(key_of(workload, name) in conduct.created for name in names)


def key_of(workload: Workload, name: str | None = None) -> ObjectKey:
    obj = workload.object
    return ObjectKey.of(WORKLOADS[workload.kind], namespace_of(obj), name_of(obj) if name is None else name)


def has_program(view: View, workload: Workload) -> bool:
    pods = [*workload.pods, *workload.outdated] or [workload.template]
    return any(view.has_program(pod, container) for pod in pods for container in containers_of(pod))


def is_pod_of(workload: Workload, pod: PodKey) -> bool:
    """Goes by the workload's title, since the pod may have gone."""
    return (pod.namespace, pod.workload) == (namespace_of(workload.object), workload.title)


def is_sent_by(request: Request, pod: Object) -> bool:
    if request.pod_uid:
        return request.pod_uid == uid_of(pod)
    return request.user == f"{ACCOUNT_PREFIX}{namespace_of(pod)}:{pod['spec'].get('serviceAccountName')}"
