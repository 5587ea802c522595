"""What a scenario's steps will do to its nodes, as far as that can be told before it runs."""

from collections.abc import Collection
from dataclasses import replace

from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import PlannedNode, plan_group, plan_nodes
from pytest_opregress.kube.node_conditions import BETA_LABELS
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup
from pytest_opregress.scenario.references import NodeSet
from pytest_opregress.scenario.steps import ChangeNodes, Step


class DisruptedGroup(NodeGroup):
    """A group to which a step does what cannot be done to a real node."""

    disruption: str


class Forecast:
    """The nodes, from one `nodes` step to the next. It knows nothing of what a patch, command or operator does."""

    def __init__(self, cluster: ClusterSpec, platform: Platform) -> None:
        self._platform = platform
        self.nodes = plan_nodes(cluster, platform)
        self.groups = [group.name for group in cluster.nodes]

    def select(self, wanted: NodeSet) -> list[PlannedNode]:
        return [node for node in self.nodes if wanted.includes(node.group.name, node.labels, self.groups)]

    def follow(self, step: ChangeNodes) -> None:
        if step.add:
            self.nodes += plan_group(step.add, self._platform)
            self.groups = list(dict.fromkeys([*self.groups, step.add.name]))
        elif step.select and (step.remove or step.labels):
            chosen = {node.name for node in self.select(step.select)}
            if step.remove:
                before = {node.group.name for node in self.nodes}
                self.nodes = [node for node in self.nodes if node.name not in chosen]
                emptied = before - {node.group.name for node in self.nodes}
                self.groups = [name for name in self.groups if name not in emptied]
            else:
                self.nodes = [_relabelled(node, step) if node.name in chosen else node for node in self.nodes]


def _relabelled(node: PlannedNode, step: ChangeNodes) -> PlannedNode:
    copied = {beta: value for beta, stable in BETA_LABELS.items() if (value := step.labels.get(stable))}
    labels = node.labels | copied | step.labels
    return replace(node, labels={key: value for key, value in labels.items() if value is not None})


def foresee(cluster: ClusterSpec, platform: Platform, steps: Collection[Step]) -> ClusterSpec:
    """The cluster, with each group that a step disrupts marked as a `DisruptedGroup`."""
    changes = [step.nodes for step in steps if step.nodes]
    if not any(change.disruption for change in changes):
        return cluster
    forecast = Forecast(cluster, platform)
    disruptions: dict[str, str] = {}
    for change in changes:
        if change.select and change.disruption:
            disruptions = {node.group.name: change.disruption for node in forecast.select(change.select)} | disruptions
        forecast.follow(change)
    groups = [
        DisruptedGroup.model_construct(**dict(group), disruption=disruptions[group.name])
        if group.name in disruptions
        else group
        for group in cluster.nodes
    ]
    return cluster.model_copy(update={"nodes": groups})
