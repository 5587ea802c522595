"""One test's stay on someone's cluster."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, cast

from pytest_opregress.backends.existing.access import SharedAccess
from pytest_opregress.backends.existing.cleanup import MOST_NAMED, Cleanup
from pytest_opregress.backends.existing.guard import Guard
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.nodes import ExistingNodes
from pytest_opregress.backends.existing.platform import GivenPlatform
from pytest_opregress.backends.existing.pods import ExistingPods
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.backends.interface import LeaseRequest
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.objects import Object, dig, labels_of, namespace_of
from pytest_opregress.kube.resources import EVENTS, NODES
from pytest_opregress.results.notes import Note, NoteKind

if TYPE_CHECKING:
    from pytest_opregress.backends.existing.plane import ExistingPlane

_ALWAYS_WEAKER = (
    "the audit log: refused requests and waits for leadership are not seen, and rest and loops are judged by the "
    "changes to the test's pods, workloads, custom objects, ConfigMaps and Services",
    "round trips through admission and the controllers, for which a pause stood in",
    "operands and Events outside the namespaces that the test made, unless an owner reference ties them to it",
)


class ExistingLease:
    """The existing backend's `Lease`. Releasing it cleans up at once, since the cluster is not the plugin's."""

    def __init__(self, plane: "ExistingPlane", request: LeaseRequest, groups: dict[str, str] | None) -> None:
        """`groups` has the group of each node, and is None where the user may not list them."""
        self.plane, self.folder, self._groups = plane, plane.folder, groups
        self.kubeconfig = plane.folder.write("kubeconfig", plane.gateway.endpoint.kubeconfig())
        request.redactor.learn_value(plane.gateway.endpoint.token or "")
        self._journal = journal = Journal.begin(plane.connection)
        self._scope, self._inventory = Scope(plane.connection.api, journal), Inventory(plane.connection.api, journal)
        self._guard = Guard(plane.connection, journal, self._scope, self._inventory, request.redactor)
        self.access = SharedAccess(
            plane.connection,
            plane.client,
            request,
            journal,
            self._scope,
            self._guard,
            groups or {},
            plane.allows_disruption,
        )
        platform = cast(Platform, GivenPlatform(request.platform, plane.client, self.access))
        self.request = replace(request, platform=platform, cluster=request.cluster.model_copy(update={"addons": []}))
        self.pods = ExistingPods(plane.client.api, journal, request)
        self.nodes = ExistingNodes(plane.client, self.access)
        self._is_released = False
        plane.gateway.guard, plane.gateway.on_write = self._guard, self.pods.note_write

    def adapt(self, objects: list[Object]) -> Rendered:
        return Rendered(objects)

    def provide_images(self, objects: list[Object]) -> None:
        """The nodes pull for themselves."""

    def is_preinstalled(self, obj: Object) -> bool:
        return not self._scope.includes(obj)

    def is_left_over(self, obj: Object) -> bool:
        """An Event counts if it is about the test's own, or is new and about a node or what the test has patched."""
        if obj["kind"] != EVENTS.kind or self._scope.includes(obj):
            return False
        about, last = (
            obj.get("involvedObject") or {},
            obj.get("lastTimestamp") or dig(obj, "series", "lastObservedTime"),
        )
        if not self._journal.is_new(obj) and not (last and datetime.fromisoformat(last) > self._journal.started):
            return True
        is_patched = any(change["uid"] == about.get("uid") for change in self._journal.changes)
        is_of_interest = (
            is_patched or about.get("kind") == NODES.kind or self._scope.includes_referent(about, namespace_of(obj))
        )
        return RUN_LABEL in labels_of(obj) or not is_of_interest

    def has_had_namespace(self, name: str) -> bool:
        return name in self._scope.places or bool(self._scope.namespace(name))

    def simulated(self) -> list[str]:
        return []

    def not_exercised(self) -> list[Note]:
        left_out = [Note(NoteKind.NOT_EXERCISED, text) for text in self._left_out()]
        return [*self._warnings(), *left_out, *self.pods.not_exercised()]

    def check_health(self) -> None:
        if failure := self._journal.failure or self._guard.failure:
            raise HarnessError(failure)

    def release(self) -> None:
        if self._is_released:
            return
        self._is_released = True
        self.plane.gateway.shut()
        self.access.stop_watching()
        cleanup = Cleanup(self.plane.connection.api, self._journal, self._inventory)
        try:
            cleanup.perform(self._scope.uids)
        finally:
            self.access.notes += [Note(NoteKind.WARNING, text) for text in cleanup.warnings]

    def clean_up(self) -> None:
        self.release()

    def park(self) -> None:
        """The cluster lives on by itself."""

    def keep(self) -> str:
        raise HarnessError("nothing is kept on an existing cluster")

    def _warnings(self) -> Iterator[Note]:
        for key, spec in self.request.images.specs.items():
            ways = [way for way in ("build", "archive", "files", "run") if getattr(spec, way)]
            if ways and not spec.use:
                text = f"the `{ways[0]}` of {key} was not used: pods got whichever image the cluster has by that name"
                yield Note(NoteKind.WARNING, text)
        sizes, cluster = Counter((self._groups or {}).values()), self.request.cluster
        for group in cluster.nodes if "nodes" in cluster.model_fields_set else ():
            if sizes[group.name] > group.count:
                yield Note(NoteKind.WARNING, f"the group {group.name} had {sizes[group.name]} nodes, not {group.count}")

    def _left_out(self) -> Iterator[str]:
        yield from _ALWAYS_WEAKER
        if self._groups is None:
            yield "anything about nodes, which the user may not list"
        if not all(self.access.is_listed_everywhere.values()):
            yield "operands outside the test's namespaces, where the user may not list them"
        if self.access.has_changed_nodes:
            yield "a drain's eviction of pods that are not the test's"
        if denied := [path for path in self._guard.denied_reads if path != NODES.path()]:
            yield f"reads that were not allowed: {', '.join(denied[:MOST_NAMED])}"
