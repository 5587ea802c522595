"""Runs one command, and sees to it that nothing of it outlives the process that asked for it.

Usage: guard.py LOG CLEANUP_WORDS [CLEANUP...] COMMAND...

Standard input is a pipe from the parent. TERMINATE on it passes SIGTERM on, KEEP cuts the tie, and
end of file kills the command with all its descendants. With a cleanup command, the guard stays
after the command has succeeded, and runs the cleanup when the parent lets go or dies.

PARK ties the command to the log's folder instead. It then lives while a run holds the IN_USE lock
there, or while the time of the TICKET file lies ahead. After that it is killed, and the folder removed.

This file runs as a script under `python -I -S`, so it imports little, and only from the standard library.
"""

import ctypes
import fcntl
import os
import select
import signal
import sys
import time
from contextlib import suppress

TERMINATE, KEEP, PARK = b"t", b"k", b"p"
IN_USE, TICKET = "in-use.lock", "parked.json"
LOG_PART_BYTES = 4 * 1024 * 1024
LOG_PARTS = ("", ".older", ".newer")
LOG_LOST, UNSTARTABLE, EXIT_CODE = ".lost", ".unstartable", ".exit"
CLEANUP_LOG, CLEANUP_FAILED = ".cleanup", ".cleanup-failed"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def append(path: str, data: bytes) -> None:
    with suppress(OSError), open(path, "ab") as file:  # a full disk must not end the guard
        file.write(data)


class BoundedLog:
    """Keeps the start and the end of the output."""

    def __init__(self, path: str) -> None:
        self.path, self.part, self.size = path, "", 0

    def write(self, data: bytes) -> None:
        if self.size >= LOG_PART_BYTES:
            if os.path.exists(self.path + ".older"):
                append(self.path + LOG_LOST, b"")
            with suppress(OSError):
                os.replace(self.path + ".newer", self.path + ".older")
            self.part, self.size = ".newer", 0
        append(self.path + self.part, data)
        self.size += len(data)


def spawn(command: list[str], output: int, log: str) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, 1024)
        os.execvp(command[0], command)
    except OSError as error:
        append(log + UNSTARTABLE, str(error.strerror).encode())
    finally:
        os._exit(127)


def children() -> list[int]:
    if sys.platform != "linux":
        return []
    found = []
    for entry in os.listdir("/proc"):
        if entry.isdigit():
            with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(entry))
    return found


def kill_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    # As the subreaper, the guard inherits the processes that left the group, one generation at a time.
    while orphans := children():
        for pid in orphans:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def is_abandoned(folder: str) -> bool:
    try:
        with open(os.path.join(folder, IN_USE)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ticket = os.path.join(folder, TICKET)
            if os.stat(ticket).st_mtime > time.time():
                return False
            os.unlink(ticket)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


class ProcessGuard:
    def __init__(self, log: str) -> None:
        self.log = BoundedLog(log)
        self.parent = os.getppid()
        self.kept = self.parked = self.abandoned = self.released = False
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def listen(self, child: int | None, outputs: list[int]) -> None:
        watched = [self.signals, *outputs]
        if not self.kept:
            watched.append(0)  # The parent's orders come on standard input.
        ready = select.select(watched, [], [], 0.5)[0]
        if self.signals in ready and set(os.read(self.signals, 512)) - {signal.SIGCHLD}:
            self.released = True
        if outputs and outputs[0] in ready:
            if data := os.read(outputs[0], 65536):
                self.log.write(data)
            else:
                outputs.clear()
        if 0 in ready:
            orders = os.read(0, 512)
            self.parked = PARK in orders
            self.kept = self.parked or KEEP in orders
            self.released |= not orders
            if TERMINATE in orders and child:
                with suppress(OSError):
                    os.kill(child, signal.SIGTERM)
        elif not self.kept and os.getppid() != self.parent:  # a fork of the parent holds the pipe open
            self.released = True
        elif self.parked and is_abandoned(os.path.dirname(self.log.path)):
            self.abandoned = self.released = True

    def run(self, command: list[str]) -> int:
        output, child_output = os.pipe()
        child = spawn(command, child_output, self.log.path)
        os.close(child_output)
        outputs, code = [output], None
        while code is None and not self.released:
            self.listen(child, outputs)
            with suppress(ChildProcessError):
                while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                    if reaped[0] == child:
                        code = os.waitstatus_to_exitcode(reaped[1])
        kill_descendants(child)
        os.set_blocking(output, False)
        with suppress(BlockingIOError):
            while data := os.read(output, 65536):
                self.log.write(data)
        code = -signal.SIGKILL if code is None else code
        return code if code >= 0 else 128 - code


def clean_up(command: list[str], log: str) -> None:
    output = 2
    with suppress(OSError):  # The cleanup must run even if the log's folder has gone.
        output = os.open(log + CLEANUP_LOG, os.O_WRONLY | os.O_CREAT, 0o600)
    if os.waitpid(spawn(command, output, log), 0)[1]:
        append(log + CLEANUP_FAILED, b"")


def main(log: str, cleanup_words: str, *words: str) -> int:
    cleanup, command = list(words[: int(cleanup_words)]), list(words[int(cleanup_words) :])
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    guard = ProcessGuard(log)
    code = guard.run(command)
    if guard.abandoned:
        import shutil

        shutil.rmtree(os.path.dirname(log), ignore_errors=True)
    if cleanup:
        append(log + EXIT_CODE, b"%d\n" % code)
        while not guard.released and not guard.kept:
            guard.listen(None, [])
        if not guard.kept:
            clean_up(cleanup, log)
    return code


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
