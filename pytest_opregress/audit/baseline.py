"""The file of accepted findings. It is edited in place, so that its comments and layout stay."""

import re
import shutil
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BeforeValidator, Field, PlainValidator

from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.kube.objects import Object
from pytest_opregress.results.findings import AuditDetails, Cause
from pytest_opregress.results.result import Result, Verdict
from pytest_opregress.scenario import documents, wording
from pytest_opregress.scenario.documents import SCENARIO, Document, refuse
from pytest_opregress.scenario.fields import Model, Text, Texts, as_text, one_of

FORMAT_VERSION = 1
Key = tuple[str, str, str, str]
_KEY_NAMES = ("shape", "namespace", "workload", "cause")
_NEW_FILE = f"""\
# The audit findings that are accepted. Say why under `reason`; --audit-baseline-update keeps that.
version: {FORMAT_VERSION}
accepted: []
"""
_NOT_EDITABLE = (
    "was not updated: start each entry under `accepted:` on a line of its own, with `- `, "
    "and write out any alias of a whole entry or list"
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The other one refuses some tabs that the reader accepts.
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")  # The parser counts a line for each of these.


def _format_version(value: Any) -> int:
    if (text := as_text(value)) != str(FORMAT_VERSION):
        raise ValueError(f"this release reads baseline version {FORMAT_VERSION}, not {text}: upgrade pytest-opregress")
    return FORMAT_VERSION


class BaselineEntry(Model):
    shape: Text
    namespace: Text = ""
    workload: Text
    cause: Annotated[Cause, BeforeValidator(one_of(*(cause.value for cause in Cause)))]
    faults: Texts | None = None
    """What is accepted. Without it, any fault with this cause is."""
    reason: Text = ""

    @property
    def key(self) -> Key:
        return self.shape, self.namespace, self.workload, self.cause.value

    def without(self, faults: Collection[str]) -> Self:
        return self.model_copy(update={"faults": self.faults and [own for own in self.faults if own not in faults]})

    def __str__(self) -> str:
        return f"{self.shape}: {self.workload}{self.namespace and f' in {self.namespace}'}, {self.cause}"


class _File(Model):
    version: Annotated[int, PlainValidator(_format_version)] = FORMAT_VERSION
    accepted: list[BaselineEntry] = Field(default_factory=list)


class Baseline:
    """The file as it was when this was made. Raises InputError."""

    def __init__(self, file: Path, may_be_new: bool) -> None:
        self.file = file
        if not file.exists() and not may_be_new:
            refuse(file, None, "does not exist: make it with --audit-baseline-update")
        self._text = documents.read_text(file, SCENARIO) if file.exists() else _NEW_FILE
        self._document, self.entries = _read(self._text, file)

    def require_shapes(self, known: Collection[str]) -> None:
        problems = [
            Problem(
                self.file,
                self._document.line_of(("accepted", number, "shape")),
                f"there is no shape {entry.shape!r}: {suggest(entry.shape, known)}",
            )
            for number, entry in enumerate(self.entries)
            if entry.shape not in known
        ]
        if problems:
            raise InputError(problems)

    def accepting(self, key: Key, faults: Iterable[str]) -> BaselineEntry | None:
        entries = [entry for entry in self.entries if entry.key == key]
        accepted = {fault for entry in entries for fault in entry.faults or ()}
        is_accepted = any(entry.faults is None for entry in entries) or accepted.issuperset(faults)
        return entries[0] if entries and is_accepted else None

    def gone(self, results: Sequence[Result]) -> list[BaselineEntry]:
        """The entries of which nothing occurred, although it could have."""
        found = _found(results)

        def occurs(entry: BaselineEntry) -> bool:
            return entry.key in found and (entry.faults is None or not found[entry.key].isdisjoint(entry.faults))

        return [entry for entry in self.entries if _was_judged(entry, results) and not occurs(entry)]

    def update(self, results: Sequence[Result]) -> None:
        """A new fault gets a new entry, since an old reason is not about it. Raises OSError or HarnessError."""
        found, gone = _found(results), self.gone(results)
        dropped = [number for number, entry in enumerate(self.entries) if entry in gone]
        ended = {
            number: set(entry.faults or ()) - found[entry.key]
            for number, entry in enumerate(self.entries)
            if entry.key in found and entry not in gone and _was_judged(entry, results)
        }
        # A finding can have been accepted by an entry in which other words are hidden, and which now makes way.
        reasons = {
            key: details.reason for key, details in _detailed(results) if not self.accepting(key, details.faults)
        }
        added = []
        for key, faults in sorted(found.items()):
            if new := sorted(fault for fault in faults if not self.accepting(key, [fault])):
                names = {name: value for name, value in zip(_KEY_NAMES, key, strict=True) if value}
                added.append(names | {"faults": new, "reason": reasons[key]})
        if added or dropped or any(ended.values()) or not self.file.exists():
            kept = [
                entry.without(ended.get(number, ())) for number, entry in enumerate(self.entries) if entry not in gone
            ]
            self._write(edited(self._text, dropped, ended, added), [*kept, *map(BaselineEntry.model_validate, added)])

    def _write(self, text: str, expected: list[BaselineEntry]) -> None:
        """The edited text is read back first, so that a layout which the editor mistakes costs the user nothing."""
        entries = None
        with suppress(InputError):
            entries = _read(text, self.file)[1]
        if entries is None or list(map(_meaning, entries)) != list(map(_meaning, expected)):
            refuse(self.file, None, _NOT_EDITABLE)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.file.with_name(f".{self.file.name}.new")  # A full disk must not cost the reasons.
        draft.write_bytes(text.encode())
        if self.file.exists():
            shutil.copymode(self.file, draft)
        draft.replace(self.file)


def _meaning(entry: BaselineEntry) -> tuple[Key, list[str], str]:
    """A reason that ended the file gains a line break when an entry follows it."""
    return entry.key, list(entry.faults or ()), entry.reason.strip()


def _read(text: str, file: Path) -> tuple[Document, list[BaselineEntry]]:
    first, *others = documents.parse(text, file, SCENARIO) or [Document({})]
    if others:
        refuse(file, others[0].line_of(()), "a second document starts here: keep one list, under `accepted`")
    return first, wording.validated(_File, _without_blanks(first.value), file, first).accepted


def _without_blanks(value: Any) -> Any:
    """A reason that has yet to be written, or a list that has been emptied, is no mistake."""
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if isinstance(value, dict):
        return {
            key: _without_blanks(item)
            for key, item in value.items()
            if item is not None or key not in ("reason", "accepted")
        }
    return value


def _detailed(results: Sequence[Result]) -> Iterator[tuple[Key, AuditDetails]]:
    for result in results:
        for finding in result.findings:
            if details := finding.audit:
                yield (result.scenario, details.namespace, finding.workload, finding.cause), details


def _found(results: Sequence[Result]) -> dict[Key, set[str]]:
    found: dict[Key, set[str]] = {}
    for key, details in _detailed(results):
        found.setdefault(key, set()).update(details.faults)
    return found


def _was_judged(entry: BaselineEntry, results: Sequence[Result]) -> bool:
    """One fault of a workload can hide another, and an operator that is down hides all of its operands'."""
    own = [result for result in results if result.scenario == entry.shape]
    is_hidden = entry.key not in _found(own) and any(entry.workload in result.unjudged for result in own)
    return bool(own) and not is_hidden and not any(r.verdict is Verdict.ERROR or r.is_blocked for r in own)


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
