"""What a scenario's steps will do to its nodes, and the mistakes that this shows before it runs."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches

from pytest_opregress import leaves
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import PlannedNode, plan_group, plan_nodes
from pytest_opregress.errors import Problem
from pytest_opregress.kube.node_conditions import BETA_LABELS, overwritten_labels
from pytest_opregress.scenario.cluster import MOST_NODES, ClusterSpec, NodeGroup
from pytest_opregress.scenario.documents import Location
from pytest_opregress.scenario.model import Variant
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
    """Return the cluster, with each group that a step disrupts marked as a `DisruptedGroup`."""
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


def _node_sets(step: Step) -> Iterator[tuple[tuple[str, ...], NodeSet]]:
    if step.drain:
        yield ("drain",), step.drain
    if step.nodes and step.nodes.select:
        yield ("nodes", "select"), step.nodes.select
    if expect := step.expect:
        for key, nodes in (("nodes", expect.nodes), ("everyNode", expect.every_node), ("onlyIfOn", expect.only_if_on)):
            if nodes:
                yield ("expect", key), nodes


def check_node_sets(variant: Variant, faulty: list[Location]) -> Iterator[Problem]:
    """Yield mistakes about nodes, except where the nodes may depend on the `faulty` parts, which the variant lacks."""
    if any(get_close_matches(str(place[0]), ["cluster", "images", "vars"]) for place in faulty if place):
        return
    content = variant.content
    forecast = Forecast(content.cluster, leaves.platforms()[content.cluster.profile])
    for number, group in enumerate(content.cluster.nodes):
        for message in _label_mistakes(forecast, group.name, group.labels):
            yield variant.problem(("cluster", "nodes", number, "labels"), message)
    # From a faulty `nodes` step on, it is not known which groups there are.
    unknown_from = min((int(p[1]) for p in faulty if p[:1] == ("steps",) and p[2:3] == ("nodes",)), default=math.inf)
    has_operator = any(image.has_program or image.build or image.use for image in content.images.values())
    relabelled = may_have_left = False
    for index, step in enumerate(content.steps):
        if variant.step_numbers[index] > unknown_from:
            return
        mistakes: list[tuple[tuple[str, ...], str]] = []
        for below, nodes in _node_sets(step):
            looks_like_group = all(re.fullmatch(r"[-a-z0-9]+", word) for word in nodes.words)
            may_match_later = relabelled or (has_operator and not looks_like_group)
            if nodes.unknown_groups(forecast.groups) or not (may_match_later or forecast.select(nodes)):
                mistakes.append((below, nodes.explain_empty(forecast.groups)))
        if change := step.nodes:
            if change.add and not may_have_left:
                mistakes += [(("nodes", "add"), message) for message in _joining_mistakes(forecast, change.add)]
            may_have_left |= change.remove and (relabelled or has_operator) and not _names_groups(forecast, change)
            forecast.follow(change)
            if change.add:
                labels = _label_mistakes(forecast, change.add.name, change.add.labels)
                mistakes += [(("nodes", "add", "labels"), message) for message in labels]
        yield from (variant.problem(variant.step_at(index, *below), text) for below, text in mistakes)
        relabelled |= bool((step.nodes and step.nodes.labels) or step.patch or step.run)
        may_have_left |= bool(step.delete or step.run)


def _names_groups(forecast: Forecast, change: ChangeNodes) -> bool:
    return change.select is not None and set(change.select.words) <= set(forecast.groups)


def _joining_mistakes(forecast: Forecast, group: NodeGroup) -> Iterator[str]:
    if any(node.group.name == group.name for node in forecast.nodes):
        yield f"there is already a node group {group.name!r}: give this one another name, and the same labels"
    elif (total := len(forecast.nodes) + group.count) > MOST_NODES:
        yield f"that makes {total:,} nodes, past the limit of {MOST_NODES:,}: add fewer"


def _label_mistakes(forecast: Forecast, group: str, asked: Collection[str]) -> Iterator[str]:
    if members := [node for node in forecast.nodes if node.group.name == group]:
        yield from overwritten_labels(members[-1].labels, asked)
