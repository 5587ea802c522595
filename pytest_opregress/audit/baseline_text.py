"""Edits the baseline's lines, so that its comments and layout stay as the user wrote them."""

import textwrap
from collections.abc import Collection, Mapping

import yaml

from pytest_opregress.kube.objects import Object


def edited(text: str, dropped: Collection[int], ended: Mapping[int, Collection[str]], added: list[Object]) -> str:
    """`dropped` has the numbers of whole entries, and `ended` the faults to take out of others."""
    text = text.replace("\r\n", "\n").rstrip("\n") + "\n"
    if not (pair := _pair(yaml.compose(text), "accepted")):
        return edited(f"{text}accepted:", dropped, ended, added).lstrip("\n")
    (key, listed), lines = pair, text.split("\n")
    items = listed.value if isinstance(listed, yaml.SequenceNode) else []
    unwanted = [items[number] for number in dropped]
    for number, faults in ended.items():
        for _, own in filter(None, [_pair(items[number], "faults")]):
            is_a_line_each = isinstance(own, yaml.SequenceNode) and not own.flow_style
            unwanted += [fault for fault in own.value if fault.value in faults] if is_a_line_each else []
    gone = {number for node in unwanted for number in range(node.start_mark.line, _last_line(node) + 1)}
    if added:
        last, indent = (_last_line(listed), listed.start_mark.column) if items else (key.start_mark.line, 2)
        if not items:
            lines[last] = lines[last].replace(" []", "", 1)
        new = yaml.safe_dump(added, sort_keys=False, allow_unicode=True, width=4096)
        lines.insert(last + 1, textwrap.indent(new, " " * indent).rstrip("\n"))
    return "\n".join(line for number, line in enumerate(lines) if number not in gone or line.lstrip().startswith("#"))


def _pair(mapping: yaml.Node | None, name: str) -> tuple[yaml.Node, yaml.Node] | None:
    return next((pair for pair in (mapping.value if mapping else ()) if pair[0].value == name), None)


def _last_line(node: yaml.Node) -> int:
    """The parser puts the end of a block after the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _last_line(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return int(node.end_mark.line - (node.end_mark.column == 0))
