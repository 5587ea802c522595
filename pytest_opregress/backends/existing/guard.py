"""The rules for each request that a test sends to someone's own cluster."""

import threading
import time
from dataclasses import replace
from math import inf

import urllib3

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.hazards import Hazards, can_be_hazardous, made_by_olm
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.backends.existing.requests import (
    HttpRequest,
    Target,
    decoded_body,
    is_stored,
    name_in_body,
    with_label,
    with_uid_precondition,
)
from pytest_opregress.backends.existing.scope import Scope
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import JSON
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import Object, dig, labels_of, namespace_of, placed_title_of, uid_of
from pytest_opregress.kube.resources import NAMESPACES, NODES, SECRETS, SERVICE_VERSIONS, Resource, is_built_in
from pytest_opregress.redaction.redactor import Redactor

INVENTORY_SECONDS = 2  # An uninstall deletes dozens of objects at once, and one inventory serves for this long.
_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_NEEDED_VERBS = ("create", "get", "list", "delete")


class Guard:
    """Lets a test create what harms nobody, and change or delete only what is its own. `ExistingCluster` holds it."""

    def __init__(
        self, connection: Connection, journal: Journal, scope: Scope, inventory: Inventory, redactor: Redactor
    ) -> None:
        self._connection, self._api, self._journal, self._redactor = connection, connection.api, journal, redactor
        self._scope, self._inventory, self._ownership = scope, inventory, inventory.ownership
        self._hazards = Hazards(self._api, journal, self.may_change, scope.includes)
        self.failure: str | None = None  # After a write was stopped, no verdict counts, even if a script went on.
        self.denied_reads: dict[str, None] = {}  # an ordered set
        self._lock = threading.RLock()  # for the inventory
        self._listed_at, self._has_searched = -inf, False

    def send(self, request: HttpRequest) -> urllib3.BaseHTTPResponse:
        """Forward the request if the rules allow it. Raises NotAllowed, and what the connection raises."""
        target = Target.parse(request.url)
        if target is None:
            if request.method != "GET":
                raise NotAllowed(f"{request.method} {request.url} is about no object")
            return self._forward(request)
        if target.is_of(SECRETS) and request.method != "POST":
            self._require_readable(target)
        if request.method == "GET" and target.subresource != "proxy":
            return self._forward(request)
        served = self._scope.discovery.served_by(target.resource.api_version)
        target = replace(target, resource=next(filter(target.is_of, served), target.resource))
        if name := _name_behind(request, target):
            return self._write_through(request, target, name, served)
        if (request.is_dry_run and target.subresource != "proxy") or _is_question(target.resource):
            return self._forward(request)
        if request.method == "DELETE" and not target.name:
            return self._delete(request, self._collection(request, target))
        live = self._api.metadata(target.resource, target.namespace, target.name) if target.name else None
        if request.method == "DELETE" and not target.subresource:
            return self._delete(with_uid_precondition(request, uid_of(live or {}) or "none"), [live] if live else [])
        if target.subresource == "eviction":
            return self._delete(request, [live] if live else [])
        return self._write(request, target, live)

    def may_change(self, obj: Object) -> bool:
        with self._lock:
            if RUN_LABEL in labels_of(obj):
                return self._ownership.is_own(obj)
            if not self._journal.is_new(obj):
                return False
            self._take_inventory(obj, searches_everywhere=False)
            return self._ownership.may_go(self._ownership.update(obj))

    def note_denial(self, request: HttpRequest, error: NotAllowed) -> None:
        """A refused write fails the test. A refused read or dry run does not, since clients probe for their rights."""
        if request.method == "GET" or request.is_dry_run:
            self.denied_reads[request.url.partition("?")[0]] = None
        else:
            self.failure = self.failure or error.message

    def _write(self, request: HttpRequest, target: Target, live: Object | None) -> urllib3.BaseHTTPResponse:
        if live and not self.may_change(live):
            remedy = "rename yours, `skip` it, or use a `patch` step, which is undone afterwards"
            raise NotAllowed(f"{self._why_not_own(live)}, so it is not overwritten: {remedy}")
        if target.subresource == "proxy":
            if not live:
                raise NotAllowed(f"a request through {target} cannot be tracked")
            return self._forward(request)
        is_creation = not live and not target.subresource and request.is_whole_object
        if is_creation:
            self._prepare_creation(target)
        if is_creation or (live and RUN_LABEL in labels_of(live) and not target.subresource):
            request = with_label(request, self._journal.run, live)
        if can_be_hazardous(target) and target.subresource in ("", "scale"):
            trial = self._forward(replace(request, headers=request.headers | {"accept": JSON}).with_query(dryRun="All"))
            if trial.status >= 300:  # The write itself would fail alike, and must not be sent unchecked.
                return trial
            self._require_harmless(target, trial.json())
        response = self._forward_write(request, target.namespace, target.name or name_in_body(request.body))
        if response.status < 300 and not target.subresource and isinstance(obj := decoded_body(response.data), dict):
            self._redactor.learn(obj)
            is_in_scope = self._scope.includes(obj)  # The scope now knows it, even if no look will ever see it.
            if is_creation and not is_in_scope and dig(obj, "metadata", "creationTimestamp"):
                self.failure = self.failure or f"the server took the new {target} for a change to an older object"
        return response

    def _write_through(
        self, request: HttpRequest, target: Target, name: str, served: list[Resource]
    ) -> urllib3.BaseHTTPResponse:
        """Write to a kind that stands for a part of another object. Such a kind may not even honour a dry run."""
        stored = [kind for kind in served if is_stored(kind)]
        kinds = [kind for kind in stored if not target.is_of(kind) and not Target(kind).is_of(SECRETS)]
        parents = [found for kind in kinds if (found := self._api.metadata(kind, target.namespace, name))]
        for parent in parents:
            if not self.may_change(parent):
                raise NotAllowed(
                    f"{self._why_not_own(parent)}, and a write to {target.resource.plural} would change it: "
                    "name another, or use a namespace of the test's own"
                )
        if not parents and not self._is_own_namespace(target.namespace):
            raise NotAllowed(
                f"a write to {target} makes or changes another object, which could not be tracked: "
                "create that object itself, or use a namespace of the test's own"
            )
        return self._forward_write(request, target.namespace, name)

    def _delete(self, request: HttpRequest, doomed: list[Object]) -> urllib3.BaseHTTPResponse:
        with self._lock:
            doomed = [self._require_deletable(obj) for obj in doomed]
        response = self._forward(request)
        if response.status < 300:
            with self._lock:
                for obj in doomed:
                    self._ownership.note_deletion(obj)
        return response

    def _require_deletable(self, obj: Object) -> Object:
        if self.may_change(obj):
            self._take_inventory(obj, searches_everywhere=not namespace_of(obj) and not NAMESPACES.is_kind_of(obj))
            obj = self._ownership.update(obj)
        if not self.may_change(obj):
            raise NotAllowed(f"{self._why_not_own(obj)}, so it is not deleted")
        for other in self._ownership.at_risk(obj):
            raise NotAllowed(
                f"{placed_title_of(obj)} is not deleted, since {placed_title_of(other)} would go with it, and is not "
                "provably the test's: drop the step, and the cleanup will remove all that it safely can"
            )
        return obj

    def _take_inventory(self, around: Object, searches_everywhere: bool) -> None:
        is_covered = namespace_of(around) in ("", *self._inventory.namespaces)
        self._inventory.places.add(namespace_of(around))
        is_recent = is_covered and time.monotonic() - self._listed_at < INVENTORY_SECONDS
        if not is_recent or (searches_everywhere and not self._has_searched):
            self._inventory.refresh(searches_everywhere)
            self._listed_at, self._has_searched = time.monotonic(), searches_everywhere
        if self._inventory.gaps:
            self._listed_at = -inf
            raise HarnessError(f"cannot tell what is the test's own: {self._inventory.gaps[0]}")

    def _collection(self, request: HttpRequest, target: Target) -> list[Object]:
        """What a `deletecollection` would remove. It takes no precondition, so the namespace must be the test's own."""
        if not self._is_own_namespace(target.namespace):
            raise NotAllowed(f"not all {target} need be the test's: delete them by name")
        selectors = {key: values[0] for key, values in request.query.items() if key.endswith("Selector")}
        return self._api.items(target.resource, target.namespace, metadata_only=True, **selectors)

    def _is_own_namespace(self, name: str) -> bool:
        namespace = self._scope.namespace(name, is_fresh=True)
        return bool(namespace and self.may_change(namespace))

    def _require_harmless(self, target: Target, result: Object) -> None:
        live = self._api.get(target.resource, target.namespace, target.name) if target.name else None
        if live and target.subresource == "scale":
            result = live | {"spec": live["spec"] | {"replicas": result["spec"].get("replicas", 0)}}
        if not live or _effective_part(live) != _effective_part(result):
            self._hazards.require_none(result)
            if SERVICE_VERSIONS.is_kind_of(result):
                self._journal.add_expected([[kind.kind, place, name] for kind, place, name in made_by_olm(result)])

    def _forward_write(self, request: HttpRequest, namespace: str, name: str) -> urllib3.BaseHTTPResponse:
        try:
            with self._journal.writing(namespace, name, request.manager):
                return self._forward(request)
        finally:
            self._listed_at = -inf

    def _forward(self, request: HttpRequest) -> urllib3.BaseHTTPResponse:
        is_read = request.method == "GET"
        return self._connection.urlopen(
            request.method,
            request.url,
            request.headers,
            body=request.body or None,
            timeout=urllib3.Timeout(connect=15, read=None if is_read else 65),
            preload_content=not is_read,
            redirect=False,
        )

    def _require_readable(self, target: Target) -> None:
        if target.namespace and self._scope.is_tests_namespace(target.namespace):
            return
        live = self._api.metadata(SECRETS, target.namespace, target.name) if target.name else None
        if not target.name or (live and not self._scope.includes(live)):
            raise NotAllowed(f"{target}: no Secret is read outside the test's namespaces")

    def _prepare_creation(self, target: Target) -> None:
        if target.is_of(NODES):
            raise NotAllowed("a test cannot add nodes")
        # Another run's namespace or CRD would take the object along when that run cleans up.
        for holder in (self._scope.namespace(target.namespace, is_fresh=True), self._scope.definition(target.resource)):
            self._journal.require_no_other_run(holder, (RUN_LABEL,))
        if target.collection not in self._journal.collections:
            self._require_rights(target)
            self._journal.add_collection(target.collection)

    def _require_rights(self, target: Target) -> None:
        """A test makes nothing that it could not find and remove again."""
        group, plural = target.resource.group, target.resource.plural
        lacking = []
        for verb in [verb for verb in _NEEDED_VERBS if verb in target.resource.verbs]:
            attributes = {"verb": verb, "group": group, "resource": plural, "namespace": target.namespace}
            if not self._api.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}})["status"]["allowed"]:
                lacking.append(verb)
        if lacking:
            place = f"in namespace {target.namespace}" if target.namespace else "at the cluster scope"
            raise NotAllowed(
                f"making and removing {'.'.join(filter(None, [plural, group]))} {place} takes rights that the context "
                f"lacks: {', '.join(lacking)}"
            )

    def _why_not_own(self, obj: Object) -> str:
        self._journal.require_no_other_run(obj, (RUN_LABEL,))
        with self._lock:
            if self._ownership.is_tied(obj):
                return f"{placed_title_of(obj)} is no longer the test's alone ({self._ownership.why_taken(obj)})"
        return f"{placed_title_of(obj)} was not created by this test"


def _is_question(resource: Resource) -> bool:
    return resource.kind.endswith("Review") and not is_stored(resource)


def _name_behind(request: HttpRequest, target: Target) -> str | None:
    """The name of the object that this write really changes, if its own kind stores none.

    No CRD allows a colon in a name. Where another API does, it joins an object's name to that of a part, such as a tag.
    """
    name = target.name or (name_in_body(request.body) if request.method == "POST" else "")
    is_part = ":" in name and not is_built_in(target.resource.api_version)
    if _is_question(target.resource) or not (is_part or (target.resource.verbs and not is_stored(target.resource))):
        return None
    return name.partition(":")[0] or target.resource.plural


def _effective_part(obj: Object) -> Object:
    """The part of an object that decides whether it is a hazard."""
    return obj | {"status": None, "metadata": [dig(obj, "metadata", key) for key in ("labels", "annotations")]}
