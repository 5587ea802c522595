"""One test's stay on someone's cluster: what it sees, and the nodes that it may borrow."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, cast

from pytest_opregress.backends.existing import changes, requirements
from pytest_opregress.backends.existing.cleanup import MOST_NAMED, Cleanup
from pytest_opregress.backends.existing.guard import Guard
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.platform import GivenPlatform
from pytest_opregress.backends.existing.pods import ExistingPods
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.backends.interface import Cluster, ClusterRequest
from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import GROUP_ANNOTATION, taints_to_write, wanted_after
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.node_conditions import CORDONED, conditions_of, taints_of
from pytest_opregress.kube.objects import (
    Object,
    dig,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    owners_of,
    title_of,
    uid_of,
    walk,
    with_annotations,
)
from pytest_opregress.kube.resources import EVENTS, NODES, PODS, SECRETS, Resource
from pytest_opregress.kube.watch import Watch
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.steps import ChangeNodes

if TYPE_CHECKING:
    from pytest_opregress.backends.existing.plane import ExistingPlane

_NEVER_EXERCISED = (
    "the audit log: refused requests and waits for leadership are not seen, and rest and loops are judged by the "
    "changes to the test's pods, workloads, custom objects, ConfigMaps and Services",
    "round trips through admission and the controllers, which a pause replaced",
    "operands and Events outside the namespaces that the test made, unless an owner reference ties them to it",
)
WATCH_SECONDS = 1  # If a watch takes longer to start, looks list every namespace meanwhile.


class ExistingCluster(Cluster):
    """The existing backend's `Cluster`. Releasing it cleans up at once, since the cluster is not the plugin's."""

    plane: "ExistingPlane"
    pods: ExistingPods
    is_shared = True

    def __init__(self, plane: "ExistingPlane", request: ClusterRequest, groups: dict[str, str] | None) -> None:
        """`groups` has the group of each node, and is None where the user may not list nodes."""
        super().__init__(plane, request)
        self._api, self._groups, self._asked = plane.connection.api, groups, request
        self._journal = journal = Journal.begin(plane.connection)
        self._scope, self._inventory = Scope(self._api, journal), Inventory(self._api, journal)
        self._guard = Guard(plane.connection, journal, self._scope, self._inventory, request.redactor)
        platform = cast(Platform, GivenPlatform(request.platform, plane.client, self.patch))
        # The cluster itself provides the add-ons.
        self.request = replace(request, platform=platform, cluster=request.cluster.model_copy(update={"addons": []}))
        self.pods = ExistingPods(plane.client.api, journal, request)
        self._watches: dict[Resource, Watch] = {}
        self._undecided: dict[Resource, dict[str, Object]] = {}  # new objects whose owners may yet become the test's
        self._is_listed_everywhere: dict[Resource, bool] = {}
        self._has_changed_nodes = self._is_released = False
        plane.gateway.guard, plane.gateway.on_write = self._guard, self.pods.note_write

    def enter(self, namespace: str) -> None:
        found = self._scope.namespace(namespace, is_fresh=True)
        self._journal.require_no_other_run(found)
        if found and is_terminating(found) and not self._scope.includes(found):
            raise NotAllowed(f"the namespace {namespace} is being deleted: wait until it has gone")
        self._journal.add_namespace(namespace)

    def require_fit(self) -> None:
        requirements.require(list(requirements.of_admission(self.client, self._asked, self._asked.namespace)))

    def scopes(self, resource: Resource) -> Sequence[str | None]:
        """An operand may be anywhere. A watch tells of the namespaces that get one, so only those are listed."""
        if not resource.namespaced:
            return [None]
        if Target(resource).is_of(SECRETS):
            return list(filter(self._scope.is_tests_namespace, self._namespaces()))
        if resource.kind != EVENTS.kind and resource not in self._is_listed_everywhere:
            self._start_watching(resource)
        for obj in list(self._undecided.get(resource, {}).values()):
            self._scope.includes(obj)
        watch = self._watches.get(resource)
        return [None] if watch and not watch.is_following else self._namespaces()

    def visible(self, items: list[Object], namespace: str | None) -> list[Object]:
        if items and NODES.is_kind_of(items[0]):
            groups = self._groups or {}
            return [with_annotations(node, {GROUP_ANNOTATION: groups.get(name_of(node))}) for node in items]
        named = ("", namespace, *self._journal.namespaces)
        near = [item for item in items if self._scope.includes(item) or namespace_of(item) in named]
        return [item for item in near if not self._is_unrelated_event(item)]

    def is_preinstalled(self, obj: Object) -> bool:
        return not self._scope.includes(obj)

    def has_had_namespace(self, name: str) -> bool:
        return name in self._scope.places or bool(self._scope.namespace(name))

    def secrets(self) -> list[Object]:
        """In a namespace that the test only borrows, just its own Secrets and those that its pods name are read."""
        scope, found = self._scope, []
        for namespace in filter(scope.is_tests_namespace, self._namespaces()):
            with suppress(NotAllowed):
                if scope.includes(scope.namespace(namespace)):
                    found += self._api.items(SECRETS, namespace)
                    continue
                listed = self._api.items(SECRETS, namespace, metadata_only=True)
                pods = list(filter(scope.includes, self._api.items(PODS, namespace)))
                named = {
                    str(item.get(key)) for pod in pods for item in walk(pod["spec"]) for key in ("name", "secretName")
                }
                names = [name_of(item) for item in listed if name_of(item) in named or scope.includes(item)]
                found += filter(None, (self._api.get(SECRETS, namespace, name) for name in names))
        return found

    def patch(self, resource: Resource, obj: Object, merge: Object) -> Object | None:
        if self._guard.may_change(obj):
            return self.client.api.patch(resource, obj, merge)
        if Target(resource).is_of(SECRETS):
            raise NotAllowed(
                f"{title_of(obj)} was not created by this test, and its values cannot be kept for restoring"
            )
        if Target(resource).is_of(NODES):
            if not self.plane.allows_disruption:
                raise NotAllowed(f"this step {requirements.NEEDS_CONSENT}")
            self._has_changed_nodes = True
        return changes.patch(self._api, self._journal, resource, obj, merge)

    def change_nodes(
        self, step: ChangeNodes, nodes: list[Object], is_alone: bool, await_gone: Callable[[list[Object]], None]
    ) -> None:
        if reason := requirements.why_impossible(step):
            raise NotAllowed(f"this step {reason}")
        for node in nodes:
            wanted = wanted_after(step, node, ())
            spec: Object = {"unschedulable": CORDONED in wanted.conditions}
            if wanted.taints is not None:
                spec["taints"] = taints_to_write(wanted, maps(node, "spec", "taints"))
            with refusal_as_finding(node):
                self.patch(NODES, node, {"metadata": {"labels": dict(wanted.labels)}, "spec": spec})
        names = set(map(name_of, nodes))

        def have_settled() -> bool:
            return all(_taint_follows_cordon(node) for node in self.client.api.items(NODES) if name_of(node) in names)

        self.client.round_trips.require(have_settled, "the nodes' taints to follow their cordons")

    def limits(self) -> tuple[list[str], list[Note]]:
        left_out = [Note(NoteKind.NOT_EXERCISED, text) for text in self._left_out()]
        return [], [*self._warnings(), *left_out, *self.pods.not_exercised()]

    def check_health(self) -> None:
        if failure := self._journal.failure or self._guard.failure:
            raise HarnessError(failure)

    def release(self) -> None:
        if self._is_released:
            return
        self._is_released = True
        self.plane.gateway.shut()
        for watch in self._watches.values():
            watch.stop()
        cleanup = Cleanup(self._api, self._journal, self._inventory)
        try:
            cleanup.perform(self._scope.uids)
        finally:
            self.request.add_notes(Note(NoteKind.WARNING, text) for text in cleanup.warnings)

    def _start_watching(self, resource: Resource) -> None:
        """Show the scope every object of the kind, so that it learns which namespaces hold something of the test's."""
        try:
            first = self._api.json_if_there("GET", resource.path(), query={"limit": "1"})
        except NotAllowed:
            self._is_listed_everywhere[resource] = False
            return
        undecided = self._undecided[resource] = {}

        def note(obj: Object, is_gone: bool = False) -> None:
            if not self._scope.includes(obj) and not is_gone and self._journal.is_new(obj) and owners_of(obj):
                undecided[uid_of(obj)] = obj
            else:
                undecided.pop(uid_of(obj), None)

        for obj in self._api.items(resource, metadata_only=True):
            note(obj)
        since = dig(first, "metadata", "resourceVersion")
        self._watches[resource] = watch = Watch(self._api, resource, note, since=since)
        self._is_listed_everywhere[resource] = True
        wait_until(lambda: watch.is_following, WATCH_SECONDS)

    def _namespaces(self) -> list[str]:
        return sorted({*self._journal.namespaces, *self._scope.places})

    def _is_unrelated_event(self, obj: Object) -> bool:
        """An Event counts if it is about the test's own, or is new and about a node or what the test has patched."""
        if obj["kind"] != EVENTS.kind or self._scope.includes(obj):
            return False
        about = obj.get("involvedObject") or {}
        last = obj.get("lastTimestamp") or dig(obj, "series", "lastObservedTime")
        if not self._journal.is_new(obj) and not (last and datetime.fromisoformat(last) > self._journal.started):
            return True
        is_patched = any(change["uid"] == about.get("uid") for change in self._journal.changes)
        is_of_interest = (
            is_patched or about.get("kind") == NODES.kind or self._scope.includes_referent(about, namespace_of(obj))
        )
        return RUN_LABEL in labels_of(obj) or not is_of_interest

    def _warnings(self) -> Iterator[Note]:
        for key, spec in self.request.images.specs.items():
            ways = [way for way in ("build", "archive", "files", "run") if getattr(spec, way)]
            if ways and not spec.use:
                text = f"the `{ways[0]}` of {key} was not used: pods got whichever image the cluster has by that name"
                yield Note(NoteKind.WARNING, text)
        if "nodes" not in self.request.cluster.model_fields_set:
            return
        sizes = Counter((self._groups or {}).values())
        for group in self.request.cluster.nodes:
            if sizes[group.name] > group.count:
                yield Note(NoteKind.WARNING, f"the group {group.name} had {sizes[group.name]} nodes, not {group.count}")

    def _left_out(self) -> Iterator[str]:
        yield from _NEVER_EXERCISED
        if self._groups is None:
            yield "anything about nodes, which the user may not list"
        if not all(self._is_listed_everywhere.values()):
            yield "operands outside the test's namespaces, where the user may not list them"
        if self._has_changed_nodes:
            yield "a drain's eviction of pods that are not the test's"
        if denied := [path for path in self._guard.denied_reads if path != NODES.path()]:
            yield f"reads that were not allowed: {', '.join(denied[:MOST_NAMED])}"


def _taint_follows_cordon(node: Object) -> bool:
    return (CORDONED in conditions_of(node)) == any(taint.key == CORDONED for taint in taints_of(node))
