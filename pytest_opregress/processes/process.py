"""Child processes that cannot outlive pytest."""

import codecs
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import psutil

from pytest_opregress.errors import HarnessError
from pytest_opregress.processes import guard
from pytest_opregress.processes.commands import Command
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.threads import wait_until


def is_more_than_idling(cpu_seconds: float, elapsed: float) -> bool:
    """Samples lie far apart on a loaded machine, and what a program spends on polling adds up between them."""
    return cpu_seconds > min(max(0.015, 0.05 * elapsed), 0.1)


class Logged:
    """The output of a command, as its guard writes it."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self._tail = Tail(*map(self._beside_log, guard.LOG_PARTS))
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def new_output(self) -> str:
        """What the command has printed since the last call. The files stay open until `discard_output`."""
        return self._decoder.decode(self._tail.read())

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
        self._tail.close()
        for suffix in (*guard.LOG_PARTS, guard.LOG_LOST):
            self._beside_log(suffix).unlink(missing_ok=True)

    def _beside_log(self, suffix: str) -> Path:
        return Path(f"{self.log}{suffix}")


@dataclass(frozen=True)
class ParkedProcess:
    """What a later run needs in order to find a guard. A process id alone can be given out again."""

    pid: int
    started: float
    log: Path


class Process(Logged):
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
        super().__init__(folder.new_path(name, ".log"))
        self.name = name
        self._program = command[0]
        self.cpu_seconds = 0.0  # as of the last `is_busy`
        self._sampled_at = time.monotonic()
        self._kept = False
        try:
            self._guard = subprocess.Popen(
                [sys.executable, "-IS", guard.__file__, self.log, str(len(cleanup)), *cleanup, *command],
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
        now = time.monotonic()
        has_computed = is_more_than_idling(used - self.cpu_seconds, now - self._sampled_at)
        self.cpu_seconds, self._sampled_at = used, now
        return not family or runnable or has_computed

    def terminate(self) -> None:
        self._order(guard.TERMINATE)

    def set_frozen(self, is_frozen: bool) -> None:
        """Stop the command and all its descendants where they are, or let them go on."""
        done: set[psutil.Process] = set()
        # A guard that has only just started has no child yet.
        wait_until(lambda: self._guard.poll() is not None or psutil.Process(self.pid).children(), 5)
        with suppress(psutil.NoSuchProcess):
            # A process that forks just before it is stopped leaves a child for the next round.
            while self._guard.poll() is None:
                family = set(psutil.Process(self.pid).children(recursive=True)) - done
                if not family:
                    break
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.send_signal(signal.SIGSTOP if is_frozen else signal.SIGCONT)
                done |= family
                if not is_frozen:
                    break

    def keep(self) -> None:
        """Let the command live on after pytest."""
        self._let_go(guard.KEEP)

    def park(self) -> "ParkedProcess":
        """Let the command live on for as long as its folder is parked, or is in use again."""
        parked = ParkedProcess(self.pid, psutil.Process(self.pid).create_time(), self.log)
        self._let_go(guard.PARK)
        return parked

    def _let_go(self, order: bytes) -> None:
        self._order(order)
        self._kept = True
        self.release()
        self._guard.returncode = self._guard.poll() or 0  # Without a code, Popen warns that the guard still runs.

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

    def cleanup_failure(self) -> str | None:
        """After `kill`, the output of the cleanup command if that failed."""
        if not self._beside_log(guard.CLEANUP_FAILED).exists():
            return None
        logs = map(self._beside_log, (guard.CLEANUP_LOG, guard.UNSTARTABLE))
        return "".join(log.read_text(errors="replace") for log in logs if log.exists())

    def _order(self, order: bytes) -> None:
        assert self._guard.stdin
        with suppress(OSError, ValueError):
            self._guard.stdin.write(order)


class AdoptedProcess(Logged):
    """A command that an earlier run parked."""

    def __init__(self, parked: ParkedProcess) -> None:
        super().__init__(parked.log)
        self._parked = parked

    def exit_code(self) -> int | None:
        """None while the guard lives, and -1 after that. Only the guard's parent could learn the true code."""
        return None if self._live_guard() else -1

    def is_frozen(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            if found := self._live_guard():
                return any(member.status() == psutil.STATUS_STOPPED for member in (found, *found.children()))
        return False

    def park(self) -> ParkedProcess:
        return self._parked

    def release(self) -> None:
        if found := self._live_guard():
            with suppress(psutil.NoSuchProcess):
                found.terminate()
                found.resume()

    def kill(self) -> None:
        self.release()
        wait_until(lambda: not self._live_guard(), 10, longest_pause=0.01)

    def _live_guard(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            found = psutil.Process(self._parked.pid)
            if found.create_time() == self._parked.started and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None


def keep_running(processes: Sequence[Process], folder: RunFolder) -> str:
    """Let processes of this folder live on after pytest. Returns the shell command that ends them."""
    for process in processes:
        process.keep()
    pids = " ".join(str(process.pid) for process in processes)
    # A process id can be given out again, so each must still be the one that was started in this folder.
    is_ours = f'ps -ww -o args= -p "$pid" | grep -qF {folder.path}/'
    return f'for pid in {pids}; do\n  {is_ours} && kill "$pid"\n  while {is_ours}; do sleep 0.1; done\ndone'


class Tail:
    def __init__(self, *parts: Path) -> None:
        """The oldest part comes first."""
        self._parts = parts
        self._files: dict[int, BinaryIO] = {}  # by inode, which is not given out again while its file is open

    def read(self) -> bytes:
        """What has been added since the last call."""
        present = self._open()
        data = b"".join(file.read() for file in self._files.values())
        for inode in self._files.keys() - present:
            self._files.pop(inode).close()
        return data

    def skip_to_end(self) -> None:
        self._open()
        for file in self._files.values():
            file.seek(0, os.SEEK_END)

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _open(self) -> set[int]:
        present = set()
        for part in self._parts:
            with suppress(FileNotFoundError):
                file = part.open("rb")
                inode = os.fstat(file.fileno()).st_ino
                present.add(inode)
                if self._files.setdefault(inode, file) is not file:
                    file.close()
        return present
