"""How a kubeconfig's exec plugin reaches the user, although it runs in the background and pytest captures output."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from pytest_opregress.processes.commands import Command
from pytest_opregress.text import printable


class Console:
    """The run's standard error and terminal. It must be made while pytest is not capturing."""

    def __init__(self) -> None:
        self._errors = os.fdopen(os.dup(2), "wb", buffering=0)
        self.terminal = _foreground_terminal()

    def show(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._errors.write(printable(text).encode())

    def run_in_foreground(self, command: Command, env: Mapping[str, str], cwd: Path) -> None:
        assert self.terminal
        with open(self.terminal, "rb", opener=_open_terminal) as keyboard:
            subprocess.run(command, stdin=keyboard, stdout=subprocess.DEVNULL, stderr=self._errors, env=env, cwd=cwd)

    def close(self) -> None:
        self._errors.close()


def _open_terminal(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOCTTY)


def _foreground_terminal() -> str | None:
    """A run in the background gets none, since its plugin would take the keys that were meant for the shell."""
    with suppress(OSError, psutil.Error):
        if path := psutil.Process().terminal():
            with open(path, "rb", opener=_open_terminal) as terminal:
                return path if os.tcgetpgrp(terminal.fileno()) == os.getpgrp() else None
    return None
