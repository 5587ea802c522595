"""Names files and tests to pytest, which takes a `[` in an argument's path for the start of a test's parameters."""

import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path


def _nameable(path: str) -> Path:
    """The path itself, or else the nearest folder above it that pytest accepts."""
    return Path(*takewhile(lambda part: "[" not in part, Path(path).parts))


def for_files(files: Iterable[Path], start: Path) -> list[str]:
    """Arguments under which pytest finds these files, and perhaps others."""
    paths = dict.fromkeys(_nameable(os.path.relpath(file, start)) for file in files)
    places = {path: Path(os.path.normpath(start / path)) for path in paths}
    every = set(places.values())
    return [str(path) for path, place in places.items() if every.isdisjoint(place.parents)]


def for_test(argument: str) -> list[str]:
    """The words that choose `path::name`. With -k they may choose a test with a longer name too."""
    path, separator, name = argument.partition("::")
    if not separator or "[" not in path or path.startswith("--"):
        return [argument]
    folder = _nameable(path)
    names = " ".join([*Path(path).relative_to(folder).parts, *name.split("::")])
    words = [word for word in re.findall(r"[\w:+.\[\]/-]+", names) if word not in ("and", "or", "not")]
    return [str(folder), "-k", " and ".join(words)]
