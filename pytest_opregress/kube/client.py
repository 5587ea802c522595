"""Everything that the plugin uses to talk to one cluster."""

from collections.abc import Callable, Collection

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.discovery import Discovery
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.kube.round_trips import RoundTrips
from pytest_opregress.programs.versions import Version


class KubeClient:
    """An administrator's access to a cluster. A `ControlPlane` holds it, and lends it to platforms and steps."""

    def __init__(
        self, endpoint: Endpoint, version: Version, admission_plugins: Collection[str], check_health: Callable[[], None]
    ) -> None:
        self.version = version
        self.api = Api(endpoint, check_health)
        self.discovery = Discovery(self.api)
        self.round_trips = RoundTrips(self.api, version, "PodNodeSelector" in admission_plugins, check_health)
