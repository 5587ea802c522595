"""The nodes that a `cluster` block asks for, with their profile's labels and taints."""

from dataclasses import dataclass

from pytest_opregress.scenario.labels import Taint
from pytest_opregress.scenario.shape import ClusterSpec, NodeGroup

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
MASTER = "node-role.kubernetes.io/master"
WORKER = "node-role.kubernetes.io/worker"
GROUP_ANNOTATION = "opregress.test/group"
DEFAULT_ARCH = "amd64"
DEFAULT_CAPACITY = {"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi"}


@dataclass(frozen=True)
class PlannedNode:
    name: str
    group: NodeGroup
    arch: str
    labels: dict[str, str]
    taints: list[Taint]

    @property
    def capacity(self) -> dict[str, str]:
        return DEFAULT_CAPACITY | self.group.capacity


def plan_nodes(spec: ClusterSpec, native_arch: str = DEFAULT_ARCH) -> list[PlannedNode]:
    return [
        _plan_node(f"{group.name}-{number}", group, spec.profile, group.arch or native_arch)
        for group in spec.nodes
        for number in range(group.count)
    ]


def _plan_node(name: str, group: NodeGroup, profile: str, arch: str) -> PlannedNode:
    roles, taints = _profile_defaults(group, profile)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": group.os,
        "kubernetes.io/arch": arch,
        "beta.kubernetes.io/os": group.os,
        "beta.kubernetes.io/arch": arch,
        **dict.fromkeys(roles, ""),
        **group.labels,
    }
    kept = {key: value for key, value in labels.items() if value is not None}
    return PlannedNode(name, group, arch, kept, taints if group.taints is None else group.taints)


def _profile_defaults(group: NodeGroup, profile: str) -> tuple[list[str], list[Taint]]:
    if group.role == "control-plane":
        roles = [MASTER, CONTROL_PLANE] if profile == "openshift" else [CONTROL_PLANE]
        return roles, [Taint(roles[0], "", "NoSchedule")]
    if profile == "openshift":
        return [WORKER], [Taint("os", "Windows", "NoSchedule")] if group.os == "windows" else []
    return [], []
