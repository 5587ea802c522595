"""Finds scenarios by name, glob or path."""

import os
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_opregress.errors import InputError, Problem, display_path, suggest
from pytest_opregress.scenario.file_names import is_misnamed_scenario, is_scenario_file, misnaming
from pytest_opregress.scenario.loader import peek_name

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the built-in scenarios inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent / "scenarios"
_NEVER_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def files_under(path: Path) -> list[Path]:
    """Return the scenario files in a folder. A file stands for itself, whatever its name."""
    return [path] if path.is_file() else _search(path, is_scenario_file)


def misnamed_under(paths: Iterable[Path]) -> list[Problem]:
    return [misnaming(file) for path in paths for file in _search(path, is_misnamed_scenario)]


def is_unasked_built_in(file: Path, given_paths: Iterable[Path]) -> bool:
    """True for a built-in scenario that no given path points at. A path above the built-in folder does not count."""
    pointing = (path for path in given_paths if path.resolve().is_relative_to(BUILT_IN))
    return file.resolve().is_relative_to(BUILT_IN) and not any(file.is_relative_to(path) for path in pointing)


class Catalog:
    """The scenarios under the given paths and the project's folders, then the built-in ones whose names are free."""

    def __init__(self, given_paths: Sequence[Path], project_folders: Sequence[Path] = ()) -> None:
        self._given_paths = given_paths
        self._searched = [*given_paths, *project_folders]
        self.names = {file: peek_name(file) for path in self._searched for file in files_under(path)}
        self.project_files = list(self.names)
        taken = set(self.names.values())
        self.names |= {file: name for file in files_under(BUILT_IN) if (name := peek_name(file)) not in taken}

    def select(self, wanted: Sequence[str], *, is_someones_cluster: bool = False) -> list[Path]:
        files: list[Path] = []
        problems: list[Problem] = []
        for text in wanted:
            try:
                files += self._named(text) or self._found(text, is_someones_cluster)
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(problems)
        return list(dict.fromkeys(files))

    def _named(self, text: str) -> list[Path]:
        named = [file for file, name in self.names.items() if name == text]
        if len(named) > 1:
            message = f"the name {text!r} is also used by {display_path(named[0])}: rename one, or give a path"
            raise InputError([Problem(named[1], 1, message)])
        return named

    def _found(self, text: str, is_someones_cluster: bool) -> list[Path]:
        """Return what a path or a glob finds. A misnamed file is an error, since the user may have meant it."""
        paths = _as_paths(text)
        at_path = [file for path in paths for file in files_under(path)]
        found = at_path or self._matching(text)
        problems = misnamed_under(paths if at_path else [*paths, *self._searched])
        asked = [*paths, *self._given_paths]
        allowed = [file for file in found if not (is_someones_cluster and is_unasked_built_in(file, asked))]
        if not found:
            remedy = suggest(text, self.names.values())
            problems.append(Problem("--scenario", None, f"no scenario {text!r} (see --scenario-list): {remedy}"))
        elif not allowed:
            message = (
                f"{text!r} matches only built-in scenarios, and one runs on an existing cluster "
                f"only if you name it in full, as in --scenario {peek_name(found[0])}"
            )
            problems.append(Problem("--scenario", None, message))
        if problems:
            raise InputError(problems)
        return allowed

    def _matching(self, glob: str) -> list[Path]:
        matching = [file for file, name in self.names.items() if fnmatchcase(name, glob)]
        given = {file for path in self._given_paths for file in files_under(path)}
        return [file for file in matching if file in given] or matching


def _as_paths(text: str) -> list[Path]:
    """Return the text as one absolute path, or no path if nothing of that name exists."""
    path = Path(os.path.abspath(text))  # noqa: PTH100 - pytest keeps symbolic links too
    return [path] if text and os.path.exists(path) else []  # noqa: PTH110


def _search(folder: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    found: list[Path] = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _NEVER_SEARCHED]
        found += filter(is_wanted, (Path(parent, name) for name in names))
    return sorted(found)
