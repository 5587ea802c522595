"""Trouble that says nothing about the operator under test."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


class HarnessError(Exception):
    """The test could not be carried out. Reported as a pytest error, never as a verdict."""


class LogUnreadable(HarnessError):
    """A node did not give out a container's log, perhaps because the container has just been replaced."""


class OutOfTime(HarnessError):
    """A wait ended before there was an answer."""

    def __init__(self, summary: str, advice: str) -> None:
        super().__init__(f"{summary}. {advice}")
        self.summary = summary


@dataclass(frozen=True)
class Problem:
    """One mistake in the user's input."""

    file: Path | str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = display_path(self.file) + (f":{self.line}" if self.line else "")
        return f"{place}: {self.message}"


class InputError(HarnessError):
    """Every mistake that was found in the user's input."""

    MOST_SHOWN = 100

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda p: (str(p.file), p.line or 0))
        lines = [str(problem) for problem in self.problems[: self.MOST_SHOWN]]
        if len(self.problems) > self.MOST_SHOWN:
            lines.append(f"and {len(self.problems) - self.MOST_SHOWN} more problems")
        super().__init__("\n".join(lines))


# Folders of the plugin's own that hold the user's files, each with the prefix by which the user knows them.
SHOWN_AS: dict[Path, str] = {}


def display_path(path: Path | str) -> str:
    for folder, prefix in SHOWN_AS.items():
        if isinstance(path, Path) and path.is_relative_to(folder):
            return f"{prefix}{path.relative_to(folder)}"
    if isinstance(path, Path) and path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word[:200].lower(), by_lower, n=1):
        return f"did you mean {by_lower[near[0]]!r}?"
    return f"choose from: {', '.join(list(by_lower.values())[:40])}" if by_lower else "none is defined"


def absence(path: Path) -> str | None:
    """Why the path cannot be used, with a remedy; None if it is there."""
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises where a parent is unreadable
        return None
    try:
        remedy = suggest(path.name, sorted(entry.name for entry in path.parent.iterdir()))
    except OSError:
        remedy = "correct the path"
    return f"{display_path(path)} does not exist: {remedy}"
