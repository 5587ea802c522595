"""The nodes that a `cluster` block asks for, with their platform's labels and taints."""

from dataclasses import dataclass

from pytest_opregress.cluster.platform import Platform
from pytest_opregress.kube.labels import HOSTNAME_LABEL, Taint
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup

GROUP_ANNOTATION = "opregress.test/group"
DEFAULT_ARCH = "amd64"
DEFAULT_CAPACITY = {"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi"}


@dataclass(frozen=True)
class PlannedNode:
    """A node as the test asks for it. The backend makes it real or simulates it."""

    name: str
    group: NodeGroup
    arch: str
    labels: dict[str, str]
    taints: list[Taint]

    @property
    def capacity(self) -> dict[str, str]:
        return DEFAULT_CAPACITY | self.group.capacity


def plan_nodes(spec: ClusterSpec, platform: Platform, native_arch: str = DEFAULT_ARCH) -> list[PlannedNode]:
    return [node for group in spec.nodes for node in plan_group(group, platform, native_arch)]


def plan_group(group: NodeGroup, platform: Platform, native_arch: str = DEFAULT_ARCH) -> list[PlannedNode]:
    return [_plan_node(name, group, platform, group.arch or native_arch) for name in group.node_names]


def _plan_node(name: str, group: NodeGroup, platform: Platform, arch: str) -> PlannedNode:
    roles, taints = platform.node_defaults(group)
    labels = {
        HOSTNAME_LABEL: name,
        "kubernetes.io/os": group.os,
        "kubernetes.io/arch": arch,
        # The node lifecycle controller makes these follow the two above.
        "beta.kubernetes.io/os": group.labels.get("kubernetes.io/os") or group.os,
        "beta.kubernetes.io/arch": group.labels.get("kubernetes.io/arch") or arch,
        **roles,
        **group.labels,
    }
    kept = {key: value for key, value in labels.items() if value is not None}
    return PlannedNode(name, group, arch, kept, taints if group.taints is None else group.taints)
