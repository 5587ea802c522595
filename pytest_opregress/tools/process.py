"""Child processes that cannot outlive pytest."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from pytest_opregress.errors import HarnessError
from pytest_opregress.text import last_lines
from pytest_opregress.tools import guard
from pytest_opregress.tools.folders import RunFolder

Command = Sequence[str | Path]


def find_executable(name: str, folder: Path, search_path: str | None = None) -> str:
    found = shutil.which(folder / name) if os.sep in name else shutil.which(name, path=search_path)
    if found is None:
        where = f"in {folder}" if os.sep in name else "on PATH"
        raise HarnessError(f"no executable {name!r} {where}: build or install it, or correct the command")
    return str(Path(found).absolute())


class Process:
    """A command under a guard process, with its output in a log of bounded size."""

    def __init__(
        self,
        command: Command,
        folder: RunFolder,
        name: str,
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        cleanup: Command = (),
    ) -> None:
        self.name = name
        self._program = command[0]
        self._log = folder.new_path(name, ".log")
        self.cpu_seconds = 0.0  # as of the last `is_busy`
        self._kept = False
        try:
            self._guard = subprocess.Popen(
                [sys.executable, "-IS", guard.__file__, self._log, str(len(cleanup)), *cleanup, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=env,
                cwd=cwd or folder.path,
                pass_fds=[folder.lock],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise HarnessError(f"cannot start {self._program}: {error}") from None

    @property
    def pid(self) -> int:
        """The guard's process id. SIGTERM to it ends the command."""
        return self._guard.pid

    def exit_code(self) -> int | None:
        code = self._guard.poll()
        if code is None:
            with suppress(OSError, ValueError):
                code = int(self._beside_log(guard.EXIT_CODE).read_text())
        if code is not None and (reason := self._beside_log(guard.UNSTARTABLE)).exists():
            raise HarnessError(
                f"cannot start {self._program}: {reason.read_text()}. "
                "Check that it is an executable built for this machine."
            )
        return code

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while (code := self.exit_code()) is None and time.monotonic() < deadline:
            time.sleep(0.005 if seconds < 60 else 0.02)
        return code

    def is_busy(self) -> bool:
        """Whether the command wants a CPU now, or has used one since the last call."""
        try:
            family = psutil.Process(self.pid).children(recursive=True)
            used = sum(sum(member.cpu_times()[:2]) for member in family)
            runnable = any(m.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for m in family)
        except psutil.Error:
            return True
        before, self.cpu_seconds = self.cpu_seconds, used
        return not family or runnable or used - before > 0.015

    def output(self) -> str:
        parts = []
        for suffix in guard.LOG_PARTS:
            with suppress(FileNotFoundError):
                parts.append(self._beside_log(suffix).read_bytes())
        if self.lost_output:
            parts.insert(1, b"\n[the middle of this log was dropped]\n")
        return b"".join(parts).decode(errors="replace")

    @property
    def lost_output(self) -> bool:
        return self._beside_log(guard.LOG_LOST).exists()

    def discard_output(self) -> None:
        for suffix in (*guard.LOG_PARTS, guard.LOG_LOST):
            self._beside_log(suffix).unlink(missing_ok=True)

    def terminate(self) -> None:
        self._order(guard.TERMINATE)

    def keep(self) -> None:
        """Let the command live on after pytest."""
        self._order(guard.KEEP)
        self._kept = True
        self.release()
        self._guard.returncode = self._guard.poll() or 0  # or Popen warns that it still runs

    def release(self) -> None:
        """Have the command killed, without waiting for it."""
        assert self._guard.stdin
        self._guard.stdin.close()

    def kill(self) -> None:
        self.release()
        if self._kept:
            return
        try:
            self._guard.wait(0.5)
        except subprocess.TimeoutExpired:  # a fork of this process may hold the pipe open
            self._guard.terminate()
            self._guard.wait()

    def _order(self, order: bytes) -> None:
        assert self._guard.stdin
        with suppress(OSError, ValueError):
            self._guard.stdin.write(order)

    def _beside_log(self, suffix: str) -> Path:
        return Path(f"{self._log}{suffix}")


def capture(command: Command, *, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """The output of a short-lived helper. Its failure is a HarnessError with its own message."""
    title = " ".join([Path(command[0]).name, *map(str, command[1:2])])
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            env=env,
            encoding="utf-8",
            errors="replace",
            timeout=1800,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HarnessError(f"cannot run `{title}`: {error}") from None
    if done.returncode:
        raise HarnessError(f"`{title}` failed:\n{last_lines(done.stderr or done.stdout, 30)}")
    return done.stdout
