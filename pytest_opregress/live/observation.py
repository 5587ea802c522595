"""What the wait policy is told about one look at a cluster."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pytest_opregress.checks.nodes import visible_nodes
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.silent_nodes import blame_silent_nodes, is_stranded
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload, all_workloads
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.diffs import field_changes
from pytest_opregress.kube.objects import (
    Object,
    dig,
    is_terminating,
    is_true,
    maps,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.placement import seconds_until_eviction
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.view import History
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.findings import Cause, Fault, Finding, FindingState
from pytest_opregress.verdict.allowances import Allowances, with_hint
from pytest_opregress.verdict.health import Health
from pytest_opregress.verdict.policy import Goal, Workloads
from pytest_opregress.verdict.symptoms import StepSymptom, explained
from pytest_opregress.verdict.work import Loop, Work

_ON_A_TIMER = ("cronjob", "horizontalpodautoscaler")
MOST_WATCHED = 3  # loops
WRITES_IN_VAIN = "its latest writes changed nothing"
_WRITES_WATCHED = 3
_BOOKKEEPING = ("metadata.resourceVersion", "metadata.generation", "metadata.managedFields")


@dataclass
class Look:
    """The `Observation` of a `View`. The `Waiter` makes one for each look, and each part is worked out when read."""

    health: Health
    goal: Goal
    findings: list[Finding]
    symptom: StepSymptom | None
    is_getting_image: bool
    history: History
    work: Work
    has_outside_actor: bool
    now: float

    @property
    def view(self) -> View:
        return self.health.view

    @cached_property
    def rested_at(self) -> float:
        return self.work.rested_at(self.now)

    @property
    def unwritten_since(self) -> float:
        return self.work.unwritten_since

    def loops(self, start: float, end: float) -> list[Loop]:
        return [loop for loop in self.work.loops(start, end, self.now) if self.health.operator_behind(loop)]

    @cached_property
    def workloads(self) -> Workloads:
        workloads = all_workloads(self.view)
        findings = [f for w in workloads for f in judge_workload(self.view, w, ("Running", "Succeeded"))]
        states = {finding.state for finding in blame_silent_nodes(self.view, findings)}
        if any(_is_losing_pods(self.view, workload) for workload in workloads):
            states.add(FindingState.PENDING)
        return Workloads(
            fingerprint=frozenset(map(_fingerprint, workloads)),
            progress=_progress(workloads),
            states=frozenset(states),
            eviction_in=min(timed_evictions(self.view).values(), default=None),
        )

    @cached_property
    def has_operator(self) -> bool:
        if self.goal.is_judged_at_rest:
            return bool(self.view.running_programs())
        # Nothing that a container does later can undo the finding that it crashed, or could not be started.
        final = [f for f in self.findings if f.cause is Cause.CRASHED or f.fault is Fault.START_ERROR]
        crashed = {uid_of(obj) for finding in final for obj in finding.objects}
        return any(uid_of(pod) not in crashed for pod in self.view.running_programs())

    @property
    def is_starting(self) -> bool:
        return self.health.is_something_starting

    @property
    def is_slow_to_end(self) -> bool:
        return self.health.is_slow_to_end

    @property
    def is_about_a_program(self) -> bool:
        return bool(self.goal.has_program and self.view.can_run_programs and self.goal.has_program(self.view))

    @property
    def was_true_before_change(self) -> bool:
        return (self.view.can_run_programs or self.has_outside_actor) and self.history.was_true(self.goal.check)

    @cached_property
    def has_timer(self) -> bool:
        resources = filter(None, map(self.view.resolve, _ON_A_TIMER))
        return any(not dig(item, "spec", "suspend") for resource in resources for item in self.view.items(resource))

    @cached_property
    def shows_symptom(self) -> bool:
        return bool(self.symptom and not any(self.symptom.differences(self.explained_findings, self.health)))

    @property
    def is_symptom_explained(self) -> bool:
        return bool(self.symptom and not self.symptom.is_bare_missing)

    @property
    def lacks_symptom_event(self) -> bool:
        return bool(self.symptom and self.symptom.symptom.event and not self.shows_symptom)

    @cached_property
    def explained_findings(self) -> list[Finding]:
        return explained(self.health, self.findings)


def timed_evictions(view: View) -> dict[str, int]:
    """Each workload that has a pod under a NoExecute taint, and for how many seconds that pod tolerates it."""
    effects = [taint["effect"] for node in visible_nodes(view) for taint in maps(node, "spec", "taints")]
    if "NoExecute" not in effects:
        return {}
    staying = [
        pod
        for pod in view.own_pods()
        if not is_terminating(pod) and dig(pod, "status", "phase") in ("Pending", "Running")
    ]
    bound = [(pod, node) for pod in staying if (node := view.node(pod["spec"].get("nodeName", "")))]
    limits = [(workload_title_of(pod), seconds_until_eviction(pod["spec"], node)) for pod, node in bound]
    return {title: seconds for title, seconds in limits if seconds is not None}


def _progress(workloads: list[Workload]) -> Hashable:
    """The number of pods at each stage. Their names are left out, so that replacing a pod is not progress."""
    stages = Counter(
        (group, bool(pod["spec"].get("nodeName")), dig(pod, "status", "phase"), is_true(pod, "Ready"))
        for workload in workloads
        if not _is_churning(workload)
        for group, pods in enumerate((workload.pods, workload.outdated, workload.leaving))
        for pod in pods
    )
    return frozenset(stages.items())


def _is_losing_pods(view: View, workload: Workload) -> bool:
    free = [pod for pod in workload.leaving if not dig(pod, "metadata", "finalizers") and not is_stranded(view, pod)]
    return bool(free) and not _is_churning(workload)


def _is_churning(workload: Workload) -> bool:
    """The pods of a workload with a failed one say nothing of progress, since they may be replaced without end."""
    return any(dig(pod, "status", "phase") == "Failed" for pod in workload.pods)


def _fingerprint(workload: Workload) -> Hashable:
    pods = [] if _is_churning(workload) else workload.pods
    places = frozenset((uid_of(pod), pod["spec"].get("nodeName"), dig(pod, "status", "phase")) for pod in pods)
    return uid_of(workload.object), dig(workload.object, "metadata", "generation"), places


def loop_findings(api: Api, loops: list[tuple[Loop, Workload]], allowances: Allowances) -> Iterator[Finding]:
    for number, (loop, operator) in enumerate(loops):
        brief = f"it writes {loop.key} again and again"
        rate = f"{loop.writer} wrote it {len(loop.writes)} times, once every {loop.period:.2g}s, and never came to rest"
        effect, hint = _effect(api, loop) if number < MOST_WATCHED else ("", "")
        finding = Finding(
            Cause.LOOPING,
            str(loop.key),
            rate,
            (effect,) if effect else (),
            hint,
            operator.title,
            signature=frozenset([str(loop.key)]),
            brief=brief,
            objects=(operator.object,),
        )
        yield with_hint(finding, allowances.remedy(Cause.LOOPING, str(loop.key)))


def _effect(api: Api, loop: Loop) -> tuple[str, str]:
    """What the loop does to its object, and the remedy for that.

    The audit log holds no content, so the next few writes are watched. No value is shown, as it may be secret.
    """
    versions: list[Object | None] = []
    key = loop.key
    watch = Watch(
        api,
        key.resource,
        lambda obj, is_gone: versions.append(None if is_gone else obj),
        namespace=key.namespace,
        name=key.name,
    )
    wait_until(lambda: watch.is_following, 5)
    wait_until(lambda: len(versions) > _WRITES_WATCHED, max(loop.period * _WRITES_WATCHED, 1))
    watch.stop()
    if None in versions:
        return "it is deleted and made again", "replace it only when its spec differs, defaults and additions aside"
    places = (change.place for old, new in pairwise(versions) for change in field_changes(old, new))
    paths = dict.fromkeys(place for place in places if not place.startswith(_BOOKKEEPING))
    if not paths:
        return WRITES_IN_VAIN, "write it only when it differs from what is there"
    hint = "leave out what differs from pass to pass, such as a time, and do not undo what another writer has set"
    return f"what keeps changing: {', '.join(list(paths)[:8])}", hint
