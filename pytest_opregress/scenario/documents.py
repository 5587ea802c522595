"""Reads YAML with line numbers, within limits.

Values are built from the parser's events, without recursion, so that depth and alias expansion are
measured before they cost anything.
"""

import base64
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from pytest_opregress.errors import InputError, Problem
from pytest_opregress.scenario.scalars import Scalar, json_key, resolve

Location = tuple[str | int, ...]
DEEPEST = 150
CHARACTERS_PER_VALUE = 32  # a long string weighs as several values
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE, _NO_KEY = object(), object()
_TOO_DEEP = f"is nested deeper than the limit of {DEEPEST} levels: flatten it"
_TAG = "tag:yaml.org,2002:"
ODD = "\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u200b\u202f\u205f\u2060\u3000"
_ODD = re.compile(f"[{ODD}]")
_AS_SYNTAX = re.compile(f"[{ODD}]|-[{ODD}]|[\\w./-]+:[{ODD}]")  # as indentation, or after a dash or a key
_SWALLOWED = re.compile(f"[{ODD}]#\\s| [{ODD}]+(- |$)")  # a comment, a list's next item, or a line that looks empty


@dataclass(frozen=True)
class Dialect:
    megabytes: int
    most_values: int
    is_scenario: bool  # refuses duplicate keys, keeps the spelling of scalars, and records every line


SCENARIO = Dialect(megabytes=2, most_values=200_000, is_scenario=True)
MANIFEST = Dialect(megabytes=32, most_values=1_000_000, is_scenario=False)


class Origin(NamedTuple):
    """Where a part of a merged document is written."""

    file: Path
    document: "Document"
    location: Location


@dataclass
class Document:
    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    origins: dict[Location, Origin] = field(default_factory=dict)  # with `include`: of each block and of its items

    def place_of(self, file: Path, location: Location) -> tuple[Path, int]:
        """The file and the line. `file` is this document's own, in which what is included has the line of `include`."""
        for depth in (2, 1):
            if origin := self.origins.get(location[:depth]):
                return origin.file, origin.document.line_of((*origin.location, *location[depth:]))
        return file, self.line_of(location)

    def line_of(self, location: Location) -> int:
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)


def read_text(path: Path, dialect: Dialect) -> str:
    most = dialect.megabytes * 1024 * 1024
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        refuse(path, None, f"cannot be read: {error.strerror}. Check the path and its permissions")
    if len(data) > most:
        refuse(path, 1, f"is larger than the limit of {dialect.megabytes} MB: split it into several files")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        refuse(path, data.count(b"\n", 0, error.start) + 1, "is not UTF-8 or UTF-16 text: save it as UTF-8")


def refuse(file: Path | str, line: int | None, message: str) -> NoReturn:
    raise InputError([Problem(file, line, message)]) from None


def parse(text: str, file: Path | str, dialect: Dialect) -> list[Document]:
    """Return the documents that are not empty. Raises InputError."""
    text = re.sub(r"(?m)^\ufeff", "", text)  # files joined with `cat` keep their byte order marks
    refuse_odd_spaces(text, file)
    builder = _Builder(file, dialect)
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain_syntax(error, text, file)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        refuse(file, line, "holds a control character, which YAML forbids: remove it")
    return [document for document in builder.documents if document.value is not None]


def _explain_syntax(error: yaml.MarkedYAMLError, text: str, file: Path | str) -> list[Problem]:
    if "nesting depth" in str(error.problem):  # the parser looks ahead, and can meet its own limit first
        return [Problem(file, error.problem_mark.line + 1 if error.problem_mark else 1, _TOO_DEEP)]
    lines = text.split("\n")
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(lines)]
    if any(re.match(r"[ -]*\t", lines[number]) for number in marks):
        tabbed = [number for number, line in enumerate(lines, 1) if re.match(r"[ -]*\t\s*\S", line)]
        return [
            Problem(file, number, "a tab is used for indentation, which YAML forbids: use spaces")
            for number in tabbed or [marks[0] + 1]
        ]
    hints = {
        r"^\s*```": "remove this Markdown fence",
        r"[{\[,].*(?<![\"'])\$\{": 'inside {...} or [...] a var needs quotes, as in {key: "${name}"}',
        r"\{\{": "this looks like a template: point `apply` at the chart's folder, or render it first",
        r"[“”‘’]": "this line has curly quotes: use straight ones",
        r":\s+[><!*&@%`]": "put quotes around a value that starts with a symbol",
    }
    for number in marks:
        for pattern, hint in hints.items():
            if re.search(pattern, lines[number][:2000]):
                return [Problem(file, number + 1, f"invalid YAML ({error.problem}): {hint}")]
    unclosed = error.context_mark and ("quoted" in (error.context or "") or "flow" in (error.context or ""))
    line = marks[-1 if unclosed else 0] + 1 if marks else len(lines)
    return [Problem(file, line, f"invalid YAML ({error.problem}): check the indentation, brackets and quotes")]


@dataclass(slots=True)
class _Open:
    """A mapping or sequence that is still being read."""

    value: Any
    location: Location
    anchor: str | None
    weight_before: int
    depth_below: int = 0
    key: Any = _NO_KEY
    own_keys: dict[str, int] = field(default_factory=dict)


class _Builder:
    def __init__(self, file: Path | str, dialect: Dialect) -> None:
        self.file, self.dialect = file, dialect
        self.documents: list[Document] = []
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, weight, depth
        self.weight = 0
        self.line = 1

    def take(self, event: Any) -> None:
        self.line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            weight = 1 + len(event.value) // CHARACTERS_PER_VALUE
            value = self._key(event) if self._wants_key() else self._scalar(event)
            if event.anchor:
                self.anchors[event.anchor] = (value, weight, 0)
            self._add_weight(weight, 0)
            self._place(value, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            if self._wants_key():
                self._refuse("a key must be text; if this is a template's {{ }}, render it first")
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self.stack.append(_Open(empty, self._note_line(), event.anchor, self.weight))
            self._add_weight(1, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self.stack.pop()
            if done.anchor:
                self.anchors[done.anchor] = (done.value, self.weight - done.weight_before, done.depth_below + 1)
            self._place(done.value, done.depth_below + 1)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:  # The word is not shown, since it is often a password.
                self._refuse("the word after * names no anchor: define it above with &, or quote the text")
            value, weight, depth = self.anchors[event.anchor]
            self._add_weight(weight, depth)
            self._place(value, depth)
        elif isinstance(event, yaml.DocumentStartEvent):
            self.documents.append(Document())
            self._add_weight(4, 0)

    def _wants_key(self) -> bool:
        return bool(self.stack) and self.stack[-1].key is _NO_KEY and isinstance(self.stack[-1].value, dict)

    def _key(self, event: Any) -> Any:
        if event.style or event.tag not in (None, f"{_TAG}merge"):
            return event.value
        if event.value == "<<":
            return _MERGE
        return event.value if self.dialect.is_scenario else json_key(event.value)

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, event.tag
        if tag == f"{_TAG}binary":
            try:
                return base64.b64decode(text).decode(errors="replace")
            except ValueError:
                self._refuse("a !!binary value must be base64")
        if tag and not tag.startswith(_TAG) and self.dialect.is_scenario:
            self._refuse("YAML reads an unquoted ! as a tag: write the value in quotes")
        if (event.style or tag) and tag not in (f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool", f"{_TAG}null"):
            return text
        value = resolve(text)
        if self.dialect.is_scenario and value is not None and (not isinstance(value, str) or value.startswith("${")):
            return Scalar(value, text)
        return value

    def _add_weight(self, weight: int, depth: int) -> None:
        self.weight += weight
        if self.weight > self.dialect.most_values:
            self._refuse(
                f"holds more than the limit of {self.dialect.most_values:,} values, aliases expanded: "
                "split the file, or use fewer aliases"
            )
        if len(self.stack) + depth > DEEPEST:
            self._refuse(_TOO_DEEP)

    def _note_line(self) -> Location:
        """Record where the value that starts here stands."""
        location: Location = ()
        if self.stack:
            if not self.dialect.is_scenario and len(self.stack) > 2:
                return location
            top = self.stack[-1]
            location = (*top.location, len(top.value) if isinstance(top.value, list) else top.key)
        self.documents[-1].lines.setdefault(location, self.line)
        return location

    def _place(self, value: Any, depth: int) -> None:
        if not self.stack:
            self._note_line()
            self.documents[-1].value = value
            return
        top = self.stack[-1]
        top.depth_below = max(top.depth_below, depth)
        if isinstance(top.value, list):
            self._note_line()
            top.value.append(value)
        elif top.key is _NO_KEY:
            self._start_entry(top, value.text if isinstance(value, Scalar) else value)
        else:
            if top.key is _MERGE:
                self._merge(top, value)
            else:
                top.value[top.key] = value
            top.key = _NO_KEY

    def _start_entry(self, top: _Open, key: Any) -> None:
        if isinstance(key, dict | list):
            self._refuse("a key must be text, not an alias of a mapping or list")
        top.key = key if key is _MERGE else str(key)
        self._note_line()
        if self.dialect.is_scenario and key is not _MERGE:
            if key in top.own_keys:
                message = f"duplicate key {key!r} (first on line {top.own_keys[key]}): keep one of them"
                self.documents[-1].problems.append(Problem(self.file, self.line, message))
            top.own_keys[key] = self.line

    def _merge(self, top: _Open, merged: Any) -> None:
        for mapping in reversed(merged) if isinstance(merged, list) else [merged]:
            if not isinstance(mapping, dict):
                self._refuse("<< takes a mapping or a list of mappings")
            # In manifests own_keys stays empty: like kubectl, let a merge overwrite the keys above it.
            top.value.update({key: item for key, item in mapping.items() if key not in top.own_keys})

    def _refuse(self, message: str) -> NoReturn:
        refuse(self.file, self.line, message)


def refuse_odd_spaces(text: str, file: Path | str) -> None:
    """Raise InputError where a Unicode space changes what the YAML means. In quotes, prose or a comment it is fine."""
    if _ODD.search(text):
        lines = re.split("\r\n|[\n\r\x85\u2028\u2029]", text)
        found = {number: _ODD.search(lines[number]) for number in _faulty_lines(text, lines) if number < len(lines)}
        if problems := [Problem(file, number + 1, _remedy(odd[0])) for number, odd in found.items() if odd]:
            raise InputError(problems)


def _remedy(odd: str) -> str:
    return f"a {unicodedata.name(odd).lower()}, as pasted from a web page, is not a space: retype it"


def _faulty_lines(text: str, lines: list[str]) -> Iterator[int]:
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            if isinstance(event, yaml.ScalarEvent) and not event.style and _ODD.search(event.value):
                yield from _misread_lines(event, lines)
    except yaml.MarkedYAMLError as error:
        if mark := error.problem_mark:  # The parser can notice the odd space a line or two late.
            yield from range(max(0, mark.line - 2), mark.line + 1)
    except yaml.YAMLError:
        return  # The real parse, which follows, reports this error.


def _misread_lines(scalar: Any, lines: list[str]) -> range:
    start, end, value = scalar.start_mark, scalar.end_mark, scalar.value
    is_first = re.search(r"(^[\s-]*|[{\[,]\s*)$", lines[start.line][: start.column])
    is_key = lines[end.line][end.column :].lstrip(" ").startswith(":")
    bare = value.strip(f"{ODD} ")
    has_changed = bare != value and (is_key or not isinstance(resolve(bare), str) or bare[0] in "\"'{[|>&*")
    is_misread = (is_first and _AS_SYNTAX.match(value)) or _SWALLOWED.search(value) or has_changed
    return range(start.line, end.line + 1) if is_misread else range(0)
