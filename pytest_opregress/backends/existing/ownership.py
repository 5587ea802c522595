"""Tells what is a test's own on a cluster that it shares. In doubt, an object is someone else's."""

from datetime import datetime, timedelta

from pytest_opregress.backends.existing.journal import CHANGED_LABEL, EXPIRY, RUN_LABEL, Journal
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.discovery import Discovery
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, dig, labels_of, maps, name_of, namespace_of, title_of, uid_of
from pytest_opregress.kube.resources import CRDS, NAMESPACES, SECRETS, Resource, group_of, is_built_in

_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"}
_CLOCK_SKEW = timedelta(seconds=5)  # between the API servers of one cluster


class Ownership:
    """An object is the test's if it is newer than the test, and has its label, or an owner or a namespace that is.

    So is one of a kind that the test defined, unless it is in someone else's namespace. The test's lease holds this.
    """

    def __init__(self, api: Api, journal: Journal) -> None:
        self._api, self._journal = api, journal
        self.discovery = Discovery(api)
        self.uids: set[str] = set()  # of all that was ever found to be the test's
        self.places: set[str] = set()  # the namespaces that those are, or are in
        self._strangers: set[str] = set()
        self._namespaces: dict[str, Object | None] = {}

    def add(self, obj: Object) -> None:
        if uid := uid_of(obj):
            self.uids.add(uid)
            if place := name_of(obj) if obj.get("kind") == NAMESPACES.kind else namespace_of(obj):
                self.places.add(place)

    def is_own(self, obj: Object | None) -> bool:
        if obj and uid_of(obj) not in self.uids and self._is_tied(obj):
            self.add(obj)
        return bool(obj and uid_of(obj) in self.uids)

    def is_new(self, obj: Object, margin: timedelta = timedelta()) -> bool:
        created = dig(obj, "metadata", "creationTimestamp")
        return bool(created) and datetime.fromisoformat(created) >= self._journal.started - margin

    def owns(self, reference: Object, namespace: str) -> bool:
        """For an owner reference, or the object that an Event is about."""
        uid = reference.get("uid")
        if uid and uid not in self.uids and uid not in self._strangers:
            self._strangers.add(uid)  # It is noted before it is looked up, since owners can form a circle.
            resource = self.discovery.find(reference.get("apiVersion") or "v1", reference.get("kind", ""))
            is_secret = resource and Target(resource).is_of(SECRETS) and not self.is_tests_namespace(namespace)
            if resource and not is_secret:
                self.is_own(self._if_allowed(Target(resource, namespace, reference.get("name", ""))))
        return uid in self.uids

    def is_tests_namespace(self, name: str) -> bool:
        return name in self._journal.namespaces or self.is_own(self.namespace(name))

    def require_no_other_run(self, obj: Object | None, labels: tuple[str, ...] = (RUN_LABEL,)) -> None:
        if obj and any(labels_of(obj).get(key, self._journal.run) != self._journal.run for key in labels):
            raise NotAllowed(
                f"{title_of(obj)} is in use by another run: wait until that has ended. If it was killed, the next run "
                f"on its machine clears it away, and after {EXPIRY.seconds // 60} minutes any run whose context has "
                "the same namespace"
            )

    def require_free(self, obj: Object | None) -> None:
        self.require_no_other_run(obj, (RUN_LABEL, CHANGED_LABEL))

    def require_unused(self, holder: Object) -> None:
        """Deleting a CRD deletes every object of its kind."""
        for _, obj in self.instances(holder):
            if not self.is_own(obj):
                place = f" in namespace {namespace_of(obj)}" if namespace_of(obj) else ""
                raise NotAllowed(
                    f"{title_of(holder)} stays, since {title_of(obj)}{place} would go with it, and is not the test's"
                )

    def instances(self, crd: Object) -> list[tuple[Resource, Object]]:
        """Empty for anything but a CRD. Only metadata is read, at the stored version, which needs no conversion."""
        live = self._api.get(CRDS, None, name_of(crd)) if crd["kind"] == CRDS.kind else None
        if not live:
            return []
        spec = live["spec"]
        version = max(spec["versions"], key=lambda item: (item["served"], item["storage"]))["name"]
        resource = self.discovery.find(f"{spec['group']}/{version}", spec["names"]["kind"])
        return [(resource, obj) for obj in self._api.items(resource, metadata_only=True)] if resource else []

    def namespace(self, name: str, is_fresh: bool = False) -> Object | None:
        if name and (is_fresh or not self._namespaces.get(name)):
            self._namespaces[name] = self._if_allowed(Target(NAMESPACES, name=name))
        return self._namespaces.get(name)

    def definition(self, resource: Resource) -> Object | None:
        return None if is_built_in(resource.api_version) else self._if_allowed(Target(CRDS, name=resource.crd_name))

    def metadata(self, target: Target) -> Object | None:
        resource = target.resource
        found = self._api.json_if_there("GET", resource.path(target.namespace, target.name), headers=_METADATA_ONLY)
        if found and not resource.kind:
            served = self.discovery.served_by(resource.api_version)
            resource = next((item for item in served if item.plural == resource.plural), resource)
        return found and found | {"apiVersion": resource.api_version, "kind": resource.kind}

    def _if_allowed(self, target: Target) -> Object | None:
        try:
            return self.metadata(target) if target.name else None
        except NotAllowed:
            return None

    def _is_tied(self, obj: Object) -> bool:
        if run := labels_of(obj).get(RUN_LABEL):  # An operator can copy labels to what was there before.
            return run == self._journal.run and self.is_new(obj, _CLOCK_SKEW)
        if not self.is_new(obj):
            return False
        namespace = namespace_of(obj)
        if self.is_own(self.namespace(namespace)):
            return True
        if any(self.owns(owner, namespace) for owner in maps(obj, "metadata", "ownerReferences")):
            return True
        if is_built_in(obj["apiVersion"]) or namespace not in ("", *self._journal.namespaces):
            return False
        kinds = (item for item in self.discovery.served_by(obj["apiVersion"]) if item.kind == obj["kind"])
        return bool(group_of(obj["apiVersion"])) and any(self.is_own(self.definition(item)) for item in kinds)
