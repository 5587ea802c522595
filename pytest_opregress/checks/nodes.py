"""Choosing and naming nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_opregress.checks.view import View
from pytest_opregress.cluster.topology import GROUP_ANNOTATION
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, annotations_of, labels_of, name_of
from pytest_opregress.kube.resources import NODES
from pytest_opregress.scenario.references import NodeSet
from pytest_opregress.text import table

MOST_NAMED = 10


def visible_nodes(view: View) -> list[Object]:
    """The nodes, or none if the user may not list them. An expectation about nodes must not rely on this."""
    try:
        return view.items(NODES)
    except NotAllowed:
        return []


def _node_group(node: Object) -> str:
    return annotations_of(node).get(GROUP_ANNOTATION, "no group")


def groups_of(nodes: Iterable[Object]) -> list[str]:
    return list(dict.fromkeys(map(_node_group, nodes)))


def select_nodes(wanted: NodeSet, nodes: Sequence[Object]) -> list[Object]:
    groups = groups_of(nodes)
    return [node for node in nodes if wanted.includes(_node_group(node), labels_of(node), groups)]


def node_title(node: Object) -> str:
    return f"{name_of(node)} ({_node_group(node)})"


def node_table(heading: str, remarks: Iterable[tuple[Object, Sequence[str]]]) -> tuple[str, ...]:
    """A row for each remark on each node. Of a group's nodes with the same remarks, only the first few are named."""
    alike: Mapping[tuple[str, ...], list[Object]] = defaultdict(list)
    for node, lines in remarks:
        alike[(_node_group(node), *lines)].append(node)
    rows = [("node", heading)]
    for (group, *lines), nodes in alike.items():
        titles = [node_title(node) for node in nodes[:MOST_NAMED]]
        if len(nodes) > MOST_NAMED:
            titles.append(f"{len(nodes) - MOST_NAMED} more ({group})")
        rows += [("" if index else title, line) for title in titles for index, line in enumerate(lines)]
    return tuple(table(rows))
