"""What a test sees of someone's cluster, and the one way in which it may change what is not its own."""

from collections.abc import Sequence
from contextlib import suppress

from pytest_opregress.backends.existing import changes, requirements
from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.guard import Guard
from pytest_opregress.backends.existing.journal import Journal
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.backends.interface import LeaseRequest
from pytest_opregress.cluster.topology import GROUP_ANNOTATION
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import (
    Object,
    dig,
    is_terminating,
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
from pytest_opregress.processes.waiting import wait_until
from pytest_opregress.results.notes import Note

WATCH_SECONDS = 1  # If a watch takes longer to start, looks list every namespace meanwhile.


class SharedAccess:
    """The existing backend's `Access`."""

    is_shared = True

    def __init__(
        self,
        connection: Connection,
        client: KubeClient,
        request: LeaseRequest,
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
