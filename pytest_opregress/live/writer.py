"""Creates or updates one object."""

import json
import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import urllib3
from tenacity import Retrying, retry, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import APPLY_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Api, warnings_of
from pytest_opregress.kube.crds import STUB_SCHEMA
from pytest_opregress.kube.errors import ApiError, Conflict, Forbidden, Refused, UnfitForServerSideApply
from pytest_opregress.kube.objects import (
    LAST_APPLIED,
    Addition,
    Object,
    annotations_of,
    dig,
    maps,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CRDS, Resource, is_built_in
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.live.environment import command_environment
from pytest_opregress.processes.commands import capture
from pytest_opregress.programs.cache import Programs

MANIFEST_MANAGER = "pytest-opregress-apply"  # owns the fields that manifests set, and no others
_MOST_FOR_KUBECTL = 250_000
_STATUS_MANAGER = "pytest-opregress-status"
_KUBECTLS_REFUSAL = re.compile(r"is invalid|Error from server \((Forbidden|Invalid|BadRequest)\)|denied the request")


class Writer:
    """Creates and updates the objects of one test, and remembers their manifests. Its `StepContext` holds it."""

    def __init__(self, cluster: Cluster, programs: Programs, draft: ResultDraft) -> None:
        self._updater_for = cache(partial(Updater, cluster, programs))  # by field manager
        self._draft, self._cluster = draft, cluster
        self._api, self._round_trips = cluster.client.api, cluster.client.round_trips
        self._applied: dict[tuple[str, ...], Object] = {}
        self.stubs: list[Object] = []

    def write(self, resource: Resource, obj: Object, manager: str = MANIFEST_MANAGER) -> None:
        """Create or update, dropping only what this field manager set before. Raises Refused or WebhookUnavailable."""
        # Admission may not yet have seen the objects that were sent before this one.
        once_more_if_forbidden = Retrying(
            retry=retry_if_exception_type(Forbidden),
            before_sleep=lambda _: self._round_trips.await_controllers(),
            stop=stop_after_attempt(2),
            reraise=True,
        )
        once_more_if_forbidden(self._write, resource, obj, manager)

    def create_once(self, resource: Resource, obj: Object) -> Object:
        """Send one request of a burst, with no retry, since that would hide a rate limit."""
        response = self._api.send_once("POST", resource.path(namespace_of(obj)), obj)
        self._note_warnings(obj, response)
        created: Object = response.json()
        return created

    def _write(self, resource: Resource, obj: Object, manager: str) -> None:
        name, namespace = obj["metadata"].get("name"), namespace_of(obj)
        key = (manager, resource.group, resource.kind, namespace, str(name))
        may_exist = name and (key in self._applied or not is_built_in(resource.api_version))
        live = self._api.get(resource, namespace, str(name)) if may_exist else None
        if live is None:
            try:
                self._note_warnings(obj, self._create(resource, obj, manager))
            except Refused:
                # The server validates before it looks for the name, so a partial manifest is refused as invalid.
                if not name or not (live := self._api.get(resource, namespace, str(name))):
                    raise
        if isinstance(obj, Addition):
            if live:
                self._api.patch(resource, live, obj)
            return
        if live and (response := self._updater_for(manager).update(resource, live, obj, self._applied.get(key))):
            self._note_warnings(obj, response)
        apply_status(self._api, resource, obj, self._applied.get(key))
        self._applied[key] = obj

    def _create(self, resource: Resource, obj: Object, manager: str) -> urllib3.BaseHTTPResponse:
        if not is_built_in(resource.api_version) and isinstance(obj["metadata"].get("name"), str):
            # The server holds a POST back for 2 s while the CRD is new, but not a server-side apply.
            # That is stricter than POST, so where it fails, POST's answer is the one that counts.
            with suppress(ApiError):
                path, headers = resource.path(namespace_of(obj), name_of(obj)), {"Content-Type": APPLY_PATCH}
                return self._api.send_once("PATCH", path, obj, query={"fieldManager": manager}, headers=headers)
        query = {} if isinstance(obj, Addition) else {"fieldManager": manager}
        return self._api.send("POST", resource.path(namespace_of(obj)), obj, query=query)

    def _note_warnings(self, obj: Object, response: urllib3.BaseHTTPResponse) -> None:
        for warning in warnings_of(response):
            self._draft.note_server_warning(warning, f"{title_of(obj)}: ")

    def ensure_namespace(self, name: str) -> bool:
        """Enter a namespace that the test names. Returns whether the namespace had to be made."""
        self._cluster.enter(name)
        return self._cluster.make_namespace(name)

    def stub_namespace(self, name: str) -> bool:
        """Make a namespace that only a manifest names. Returns whether it had to be made."""
        try:
            return self._cluster.make_namespace(name)
        except Refused:
            return False  # The object that names it will be refused in turn.


class Updater:
    """Leaves the merge to server-side apply, or to kubectl where that cannot do it. The `Writer` holds it."""

    def __init__(self, cluster: Cluster, programs: Programs, manager: str) -> None:
        self._cluster, self._programs, self._api, self._manager = cluster, programs, cluster.client.api, manager
        self._left_to_kubectl: set[str] = set()  # kubectl keeps its own record of fields, so these stay with it.

    def update(
        self, resource: Resource, live: Object, manifest: Object, previous: Object | None
    ) -> urllib3.BaseHTTPResponse | None:
        """`previous` is the manifest that was last applied to it. Raises Refused."""
        if uid_of(live) not in self._left_to_kubectl and not self._is_shared(live, previous):
            try:
                return self._apply_on_server(resource, manifest) if previous else self._merge_into(resource, manifest)
            except UnfitForServerSideApply:
                pass  # The manifest has an unknown field or a repeated key, which other requests let through.
            except Refused as error:
                # A default that belongs to the old type of a strategy has no owner who could drop it.
                if "may not be specified when" not in error.message:
                    raise
        self._left_to_kubectl.add(uid_of(live))
        self._apply_with_kubectl(resource, live, manifest, previous)
        return None

    def _is_shared(self, live: Object, previous: Object | None) -> bool:
        """With another writer, server-side apply would wipe what it added to a selector, and keep what it changed."""
        entries = [entry for entry in maps(live, "metadata", "managedFields") if entry.get("subresource") != "status"]
        has_other_writer = any(entry.get("manager") != self._manager for entry in entries)
        has_kubectl = not self._programs.supplied or self._programs.at_hand("kubectl")
        if not (previous and has_other_writer and has_kubectl):
            return False
        # kubectl keeps the manifest in an annotation, whose size is limited.
        return len(json.dumps([previous, live])) < _MOST_FOR_KUBECTL

    def _merge_into(self, resource: Resource, manifest: Object) -> urllib3.BaseHTTPResponse:
        """Add to an object that something else made, since no earlier manifest has fields to drop."""
        kind = STRATEGIC_PATCH if is_built_in(resource.api_version) else MERGE_PATCH
        path = resource.path(namespace_of(manifest), name_of(manifest))
        return self._api.send(
            "PATCH", path, manifest, query={"fieldManager": self._manager}, headers={"Content-Type": kind}
        )

    def _apply_on_server(self, resource: Resource, manifest: Object) -> urllib3.BaseHTTPResponse:
        self._claim_created_fields(resource, manifest)
        return self._api.apply(resource, manifest, self._manager, force="true")

    @retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(50), reraise=True)
    def _claim_created_fields(self, resource: Resource, manifest: Object) -> None:
        """An apply drops only what an apply has set, so the request that created the object is relabelled as one."""
        live = self._api.get(resource, namespace_of(manifest), name_of(manifest)) or {}
        entries = maps(live, "metadata", "managedFields")
        ours = [entry for entry in entries if entry.get("manager") == self._manager]
        if [entry.get("operation") for entry in ours] == ["Update"]:
            ours[0]["operation"] = "Apply"
            metadata = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
            self._api.patch(resource, live, {"metadata": metadata})

    def _apply_with_kubectl(self, resource: Resource, live: Object, manifest: Object, previous: Object | None) -> None:
        # kubectl drops what this annotation has and the manifest lacks, so it must not be another writer's.
        if previous and not _was_last_applied(previous, live):
            self._api.patch(resource, live, {"metadata": {"annotations": {LAST_APPLIED: json.dumps(previous)}}})
        kubectl = self._programs.path("kubectl", self._cluster.client.version)
        command: list[str | Path] = [kubectl, "apply", "--validate=false", "--filename=-"]
        try:
            capture(command, env=command_environment(self._cluster), stdin=json.dumps(manifest))
        except HarnessError as error:
            # Before its last lines kubectl prints the whole patch, which could hold a Secret.
            message = str(error).rpartition('for: "STDIN": ')[2].removeprefix("`kubectl apply` failed:\n")
            if not _KUBECTLS_REFUSAL.search(str(error)):
                raise HarnessError(f"kubectl could not update {title_of(manifest)}: {message}") from None
            raise Refused(f"kubectl apply of {title_of(manifest)}", 422, message, []) from None


def _was_last_applied(manifest: Object, live: Object) -> bool:
    """kubectl adds an empty `annotations` to the manifest that it records."""
    with suppress(ValueError):
        recorded = json.loads(annotations_of(live).get(LAST_APPLIED, ""))
        return bool(recorded == manifest | {"metadata": {"annotations": {}} | manifest["metadata"]})
    return False


def apply_status(api: Api, resource: Resource, manifest: Object, previous: Object | None) -> None:
    """Write the status of a stubbed kind's object, less what the `previous` manifest had and this one lacks."""
    has_status = any(dig(obj, "status") is not None for obj in (manifest, previous))
    if has_status and dig(manifest, "metadata", "name") and _is_stubbed(api, resource):
        metadata = {"name": name_of(manifest), "namespace": namespace_of(manifest)}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
        status = {} if manifest.get("status") is None else {"status": manifest["status"]}
        api.apply(resource, body | status, _STATUS_MANAGER, "status", force="true")


def patch_status(api: Api, resource: Resource, obj: Object, merge: Object) -> None:
    if "status" in merge and _is_stubbed(api, resource):
        api.patch(resource, obj, {"status": merge["status"]}, "status")


def _is_stubbed(api: Api, resource: Resource) -> bool:
    """The live CRD's schema decides, since the real CRD may have been applied over the stub."""
    crd = None if is_built_in(resource.api_version) else api.get(CRDS, None, resource.crd_name)
    return any(dig(version, "schema", "openAPIV3Schema") == STUB_SCHEMA for version in maps(crd, "spec", "versions"))
