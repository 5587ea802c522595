"""Lists all that a test could have made, or could take along when it deletes something."""

import copy
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.requests import Target, is_stored
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import Discovery
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, dig, name_of, namespace_of, owners_of, uid_of
from pytest_opregress.kube.resources import (
    CLAIMS,
    CRDS,
    EVENTS,
    NAMESPACES,
    PODS,
    ROLE_BINDINGS,
    SECRETS,
    STATEFUL_SETS,
    VOLUMES,
    Resource,
    group_of,
    is_built_in,
)
from pytest_opregress.processes.threads import THREAD_PREFIX

RETRY_SECONDS = 4  # The lists are made several times, and a broken kind would hold up each of them.
AT_ONCE = 6
_READ_IN_FULL = {resource.crd_name for resource in (PODS, STATEFUL_SETS, CLAIMS, VOLUMES)}


class _Listing(NamedTuple):
    kind: Resource
    namespace: str = ""  # Empty stands for all.
    selector: str = ""


class Inventory:
    """Keeps an `Ownership` supplied with what the cluster holds. The guard and the cleanup of a test share one."""

    def __init__(self, api: Api, journal: Journal) -> None:
        self._api, self._journal = copy.copy(api), journal
        self._api.retry_seconds = RETRY_SECONDS
        self._discovery = Discovery(self._api)
        self.ownership = Ownership(journal)
        self.gaps: list[str] = []  # why the latest lists are not whole
        self.places: set[str] = set()  # the namespaces where something was found that hangs on the test's objects
        self._versions: dict[str, list[Resource]] = {}  # the served versions of each kind
        self._working: dict[str, Resource] = {}  # the version at which each kind was last listed
        self._own_kinds: set[str] = set()  # the names of the test's CRDs
        self._forbidden: set[_Listing] = set()

    @property
    def namespaces(self) -> set[str]:
        """The namespaces that the test has named or written to, or has something in."""
        written = {target.namespace for target in self._written()}
        expected = {namespace for _, namespace, _ in self._journal.expected}
        return {*self._journal.namespaces, *written, *expected, *self.places} - {""}

    def refresh(self, searches_everywhere: bool = False) -> None:
        """List anew. `searches_everywhere` also looks in every namespace for what a cluster-scoped object owns."""
        self.gaps = []
        silent_groups = self._discover()
        kinds = [versions[0] for versions in self._versions.values()]
        namespaced = [kind for kind in kinds if kind.namespaced]
        found = self._list([_Listing(kind) for kind in kinds if not kind.namespaced])
        self._observe(found)
        defined_groups = {name_of(crd).partition(".")[2] for crd in self.ownership.of_kind(CRDS)}
        self.gaps += [f"the API group {group} does not answer" for group in sorted(silent_groups & defined_groups)]
        self._own_kinds = {name_of(obj) for obj in self._own_in("") if CRDS.is_kind_of(obj)}
        searched = self._searched(namespaced) if searches_everywhere else []
        sought = [kind for kind in namespaced if kind in searched or kind.crd_name in self._own_kinds]
        anywhere = self._list([_Listing(kind) for kind in sought])
        self._observe(found + anywhere)
        found += [obj for obj in anywhere if self.ownership.resource_of(obj).crd_name in self._own_kinds]
        listed: set[str] = set()
        while unlisted := sorted({*self.namespaces, self._journal.home} - listed):
            plain = [_Listing(kind, name) for name in unlisted for kind in namespaced if not _is_secrets(kind)]
            found = self._list(plain) + found  # The new lists come first, since some have whole objects.
            self._observe(found)
            secrets = [listing for name in unlisted if (listing := self._secrets_in(name))]
            found = self._list(secrets) + found
            self._observe(found)
            listed.update(unlisted)

    def _discover(self) -> set[str]:
        """Returns the groups that are registered and serve nothing, as that of a dead aggregated API does."""
        versions, silent = defaultdict(list), set()
        for api_version in self._api_versions():
            try:
                served = self._discovery.served_by(api_version)
            except HarnessError as error:
                self.gaps.append(str(error))
                continue
            if not served:
                silent.add(group_of(api_version))
            for resource in served:
                if is_stored(resource) and resource.kind != EVENTS.kind:
                    versions[resource.crd_name].append(resource)
        self._versions = dict(versions)
        return silent

    def _api_versions(self) -> list[str]:
        """The built-in API versions come first, since another kind can mirror a built-in one."""
        try:
            found = self._discovery.api_versions()
        except HarnessError as error:
            self.gaps.append(str(error))
            found = ["v1", "apps/v1", *(target.resource.api_version for target in self._written())]
        return sorted(dict.fromkeys(found), key=lambda api_version: not is_built_in(api_version))

    def _searched(self, kinds: list[Resource]) -> list[Resource]:
        owners = [obj for obj in self._own_in("") if not NAMESPACES.is_kind_of(obj)]
        if not owners:
            return []
        return [kind for kind in kinds if not _is_secrets(kind) or _has_an_operator(owners)]

    def _secrets_in(self, namespace: str) -> _Listing | None:
        """Outside the test's namespaces, all Secrets are listed only where the test's operator may have adopted one."""
        own = [*self._own_in(""), *self._own_in(namespace)]
        is_made = any(NAMESPACES.is_kind_of(obj) and name_of(obj) == namespace for obj in own)
        if is_made or namespace in self._journal.namespaces:
            return _Listing(SECRETS, namespace)
        if namespace in self.namespaces and _has_an_operator(own):
            return _Listing(SECRETS, namespace)
        return _Listing(SECRETS, namespace, RUN_LABEL) if SECRETS.path(namespace) in self._journal.collections else None

    def _own_in(self, namespace: str) -> list[Object]:
        ownership = self.ownership
        return [obj for obj in ownership.objects.values() if namespace_of(obj) == namespace and ownership.is_tied(obj)]

    def _observe(self, found: list[Object]) -> None:
        ownership = self.ownership
        ownership.observe(found, (self._in_order(versions)[0] for versions in self._versions.values()))
        tied = {uid for uid, obj in ownership.objects.items() if ownership.is_tied(obj)}
        for obj in ownership.objects.values():
            if uid_of(obj) in tied or any(owner.get("uid") in tied for owner in owners_of(obj)):
                self.places.add(name_of(obj) if NAMESPACES.is_kind_of(obj) else namespace_of(obj))
            if uid_of(obj) in tied and VOLUMES.is_kind_of(obj):
                self.places.add(dig(obj, "spec", "claimRef", "namespace") or "")

    def _list(self, listings: list[_Listing]) -> list[Object]:
        with ThreadPoolExecutor(AT_ONCE, THREAD_PREFIX) as pool:
            return [obj for items in pool.map(self._items, listings) for obj in items]

    def _items(self, listing: _Listing) -> list[Object]:
        """With its conversion webhook gone, a kind can still be listed at the version that it is stored in."""
        if listing in self._forbidden:
            return []
        kind, namespace, selector = listing
        is_whole = kind.crd_name in _READ_IN_FULL and bool(namespace or not kind.namespaced)
        if kind.crd_name == ROLE_BINDINGS.crd_name and namespace == "kube-system":
            is_whole = True  # Only its subjects tell whose operator OLM made a binding for.
        query = {"labelSelector": selector} if selector else {}
        failure = None
        for resource in self._in_order(self._versions.get(kind.crd_name, [])):
            try:
                items = self._api.items(resource, namespace, metadata_only=not is_whole, **query)
            except HarnessError as error:
                if isinstance(error, NotAllowed) and not self._is_needed(listing):
                    self._forbidden.add(listing)
                    return []
                failure = error
            else:
                self._working[kind.crd_name] = resource
                return items
        if failure:
            self.gaps.append(str(failure))
        return []

    def _is_needed(self, listing: _Listing) -> bool:
        """Whether the test wrote there or defined the kind. Other forbidden lists are left to the garbage collector."""
        kind, namespace, _ = listing
        is_written = any(target.is_of(kind) and target.namespace == namespace for target in self._written())
        return is_written or kind.crd_name in self._own_kinds

    def _in_order(self, versions: list[Resource]) -> list[Resource]:
        return sorted(versions, key=lambda resource: resource != self._working.get(resource.crd_name))

    def _written(self) -> list[Target]:
        return [target for path in list(self._journal.collections) if (target := Target.parse(path))]


def _is_secrets(kind: Resource) -> bool:
    return Target(kind).is_of(SECRETS)


def _has_an_operator(objects: list[Object]) -> bool:
    return not all(is_built_in(obj["apiVersion"]) for obj in objects)
