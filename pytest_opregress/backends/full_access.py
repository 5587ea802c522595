"""The access of a test that has a cluster to itself."""

from collections.abc import Sequence

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import NAMESPACES, SECRETS, Resource
from pytest_opregress.results.notes import Note


class FullAccess:
    """The `Access` of a cluster that the plugin made, where a test may see and change everything."""

    is_shared = False

    def __init__(self, api: Api) -> None:
        self._api = api

    def enter(self, namespace: str) -> None:
        """Every namespace is open to the test."""

    def require_fit(self) -> None:
        """The cluster was made to fit."""

    def scopes(self, resource: Resource) -> Sequence[str | None]:
        return [None]

    def sift(self, items: list[Object], namespace: str | None) -> list[Object]:
        return items

    def revision(self) -> str:
        return str(self._api.json("GET", NAMESPACES.path(), query={"limit": "1"})["metadata"]["resourceVersion"])

    def secrets(self) -> list[Object]:
        return [item | {"kind": "Secret"} for item in self._api.send_once("GET", SECRETS.path()).json()["items"] or ()]

    def patch(self, resource: Resource, obj: Object, changes: Object) -> Object | None:
        return self._api.patch(resource, obj, changes)

    def closing_notes(self) -> list[Note]:
        return []
