"""The listed objects of a cluster, and what would go with each if it were deleted."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_opregress.addons.cert_manager.definitions import CERTIFICATE_NAME, CERTIFICATES
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from pytest_opregress.kube.resources import (
    CLAIMS,
    CRDS,
    ENDPOINTS,
    NAMESPACES,
    SECRETS,
    SERVICES,
    STATEFUL_SETS,
    Resource,
    group_of,
)
from pytest_opregress.kube.volumes import is_claim_of


class ObjectGraph:
    """An `Inventory` fills it."""

    def __init__(self) -> None:
        self.objects: dict[str, Object] = {}  # by uid
        self._resources: dict[tuple[str, str], Resource] = {}  # by group and kind
        self._by_kind: dict[tuple[str, str], list[Object]] = {}
        self._dependents: dict[str, list[Object]] = {}  # by the owner's uid

    def observe(self, objects: Iterable[Object], resources: Iterable[Resource]) -> None:
        """These are all the objects that count from now on. Of two with one uid, the first is the stored one."""
        self._resources = {(resource.group, resource.kind): resource for resource in resources}
        self.objects, self._by_kind, self._dependents = {}, defaultdict(list), defaultdict(list)
        for obj in objects:
            if self.objects.setdefault(uid_of(obj), obj) is obj:
                self._by_kind[_kind_of(obj)].append(obj)
        for obj in self.objects.values():
            for owner in self.owner_uids(obj):
                self._dependents[owner].append(obj)

    def update(self, obj: Object) -> Object:
        """Take note of an object's newer metadata. Returns it as it is stored, since a kind can mirror another."""
        newer = self.objects.get(uid_of(obj), obj) | {"metadata": obj["metadata"]}
        self.observe([newer, *self.objects.values()], self._resources.values())
        return newer

    def of_kind(self, resource: Resource) -> list[Object]:
        return self._by_kind.get((resource.group, resource.kind), [])

    def resource_of(self, obj: Object) -> Resource:
        return self._resources[_kind_of(obj)]

    def crd_name_of(self, obj: Object) -> str | None:
        resource = self._resources.get(_kind_of(obj))
        return resource.crd_name if resource else None

    def namesakes(self, obj: Object) -> list[Object]:
        """Those of its kind and name, in any namespace."""
        return [item for item in self._by_kind.get(_kind_of(obj), []) if name_of(item) == name_of(obj)]

    def going_with(self, obj: Object) -> list[Object]:
        """The object, and all that Kubernetes would delete along with it."""
        found, waiting = {}, [obj]
        while waiting:
            if uid_of(item := waiting.pop()) not in found:
                found[uid_of(item)] = item
                waiting += [*self._dependents.get(uid_of(item), []), *self.contents(item)]
        return list(found.values())

    def contents(self, holder: Object) -> list[Object]:
        if NAMESPACES.is_kind_of(holder):
            return [obj for obj in self.objects.values() if namespace_of(obj) == name_of(holder)]
        if CRDS.is_kind_of(holder):
            defined = [resource for resource in self._resources.values() if resource.crd_name == name_of(holder)]
            return [obj for resource in defined for obj in self.of_kind(resource)]
        return []

    def owners(self, obj: Object) -> list[Object]:
        return [self.objects[uid] for uid in self.owner_uids(obj) if uid in self.objects]

    def owner_uids(self, obj: Object) -> list[str]:
        """A StatefulSet's claims, a Service's Endpoints and a Certificate's Secret need have no reference to it."""
        if owners_of(obj):
            return [owner.get("uid", "") for owner in owners_of(obj)]
        if CLAIMS.is_kind_of(obj):
            return [uid_of(item) for item in self.of_kind(STATEFUL_SETS) if is_claim_of(obj, item)]
        if ENDPOINTS.is_kind_of(obj):
            return self._uids_named(SERVICES, namespace_of(obj), name_of(obj))
        if SECRETS.is_kind_of(obj):
            return self._uids_named(CERTIFICATES, namespace_of(obj), annotations_of(obj).get(CERTIFICATE_NAME))
        return []

    def _uids_named(self, resource: Resource, namespace: str, name: str | None) -> list[str]:
        return [uid_of(obj) for obj in self.of_kind(resource) if (namespace_of(obj), name_of(obj)) == (namespace, name)]


def _kind_of(obj: Object) -> tuple[str, str]:
    return group_of(obj["apiVersion"]), obj["kind"]
