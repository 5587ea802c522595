"""Compares an object with a pattern."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_opregress.redaction.redactor import HIDDEN
from pytest_opregress.text import clip


@dataclass(frozen=True)
class Difference:
    path: str
    expected: Any
    actual: Any
    is_list_item: bool = False

    def describe(self, hide_values: bool = False) -> str:
        return f"{self.path}: {self.expectation(hide_values)}, actual {show_value(self.actual, hide_values)}"

    def expectation(self, hide_values: bool = False) -> str:
        return f"expected {'an item like ' if self.is_list_item else ''}{show_value(self.expected, hide_values)}"


def differences(pattern: Any, actual: Any, path: str = "") -> Iterator[Difference]:
    """Maps match as subsets, each listed item must match some item, and None means absent."""
    if isinstance(pattern, dict) and (isinstance(actual, dict) or (actual is None and pattern)):
        for key, wanted in pattern.items():
            yield from differences(wanted, (actual or {}).get(key), f"{path}.{key}" if path else key)
    elif isinstance(pattern, list) and pattern and isinstance(actual, list):
        for wanted in pattern:
            attempts = [list(differences(wanted, item, f"{path}[{index}]")) for index, item in enumerate(actual)]
            if all(attempts):
                namesake = next(
                    (attempt for attempt, item in zip(attempts, actual, strict=True) if _is_namesake(wanted, item)),
                    None,
                )
                yield from namesake or [Difference(path, wanted, actual, is_list_item=True)]
    elif pattern == []:  # read as "every one of no items matches", it would check nothing
        if actual not in (None, []):
            yield Difference(path, pattern, actual)
    elif pattern != actual or isinstance(pattern, bool) != isinstance(actual, bool):
        yield Difference(path, pattern, actual)


def _is_namesake(wanted: Any, item: Any) -> bool:
    both_maps = isinstance(wanted, dict) and isinstance(item, dict)
    return both_maps and any(key in wanted and wanted[key] == item.get(key) for key in ("name", "type"))


def show_value(value: Any, hide: bool) -> str:
    if value is None:
        return "absent"
    return HIDDEN if hide else clip(json.dumps(value, ensure_ascii=False), 2000)
