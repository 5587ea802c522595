"""Advice for pods that keep each other off a node."""

from dataclasses import replace

from pytest_opregress.checks.nodes import visible_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import containers_of, dig, labels_of, maps
from pytest_opregress.kube.placement import would_take
from pytest_opregress.results.findings import Finding

# By the words of the scheduler's message.
_REMEDIES = {"anti-affinity": "make the pod anti-affinity preferred", "free ports": "drop the host port"}


def explain_crowding(view: View, workload: Workload, finding: Finding) -> Finding:
    """A rollout's strategy is the remedy only where the replicas fit, and it is the surge that does not."""
    reason = next((words for words in _REMEDIES if words in finding.gist), None)
    if not reason or not (nodes := visible_nodes(view)):
        return finding
    spec, remedy = workload.placement(view), _REMEDIES[reason]
    fitting = sum(would_take(spec, node) for node in nodes)
    if workload.kind != "DaemonSet" and workload.wanted > fitting and _takes_a_whole_node(workload, reason):
        brief = f"its {workload.wanted} replicas need {workload.wanted} nodes ({reason}), and have {fitting}"
        return replace(
            finding, message=f"{finding.message}\n{brief}", brief=brief, hint=f"{remedy}, or run fewer replicas"
        )
    strategy = dig(workload.object, "spec", "strategy") or {}
    surges = strategy.get("type") == "RollingUpdate" and dig(strategy, "rollingUpdate", "maxSurge") not in (0, "0%")
    return replace(finding, hint=finding.hint if surges else remedy)


def _takes_a_whole_node(workload: Workload, reason: str) -> bool:
    pod = workload.template
    if reason == "free ports":
        ports = [port for container in containers_of(pod) for port in maps(container, "ports")]
        return any(port.get("hostPort") or dig(pod, "spec", "hostNetwork") for port in ports)
    terms = maps(pod, "spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return any(
        "labelSelector" in term and Selector.from_api(term["labelSelector"]).matches(labels_of(pod)) for term in terms
    )
