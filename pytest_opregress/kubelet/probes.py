"""A container's startup, liveness and readiness probes."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object
from pytest_opregress.kubelet.runtime import Isolated
from pytest_opregress.processes.threads import in_background

# Until a probe first succeeds it is also tried this often, which spares a test most of a period.
EAGER_PERIOD = 0.2


@dataclass
class _Probe:
    title: str
    spec: Object
    counts_at: float  # when the next try whose failure counts is due
    successes: int = 0
    failures: int = 0
    has_succeeded: bool = False
    last_failure: str = "it has not been tried yet"

    def __post_init__(self) -> None:
        # A liveness probe's delay could outlast the test, so it is tried at once. Those tries cannot kill.
        self.due_at = 0 if self.title == "Liveness" else self.counts_at


class Probes:
    """The state of the probes of one run of a container. It reads no clock. The `Container` holds it."""

    def __init__(self, container: Object, program: Isolated, started: float) -> None:
        self._program = program
        self._probes = {
            title: _Probe(title, spec, started + spec.get("initialDelaySeconds", 0))
            for title in ("Startup", "Liveness", "Readiness")
            if (spec := container.get(f"{title.lower()}Probe"))
        }
        self.has_started = "Startup" not in self._probes
        self._is_answering = "Readiness" not in self._probes
        self.killed_by: str | None = None  # the probe that the container must be restarted for
        self.complaints: list[str] = []  # in a kubelet's words
        self._is_paused, self._pauses = False, 0

    @property
    def is_ready(self) -> bool:
        return self.has_started and self._is_answering

    @property
    def are_any(self) -> bool:
        return bool(self._probes)

    @property
    def liveness_failure(self) -> str | None:
        """The liveness probe's last failure, or None if there is no such probe or it has ever passed."""
        probe = self._probes.get("Liveness")
        return probe.last_failure if probe and not probe.has_succeeded else None

    def pause(self) -> None:
        """Stop probing and discard any try in flight, since a program that is frozen with its node has not failed."""
        self._is_paused, self._pauses = True, self._pauses + 1

    def resume(self) -> None:
        self._is_paused = False

    def try_those_due(self, now: float) -> None:
        """Run the probes that are due, and block until they end. Only the startup probe runs until it has passed."""
        for probe in self._probes.values():
            if (probe.title == "Startup") != self.has_started and now >= probe.due_at and not self.killed_by:
                self._try(probe, now)

    def _try(self, probe: _Probe, now: float) -> None:
        pauses = self._pauses
        if self._is_paused:
            return
        failure = self._program.probe(probe.spec)
        if pauses != self._pauses:
            return
        probe.last_failure = failure or ""
        does_count = now >= probe.counts_at
        if does_count:
            probe.counts_at = now + probe.spec.get("periodSeconds", 10)
        if failure is None:
            probe.successes, probe.failures = probe.successes + 1, 0
            probe.has_succeeded = True
        # On a slow machine a program takes longer to start, which must not get it killed.
        elif does_count and (probe.has_succeeded or not self._program.is_starved()):
            probe.successes, probe.failures = 0, probe.failures + 1
            if (complaint := f"{probe.title} probe failed: {failure}") not in self.complaints:
                self.complaints = [*self.complaints[-9:], complaint]
        probe.due_at = probe.counts_at if probe.has_succeeded else min(probe.counts_at, now + EAGER_PERIOD)
        has_passed = probe.successes >= probe.spec.get("successThreshold", 1)
        has_failed = probe.failures >= probe.spec.get("failureThreshold", 3)
        if probe.title == "Readiness":
            self._is_answering = has_passed or (self._is_answering and not has_failed)
        elif has_failed:
            self.killed_by = probe.title.lower()
        elif has_passed:
            self.has_started = True


def keep_probing(probes: Probes, is_over: Callable[[], bool]) -> None:
    """Run the probes in a thread of their own, since a probe can block."""

    def run() -> None:
        while not is_over():
            probes.try_those_due(time.monotonic())
            time.sleep(0.05)

    in_background("probes", run)
