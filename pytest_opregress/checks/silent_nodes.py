"""Explains the findings that come from a node that does not answer."""

from dataclasses import replace

from pytest_opregress.checks.nodes import node_title
from pytest_opregress.checks.view import View
from pytest_opregress.kube.node_conditions import OUT_OF_SERVICE, are_all_down, has_derived_taints, is_silent, taints_of
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    is_observed,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.placement import seconds_until_eviction
from pytest_opregress.kube.resources import NODES, PODS
from pytest_opregress.results.findings import Finding, FindingState


def silent_node_of(view: View, pod: Object) -> Object | None:
    node = view.node(name) if (name := pod["spec"].get("nodeName")) else None
    return node if node and is_silent(node) else None


def is_stranded(view: View, pod: Object) -> bool:
    """Whether the pod is being deleted on a silent node, so that only the node's return will end that."""
    node = silent_node_of(view, pod) if is_terminating(pod) else None
    return node is not None and not any(taint.key == OUT_OF_SERVICE for taint in taints_of(node))


def blame_silent_nodes(view: View, findings: list[Finding]) -> list[Finding]:
    """Names the silent node in each pending finding that it holds up. Waiting does not help such a pod."""
    return [_blame(view, item) if item.state.is_pending and item.objects else item for item in findings]


def _blame(view: View, finding: Finding) -> Finding:
    last = finding.objects[-1]
    if last.get("kind") == "StatefulSet":  # A StatefulSet cannot replace a pod that still has the name.
        own = [pod for pod in view.items(PODS, namespace_of(last)) if controller_of(pod).get("uid") == uid_of(last)]
        held = [pod for pod in own if is_stranded(view, pod)]
        lines = [f"pod {name_of(pod)} stays Terminating: {pod['spec']['nodeName']} does not answer" for pod in held]
        state = FindingState.STEADY if held and is_observed(last) else finding.state
        return replace(finding, details=(*finding.details, *lines), state=state)
    node = silent_node_of(view, last) if last.get("kind") == "Pod" else None
    if node is None or (is_terminating(last) and not is_stranded(view, last)):
        return finding
    # A controller manager that has just restarted takes the NoExecute taint off for a moment.
    is_settled = has_derived_taints(node, evicts=True) or are_all_down(view.items(NODES))
    return replace(
        finding,
        details=(*finding.details, f"its node {node_title(node)} does not answer{_eviction_remark(last, node)}"),
        state=FindingState.STEADY if is_settled else FindingState.PENDING,
    )


def _eviction_remark(pod: Object, node: Object) -> str:
    if is_terminating(pod):
        return ", so it stays Terminating"
    seconds = seconds_until_eviction(pod["spec"], node)
    return ", and nothing evicts the pod" if seconds is None else f", which the pod tolerates for {seconds}s"
