"""One container on a simulated node: a local process, or nothing at all."""

import time
from collections.abc import Callable

from pytest_opregress.clusters.simulated.nodes import timestamp
from pytest_opregress.kube.objects import Object
from pytest_opregress.tools.process import Process

# A process is Ready once it has lived this long and come to rest, so that one that dies at
# start-up is never seen Ready, however slow the machine is.
SHORTEST_WARM_UP = 1.3
RESTING = 0.5
# One that never rests is Ready after this much work, or at its first pause after this long.
MOST_CPU_SECONDS = 8
RESTLESS = 10
LONGEST_BACKOFF = 10


class Container:
    def __init__(self, spec: Object, restart_policy: str, launch: Callable[[], Process] | None) -> None:
        self.spec = spec
        self._restart_policy, self._launch = restart_policy, launch
        self.process: Process | None = None
        self._previous: Process | None = None
        self.state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: Object = {}
        self._restarts = 0
        self._started_at = self._busy_at = self._restart_at = 0.0
        self.is_ready = False

    @property
    def has_command(self) -> bool:
        return self._launch is not None

    @property
    def has_started(self) -> bool:
        return bool(self._started_at)

    @property
    def exit_code(self) -> int | None:
        """Set once it has ended for good."""
        code: int | None = self.state.get("terminated", {}).get("exitCode")
        return code

    def hold(self, reason: str, message: str = "") -> None:
        self.state = {"waiting": {"reason": reason, **({"message": message} if message else {})}}

    def advance(self) -> None:
        """Start, notice an exit, or restart, as is due."""
        if self.exit_code is not None:
            return
        if "waiting" in self.state and time.monotonic() >= self._restart_at:
            self._start()
        if "running" not in self.state:
            return
        if self.process is None:
            self.is_ready = True
            if self._restart_policy != "Always":
                self._end(0)
        elif (code := self.process.exit_code()) is not None:
            self._end(code)
        elif not self.is_ready:
            self.is_ready = self._has_warmed_up(self.process)

    def _has_warmed_up(self, process: Process) -> bool:
        now = time.monotonic()
        if now - self._started_at < SHORTEST_WARM_UP - RESTING - 0.1:
            return False
        if is_busy := process.is_busy():
            self._busy_at = now
        has_rested = now - self._started_at > SHORTEST_WARM_UP and now - self._busy_at > RESTING
        never_rests = process.cpu_seconds > MOST_CPU_SECONDS or (now - self._started_at > RESTLESS and not is_busy)
        return has_rested or never_rests

    def _start(self) -> None:
        if self._launch:
            if self._previous:
                self._previous.discard_output()
            self._previous, self.process = self.process, self._launch()
        self._restarts += self.has_started
        self._started_at = self._busy_at = time.monotonic()
        self.state = {"running": {"startedAt": timestamp()}}

    def _end(self, code: int) -> None:
        if self.process:
            self.process.kill()
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": timestamp()}
        self.state = {"terminated": self.state["running"] | ended}
        self.is_ready = False
        if self._restart_policy == "Always" or (self._restart_policy == "OnFailure" and code):
            self._last_state = self.state
            self._restart_at = time.monotonic() + min(2**self._restarts, LONGEST_BACKOFF)
            self.hold("CrashLoopBackOff", f"back-off restarting failed container {self.spec['name']}")

    def status(self) -> Object:
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.is_ready,
            "started": "running" in self.state,
            "restartCount": self._restarts,
            "state": self.state,
            "lastState": self._last_state,
        }

    def log(self) -> str | None:
        """This run's output, after that of the run before."""
        if not self._launch:
            return None
        return "".join(process.output() for process in (self._previous, self.process) if process)

    def kill(self) -> None:
        for process in filter(None, (self._previous, self.process)):
            process.kill()
            process.discard_output()
