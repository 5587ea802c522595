"""Waits for an expectation, and decides when waiting longer cannot help."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_opregress.checks.containers import WRONG_PLATFORM, pull_failure
from pytest_opregress.checks.findings import ExpectationFailed, Finding, Outlook, in_order
from pytest_opregress.checks.pods import NoSuchNodes
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, name_of, uid_of
from pytest_opregress.kube.resources import NODES
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.runner.settling import Settling
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.text import clip, one_line
from pytest_opregress.tools.programs import Progress

QUIET_ALONE = 0.15  # with only Kubernetes' own controllers at work
QUIET_FOR_LATECOMERS = 0.6  # Events, and objects that a controller derives from others
QUIET_WITH_OPERATOR = 2.0
LONGEST_PAUSE = 0.1  # logs and custom resources change without waking us
FIRST_PROGRESS, PROGRESS_EVERY = 8, 10
# A pod that never started could be the reason for any of these.
_NEED_RUNNING_PODS = (
    Cause.API_NOT_SERVED,
    Cause.DRAIN_BLOCKED,
    *(c for c in Cause if c.rank >= Cause.CANNOT_START.rank),
)
_ON_A_TIMER = ("cronjob", "horizontalpodautoscaler")

Probe = Callable[[LiveView], list[Finding]]
SymptomTest = Callable[[list[Finding], LiveView], bool]


@dataclass(frozen=True)
class Goal:
    description: str
    probe: Probe
    timeout: float
    holds: float = 0  # having been reached, it must stay true this long
    steady_for: float = 0  # it counts as reached only after being true this long
    needs_rest: bool = False  # it counts as reached only once the cluster is at rest
    quiet: float = QUIET_ALONE  # how long that rest must last when no operator runs
    must_not_lapse: bool = False  # once true, it fails if it turns false


class Waiter:
    def __init__(self, cluster: Cluster, progress: Progress, has_outside_actor: Callable[[], bool]) -> None:
        self._cluster, self._progress, self._has_outside_actor = cluster, progress, has_outside_actor
        self.is_symptom: SymptomTest | None = None  # set for a step that is expected to fail
        self.symptom_needs_event = False

    def wait(self, goal: Goal) -> None:
        """Raises ExpectationFailed."""
        started = time.monotonic()
        next_progress = started + FIRST_PROGRESS
        settling = Settling(self._cluster)
        true_since: float | None = None
        is_reached = is_last_look = False
        while True:
            self._cluster.activity.clear()
            self._cluster.check_health()
            now, view = time.monotonic(), LiveView(self._cluster)
            findings = self._look(goal, view, is_last_look)
            if findings:
                has_lapsed = is_reached or (goal.must_not_lapse and true_since is not None)
                if has_lapsed or is_last_look or self._is_hopeless(findings, view, settling):
                    self._fail(findings, view)
                true_since = None
            else:
                true_since = true_since or now
                is_steady = now - true_since >= goal.steady_for
                is_reached = is_reached or (
                    is_steady and (not goal.needs_rest or is_last_look or self._is_at_rest(goal, view, settling))
                )
                if is_reached and now - true_since >= goal.holds:
                    if goal.needs_rest:
                        self._refuse_failed_pulls(view)
                    return
            if now - started > goal.timeout and not is_last_look:
                self._cluster.probes.controllers()  # a stalled control plane is an error, not a verdict
                is_last_look = True
            if now > next_progress:
                why = (
                    clip(one_line(f"{findings[0].subject}: {findings[0].message}"), 160) if findings else "true so far"
                )
                self._progress(f"waiting {now - started:.0f}s of {goal.timeout:g}s for {goal.description} ({why})")
                next_progress = now + PROGRESS_EVERY
            if not settling.has_probed or is_reached:
                self._pause(look_seconds=time.monotonic() - now)

    def _pause(self, look_seconds: float) -> None:
        time.sleep(min(look_seconds * (2 if look_seconds > 0.15 else 0.5), 1.5))  # leaves the cluster most of the CPU
        self._cluster.activity.wait(LONGEST_PAUSE)

    def _look(self, goal: Goal, view: LiveView, is_last_look: bool) -> list[Finding]:
        try:
            return in_order(goal.probe(view))
        except NoSuchNodes as error:
            if is_last_look or not self._has_actor(view, []):
                raise
            # An operator may yet label them.
            return [Finding(Cause.MISSING, "nodes", str(error), outlook=Outlook.PENDING)]

    def _is_at_rest(self, goal: Goal, view: LiveView, settling: Settling) -> bool:
        if self._is_supplying_image(view):
            return False
        return settling.is_at_rest(view, None, QUIET_WITH_OPERATOR if self._has_actor(view, []) else goal.quiet)

    def _is_hopeless(self, findings: list[Finding], view: LiveView, settling: Settling) -> bool:
        if any(finding.outlook is Outlook.FINAL for finding in findings):
            return True
        if self._is_supplying_image(view):
            settling.forget()
            return False
        if findings[0].cause is Cause.CANNOT_START:
            self._refuse_failed_pulls(view)
        quiet = self._quiet_needed(findings, view)
        if quiet is None:
            settling.forget()
            return False
        return settling.is_at_rest(view, frozenset((finding.cause, finding.workload) for finding in findings), quiet)

    def _quiet_needed(self, findings: list[Finding], view: LiveView) -> float | None:
        """None where only the timeout can tell."""
        if any(finding.outlook is Outlook.PENDING for finding in findings):
            return None
        if self._has_actor(view, findings):
            return QUIET_WITH_OPERATOR if self.is_symptom and self.is_symptom(findings, view) else None
        if self.symptom_needs_event and self.is_symptom and not self.is_symptom(findings, view):
            return QUIET_WITH_OPERATOR  # an Event is written some time after what it tells of
        if findings[0].cause in (Cause.MISSING, Cause.MISMATCH):
            return None if self._has_timer(view) else QUIET_FOR_LATECOMERS
        return QUIET_ALONE

    def _has_actor(self, view: LiveView, findings: list[Finding]) -> bool:
        # A container that has crashed cannot take that back.
        crashed = {uid_of(obj) for finding in findings if finding.cause is Cause.CRASHED for obj in finding.objects}
        return self._has_outside_actor() or any(uid_of(pod) not in crashed for pod in view.operators())

    def _has_timer(self, view: LiveView) -> bool:
        resources = filter(None, map(view.resolve, _ON_A_TIMER))
        if any(not dig(item, "spec", "suspend") for resource in resources for item in view.items(resource)):
            return True
        taints = [taint for node in view.items(NODES) for taint in maps(node, "spec", "taints")]
        timed_keys = {
            t.get("key")
            for pod in view.own_pods()
            for t in maps(pod, "spec", "tolerations")
            if "tolerationSeconds" in t
        }
        return any(taint["effect"] == "NoExecute" and timed_keys & {taint["key"], None} for taint in taints)

    def _fail(self, findings: list[Finding], view: LiveView) -> None:
        self._cluster.check_health()
        if findings[0].cause in _NEED_RUNNING_PODS:
            self._refuse_failed_pulls(view)
        raise ExpectationFailed(findings)

    def _failed_pulls(self, view: LiveView) -> Iterator[tuple[Object, str, str]]:
        """The pod, image and reason of each pull that failed for something other than the platform."""
        for pod in view.own_pods() if self._cluster.runs_containers else ():
            if (failure := pull_failure(view, pod)) and WRONG_PLATFORM not in failure[1]:
                yield pod, *failure

    def _is_supplying_image(self, view: LiveView) -> bool:
        """An operator can name an image that no manifest did. The kubelet finds it on its next try."""
        for pod, image, _ in self._failed_pulls(view):
            policies = {item.get("imagePullPolicy") for item in containers_of(pod) if item["image"] == image}
            if policies and "Always" not in policies and self._cluster.supply_image(image):
                return True
        return False

    def _refuse_failed_pulls(self, view: LiveView) -> None:
        for pod, image, reason in self._failed_pulls(view):
            raise HarnessError(
                f"the image {image} of pod {name_of(pod)} cannot be pulled: {reason}\n"
                "Build or pull it into the local Docker engine, give it an `images.NAME.build`, "
                "or name another with --scenario-image."
            )
