"""The existing backend: a cluster that the user names, and that others may be using."""

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.plane import ExistingPlane
from pytest_opregress.backends.interface import ControlPlane, PlaneSpec
from pytest_opregress.platforms.admission import Admission
from pytest_opregress.platforms.interface import Platform
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.sources.images import ImagePlan
from pytest_opregress.tools.programs import Progress
from pytest_opregress.tools.versions import Version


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
