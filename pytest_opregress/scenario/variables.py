"""Fills `${name}` into the strings of a scenario."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_opregress.errors import suggest
from pytest_opregress.scenario.documents import CHARACTERS_PER_VALUE, DEEPEST, SCENARIO, Location
from pytest_opregress.scenario.scalars import IncludedCommand, Scalar, resolve
from pytest_opregress.text import clip

KUBECONFIG = "${KUBECONFIG}"
_COMMANDS = ("run", "entrypoint")
_TOKEN = re.compile(r"\$\$|\$\{(?P<name>[^{}$]*)(?P<closed>\})?")


class TooLarge(Exception):
    def __init__(self, location: Location) -> None:
        self.location = location


class Substitution:
    """One variant's vars. Mistakes are gathered in `problems`, by the place of the string that has them."""

    def __init__(
        self,
        declared: Mapping[str, tuple[Any, Location]],
        literal: Mapping[str, str],
        command_line: Mapping[str, str],
        folder_at: Callable[[Location], Path] = lambda _: Path(),
    ) -> None:
        """`folder_at` gives the folder of the file in which a place is written."""
        self._folder_at = folder_at
        self.declared, self.literal, self.command_line = declared, literal, command_line
        self.used: set[str] = set()
        self.filled: dict[str, Any] = {}  # the declared vars that were used, with their own vars filled in
        self.problems: list[tuple[Location, str]] = []
        self.unresolved: list[Location] = []
        self._open: list[str] = []  # the vars that are being filled in, to detect a circle
        self._weight = 0

    def fill(self, value: Any, location: Location = (), depth: int = 0) -> Any:
        self._add_weight(1, location, depth)
        if isinstance(value, list):
            return [self.fill(item, (*location, index), depth + 1) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return self._fill_mapping(value, location, depth)
        text = value.text if isinstance(value, Scalar) else value
        if not isinstance(text, str):
            return value
        self._add_weight(len(text) // CHARACTERS_PER_VALUE, location, depth)
        if "$" not in text:
            return value
        mistakes = len(self.problems)
        filled = self._fill_text(text, isinstance(value, Scalar), location, depth)
        if len(self.problems) > mistakes:
            self.unresolved.append(location)
        return filled

    def _fill_mapping(self, mapping: dict[str, Any], location: Location, depth: int) -> dict[str, Any]:
        filled = {}
        for written, item in mapping.items():
            place = (*location, written)
            key = self._text_of(self.fill(written, place, depth), written, place) if "$" in written else written
            if key in filled:
                self.problems.append((place, f"duplicate key {key!r} once vars are filled in: keep one of them"))
            filled[key] = self.fill(item, place, depth + 1)
        return filled

    def _fill_text(self, text: str, is_unquoted: bool, location: Location, depth: int) -> Any:
        pieces, position, folder = [], 0, None
        for token in _TOKEN.finditer(text):
            value = "$" if token[0] == "$$" else self._look_up(token, location, depth)
            if token[0] == text and (is_unquoted or isinstance(value, dict | list)):
                return value  # a var that stands alone and unquoted keeps its type
            if token.start() == 0 and isinstance(value, Scalar):
                folder = value.folder
            pieces += [text[position : token.start()], self._text_of(value, token[0], location)]
            self._add_weight(len(pieces[-1]) // CHARACTERS_PER_VALUE, location, depth)
            position = token.end()
        filled = "".join(pieces) + text[position:]
        return Scalar(filled, filled, folder) if folder else filled

    def _text_of(self, value: Any, written: str, location: Location) -> str:
        if isinstance(value, dict | list):
            self.problems.append((location, f"{written} is a list or mapping: use it alone, not inside text"))
            return written
        return value.text if isinstance(value, Scalar) else value or ""

    def _look_up(self, token: re.Match[str], location: Location, depth: int) -> Any:
        name = token["name"]
        if not token["closed"]:
            message = f"{clip(token[0], 40)} lacks its closing brace; for a dollar sign write $$"
            self.problems.append((location, message))
            return token[0]
        self.used.add(name)
        if name in self.literal:
            return self.literal[name]
        if name in self.command_line:
            text = self.command_line[name]
            default = self.declared[name][0] if name in self.declared else None
            is_typed = isinstance(default, Scalar) and not isinstance(default.value, str)
            return anchored(Scalar(resolve(text) if is_typed else text, text), Path.cwd(), is_var=True)
        if name in self._open:
            self.problems.append((location, f"the var {name!r} refers to itself: break the circle"))
        elif name in self.declared:
            self._open.append(name)
            self.filled[name] = value = self.fill(*self.declared[name], depth + 2)
            self._open.pop()
            folder = self._folder_at(self.declared[name][1])
            return value if folder == self._folder_at(location) else anchored(value, folder, is_var=True)
        elif token[0] != KUBECONFIG:
            known = suggest(name, [*self.declared, *self.literal])
            message = f"unknown var {token[0]} ({known}): define it under `vars`, or write $$ for a dollar sign"
            self.problems.append((location, message))
        return token[0]

    def _add_weight(self, weight: int, location: Location, depth: int) -> None:
        self._weight += weight
        if self._weight > 2 * SCENARIO.most_values or depth > DEEPEST:
            raise TooLarge(location)


def anchored(value: Any, folder: Path, is_var: bool = False) -> Any:
    """The value, with its paths starting at the folder, but for those that already start elsewhere."""
    if isinstance(value, list):
        return [anchored(item, folder, is_var) for item in value]
    if isinstance(value, dict):
        commands = {key: IncludedCommand(value[key], folder) for key in _COMMANDS if isinstance(value.get(key), list)}
        return {key: commands.get(key) or anchored(item, folder, is_var) for key, item in value.items()}
    scalar = Scalar(value, value) if isinstance(value, str) else value
    if not isinstance(scalar, Scalar) or scalar.folder or (is_var and not _may_start_at(folder, scalar.text)):
        return value
    return replace(scalar, folder=folder)


def _may_start_at(folder: Path, text: str) -> bool:
    """A bare word that names nothing in the folder is only a word, as in `side=after`."""
    is_relative = bool(text) and not text.startswith("/")
    return is_relative and (bool(re.search(r"[/.~]", text)) or os.path.lexists(folder / text))


def escaped(value: Any) -> Any:
    """The value, written so that none of its text is taken for a var."""
    if isinstance(value, dict):
        return {escaped(str(key)): escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return value.replace("$", "$$") if isinstance(value, str) else value
