"""Node objects with no machine behind them."""

from collections.abc import Collection, Sequence

from pytest_opregress.cluster.topology import GROUP_ANNOTATION, PlannedNode
from pytest_opregress.kube.node_conditions import CONDITIONS, NO_NETWORK, PRESSURES, UNREACHABLE
from pytest_opregress.kube.objects import Object, timestamp
from pytest_opregress.programs.versions import Version

LEASE_NAMESPACE = "kube-node-lease"


def status_conditions(taint_keys: Collection[str], present: Sequence[Object] = ()) -> list[Object]:
    """The conditions that these taints stand for. Those of other types, which someone else has added, are kept."""
    by_type = {item["type"]: item for item in present}
    statuses = {**dict.fromkeys(PRESSURES.values(), "False"), "Ready": "True"}
    if UNREACHABLE in taint_keys:
        statuses = dict.fromkeys(statuses, "Unknown")
    if (network := CONDITIONS[NO_NETWORK][0]) in by_type:
        statuses[network] = "False"
    statuses |= dict(CONDITIONS[key] for key in sorted(taint_keys) if key in CONDITIONS)
    now = timestamp()
    for kind, status in statuses.items():
        if by_type.get(kind, {}).get("status") != status:
            times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
            by_type[kind] = {"type": kind, "status": status, **_why(kind, status), **times}
    return list(by_type.values())


def _why(kind: str, status: str) -> dict[str, str]:
    if status == "Unknown":
        return {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
    if kind == "Ready":
        return {"reason": "KubeletReady" if status == "True" else "KubeletNotReady"}
    return {}


def node_object(node: PlannedNode, taint_keys: Collection[str], version: Version, kubelet_port: int | None) -> Object:
    """All but its spec."""
    return {
        "metadata": {
            "name": node.name,
            "labels": node.labels,
            "annotations": {GROUP_ANNOTATION: node.group.name},
        },
        "status": {
            "capacity": node.capacity,
            "allocatable": node.capacity,
            "conditions": status_conditions(taint_keys),
            # With an InternalIP, kind's network plugin would try to route to the node.
            "addresses": [{"type": "InternalIP" if kubelet_port else "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port or 0}},
            "nodeInfo": {
                "operatingSystem": node.group.os,
                "architecture": node.arch,
                "kubeletVersion": f"v{version.known_or_first_release}",
                "containerRuntimeVersion": "simulated://1",
            },
        },
    }
