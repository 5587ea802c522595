"""What runs the containers of simulated nodes."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.kube.objects import Object
from pytest_opregress.processes.process import Process
from pytest_opregress.scenario.images import ImageSpec

PROJECTED_VOLUMES = ("secret", "configMap", "downwardAPI", "projected")


class Runtime(Protocol):
    """One way to run the programs of a test's containers. The test's `Kubelet` holds those that it has."""

    def has_program(self, container: Object) -> bool:
        """Whether this runtime runs the container. A container that no runtime runs only appears to run."""

    def describe_image(self, container: Object) -> ImageSpec:
        """The container's `images` entry, completed from the image's own settings. This may pull the image."""

    def start(self, pod: Object, container: Object, node: PlannedNode) -> Process: ...

    def sync(self, pod: Object) -> None:
        """Called often while a program of the pod runs."""

    def remove(self, pod: Object) -> None:
        """Called once the pod's programs have been killed."""


@runtime_checkable
class Isolated(Protocol):
    """A `Process` that runs as its container would, so that the container's probes, hooks and memory limit apply."""

    @property
    def is_out_of_memory(self) -> bool:
        """Whether it was killed for passing its memory limit."""

    def start_error(self) -> str | None:
        """Why the command could not be started, or None if it was. Call this after the process has exited."""

    def probe(self, probe: Object) -> str | None:
        """Run the probe once. Returns why it failed, or None if it passed."""

    def run_hook(self, handler: Object) -> str | None:
        """Run a lifecycle hook, and block until it or the container ends. Returns why it failed, or None."""

    def has_missed_the_signal(self) -> bool:
        """Whether `terminate` did nothing, as with a PID 1 that has no handler."""

    def is_starved(self) -> bool:
        """Whether the program is still busy starting up, so that a slow machine may be why a probe fails."""


def runtime_for(container: Object, runtimes: Iterable[Runtime]) -> Runtime | None:
    return next((runtime for runtime in runtimes if runtime.has_program(container)), None)
