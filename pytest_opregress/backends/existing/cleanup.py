"""Removes what one test made and restores what it changed, whether it has just ended or was killed long ago."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pytest_opregress.backends.existing import changes
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError, Conflict, NotAllowed
from pytest_opregress.kube.objects import (
    Object,
    finalizers_of,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CRDS, EVENTS, NAMESPACES, NODES, SECRETS, Resource, is_built_in
from pytest_opregress.tools.waiting import wait_until

FINALIZER_SECONDS = 20  # An operator has this long to do its own cleaning up.
PATIENCE = 180
MOST_NAMED = 8
# Kubernetes' own finalizers free volumes and load balancers, and always have a controller.
_OF_KUBERNETES = re.compile(r"orphan|foregroundDeletion|([\w.-]+\.)?(kubernetes|k8s)\.io(/.*)?")
_CALLERS, _CUSTOM, _WORKLOADS, _OTHERS, _HOLDERS = range(5)


@dataclass(frozen=True)
class _Found:
    resource: Resource
    obj: Object

    @property
    def stage(self) -> int:
        """Webhooks could block the rest. Custom objects go while their operator runs, and it goes before its rights."""
        resource = self.resource
        if not is_built_in(resource.api_version):
            return _CUSTOM
        if resource.group in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
            return _CALLERS
        if resource.group in ("apps", "batch") or resource.kind in ("Pod", "ReplicationController"):
            return _WORKLOADS
        return _HOLDERS if resource.kind in (NAMESPACES.kind, CRDS.kind) else _OTHERS

    def __str__(self) -> str:
        return title_of(self.obj) + (f" in namespace {namespace_of(self.obj)}" if namespace_of(self.obj) else "")


class Cleanup:
    """One attempt. What it cannot do stays in the journal, for the next run."""

    def __init__(self, api: Api, journal: Journal, ownership: Ownership) -> None:
        self._api, self._journal, self._ownership = api, journal, ownership
        self.warnings: list[str] = []
        self.strays: list[str] = []  # what appeared during the test, and has no tie to it
        self._problems: dict[str, None] = {}

    def perform(self, is_own_journal: bool) -> None:
        """Raises HarnessError."""
        try:
            with self._noting_problems():
                self._remove_objects()
            for path in dict.fromkeys(change["path"] for change in self._journal.changes):
                with self._noting_problems():
                    self.warnings += changes.restore(self._api, self._journal, path, needs_label=not is_own_journal)
            if self._problems:
                lines = "".join(f"\n  {line}" for line in list(self._problems)[:MOST_NAMED])
                raise HarnessError(
                    f"could not clean up all that {self._journal.name} lists; the next run tries again:{lines}"
                )
        except BaseException:
            self._journal.give_up()
            raise
        self._journal.remove()

    def _remove_objects(self) -> None:
        if not self._journal.collections:
            return
        kinds = {(item.group, item.kind): item for item in reversed(list(self._ownership.discovery.resources()))}
        self._kinds = [
            item
            for item in kinds.values()
            if {"list", "delete"} <= set(item.verbs) and item.kind not in (EVENTS.kind, NODES.kind)
        ]
        for _ in range(3):  # Until it has gone, an operator can make more.
            if self._problems or not (found := self._find()):
                break
            for stage in sorted({item.stage for item in found}):
                self._remove([item for item in found if item.stage == stage], stage)
        self._remove_events()

    def _find(self) -> list[_Found]:
        ownership, found = self._ownership, list(self._labelled())
        everything = list(self._list([item for item in self._kinds if not item.namespaced], None))
        for namespace in self._shared_namespaces():
            everything += self._content_of(namespace)
        found += [item for item in everything if ownership.is_own(item.obj) and not self._has_other_owner(item.obj)]
        others = [item for item in everything if not ownership.is_own(item.obj)]
        for item in others:
            self._disown(item)
        self.strays = [str(item) for item in others if self._is_stray(item.obj)]
        return list({uid_of(item.obj): item for item in found}.values())

    def _labelled(self) -> Iterator[_Found]:
        selector = f"{RUN_LABEL}={self._journal.run}"
        for target in filter(None, map(Target.parse, self._journal.collections)):
            with self._noting_problems():
                for resource in filter(target.is_of, self._ownership.discovery.served_by(target.resource.api_version)):
                    can_list = "list" in resource.verbs
                    for obj in (
                        self._api.items(resource, target.namespace, metadata_only=True, labelSelector=selector)
                        if can_list
                        else ()
                    ):
                        if self._ownership.is_own(obj):
                            yield _Found(resource, obj)

    def _shared_namespaces(self) -> list[str]:
        ownership = self._ownership
        written = [target.namespace for target in map(Target.parse, self._journal.collections) if target]
        names = {*self._journal.namespaces, *written, *ownership.places} - {""}
        return [name for name in sorted(names) if not ownership.is_own(ownership.namespace(name))]

    def _content_of(self, namespace: str) -> Iterator[_Found]:
        may_list_secrets = self._ownership.is_tests_namespace(namespace)
        kinds = [item for item in self._kinds if item.namespaced and (may_list_secrets or item.kind != SECRETS.kind)]
        return self._list(kinds, namespace)

    def _list(self, kinds: list[Resource], namespace: str | None) -> Iterator[_Found]:
        for resource in kinds:
            # The test can list each kind that it made itself. Any other is left to the garbage collector.
            with suppress(ApiError):
                for obj in self._api.items(resource, namespace, metadata_only=True):
                    yield _Found(resource, obj)

    def _has_other_owner(self, obj: Object) -> bool:
        owners = maps(obj, "metadata", "ownerReferences")
        is_shared = not all(self._ownership.owns(owner, namespace_of(obj)) for owner in owners)
        return is_shared and RUN_LABEL not in labels_of(obj)

    def _is_stray(self, obj: Object) -> bool:
        is_accounted_for = maps(obj, "metadata", "ownerReferences") or any(
            key.startswith(("opregress.test/", "endpoints.kubernetes.io/", "ipaddress.")) for key in labels_of(obj)
        )
        return self._ownership.is_new(obj) and not is_accounted_for and not is_terminating(obj)

    def _disown(self, item: _Found) -> None:
        """The garbage collector would delete what was there before, and has been adopted by an object of the test."""
        owners = maps(item.obj, "metadata", "ownerReferences")
        if (kept := [owner for owner in owners if owner.get("uid") not in self._ownership.uids]) != owners:
            self._api.patch(item.resource, item.obj, {"metadata": {"uid": uid_of(item.obj), "ownerReferences": kept}})

    def _remove(self, found: list[_Found], stage: int) -> None:
        left = []
        for item in found:
            with self._noting_problems(), suppress(Conflict):  # Another object has taken its name.
                self._ownership.require_unused(item.obj)
                policy = "Foreground" if stage == _WORKLOADS and item.resource.kind != "Pod" else "Background"
                options = {"propagationPolicy": policy, "preconditions": {"uid": uid_of(item.obj)}}
                try:
                    self._api.delete(item.resource, item.obj, **options)
                    left.append(item)
                except NotAllowed:  # The garbage collector needs no right of the user's.
                    if not maps(item.obj, "metadata", "ownerReferences"):
                        raise

        def are_gone(act: Callable[[_Found], None] = lambda _: None) -> bool:
            left[:] = filter(None, map(self._again, left))
            for item in left:
                act(item)
            return not left

        if not wait_until(are_gone, FINALIZER_SECONDS, longest_pause=0.5):
            wait_until(lambda: are_gone(self._free), PATIENCE, longest_pause=3)
        for item in left:
            self._problems[f"{item} is still there, with the finalizers {finalizers_of(item.obj)}"] = None

    def _again(self, item: _Found) -> _Found | None:
        live = self._ownership.metadata(Target(item.resource, namespace_of(item.obj), name_of(item.obj)))
        return _Found(item.resource, live) if live and uid_of(live) == uid_of(item.obj) else None

    def _free(self, item: _Found) -> None:
        """Strip the finalizers that nothing is going to remove, from the test's own objects alone."""
        instances = [_Found(*pair) for pair in self._ownership.instances(item.obj)]
        is_namespace = item.resource.kind == NAMESPACES.kind
        for held in (item, *instances, *(self._content_of(name_of(item.obj)) if is_namespace else ())):
            finalizers = finalizers_of(held.obj)
            kept = list(filter(_OF_KUBERNETES.fullmatch, finalizers))
            if kept != finalizers and is_terminating(held.obj) and self._ownership.is_own(held.obj):
                change = {"finalizers": kept, "resourceVersion": held.obj["metadata"]["resourceVersion"]}
                with self._noting_problems(), suppress(Conflict):
                    self._api.patch(held.resource, held.obj, {"metadata": change})
                    stripped = ", ".join(name for name in finalizers if name not in kept)
                    self.warnings.append(f"cleaning up took {stripped} off {held}: what that guards may remain")

    def _remove_events(self) -> None:
        """Those about cluster-scoped objects are kept in `default`."""
        for namespace in {"default", *self._shared_namespaces()}:
            with suppress(NotAllowed):  # They expire within hours.
                for event in self._api.items(EVENTS, namespace):
                    if event["involvedObject"].get("uid") in self._ownership.uids:
                        self._api.delete(EVENTS, event)

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except HarnessError as error:
            self._problems[str(error)] = None
