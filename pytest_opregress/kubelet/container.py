"""One container on a simulated node. It either runs a program or only appears to run."""

import threading
from collections.abc import Callable

from pytest_opregress.kube.objects import Object, timestamp
from pytest_opregress.kube.pod_rules import unknown_probe_ports
from pytest_opregress.kubelet.probes import Probes, keep_probing
from pytest_opregress.kubelet.runtime import Isolated
from pytest_opregress.processes.process import Process

LONGEST_BACKOFF = 10
LONGEST_GRACE = 3
KILLED = 137


class Container:
    """The state of one container across its restarts. Its `SimulatedPod` holds it, and tells it the time."""

    def __init__(
        self,
        spec: Object,
        restart_policy: str,
        launch: Callable[[], Process] | None,
        on_output: Callable[[str], None] = lambda _: None,
        run_probes: Callable[[Probes, Callable[[], bool]], None] = keep_probing,
    ) -> None:
        self.spec = spec
        self._restart_policy, self._launch = restart_policy, launch
        self.process: Process | None = None
        self._previous: Process | None = None
        self.state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: Object = {}
        self.runs = self._interruptions = 0
        self._restart_at = 0.0
        self.is_ready = self._is_killed = False
        self._run_probes, self._on_output = run_probes, on_output
        self._output_lock = threading.Lock()
        self.probes: Probes | None = None  # of its latest run
        self._kill_at: float | None = None
        self.void_probes = unknown_probe_ports(spec)

    @property
    def has_program(self) -> bool:
        return self._launch is not None

    @property
    def has_started(self) -> bool:
        return self.runs > 0

    @property
    def exit_code(self) -> int | None:
        """None until the container has ended and will not be restarted."""
        code: int | None = self.state.get("terminated", {}).get("exitCode")
        return code

    @property
    def is_up(self) -> bool:
        """Whether the container is running and has passed its startup probe."""
        has_passed = "startupProbe" not in self.void_probes and (self.probes is None or self.probes.has_started)
        return "running" in self.state and has_passed

    @property
    def _passes_probes(self) -> bool:
        return self.is_up and "readinessProbe" not in self.void_probes and (self.probes is None or self.probes.is_ready)

    def hold(self, reason: str, message: str = "") -> None:
        self.state = {"waiting": {"reason": reason, **({"message": message} if message else {})}}

    def advance(self, now: float) -> None:
        """Start, notice an exit, or restart, as is due."""
        if self.exit_code is not None:
            return
        self.pass_on_output()
        if "waiting" in self.state and now >= self._restart_at:
            self._start(now)
        if "running" not in self.state:
            return
        if self.process is None:
            self.is_ready = self._passes_probes
            if self._restart_policy != "Always":
                self._end(0, now)
        elif (code := self.process.exit_code()) is not None:
            self._end(code, now)
        else:
            self.is_ready = self._passes_probes
            if self.probes and self.probes.killed_by:
                self._stop_for_probe(self.process, now)

    def _stop_for_probe(self, process: Process, now: float) -> None:
        if self._kill_at is None:
            self._kill_at = now + LONGEST_GRACE
            process.terminate()
        elif now > self._kill_at:
            process.kill()

    def _start(self, now: float) -> None:
        if self._launch:
            if self._previous:
                self._previous.discard_output()
            self._previous, self.process = self.process, self._launch()
        self.runs += 1
        self._kill_at = None
        self.state = running = {"running": {"startedAt": timestamp()}}
        if not isinstance(self.process, Isolated) or "startupProbe" in self.void_probes:
            return  # The other probes wait for the startup probe.
        usable = {key: value for key, value in self.spec.items() if key not in self.void_probes}
        probes = Probes(usable, self.process, now)
        if probes.are_any:
            self.probes = probes
            self._run_probes(probes, lambda: self.state is not running or self._is_killed)

    def _end(self, code: int, now: float) -> None:
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": timestamp()}
        if self.process:
            if isinstance(self.process, Isolated) and (message := self.process.start_error()):
                ended |= {"exitCode": 128, "reason": "StartError", "message": message}
            self.process.kill()
            self.pass_on_output()
        self.state = {"terminated": self.state["running"] | ended}
        self.is_ready = False
        if self._restart_policy == "Always" or (self._restart_policy == "OnFailure" and code):
            self._last_state = self.state
            self._restart_at = now + min(2 ** (self.runs - 1), LONGEST_BACKOFF)
            self.hold("CrashLoopBackOff", f"back-off restarting failed container {self.spec['name']}")

    def interrupt(self) -> None:
        """Kill the program. It starts again at once, and its status does not count that as a restart."""
        if self.process and "running" in self.state:
            self.process.kill()
            self.pass_on_output()
            self._interruptions += 1
            self.is_ready = False
            self.hold("ContainerCreating")

    def evict(self) -> None:
        """End the container without a restart, because its pod has failed."""
        self._restart_policy = "Never"
        if "running" in self.state:
            self._end(KILLED, 0)

    def status(self) -> Object:
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.is_ready,
            "started": self.is_up,
            "restartCount": max(self.runs - self._interruptions - 1, 0),
            "state": self.state,
            "lastState": self._last_state,
        }

    def log(self) -> str | None:
        """The output of the previous run and then of the current one. None if the container has no program."""
        if not self._launch:
            return None
        return "".join(process.output() for process in (self._previous, self.process) if process)

    def pass_on_output(self) -> None:
        """Tell `on_output` what is new in the log. The test's thread calls this too."""
        with self._output_lock:
            if self.process and (text := self.process.new_output()):
                self._on_output(text)

    def kill(self) -> None:
        self._is_killed = True
        for process in filter(None, (self._previous, self.process)):
            process.kill()
            self.pass_on_output()
            with self._output_lock:
                process.discard_output()
