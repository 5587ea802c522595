"""One container on a simulated node. It either runs a program or only appears to run."""

import threading
import time
from collections.abc import Callable

from pytest_opregress.kube.objects import Object, dig, timestamp
from pytest_opregress.kube.pod_rules import is_restarted, unknown_probe_ports
from pytest_opregress.kubelet.probes import Probes, keep_probing
from pytest_opregress.kubelet.runtime import Isolated
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import in_background

LONGEST_BACKOFF = 10
SHORTEST_GRACE = 2  # A program has this long after its signal, even if its preStop hook has used up the grace period.
DEFAULT_GRACE = 30
GRACE_IF_DEAF = 3  # This replaces the default for a program that has missed its signal, and so has nothing to finish.
KILLED = 137


class LifecycleHook:
    """One run of a postStart or preStop hook, in a thread of its own. Only a sandbox runs hooks."""

    def __init__(self, handler: Object | None, process: Process | None) -> None:
        self.failure: str | None = None
        self.is_over = True
        if handler and isinstance(process, Isolated):
            self.is_over = False
            in_background("hooks", self._run, handler, process)

    def _run(self, handler: Object, process: Isolated) -> None:
        try:
            if (failure := process.run_hook(handler)) is not None:
                self.failure = failure or "its command exited with an error"
        finally:
            self.is_over = True


class Container:
    """The state of one container across its restarts. Its `SimulatedPod` holds it, and tells it the time."""

    def __init__(
        self,
        spec: Object,
        restart_policy: str,
        launch: Callable[[], Process] | None,
        on_output: Callable[[str], None] = lambda _: None,
        run_probes: Callable[[Probes, Callable[[], bool]], None] = keep_probing,
        grace_seconds: float = DEFAULT_GRACE,
        on_cut_short: Callable[[], None] = lambda: None,
    ) -> None:
        self.spec, self._grace_seconds, self._on_cut_short = spec, grace_seconds, on_cut_short
        self._restart_policy, self._launch = restart_policy, launch
        self.process: Process | None = None
        self._previous: Process | None = None
        self.state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: Object = {}
        self.runs = self._interruptions = 0
        self._restart_at = 0.0
        self.is_ready = self._is_killed = self._is_evicted = False
        self._run_probes, self._on_output = run_probes, on_output
        self._output_lock = threading.Lock()
        self.probes: Probes | None = None  # of its latest run
        self.hooks: dict[str, LifecycleHook] = {}  # those that its latest run has begun
        self._awaits_probes = False
        self._kill_at: float | None = None
        self._signalled_at: float | None = None
        self.start_times: list[float] = []  # of its last two runs, on the record's clock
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
        return "running" in self.state and not self._awaits_probes and has_passed

    @property
    def is_alive(self) -> bool:
        return self.process is not None and self.process.exit_code() is None

    @property
    def is_in_post_start(self) -> bool:
        return "running" in self.state and self._awaits_probes and not self.hooks["postStart"].failure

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
        if self._awaits_probes and self.hooks["postStart"].is_over and not self.hooks["postStart"].failure:
            self._start_probes(now)
        self.is_ready = self._passes_probes
        if self.process is None:
            if self._restart_policy != "Always":
                self._end(0, now)
        elif (code := self.process.exit_code()) is not None:
            self._end(code, now)
        elif (probe := self.probes and self.probes.killed_by) or self.hooks["postStart"].failure:
            grace = dig(self.spec, f"{probe}Probe", "terminationGracePeriodSeconds") or self._grace_seconds
            self._kill_at = self._kill_at or now + grace
            self.stop(now, self._kill_at, grace)

    def stop(self, now: float, kill_at: float, grace: float, is_its_turn: bool = True) -> bool:
        """Run the preStop hook, then signal the program, and kill it when its time is up. True once it has ended."""
        self.pass_on_output()
        if not (self.process and self.is_alive):
            return True
        if "preStop" not in self.hooks:
            self._begin_hook("preStop")
        if self._signalled_at is None:
            if (self.hooks["preStop"].is_over and is_its_turn) or now >= kill_at:
                self._signalled_at = now
                self.process.terminate()
        elif now > max(kill_at, self._signalled_at + SHORTEST_GRACE):
            self.process.kill()
        elif grace == DEFAULT_GRACE and now > self._signalled_at + GRACE_IF_DEAF and _is_deaf(self.process):
            self._on_cut_short()
            self.process.kill()
        return False

    def _begin_hook(self, name: str) -> None:
        self.hooks[name] = LifecycleHook(dig(self.spec, "lifecycle", name), self.process)

    def _start(self, now: float) -> None:
        self.start_times = [*self.start_times[-1:], time.monotonic()]
        if self._launch:
            if self._previous:
                self._previous.discard_output()
            self._previous, self.process = self.process, self._launch()
        self.runs += 1
        self._kill_at = self._signalled_at = self.probes = None
        self.hooks, self._awaits_probes = {}, True
        self._begin_hook("postStart")
        self.state = {"running": {"startedAt": timestamp()}}

    def _start_probes(self, now: float) -> None:
        # The other probes wait for the startup probe, and so never run if that one is void.
        if isinstance(self.process, Isolated) and "startupProbe" not in self.void_probes:
            usable = {key: value for key, value in self.spec.items() if key not in self.void_probes}
            probes, running = Probes(usable, self.process, now), self.state
            if probes.are_any:
                self.probes = probes
                self._run_probes(probes, lambda: self.state is not running or self._is_killed)
        self._awaits_probes = False

    def _end(self, code: int, now: float) -> None:
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": timestamp()}
        if self.process:
            if isinstance(self.process, Isolated) and (message := self.process.start_error()):
                ended |= {"exitCode": 128, "reason": "StartError", "message": message}
            elif isinstance(self.process, Isolated) and self.process.is_out_of_memory:
                ended |= {"exitCode": KILLED, "reason": "OOMKilled"}
            self.process.kill()
            self.pass_on_output()
        self.state = {"terminated": self.state["running"] | ended}
        self.is_ready = False
        if not self._is_evicted and is_restarted(self.spec, self._restart_policy, code):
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
        self._is_evicted = True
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
            "state": {"waiting": {"reason": "ContainerCreating"}} if self.is_in_post_start else self.state,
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


def _is_deaf(process: Process) -> bool:
    return isinstance(process, Isolated) and process.has_missed_the_signal()
