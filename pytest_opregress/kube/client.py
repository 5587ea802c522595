"""The plugin's client for one cluster, and the discovery of the kinds that the cluster serves."""

from collections.abc import Callable, Collection, Iterator

from pytest_opregress.kube.api import Api, Endpoint
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.resources import Resource, api_root, is_built_in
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


class Discovery:
    """Remembers the built-in kinds. Custom ones come and go, so it asks for them each time."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._remembered: dict[str, list[Resource]] = {}
        self._built_in_versions: list[str] = []

    def served_by(self, api_version: str) -> list[Resource]:
        if api_version in self._remembered:
            return self._remembered[api_version]
        # An APIService with nothing behind it answers 503 for as long as it exists.
        unserved = (404,) if is_built_in(api_version) else (404, 503)
        try:
            entries = self._api.send("GET", api_root(api_version), final=unserved).json().get("resources") or []
        except ApiError as error:
            if error.status not in unserved:
                raise
            return []
        names = {entry["name"] for entry in entries}
        resources = [
            Resource(
                api_version,
                entry["kind"],
                entry["name"],
                entry["namespaced"],
                tuple(entry.get("shortNames") or ()),
                tuple(entry.get("verbs") or ()),
                f"{entry['name']}/status" in names,
            )
            for entry in entries
            if "/" not in entry["name"]
        ]
        if is_built_in(api_version):
            self._remembered[api_version] = resources
        return resources

    def find(self, api_version: str, kind: str) -> Resource | None:
        return next((resource for resource in self.served_by(api_version) if resource.kind == kind), None)

    def resolve(self, spelling: str) -> Resource | None:
        return next((resource for resource in self.resources() if resource.answers_to(spelling)), None)

    def api_versions(self) -> list[str]:
        """Within a group, the preferred version comes first."""
        groups = self._api.json("GET", "/apis")["groups"]
        return ["v1", *(version["groupVersion"] for group in groups for version in group["versions"] or ())]

    def resources(self) -> Iterator[Resource]:
        """Every served kind at each of its versions, built-in ones first."""
        self._built_in_versions = self._built_in_versions or list(filter(is_built_in, self.api_versions()))
        for api_version in self._built_in_versions:
            yield from self.served_by(api_version)
        for api_version in self.api_versions():
            if not is_built_in(api_version):
                yield from self.served_by(api_version)

    def listable(self) -> list[Resource]:
        """Each kind that can be listed, once."""
        found: dict[tuple[str, str], Resource] = {}
        for resource in self.resources():
            is_alias = resource.group in ("events.k8s.io", "extensions")
            if "list" in resource.verbs and not is_alias:
                found.setdefault((resource.group, resource.kind), resource)
        return list(found.values())
