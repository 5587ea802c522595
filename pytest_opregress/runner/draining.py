"""The `drain` step."""

from collections.abc import Iterator

from pytest_opregress.checks.findings import Finding, Outlook
from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.pods import require_nodes
from pytest_opregress.checks.workloads import select
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.kube.api import ApiError
from pytest_opregress.kube.objects import (
    Object,
    condition,
    controller_of,
    dig,
    is_observed,
    is_terminating,
    is_true,
    labels_of,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import NODES, PODS
from pytest_opregress.runner.live_view import LiveView
from pytest_opregress.runner.waiting import Goal, Waiter
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.labels import Selector
from pytest_opregress.scenario.references import NodeSet, Selection


def drain(cluster: Cluster, waiter: Waiter, wanted: NodeSet, timeout: float) -> None:
    for node in require_nodes(LiveView(cluster), wanted):
        cluster.api.patch(NODES, node, {"spec": {"unschedulable": True}})
        try:
            cluster.probes.controllers()  # or a replacement could land on this very node
            waiter.wait(Goal(f"{name_of(node)} to drain", _Drain(cluster, node).evict, timeout))
        finally:
            cluster.api.patch(NODES, node, {"spec": {"unschedulable": dig(node, "spec", "unschedulable")}})


class _Drain:
    def __init__(self, cluster: Cluster, node: Object) -> None:
        self._cluster, self._node = cluster, node
        self._targets: set[str] | None = None

    def evict(self, view: LiveView) -> list[Finding]:
        """Try each pod that is left once, and report those that are still there."""
        here = [pod for pod in view.items(PODS) if pod["spec"].get("nodeName") == name_of(self._node)]
        if self._targets is None:  # as with kubectl, a pod that tolerates the cordon and comes later may stay
            self._targets = {uid_of(pod) for pod in here if controller_of(pod).get("kind") not in ("DaemonSet", "Node")}
        return [finding for pod in here if uid_of(pod) in self._targets for finding in self._evict_pod(view, pod)]

    def _evict_pod(self, view: LiveView, pod: Object) -> Iterator[Finding]:
        subject = f"pod {name_of(pod)} on {node_title(self._node)}"
        budgets = _budgets_of(view, pod)
        if is_terminating(pod):
            yield Finding(Cause.MISMATCH, subject, "it was evicted, but has not gone", outlook=Outlook.PENDING)
        elif not all(_is_current(view, budget) for budget in budgets):
            # A stale status could let through an eviction that the budget forbids.
            yield Finding(Cause.MISMATCH, subject, "its budget's status is not current", outlook=Outlook.PENDING)
        elif message := self._refusal(pod):
            owners = select(view, Selection(name_of(pod), "Pod", name_of(pod)), namespace_of(pod))
            workload = owners[0].title if owners else title_of(pod)
            yield Finding(
                Cause.DRAIN_BLOCKED,
                f"pod {name_of(pod)} ({workload}) on {node_title(self._node)}",
                message,
                tuple(map(_describe, budgets)),
                "run more replicas than the PodDisruptionBudget needs, or give it maxUnavailable: 1",
                workload,
                gist=frozenset(map(name_of, budgets)),
                brief=f"eviction is refused by {', '.join(map(title_of, budgets)) or 'the server'}",
                objects=(pod, *budgets),
            )
        else:
            yield Finding(Cause.MISMATCH, subject, "it is being evicted", outlook=Outlook.PENDING)

    def _refusal(self, pod: Object) -> str | None:
        eviction = {
            "apiVersion": "policy/v1" if self._cluster.version.minor >= 22 else "policy/v1beta1",
            "kind": "Eviction",
            "metadata": {"name": name_of(pod), "namespace": namespace_of(pod)},
            "deleteOptions": {"preconditions": {"uid": uid_of(pod)}},
        }
        try:
            self._cluster.api.send("POST", PODS.path(namespace_of(pod), name_of(pod), "eviction"), eviction)
        except ApiError as error:
            if not error.is_refusal:
                raise
            return None if error.status in (404, 409) else " ".join([error.message, *error.details])
        return None


def _budgets_of(view: LiveView, pod: Object) -> list[Object]:
    resource = view.resolve("poddisruptionbudget")
    return [budget for budget in view.items(resource, namespace_of(pod)) if _covers(budget, pod)] if resource else []


def _covers(budget: Object, pod: Object) -> bool:
    selector = dig(budget, "spec", "selector")
    selects_nothing = selector is None or (not selector and budget["apiVersion"] == "policy/v1beta1")
    return not selects_nothing and Selector.from_api(selector).matches(labels_of(pod))


def _is_current(view: LiveView, budget: Object) -> bool:
    status = budget.get("status") or {}
    if condition(budget, "DisruptionAllowed").get("reason") == "SyncFailed":
        return True  # the controller cannot count its pods, and has said so by allowing nothing
    disrupted = status.get("disruptedPods") or {}
    pods = [pod for pod in view.items(PODS, namespace_of(budget)) if _covers(budget, pod)]
    healthy = sum(is_true(pod, "Ready") and not is_terminating(pod) and name_of(pod) not in disrupted for pod in pods)
    return is_observed(budget) and status.get("currentHealthy") == healthy


def _describe(budget: Object) -> str:
    rule = ", ".join(
        f"{key}: {budget['spec'][key]}" for key in ("minAvailable", "maxUnavailable") if key in budget["spec"]
    )
    return f"{title_of(budget)} ({rule}) has {dig(budget, 'status', 'currentHealthy')} healthy pods"
