"""Finds scenarios by name, glob or path."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_opregress.errors import InputError, Problem, display_path, suggest
from pytest_opregress.scenario.loader import peek_name

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the built-in scenarios inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent / "scenarios"
_FILE_PATTERNS = ("scenario.yaml", "scenario.yml", "*.scenario.yaml", "*.scenario.yml")
_NEVER_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    found = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _NEVER_SEARCHED]
        found += [Path(folder, name) for name in names if any(fnmatchcase(name, p) for p in _FILE_PATTERNS)]
    return sorted(found)


class Catalog:
    """The project's scenarios, then the built-in ones whose names are still free."""

    def __init__(self, project_folders: Iterable[Path]) -> None:
        project = dict.fromkeys(file for folder in project_folders for file in files_under(folder))
        self.names = {file: peek_name(file) for file in project}
        self.project_files = list(self.names)
        taken = set(self.names.values())
        self.names |= {file: name for file in files_under(BUILT_IN) if (name := peek_name(file)) not in taken}

    def select(self, wanted: Sequence[str]) -> list[Path]:
        files: list[Path] = []
        problems = []
        for text in wanted:
            named = [file for file, name in self.names.items() if name == text]
            found = named or _at_path(text) or [file for file, name in self.names.items() if fnmatchcase(name, text)]
            if len(named) > 1:
                message = f"the name {text!r} is also used by {display_path(named[0])}: rename one, or give a path"
                problems.append(Problem(named[1], 1, message))
            if not found:
                remedy = suggest(text, self.names.values())
                problems.append(Problem("--scenario", None, f"no scenario {text!r} (see --scenario-list): {remedy}"))
            files += found
        if problems:
            raise InputError(problems)
        return list(dict.fromkeys(files))


def _at_path(text: str) -> list[Path]:
    path = Path(os.path.abspath(text))  # noqa: PTH100 - pytest keeps symbolic links too
    return files_under(path) if text and os.path.exists(path) else []  # noqa: PTH110
