"""Finds the characters that look like a space and that YAML takes for a letter, as text from a web page has them."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pytest_opregress.errors import InputError, Problem
from pytest_opregress.scenario.scalars import resolve

ODD = "\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u200b\u202f\u205f\u2060\u3000"
_ODD = re.compile(f"[{ODD}]")
_AS_SYNTAX = re.compile(f"[{ODD}]|-[{ODD}]|[\\w./-]+:[{ODD}]")  # as indentation, or after a dash or a key
_SWALLOWED = re.compile(f"[{ODD}]#\\s| [{ODD}]+(- |$)")  # a comment, a list's next item, or a line that looks empty
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def refuse_odd_spaces(text: str, file: Path | str) -> None:
    """Raise InputError where one changes what the YAML means. Within quotes, prose or a comment it does not."""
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
        if mark := error.problem_mark:  # The parser can notice it a line or two late.
            yield from range(max(0, mark.line - 2), mark.line + 1)
    except yaml.YAMLError:
        return  # Whoever reads the text next says what is wrong with it.


def _misread_lines(scalar: Any, lines: list[str]) -> range:
    start, end, value = scalar.start_mark, scalar.end_mark, scalar.value
    is_first = re.search(r"(^[\s-]*|[{\[,]\s*)$", lines[start.line][: start.column])
    is_key = lines[end.line][end.column :].lstrip(" ").startswith(":")
    bare = value.strip(f"{ODD} ")
    has_changed = bare != value and (is_key or not isinstance(resolve(bare), str) or bare[0] in "\"'{[|>&*")
    is_misread = (is_first and _AS_SYNTAX.match(value)) or _SWALLOWED.search(value) or has_changed
    return range(start.line, end.line + 1) if is_misread else range(0)
