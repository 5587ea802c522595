"""Edits the baseline's text in place, so that its comments and layout stay as the user wrote them.

A library that loads and dumps YAML ties each comment to the entry above it, and so loses it with that entry.
"""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

from pytest_opregress.kube.objects import Object

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The other one refuses some tabs that the reader accepts.
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")  # The parser counts a line for each of these.


@dataclass
class _Node:
    """A YAML value, and the part of the text that it takes up."""

    event: Any
    start: int
    end: int
    children: list["_Node"]

    @property
    def is_block(self) -> bool:
        return bool(self.children) and not self.event.flow_style

    @property
    def scalar(self) -> str | None:
        return self.event.value if isinstance(self.event, yaml.ScalarEvent) else None

    def get(self, key: str) -> "_Node | None":
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return next((value for name, value in pairs if name.scalar == key), None)

    def leaves(self) -> Iterator["_Node"]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


def edited(text: str, dropped: Collection[int], ended: Mapping[int, Collection[str]], added: list[Object]) -> str:
    """`dropped` has the numbers of whole entries, and `ended` the faults to take out of others."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub(r"(?m)^\ufeff", "", re.sub(r"\r\n?", "\n", text))
    if text and not text.endswith("\n"):
        text += "\n"
    # Entries are added first, while the list still shows how the user indents it.
    with suppress(yaml.YAMLError):  # Block entries break a list that is written in brackets, as the caller will see.
        if added:
            text = _with_entries(text, added)
        text = _without(text, dropped, ended)
    return text.replace("\n", newline)


def _with_entries(text: str, added: list[Object]) -> str:
    root = _root(text)
    listed = root.get("accepted") if root else None
    margin = root.children[0].event.start_mark.column if root else 0
    if listed is None:
        end = _line_end(text, root.end) if root else len(text)
        before = text[:end] + " " * margin + "accepted:\n"
        indent = margin + 2
    elif listed.children:
        start, end = _item_lines(text, listed.children[-1])
        before = text[:end]
        indent = _indent_of(text[start:end])
    else:  # The value is `[]`, `null` or nothing, and must make way for the entries.
        end = _line_end(text, listed.end)
        before = text[: listed.start].rstrip(" ") + text[listed.end : end]
        indent = margin + 2
    entries = yaml.safe_dump(added, sort_keys=False, allow_unicode=True, width=4096)
    return before + textwrap.indent(entries, " " * indent) + text[end:]


def _without(text: str, dropped: Collection[int], ended: Mapping[int, Collection[str]]) -> str:
    root = _root(text)
    if not root or not (listed := root.get("accepted")):
        return text
    unwanted = [(listed, listed.children[number]) for number in dropped]
    for number, names in ended.items():
        if faults := listed.children[number].get("faults"):
            unwanted += [(faults, fault) for fault in faults.children if fault.scalar in names]
    edits = [_removal(text, sequence, item) for sequence, item in unwanted]
    edits += _moved_anchors(text, listed, [item for _, item in unwanted])
    parts, position = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[position:start], replacement]
        position = end
    return "".join(parts) + text[position:]


def _removal(text: str, sequence: _Node, item: _Node) -> tuple[int, int, str]:
    """The start and end of what goes with a list's item, and the comment lines that stay in its place."""
    if not sequence.is_block:
        if comma := re.match(r"\s*, *", text[item.end :]):
            return item.start, item.end + comma.end(), ""
        return len(text[: item.start].rstrip(", ")), item.end, ""
    start, end = _item_lines(text, item)
    comments = [
        line[1]
        for line in re.compile(r"^ *(#.*\n)", re.MULTILINE).finditer(text, start, end)
        if not any(leaf.start <= line.start() < leaf.end for leaf in item.leaves())
    ]
    # Indented further than the dash, a comment could become part of the reason above it.
    return start, end, textwrap.indent("".join(comments), " " * _indent_of(text[start:end]))


def _moved_anchors(text: str, listed: _Node, removed: list[_Node]) -> Iterator[tuple[int, int, str]]:
    """A reason that others refer to with `*name` moves to the first of them when its own entry goes."""
    gone = {leaf.start: leaf for item in removed for leaf in item.leaves()}
    anchored = {leaf.event.anchor: leaf for leaf in gone.values() if leaf.scalar is not None}
    for leaf in listed.leaves():
        is_surviving_alias = isinstance(leaf.event, yaml.AliasEvent) and leaf.start not in gone
        if is_surviving_alias and (source := anchored.pop(leaf.event.anchor, None)):
            yield leaf.start, leaf.end, text[source.start : source.end]


def _item_lines(text: str, item: _Node) -> tuple[int, int]:
    """From the line of the item's dash to its last line, with the comments that are indented under it."""
    dashes = list(re.finditer(r"^ *-\s", text[: item.start], re.MULTILINE))
    start, end = dashes[-1].start() if dashes else 0, _line_end(text, item.end)
    comments = re.compile(rf"(?: {{{_indent_of(text[start:end]) + 1},}}#.*\n)+").match(text, end)
    return start, comments.end() if comments else end


def _line_end(text: str, position: int) -> int:
    return text.index("\n", position) + 1


def _indent_of(lines: str) -> int:
    return len(lines) - len(lines.lstrip(" "))


def _root(text: str) -> _Node | None:
    """The file's mapping. Empty documents may stand before and after it."""
    line_starts = [0, *(found.end() for found in _LINE_BREAK.finditer(text))]
    open_nodes: list[_Node] = []
    events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
    for event in events:
        start, end = (line_starts[mark.line] + mark.column for mark in (event.start_mark, event.end_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append(_Node(event, start, end, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
            # The parser puts the end of a block after the comments that follow it.
            node.end = node.children[-1].end if node.is_block else end
            if not open_nodes:
                return node if node.children else None
            open_nodes[-1].children.append(node)
        elif open_nodes:
            open_nodes[-1].children.append(_Node(event, start, start + len(text[start:end].rstrip()), []))
    return None
