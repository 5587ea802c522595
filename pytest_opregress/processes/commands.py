"""Finds programs, and runs those that end by themselves."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.text import last_lines

Command = Sequence[str | Path]


def find_executable(name: str, folder: Path, search_path: str | None = None) -> str:
    found = shutil.which(folder / name) if os.sep in name else shutil.which(name, path=search_path)
    if found is None:
        where = f"in {folder}" if os.sep in name else "on PATH"
        raise HarnessError(f"no executable {name!r} {where}: build or install it, or correct the command")
    return str(Path(found).absolute())


def capture(command: Command, *, env: Mapping[str, str] | None = None, stdin: str = "", cwd: Path | None = None) -> str:
    """The output of a short-lived helper. Its failure is a HarnessError with its own message."""
    title = " ".join([Path(command[0]).name, *map(str, command[1:2])])
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            env=env,
            cwd=cwd,
            encoding="utf-8",
            errors="replace",
            timeout=1800,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HarnessError(f"cannot run `{title}`: {error}") from None
    if done.returncode:
        raise HarnessError(f"`{title}` failed:\n{last_lines(done.stderr or done.stdout, 30)}")
    return done.stdout
