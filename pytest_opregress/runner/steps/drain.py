"""The `drain` step."""

import re
from collections.abc import Iterator
from functools import partial

from pytest_opregress.checks.deletion import what_holds
from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.pods import require_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import workloads_of
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Conflict, NotFound, Refused
from pytest_opregress.kube.labels import Selector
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
from pytest_opregress.live.context import StepContext
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, FindingState
from pytest_opregress.scenario.references import NodeSet
from pytest_opregress.verdict.policy import Goal

_BY_A_BUDGET = re.compile("disruption budget|PodDisruptionBudget")  # A webhook can refuse an eviction too.


def perform(context: StepContext, wanted: NodeSet) -> None:
    """The drain goes on past a blocked node, or chance would decide which of several blockers is named."""
    client, cluster = context.client, context.cluster
    blocked: list[Finding] = []
    for node in require_nodes(context.view(), wanted):
        cluster.patch(NODES, node, {"spec": {"unschedulable": True}})
        try:
            client.round_trips.await_controllers()  # Until the scheduler sees the cordon, a pod could land here again.
            evict = _Drain(client, node, cluster.is_shared).evict
            context.wait(Goal(f"{name_of(node)} to drain", evict, context.timeout))
        except ExpectationFailed as failure:
            blocked += failure.findings
            if failure.cause is not Cause.DRAIN_BLOCKED:
                break
        finally:
            cluster.patch(NODES, node, {"spec": {"unschedulable": dig(node, "spec", "unschedulable")}})
    if blocked:
        raise ExpectationFailed(blocked)


class _Drain:
    """The evictions from one node."""

    def __init__(self, client: KubeClient, node: Object, spares_others: bool) -> None:
        self._client, self._node, self._spares_others = client, node, spares_others
        self._targets: set[str] | None = None

    def evict(self, view: View) -> list[Finding]:
        """Try each pod that is left once, and report those that are still there."""
        pods = view.own_pods() if self._spares_others else view.items(PODS)
        here = [pod for pod in pods if pod["spec"].get("nodeName") == name_of(self._node)]
        if self._targets is None:  # As with kubectl, a pod that tolerates the cordon and comes later may stay.
            self._targets = {uid_of(pod) for pod in here if controller_of(pod).get("kind") not in ("DaemonSet", "Node")}
        return [finding for pod in here if uid_of(pod) in self._targets for finding in self._evict_pod(view, pod)]

    def _evict_pod(self, view: View, pod: Object) -> Iterator[Finding]:
        subject = f"pod {name_of(pod)} on {node_title(self._node)}"
        budgets = _budgets_of(view, pod)
        pending = partial(Finding, Cause.MISMATCH, subject, state=FindingState.PENDING)
        if is_terminating(pod):
            yield pending(f"it was evicted, but has not gone{what_holds(view, pod)}", objects=(pod,))
        elif not all(_is_current(view, budget) for budget in budgets):
            # A stale status could let through an eviction that the budget forbids.
            yield pending("its budget's status is not current", objects=(pod,))
        elif message := self._refusal(pod):
            owners = workloads_of(view, pod)
            workload = owners[0].title if owners else title_of(pod)
            yield Finding(
                Cause.DRAIN_BLOCKED,
                f"pod {name_of(pod)} ({workload}) on {node_title(self._node)}",
                message,
                tuple(map(_describe, budgets)),
                _remedy(budgets) if _BY_A_BUDGET.search(message) else "",
                workload,
                signature=frozenset(map(name_of, budgets)),
                brief=f"eviction is refused by {', '.join(map(title_of, budgets)) or 'the server'}",
                objects=(pod, *budgets),
            )
        else:
            yield pending("it is being evicted")

    def _refusal(self, pod: Object) -> str | None:
        eviction = {
            "apiVersion": "policy/v1" if self._client.version.minor >= 22 else "policy/v1beta1",
            "kind": "Eviction",
            "metadata": {"name": name_of(pod), "namespace": namespace_of(pod)},
            "deleteOptions": {"preconditions": {"uid": uid_of(pod)}},
        }
        try:
            self._client.api.send("POST", PODS.path(namespace_of(pod), name_of(pod), "eviction"), eviction)
        except (NotFound, Conflict):
            return None
        except Refused as error:
            return " ".join([error.message, *error.details])
        return None


def _budgets_of(view: View, pod: Object) -> list[Object]:
    resource = view.resolve("poddisruptionbudget")
    return [budget for budget in view.items(resource, namespace_of(pod)) if _covers(budget, pod)] if resource else []


def _covers(budget: Object, pod: Object) -> bool:
    selector = dig(budget, "spec", "selector")
    selects_nothing = selector is None or (not selector and budget["apiVersion"] == "policy/v1beta1")
    return not selects_nothing and Selector.from_api(selector).matches(labels_of(pod))


def _is_current(view: View, budget: Object) -> bool:
    status = budget.get("status") or {}
    if condition(budget, "DisruptionAllowed").get("reason") == "SyncFailed":
        return True  # The controller cannot count its pods, and so allows nothing.
    disrupted = status.get("disruptedPods") or {}
    pods = [pod for pod in view.items(PODS, namespace_of(budget)) if _covers(budget, pod)]
    healthy = sum(is_true(pod, "Ready") and not is_terminating(pod) and name_of(pod) not in disrupted for pod in pods)
    return is_observed(budget) and status.get("currentHealthy") == healthy


def _remedy(budgets: list[Object]) -> str:
    if len(budgets) != 1:
        return "let only one PodDisruptionBudget select the pod" if budgets else ""
    if dig(budgets[0], "spec", "maxUnavailable") in (0, "0%"):
        return "give the PodDisruptionBudget maxUnavailable: 1"
    if dig(budgets[0], "spec", "maxUnavailable") is not None:
        return "let the PodDisruptionBudget select only pods that get Ready, of a Deployment or StatefulSet"
    status = budgets[0].get("status") or {}
    if status.get("expectedPods", 0) > status.get("desiredHealthy", 0):
        return "it has replicas to spare, but too few are Ready: see why the others are not"
    return "run more replicas than the PodDisruptionBudget needs, or give it maxUnavailable: 1"


def _describe(budget: Object) -> str:
    rule = ", ".join(
        f"{key}: {budget['spec'][key]}" for key in ("minAvailable", "maxUnavailable") if key in budget["spec"]
    )
    return f"{title_of(budget)} ({rule}) has {dig(budget, 'status', 'currentHealthy')} healthy pods"
