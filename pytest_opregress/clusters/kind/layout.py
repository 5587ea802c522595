"""Which nodes kind can make for real, and its configuration for them."""

import json
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.scenario.shape import NodeGroup
from pytest_opregress.scenario.topology import PlannedNode
from pytest_opregress.tools.versions import Version

MOST_REAL_IN_GROUP = 10
ADMISSION_FOLDER = "/etc/opregress"
SPARE_CONTROL_PLANE = "opregress-control-plane"
# The newest patch release that the kind project has published an image for, up to kind 0.31.
_OFFICIAL_PATCHES = {20: 15, 21: 14, 22: 17, 23: 17, 24: 17, 25: 16, 26: 15, 27: 16, 28: 15, 29: 14}
_OFFICIAL_PATCHES |= {30: 13, 31: 14, 32: 11, 33: 7, 34: 3}


def official_image(version: Version) -> str:
    patch = _OFFICIAL_PATCHES[version.minor] if version.patch is None else version.patch
    return f"kindest/node:v1.{version.minor}.{patch}"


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
    return None


def real_names(planned: Sequence[PlannedNode], native_arch: str) -> list[str]:
    """The first hosts the control plane. If the shape has no real node for that, it is a spare one."""
    real = [node for node in planned if not why_simulated(node.group, native_arch)]
    first = next((node.name for node in real if node.group.role == "control-plane"), SPARE_CONTROL_PLANE)
    return [first, *(node.name for node in real if node.name != first)]


def kind_config(names: Sequence[str], admission_folder: Path, server_flags: dict[str, str]) -> str:
    """Labels and taints are set through the API afterwards, so that shapes that differ in them share a cluster."""

    def named(kind: str, name: str) -> str:
        return json.dumps({"kind": kind, "nodeRegistration": {"name": name}})

    volume = {
        "name": "opregress",
        "hostPath": ADMISSION_FOLDER,
        "mountPath": ADMISSION_FOLDER,
        "readOnly": True,
    }
    server = {
        "kind": "ClusterConfiguration",
        "apiServer": {"extraArgs": server_flags, "extraVolumes": [volume]},
    }
    control_plane = {
        "role": "control-plane",
        "extraMounts": [{"hostPath": str(admission_folder), "containerPath": ADMISSION_FOLDER, "readOnly": True}],
        "kubeadmConfigPatches": [named("InitConfiguration", names[0]), json.dumps(server)],
    }
    # Further control-plane nodes join as workers: a second API server would need a load balancer's image.
    workers = [{"role": "worker", "kubeadmConfigPatches": [named("JoinConfiguration", name)]} for name in names[1:]]
    return json.dumps(
        {
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "kind": "Cluster",
            "networking": {"apiServerAddress": "127.0.0.1"},
            "nodes": [control_plane, *workers],
        }
    )
