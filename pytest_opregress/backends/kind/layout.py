"""Which nodes kind can make for real, and its configuration for them."""

import json
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.cluster.features import Features
from pytest_opregress.cluster.forecast import DisruptedGroup
from pytest_opregress.kube.node_conditions import CORDONED, conditions_named
from pytest_opregress.scenario.cluster import NodeGroup

MOST_REAL_IN_GROUP = 10
ADMISSION_FOLDER = "/etc/opregress"
AUDIT_FOLDER = "/var/log/opregress"
SOCKET_FOLDER = "/etc/opregress-socket"
SPARE_CONTROL_PLANE = "opregress-control-plane"
# The node lifecycle controller is as quick as on embedded, and evicts however many nodes are down.
CONTROLLER_FLAGS = {
    "node-monitor-period": "1s",
    "node-eviction-rate": "100000",
    "secondary-node-eviction-rate": "100000",
    "large-cluster-size-threshold": "0",
}


def why_simulated(group: NodeGroup, native_arch: str) -> str | None:
    if group.os != "linux":
        return f"kind has no {group.os} nodes"
    if group.arch not in (None, native_arch):
        return f"the engine is {native_arch}, not {group.arch}"
    if group.capacity:
        return "kind cannot set a node's capacity"
    if any(key.endswith(("kubernetes.io/os", "kubernetes.io/arch")) for key in group.labels):
        return "a real kubelet resets its os and arch labels"
    if group.count > MOST_REAL_IN_GROUP:
        return f"it has more than {MOST_REAL_IN_GROUP} nodes"
    if conditions := conditions_named(group.taints or ()) - {CORDONED}:
        return f"a real kubelet would clear the condition of {min(conditions)}"
    if isinstance(group, DisruptedGroup):
        return f"a step {group.disruption}"
    return "it sets `simulated`" if group.simulated else None


def real_names(machines: Sequence[NodeGroup], native_arch: str) -> list[str]:
    """The names of the real nodes. The first hosts the control plane, and is a spare node if none has that role."""
    real = {name: group for group in machines if not why_simulated(group, native_arch) for name in group.node_names}
    first = next((name for name, group in real.items() if group.role == "control-plane"), SPARE_CONTROL_PLANE)
    return [first, *(name for name in real if name != first)]


def kind_config(
    names: Sequence[str], server_flags: dict[str, str], features: Features, socket_folder: Path | None
) -> str:
    """Labels and taints are set through the API afterwards, so that shapes that differ in them share a cluster.

    Only `socket_folder` is mounted from this machine, since an engine in a VM or a container would show it as empty.
    """

    def named(kind: str, name: str) -> str:
        return json.dumps({"kind": kind, "nodeRegistration": {"name": name}})

    def volume(name: str, path: str) -> dict[str, str]:
        # With this type, the kubelet holds the API server back until the folder has been copied into the node.
        return {"name": f"opregress-{name}", "hostPath": path, "mountPath": path, "pathType": "Directory"}

    volumes = [volume("admission", ADMISSION_FOLDER), volume("audit", AUDIT_FOLDER)]
    mounts = []
    if socket_folder:
        volumes.append(volume("socket", SOCKET_FOLDER))
        mounts.append({"hostPath": str(socket_folder), "containerPath": SOCKET_FOLDER, "readOnly": True})
    server = {
        "kind": "ClusterConfiguration",
        "apiServer": {"extraArgs": server_flags, "extraVolumes": volumes},
        "controllerManager": {"extraArgs": CONTROLLER_FLAGS},
        "networking": {"dnsDomain": features.dns_domain},
    }
    control_plane = {
        "role": "control-plane",
        "extraMounts": mounts,
        "kubeadmConfigPatches": [named("InitConfiguration", names[0]), json.dumps(server)],
    }
    # Further control-plane nodes join as workers: a second API server would need a load balancer's image.
    workers = [{"role": "worker", "kubeadmConfigPatches": [named("JoinConfiguration", name)]} for name in names[1:]]
    return json.dumps(
        {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "networking": {"apiServerAddress": "127.0.0.1"},
            "featureGates": dict(features.gates),
            "nodes": [control_plane, *workers],
        }
    )
