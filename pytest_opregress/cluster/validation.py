"""Checks a scenario against the nodes that its platform would give it."""

import math
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from pytest_opregress.cluster.forecast import Forecast
from pytest_opregress.errors import Problem
from pytest_opregress.kube.node_conditions import overwritten_labels
from pytest_opregress.platforms.registry import platform_of
from pytest_opregress.scenario.cluster import MOST_NODES, NodeGroup
from pytest_opregress.scenario.documents import Location
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.references import NodeSet
from pytest_opregress.scenario.steps import ChangeNodes, Step


def _node_sets(step: Step) -> Iterator[tuple[tuple[str, ...], NodeSet]]:
    if step.drain:
        yield ("drain",), step.drain
    if step.nodes and step.nodes.select:
        yield ("nodes", "select"), step.nodes.select
    if expect := step.expect:
        for key, nodes in (
            ("nodes", expect.nodes),
            ("everyNode", expect.every_node),
            ("onlyIfOn", expect.only_if_on),
        ):
            if nodes:
                yield ("expect", key), nodes


def check_node_sets(variant: Variant, faulty: list[Location]) -> Iterator[Problem]:
    """The variant lacks its `faulty` parts. Where the nodes may depend on one of them, nothing is said."""
    if any(get_close_matches(str(place[0]), ["cluster", "images", "vars"]) for place in faulty if place):
        return
    content = variant.content
    forecast = Forecast(content.cluster, platform_of(content.cluster))
    for number, group in enumerate(content.cluster.nodes):
        for message in _label_mistakes(forecast, group.name, group.labels):
            yield Problem(variant.file, variant.document.line_of(("cluster", "nodes", number, "labels")), message)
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
        yield from (Problem(variant.file, variant.line_of_step(index, *below), text) for below, text in mistakes)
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
    if node := next((node for node in reversed(forecast.nodes) if node.group.name == group), None):
        yield from overwritten_labels(node.labels, asked)
