"""The embedded backend: a real control plane with simulated nodes."""

from pytest_opregress.backends.embedded.plane import EmbeddedPlane
from pytest_opregress.backends.embedded.reusable import ReusablePlane
from pytest_opregress.backends.interface import ControlPlane, PlaneSpec
from pytest_opregress.kubelet.sandbox.network import PodNetwork
from pytest_opregress.platforms.interface import Platform
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.sources.images import ImagePlan
from pytest_opregress.tools.images.store import ImageStore
from pytest_opregress.tools.packages import CONTROL_PLANE_PROGRAMS
from pytest_opregress.tools.programs import Programs
from pytest_opregress.tools.versions import Version


class EmbeddedBackend:
    """The `Backend` that runs Kubernetes' own programs as local processes."""

    name = "embedded"
    default_timeout = 30.0
    most_idle = 2

    def __init__(self, programs: Programs, reuses: bool = False) -> None:
        self._programs, self._store, self._reuses = programs, ImageStore(programs), reuses
        self._has_tried_a_sandbox = False

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec:
        return PlaneSpec(version, platform, platform.admission(cluster))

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
