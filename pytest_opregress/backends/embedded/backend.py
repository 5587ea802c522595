"""The embedded backend: a real control plane with simulated nodes."""

from pytest_opregress.backends.embedded.plane import EmbeddedPlane
from pytest_opregress.backends.embedded.reuse import ReusablePlane
from pytest_opregress.backends.interface import ControlPlane, PlaneSpec
from pytest_opregress.cluster.features import Features
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.images.store import ImageStore
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import CONTROL_PLANE_PROGRAMS
from pytest_opregress.programs.versions import Version
from pytest_opregress.sandbox.network import PodNetwork
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.verdict.timing import Timing


class EmbeddedBackend:
    """The `Backend` that runs Kubernetes' own programs as local processes."""

    name = "embedded"
    most_idle = 2
    most_at_once = 4
    can_run_trials = True

    def __init__(self, programs: Programs, reuses: bool = False) -> None:
        self._programs, self._store, self._reuses = programs, ImageStore(programs), reuses
        self._has_tried_a_sandbox = False

    def timing(self, version: Version) -> Timing:
        # From 1.33 an idle scheduler skips its back-off.
        return Timing(scheduler_backoff=0.3 if version.minor >= 33 else 2.2)

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec:
        return PlaneSpec(version, platform, platform.admission(cluster), Features.of(cluster))

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        for program in CONTROL_PLANE_PROGRAMS:
            self._programs.path(program, spec.version)
        if images.needs_sandbox and not self._has_tried_a_sandbox:
            PodNetwork().close()
            self._programs.path("bwrap")
            self._has_tried_a_sandbox = True

    def new_plane(self, spec: PlaneSpec) -> ControlPlane:
        if self._reuses:
            return ReusablePlane(spec, self._programs, self._store)
        return EmbeddedPlane(spec, self._programs, self._store)

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        return all(self._programs.at_hand(program, spec.version) for program in CONTROL_PLANE_PROGRAMS)
