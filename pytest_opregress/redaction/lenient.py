"""Reads files and YAML without ever failing, since a broken file is the one that an error message quotes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

MOST_BYTES = 32 * 1024 * 1024
DEEPEST = 200
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read(file: Path) -> str:
    """Return the file's text, or "" for anything but a readable, ordinary file of at most MOST_BYTES."""
    with suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= MOST_BYTES:
            return decode(file.read_bytes())
    return ""


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def files_at(path: Path) -> list[Path]:
    """Return the entries of a folder, or else the path itself."""
    return sorted(path.glob("*")) if os.path.isdir(path) else [path]  # noqa: PTH112 - Path.is_dir can raise


def parse(text: str) -> list[Any]:
    """Return the documents, up to the first syntax error. YAML's scalars stay as they are written."""
    with suppress(ValueError, RecursionError):
        return [json.loads(text)]
    opened: list[tuple[bool, list[Any]]] = [(False, [])]  # for each open collection: is it a mapping, and its items
    anchors: dict[str, str] = {}

    def close() -> None:
        is_mapping, items = opened.pop()
        pairs = zip(items[::2], items[1::2], strict=False)
        # An unquoted {{word}} is read as a mapping whose key is a mapping.
        entries = ((key, item) if isinstance(key, str) else ("value", list(key)) for key, item in pairs)
        opened[-1][1].append(dict(entries) if is_mapping else items)

    with suppress(yaml.YAMLError, UnicodeError):
        for event in yaml.parse(text, Loader=_LOADER):
            if isinstance(event, yaml.ScalarEvent):
                opened[-1][1].append(event.value or event.tag or "")  # An unquoted !word is read as a tag.
                anchors[event.anchor or ""] = event.value
            elif isinstance(event, yaml.AliasEvent):  # An unquoted *word is read as an alias.
                opened[-1][1].append(anchors.get(event.anchor or "", event.anchor))
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(opened) > DEEPEST:
                    break
                opened.append((isinstance(event, yaml.MappingStartEvent), []))
                anchors[event.anchor or ""] = ""  # Expanding aliases could take any amount of time.
            elif isinstance(event, yaml.CollectionEndEvent):
                close()
    while len(opened) > 1:
        close()
    return opened[0][1]


def within(data: Any) -> Iterator[Any]:
    """Yield the data itself, and every value at any depth."""
    stack = [data]
    while stack:
        item = stack.pop()
        yield item
        if isinstance(item, dict):
            stack += item.values()
        elif isinstance(item, list | tuple):
            stack += item


def mappings(data: Any) -> Iterator[dict[Any, Any]]:
    return (item for item in within(data) if isinstance(item, dict))


def texts(data: Any) -> list[str]:
    """Return every string and number at any depth, as text."""
    return [str(item) for item in within(data) if isinstance(item, str | int | float) and not isinstance(item, bool)]
