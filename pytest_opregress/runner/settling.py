"""Tells when a cluster has come to rest. Silence is not enough: a controller may be backing off, or starved."""

import time
from collections.abc import Hashable

from pytest_opregress.checks.findings import Outlook
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.workloads import Workload, select
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.kube.objects import dig, uid_of
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.scenario.references import Selection

_EVERYTHING = Selection.parse("all")


class Settling:
    """At rest means: no workload is on its way anywhere, nothing has changed for a while, no operator is
    computing, a probe has since passed through the controllers, and a look after that shows the same.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.forget()

    def forget(self) -> None:
        self._state: Hashable = None
        self._since = 0.0
        self.has_probed = False

    def is_at_rest(self, view: LiveView, observation: Hashable, quiet_seconds: float) -> bool:
        workloads = select(view, _EVERYTHING, None)
        outlooks = {f.outlook for w in workloads for f in judge_workload(view, w, ("Running", "Succeeded"))}
        if Outlook.PENDING in outlooks or any(map(_is_losing_pods, workloads)):
            self.forget()
            return False
        if (state := (observation, frozenset(map(_fingerprint, workloads)))) != self._state:
            self.forget()
            self._state, self._since = state, time.monotonic()
        if Outlook.RETRIED in outlooks:
            quiet_seconds = max(quiet_seconds, self._cluster.scheduler_backoff)
        if self.has_probed:
            return True
        is_computing = self._is_an_operator_computing()
        if time.monotonic() - self._since >= quiet_seconds and not is_computing:
            self._cluster.probes.controllers()
            self.has_probed = True
        return False

    def _is_an_operator_computing(self) -> bool:
        containers = [item for pod in self._cluster.kubelet.pods() if pod.is_live for item in pod.containers]
        samples = [item.process.is_busy() for item in containers if item.process and "running" in item.state]
        return any(samples)


def _is_losing_pods(workload: Workload) -> bool:
    return not _is_churning(workload) and any(not dig(pod, "metadata", "finalizers") for pod in workload.leaving)


def _is_churning(workload: Workload) -> bool:
    """A controller replaces failed pods without end."""
    return any(dig(pod, "status", "phase") == "Failed" for pod in workload.pods)


def _fingerprint(workload: Workload) -> Hashable:
    pods = [] if _is_churning(workload) else workload.pods
    places = frozenset((uid_of(pod), pod["spec"].get("nodeName"), dig(pod, "status", "phase")) for pod in pods)
    return uid_of(workload.object), dig(workload.object, "metadata", "generation"), places
