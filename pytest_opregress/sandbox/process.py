"""One run of a container in its sandbox, with its probes, its hooks and its memory limit."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, name_of
from pytest_opregress.kube.pod_rules import probe_port
from pytest_opregress.processes.commands import Command
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import in_background, wait_until
from pytest_opregress.sandbox import memory
from pytest_opregress.sandbox.network import REMEDY, PodNetwork, describe
from pytest_opregress.sandbox.requests import grpc_health, http_status
from pytest_opregress.text import clip, one_line

ENTER = [sys.executable, "-IS", str(Path(__file__).with_name("enter.py"))]
# A probe's own timeout is usually one second, which a busy machine would exceed by itself.
SHORTEST_TIMEOUT = 5
MOST_STARTUP_CPU = 8
SETUP_SECONDS = 60
MEMORY_PERIOD = 0.02
# A real runtime fails in the same way on these errors, which are faults of the manifest or the image.
_START_ERRORS = re.compile(r"bwrap: (execvp |Can't chdir|Can't (mkdir|create file at) .*: (Not a|Is a) directory)")


class SandboxedProcess(Process):
    """An `Isolated` process. Its `Container` holds it."""

    def __init__(
        self, start: Command, folder: RunFolder, pod: Object, container: Object, network: PodNetwork, stop_signal: str
    ) -> None:
        super().__init__([*ENTER, "start", *start], folder, f"{name_of(pod)}-{container['name']}", env={})
        self._container, self._network, self._address = container, network, pod["status"]["podIP"]
        signal_name = f"SIG{stop_signal.upper().removeprefix('SIG')}"
        self._stop_signal = signal.Signals.__members__.get(signal_name, signal.SIGTERM)
        self.is_out_of_memory = self._expects_the_signal = False

    def limit_memory(self, read_limit: Callable[[], int]) -> None:
        """An ordinary user can make no cgroup, so the memory is looked at often. A resize can change the limit."""

        def watch() -> None:
            program = self._await_program()
            while program and self._is_running:
                with suppress(OSError, psutil.Error):
                    if (limit := read_limit()) and memory.is_over(limit, Path(f"/proc/{program.pid}/root/proc")):
                        self.is_out_of_memory = True
                        program.kill()
                time.sleep(MEMORY_PERIOD)

        in_background("memory", watch)

    def terminate(self) -> None:
        """Signal the program itself, since bubblewrap would die of the signal instead of passing it on."""
        if program := self._find_program():
            self._expects_the_signal = self._has_signal_in("SigCgt", "SigIgn", "SigBlk")
            with suppress(psutil.Error):
                program.send_signal(self._stop_signal)
        else:
            super().terminate()

    def has_missed_the_signal(self) -> bool:
        """A program that waits for the signal with sigwait shows it as blocked only once it has got it."""
        self._expects_the_signal = self._expects_the_signal or self._has_signal_in("SigBlk")
        return not self._expects_the_signal

    def _has_signal_in(self, *masks: str) -> bool:
        """Every process of the container counts, since an init program passes the signal on."""
        program, found = self._find_program(), []
        with suppress(OSError):
            for status in Path(f"/proc/{program.pid}/root/proc").glob("[0-9]*/task/*/status") if program else ():
                with suppress(OSError):
                    found += re.findall(rf"(?:{'|'.join(masks)}):\s+(\w+)", status.read_text(errors="replace"))
        return any(int(mask, 16) >> (self._stop_signal - 1) & 1 for mask in found)

    def start_error(self) -> str | None:
        output = self.output()
        if self.exit_code() != 1 or not output.startswith("bwrap: "):
            return None
        reason = one_line(output.removeprefix("bwrap: "))
        if _START_ERRORS.match(output):
            return reason
        is_forbidden = "not permitted" in reason or "Permission denied" in reason
        remedy = REMEDY if is_forbidden else "A real image needs Linux 5.11 or later."
        raise HarnessError(f"cannot make the sandbox of {self.name}: {reason}\n{remedy}")

    def is_starved(self) -> bool:
        if not (program := self._find_program()):
            return True
        try:
            family = [program, *program.children(recursive=True)]
            threads = [psutil.Process(thread.id) for member in family for thread in member.threads()]
            is_runnable = any(item.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for item in threads)
            times = (member.cpu_times() for member in family)
            return is_runnable and sum(spent.user + spent.system for spent in times) < MOST_STARTUP_CPU
        except psutil.Error:
            return True

    def probe(self, probe: Object) -> str | None:
        timeout = max(probe.get("timeoutSeconds", 1), SHORTEST_TIMEOUT)
        if "exec" in probe:
            return self._execute(probe["exec"].get("command") or [""], timeout)
        kind = next(kind for kind in ("httpGet", "grpc", "tcpSocket") if kind in probe)
        action = probe[kind]
        port = probe_port(self._container, action)
        connect = partial(self._network.connect, self._address, timeout=timeout)
        try:
            if kind == "httpGet":
                status = http_status(connect, action, self._address, port)
                return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"
            with connect(port) as connection:
                return grpc_health(connection, action, f"{self._address}:{port}") if kind == "grpc" else None
        except OSError as error:
            return describe(error)

    def run_hook(self, handler: Object) -> str | None:
        self._await_program()
        if "exec" in handler:
            return self._execute(handler["exec"].get("command") or [""], timeout=None)
        if "sleep" in handler:
            wait_until(lambda: not self._is_running, handler["sleep"]["seconds"])
            return None
        if "httpGet" not in handler:
            return "invalid handler: a hook cannot be a tcpSocket"
        action = handler["httpGet"]
        if isinstance(port := probe_port(self._container, action), str):
            return f'the container has no port named "{port}"'
        while True:
            # The hook races the program's start, which a slow machine must not decide.
            is_starting = self._is_running and self.is_starved()
            try:
                # A kubelet takes any answer, whatever its status.
                http_status(partial(self._network.connect, self._address, timeout=None), action, self._address, port)
                return None
            except OSError as error:
                if not is_starting:
                    return describe(error)
            time.sleep(0.05)

    @property
    def _is_running(self) -> bool:
        return self._guard.poll() is None

    def _await_program(self) -> psutil.Process | None:
        wait_until(lambda: not self._is_running or self._find_program(), SETUP_SECONDS, longest_pause=0.03)
        return self._find_program()

    def _execute(self, command: list[str], timeout: float | None) -> str | None:
        if not (program := self._find_program()):
            return "the container is not running"
        words = [*ENTER, "exec", str(self._network.pid), str(program.pid), *command]
        try:
            done = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
                env={},
            )
        except subprocess.TimeoutExpired:
            return f"command timed out after {timeout}s"
        return clip(one_line(done.stdout.decode(errors="replace")), 500) if done.returncode else None

    def _find_program(self) -> psutil.Process | None:
        """The container's first process, or None until bubblewrap has set up the sandbox and executed the command."""
        with suppress(psutil.Error, ValueError):
            (bwrap,) = psutil.Process(self.pid).children()
            (program,) = bwrap.children()
            return program if program.cmdline() != bwrap.cmdline() else None
        return None
