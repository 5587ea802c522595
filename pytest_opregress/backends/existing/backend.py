"""The existing backend: a cluster that the user names, and that others may be using."""

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.plane import ExistingPlane
from pytest_opregress.backends.interface import ControlPlane, PlaneSpec
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.programs.cache import Progress
from pytest_opregress.programs.versions import Version
from pytest_opregress.scenario.cluster import ClusterSpec


class ExistingBackend:
    """The `Backend` whose every plane is the same cluster."""

    name = "existing"
    default_timeout = 120.0
    most_idle = 1

    def __init__(self, connection: Connection, allows_disruption: bool, progress: Progress) -> None:
        self._connection, self._allows_disruption, self._progress = connection, allows_disruption, progress

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec:
        return PlaneSpec(version, platform, Admission({}, False, {}))

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        """No image can be built or loaded for this cluster."""

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        return False

    def new_plane(self, spec: PlaneSpec) -> ControlPlane:
        return ExistingPlane(spec, self._connection, self._allows_disruption, self._progress)
