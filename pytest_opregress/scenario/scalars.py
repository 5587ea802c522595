"""Unquoted YAML scalars, typed as kubectl types them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"], False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"], None),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
LONGEST_NUMBER = 400


@dataclass(frozen=True)
class Scalar:
    """A value that remembers how it was written, so that `1.30` can still serve as a version."""

    value: Any
    text: str
    folder: Path | None = None  # where it starts as a path, if it comes from the command line or from another file


class IncludedCommand(list[Any]):
    """The words of a command in an included file, in whose folder it runs."""

    def __init__(self, words: list[Any], folder: Path) -> None:
        super().__init__(words)
        self.folder = folder


def folder_of(command: object, default: Path) -> Path:
    return command.folder if isinstance(command, IncludedCommand) else default


def resolve(text: str) -> str | bool | int | float | None:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match["octal"] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return text


def json_key(text: str) -> str:
    """Return what an unquoted mapping key becomes on its way to JSON."""
    value = resolve(text)
    if isinstance(value, bool):
        return str(value).lower()
    return text if value is None else str(value)


def unwrap(value: Any) -> Any:
    """Return a copy that holds only JSON types."""
    if isinstance(value, dict):
        return {key: unwrap(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value.value if isinstance(value, Scalar) else value
