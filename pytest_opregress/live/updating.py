"""Brings a live object in line with its manifest: what the manifest dropped goes, and what others added stays."""

import json
import re
from pathlib import Path

import urllib3
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.interface import Lease
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import MERGE_PATCH, STRATEGIC_PATCH
from pytest_opregress.kube.errors import Conflict, Refused, UnfitForServerSideApply
from pytest_opregress.kube.objects import (
    LAST_APPLIED,
    Object,
    annotations_of,
    maps,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import Resource, is_built_in
from pytest_opregress.live.environment import command_environment
from pytest_opregress.processes.commands import capture
from pytest_opregress.programs.cache import Programs

MANIFEST_MANAGER = "pytest-opregress-apply"  # owns the fields that manifests set, and no others
_MOST_FOR_KUBECTL = 250_000


class Updater:
    """Leaves the merge to server-side apply, or to kubectl where that cannot do it. The `Writer` holds it."""

    def __init__(self, lease: Lease, programs: Programs) -> None:
        self._lease, self._programs, self._api = lease, programs, lease.plane.client.api
        self._left_to_kubectl: set[str] = set()  # The two keep separate records, so an object cannot go back.

    def update(
        self, resource: Resource, live: Object, manifest: Object, previous: Object | None
    ) -> urllib3.BaseHTTPResponse | None:
        """`previous` is the manifest that was last applied to it. Raises Refused."""
        if uid_of(live) not in self._left_to_kubectl and not self._is_shared(live, previous):
            try:
                return self._apply_on_server(resource, manifest) if previous else self._merge_into(resource, manifest)
            except UnfitForServerSideApply:
                pass  # It has an unknown field or a repeated key, which other requests let through.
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
        has_other_writer = any(entry.get("manager") != MANIFEST_MANAGER for entry in entries)
        is_within_reach = not self._programs.supplied or self._programs.at_hand("kubectl")
        # kubectl keeps the manifest in an annotation, whose size is limited.
        return bool(
            previous and has_other_writer and is_within_reach and len(json.dumps([previous, live])) < _MOST_FOR_KUBECTL
        )

    def _merge_into(self, resource: Resource, manifest: Object) -> urllib3.BaseHTTPResponse:
        """For an object that something else made, from which there is nothing to drop."""
        kind = STRATEGIC_PATCH if is_built_in(resource.api_version) else MERGE_PATCH
        path = resource.path(namespace_of(manifest), name_of(manifest))
        return self._api.send(
            "PATCH", path, manifest, query={"fieldManager": MANIFEST_MANAGER}, headers={"Content-Type": kind}
        )

    def _apply_on_server(self, resource: Resource, manifest: Object) -> urllib3.BaseHTTPResponse:
        self._claim_created_fields(resource, manifest)
        return self._api.apply(resource, manifest, MANIFEST_MANAGER, force="true")

    @retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(50), reraise=True)
    def _claim_created_fields(self, resource: Resource, manifest: Object) -> None:
        """An apply drops only what an apply has set, so the request that created the object is relabelled as one."""
        live = self._api.get(resource, namespace_of(manifest), name_of(manifest)) or {}
        entries = maps(live, "metadata", "managedFields")
        ours = [entry for entry in entries if entry.get("manager") == MANIFEST_MANAGER]
        if [entry.get("operation") for entry in ours] == ["Update"]:
            ours[0]["operation"] = "Apply"
            metadata = {"managedFields": entries, "resourceVersion": live["metadata"]["resourceVersion"]}
            self._api.patch(resource, live, {"metadata": metadata})

    def _apply_with_kubectl(self, resource: Resource, live: Object, manifest: Object, previous: Object | None) -> None:
        if previous and LAST_APPLIED not in annotations_of(live):
            self._api.patch(resource, live, {"metadata": {"annotations": {LAST_APPLIED: json.dumps(previous)}}})
        kubectl = self._programs.path("kubectl", self._lease.plane.client.version)
        command: list[str | Path] = [kubectl, "apply", "--validate=false", "--filename=-"]
        try:
            capture(command, env=command_environment(self._lease), stdin=json.dumps(manifest))
        except HarnessError as error:
            # Before its last lines kubectl prints the whole patch, which could hold a Secret.
            message = str(error).rpartition('for: "STDIN": ')[2].removeprefix("`kubectl apply` failed:\n")
            if not re.search(
                r"is invalid|Error from server \((Forbidden|Invalid|BadRequest)\)|denied the request", str(error)
            ):
                raise HarnessError(f"kubectl could not update {title_of(manifest)}: {message}") from None
            raise Refused(f"kubectl apply of {title_of(manifest)}", 422, message, []) from None
