"""Gets kind's own pods running under admission settings that were not written with them in mind."""

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    UPSTREAM_SELECTOR,
    Object,
    controller_of,
    dig,
    is_true,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    REPLICA_SETS,
)
from pytest_opregress.kube.round_trips import RoundTrips

SYSTEM_SECONDS = 240
_CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-cluster-critical", "system-node-critical"],
}
_QUOTA: Object = {
    "metadata": {"name": "opregress-system-pods", "namespace": "kube-system"},
    "spec": {"hard": {"pods": "1000"}, "scopeSelector": {"matchExpressions": [_CRITICAL]}},
}


def start_system_pods(api: Api, round_trips: RoundTrips, plugins: set[str]) -> None:
    """The allowances are taken back afterwards, so that a test meets the same rules as on `embedded`."""
    namespaces = [item for item in api.items(NAMESPACES) if name_of(item) in COMPONENT_NAMESPACES]

    def annotate(selector: str | None) -> None:
        if "PodNodeSelector" in plugins:
            for namespace in namespaces:
                api.patch(NAMESPACES, namespace, {"metadata": {"annotations": {UPSTREAM_SELECTOR: selector}}})
            round_trips.await_admission()

    annotate("")
    if "ResourceQuota" in plugins:
        api.create(QUOTAS, _QUOTA)
        round_trips.require(lambda: dig(api.get(QUOTAS, "kube-system", name_of(_QUOTA)), "status", "used"), "a quota")
    if plugins & {"PodNodeSelector", "ResourceQuota"}:
        _retry_system_pods(api)
    round_trips.require(lambda: is_up(api), "kind's nodes and system pods", SYSTEM_SECONDS)
    annotate(None)
    api.delete(QUOTAS, _QUOTA)


def _retry_system_pods(api: Api) -> None:
    for pod in api.items(PODS):
        if not pod["spec"].get("nodeName") and controller_of(pod):
            api.delete(PODS, pod)
    for resource in (DAEMON_SETS, REPLICA_SETS):
        for controller in api.items(resource):
            # A change makes its controller try again at once, instead of when its back-off ends.
            api.patch(resource, controller, {"metadata": {"annotations": {"opregress.test/retry": "now"}}})


def is_up(api: Api) -> bool:
    nodes = api.items(NODES)
    taints = [taint["key"] for node in nodes for taint in maps(node, "spec", "taints")]
    return (
        all(is_true(node, "Ready") for node in nodes)
        and not any(key.startswith("node.kubernetes.io/") for key in taints)
        and all(dig(item, "status", "numberReady") == len(nodes) for item in api.items(DAEMON_SETS))
        and all(dig(item, "status", "readyReplicas") for item in api.items(DEPLOYMENTS))
    )
