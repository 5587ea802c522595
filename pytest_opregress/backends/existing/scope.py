"""Tells which objects of a shared cluster a test is judged by. What it may delete is for `Ownership` to prove."""

import threading
import time
from contextlib import suppress
from math import inf

from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import Discovery
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, labels_of, name_of, namespace_of, owners_of, uid_of
from pytest_opregress.kube.resources import CRDS, NAMESPACES, SECRETS, Resource, is_built_in

LOOKUP_SECONDS = 0.25  # One look asks about the same owner many times.


class Scope:
    """An object is included if it is newer than the test, and has its label, or an owner or a namespace that is.

    So is a new object of a kind that the test defined, unless it is in someone else's namespace.
    """

    def __init__(self, api: Api, journal: Journal) -> None:
        self._api, self._journal = api, journal
        self.discovery = Discovery(api)
        self.uids: set[str] = set()  # the uids of all objects that were ever included
        self.places: set[str] = set()  # the namespaces that are included, or hold an included object
        self._excluded_until: dict[str, float] = {}  # by uid. An owner that is new may yet be adopted.
        self._namespaces: dict[str, Object | None] = {}
        self._lock = threading.RLock()

    def includes(self, obj: Object | None) -> bool:
        if not obj:
            return False
        if uid_of(obj) not in self.uids and self._belongs(obj):
            place = name_of(obj) if NAMESPACES.is_kind_of(obj) else namespace_of(obj)
            if place:
                self.places.add(place)
            self.uids.add(uid_of(obj))
        return uid_of(obj) in self.uids

    def includes_referent(self, reference: Object, namespace: str) -> bool:
        """Whether the object that an owner reference or an Event points to is included."""
        uid = reference.get("uid")
        with self._lock:
            if uid and uid not in self.uids and self._excluded_until.get(uid, 0) < time.monotonic():
                self._excluded_until[uid] = inf  # The uid is excluded first, since owners can form a cycle.
                until = 0.0
                try:
                    referent = self._referent(reference, namespace)
                    may_join = referent and not self.includes(referent) and self._journal.is_new(referent)
                    until = time.monotonic() + LOOKUP_SECONDS if may_join else inf
                finally:
                    self._excluded_until[uid] = until
        return uid in self.uids

    def is_tests_namespace(self, name: str) -> bool:
        return name in self._journal.namespaces or self.includes(self.namespace(name))

    def namespace(self, name: str, is_fresh: bool = False) -> Object | None:
        if name and (is_fresh or not self._namespaces.get(name)):
            self._namespaces[name] = self._if_allowed(NAMESPACES, "", name)
        return self._namespaces.get(name)

    def definition(self, resource: Resource) -> Object | None:
        return None if is_built_in(resource.api_version) else self._if_allowed(CRDS, "", resource.crd_name)

    def _referent(self, reference: Object, namespace: str) -> Object | None:
        resource = self.discovery.find(reference.get("apiVersion") or "v1", reference.get("kind", ""))
        if not resource or (Target(resource).is_of(SECRETS) and not self.is_tests_namespace(namespace)):
            return None
        return self._if_allowed(resource, namespace, reference.get("name", ""))

    def _if_allowed(self, resource: Resource, namespace: str, name: str) -> Object | None:
        with suppress(NotAllowed):
            return self._api.metadata(resource, namespace, name) if name else None
        return None

    def _belongs(self, obj: Object) -> bool:
        if RUN_LABEL in labels_of(obj):
            return self._journal.has_labelled(obj)
        if not self._journal.is_new(obj):
            return False
        namespace = namespace_of(obj)
        if self.includes(self.namespace(namespace)):
            return True
        if any(self.includes_referent(owner, namespace) for owner in owners_of(obj)):
            return True
        if is_built_in(obj["apiVersion"]) or namespace not in ("", *self._journal.namespaces):
            return False
        resource = self.discovery.find(obj["apiVersion"], obj["kind"])
        return bool(resource and self.includes(self.definition(resource)))
