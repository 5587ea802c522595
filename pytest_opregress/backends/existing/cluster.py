"""One test's stay on someone's cluster: what it sees, and the nodes that it may borrow."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, cast

from pytest_opregress.backends.existing import changes, requirements
from pytest_opregress.backends.existing.cleanup import MOST_NAMED, Cleanup
from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.guard import Guard
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.platform import GivenPlatform
from pytest_opregress.backends.existing.pods import ExistingPods
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.backends.existing.requirements import why_impossible
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.backends.interface import Access, ClusterRequest
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import GROUP_ANNOTATION, taints_to_write, wanted_after
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.client import KubeClient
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
from pytest_opregress.kube.resources import CONFIG_MAPS, EVENTS, NODES, PODS, SECRETS, Resource
from pytest_opregress.kube.watch import Watch
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes

if TYPE_CHECKING:
    from pytest_opregress.backends.existing.plane import ExistingPlane

_ALWAYS_WEAKER = (
    "the audit log: refused requests and waits for leadership are not seen, and rest and loops are judged by the "
    "changes to the test's pods, workloads, custom objects, ConfigMaps and Services",
    "round trips through admission and the controllers, for which a pause stood in",
    "operands and Events outside the namespaces that the test made, unless an owner reference ties them to it",
)
WATCH_SECONDS = 1  # If a watch takes longer to start, looks list every namespace meanwhile.


class ExistingCluster:
    """The existing backend's `Cluster`. Releasing it cleans up at once, since the cluster is not the plugin's."""

    def __init__(self, plane: "ExistingPlane", request: ClusterRequest, groups: dict[str, str] | None) -> None:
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


class SharedAccess:
    """The existing backend's `Access`."""

    is_shared = True

    def __init__(
        self,
        connection: Connection,
        client: KubeClient,
        request: ClusterRequest,
        journal: Journal,
        scope: Scope,
        guard: Guard,
        groups: dict[str, str],
        allows_disruption: bool,
    ) -> None:
        self._connection, self._api, self._client, self._request = connection, connection.api, client, request
        self._journal, self._groups, self._allows_disruption = journal, groups, allows_disruption
        self._scope, self._guard = scope, guard
        self._watches: dict[Resource, Watch] = {}
        self._undecided: dict[Resource, dict[str, Object]] = {}  # new objects whose owners may yet become the test's
        self.is_listed_everywhere: dict[Resource, bool] = {}
        self.has_changed_nodes = False
        self.notes: list[Note] = []

    def enter(self, namespace: str) -> None:
        found = self._scope.namespace(namespace, is_fresh=True)
        self._journal.require_no_other_run(found)
        if found and is_terminating(found) and not self._scope.includes(found):
            raise NotAllowed(f"the namespace {namespace} is being deleted: wait until it has gone")
        self._journal.add_namespace(namespace)

    def require_fit(self) -> None:
        requirements.require(list(requirements.of_admission(self._client, self._request, self._request.namespace)))

    def scopes(self, resource: Resource) -> Sequence[str | None]:
        """An operand may be anywhere. A watch tells of the namespaces that get one, so only those are listed."""
        if not resource.namespaced:
            return [None]
        if Target(resource).is_of(SECRETS):
            return list(filter(self._scope.is_tests_namespace, self._namespaces()))
        if resource.kind != EVENTS.kind and resource not in self.is_listed_everywhere:
            self._start_watching(resource)
        for obj in list(self._undecided.get(resource, {}).values()):
            self._scope.includes(obj)
        watch = self._watches.get(resource)
        return [None] if watch and not watch.is_following else self._namespaces()

    def stop_watching(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def sift(self, items: list[Object], namespace: str | None) -> list[Object]:
        if items and (items[0]["apiVersion"], items[0]["kind"]) == (NODES.api_version, NODES.kind):
            return [with_annotations(node, {GROUP_ANNOTATION: self._groups.get(name_of(node))}) for node in items]
        named = ("", namespace, *self._journal.namespaces)
        return [item for item in items if self._scope.includes(item) or namespace_of(item) in named]

    def revision(self) -> str:
        answer = self._api.json("GET", CONFIG_MAPS.path(self._connection.home), query={"limit": "1"})
        return str(answer["metadata"]["resourceVersion"])

    def secrets(self) -> list[Object]:
        """Where the test only borrows a namespace, just those that its pods name."""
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

    def patch(self, resource: Resource, obj: Object, merge: Object, /) -> Object | None:
        if self._guard.may_change(obj):
            return self._client.api.patch(resource, obj, merge)
        if Target(resource).is_of(SECRETS):
            raise NotAllowed(
                f"{title_of(obj)} was not created by this test, and its values cannot be kept for restoring"
            )
        if Target(resource).is_of(NODES):
            if not self._allows_disruption:
                raise NotAllowed(f"this step {requirements.NEEDS_CONSENT}")
            self.has_changed_nodes = True
        return changes.patch(self._api, self._journal, resource, obj, merge)

    def closing_notes(self) -> list[Note]:
        return self.notes

    def _start_watching(self, resource: Resource) -> None:
        """The scope remembers the namespace of whatever it is shown and includes."""
        try:
            first = self._api.json_if_there("GET", resource.path(), query={"limit": "1"})
        except NotAllowed:
            self.is_listed_everywhere[resource] = False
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
        self.is_listed_everywhere[resource] = True
        wait_until(lambda: watch.is_following, WATCH_SECONDS)

    def _namespaces(self) -> list[str]:
        return sorted({*self._journal.namespaces, *self._scope.places})


class ExistingNodes:
    """The existing backend's `Nodes`."""

    def __init__(self, client: KubeClient, access: Access) -> None:
        self._client, self._access = client, access
        self._changed: set[str] = set()

    def require_possible(self, step: ChangeNodes, nodes: Sequence[Object]) -> None:
        if reason := why_impossible(step):
            raise NotAllowed(f"this step {reason}")

    def add(self, group: NodeGroup) -> None:
        raise NotAllowed("a test cannot add nodes")

    def change(self, node: Object, step: ChangeNodes) -> None:
        wanted = wanted_after(step, node, ())
        spec: Object = {"unschedulable": CORDONED in wanted.conditions}
        if wanted.taints is not None:
            spec["taints"] = taints_to_write(wanted, maps(node, "spec", "taints"))
        self._access.patch(NODES, node, {"metadata": {"labels": dict(wanted.labels)}, "spec": spec})
        self._changed.add(name_of(node))

    def remove(self, node: Object) -> Object | None:
        raise NotAllowed("a test cannot remove nodes")

    def collect_pods(self, removed: Collection[str]) -> None:
        """No node is ever removed."""

    def settle(self, is_alone: bool) -> None:
        def have_settled() -> bool:
            nodes = [node for node in self._client.api.items(NODES) if name_of(node) in self._changed]
            return all((CORDONED in conditions_of(n)) == any(t.key == CORDONED for t in taints_of(n)) for n in nodes)

        self._client.round_trips.require(have_settled, "the nodes' taints to follow their cordons")
