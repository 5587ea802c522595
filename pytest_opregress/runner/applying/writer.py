"""Writes one object, and waits until the cluster acts on it."""

import json
import re
import time
from collections.abc import Callable

import urllib3

from pytest_opregress.clusters import openshift
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.clusters.probes import POLICY_SECONDS
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import APPLY_PATCH, FIELD_MANAGER, MERGE_PATCH, ApiError
from pytest_opregress.kube.objects import (
    Object,
    condition,
    dig,
    is_terminating,
    maps,
    name_of,
    namespace_of,
    title_of,
)
from pytest_opregress.kube.resources import CRDS, NAMESPACES, QUOTAS, Resource, is_built_in
from pytest_opregress.runner.applying.merging import update_patch
from pytest_opregress.tools.waiting import wait_until


class Writer:
    def __init__(self, cluster: Cluster, note: Callable[[str], None]) -> None:
        self._cluster, self._api, self._probes, self._note = cluster, cluster.api, cluster.probes, note
        self._applied: dict[tuple[str, ...], Object] = {}

    def write(self, resource: Resource, obj: Object, seconds: float) -> None:
        """Create or update. Raises ApiError if the server refuses."""
        deadline, is_retry = time.monotonic() + seconds, False
        while True:
            try:
                self._write(resource, obj)
                return
            except ApiError as error:
                if "failed calling webhook" in error.message:
                    self._await_webhook(error, deadline)
                elif error.status == 403 and not is_retry:  # admission may not have seen the objects before it
                    self._probes.controllers()
                    is_retry = True
                else:
                    raise

    def _await_webhook(self, error: ApiError, deadline: float) -> None:
        if not self._cluster.runs_containers:
            raise HarnessError(f"{error}\nA webhook behind a Service cannot answer here: use --cluster-backend kind")
        if time.monotonic() > deadline:
            raise HarnessError(f"{error}\nThe webhook never answered: add an `expect` for its pods before this step")
        time.sleep(0.5)

    def _write(self, resource: Resource, obj: Object) -> None:
        name, namespace = obj["metadata"].get("name"), namespace_of(obj)
        key = (resource.group, resource.kind, namespace, str(name))
        may_exist = name and (key in self._applied or not is_built_in(resource.api_version))
        live = self._api.get(resource, namespace, str(name)) if may_exist else None
        if live is None:
            try:
                self._heed(obj, self._create(resource, obj))
            except ApiError as error:
                if error.reason != "AlreadyExists" or not (live := self._api.get(resource, namespace, str(name))):
                    raise
        if live and (patch := update_patch(self._applied.get(key, {}), obj, live)):
            path = resource.path(namespace, str(name))
            self._heed(obj, self._api.send("PATCH", path, patch, headers={"Content-Type": MERGE_PATCH}))
        self._applied[key] = obj

    def _create(self, resource: Resource, obj: Object) -> urllib3.BaseHTTPResponse:
        if not is_built_in(resource.api_version) and isinstance(name := obj["metadata"].get("name"), str):
            # The server holds a POST back for 2 s while the CRD is new, but not a server-side apply.
            try:
                path, headers = resource.path(namespace_of(obj), name), {"Content-Type": APPLY_PATCH}
                return self._api.send_once("PATCH", path, obj, query={"fieldManager": FIELD_MANAGER}, headers=headers)
            except ApiError:
                pass  # it is stricter than POST, whose answer is the one that counts
        return self._api.send("POST", resource.path(namespace_of(obj)), obj)

    def _heed(self, obj: Object, response: urllib3.BaseHTTPResponse) -> None:
        for header in response.headers.getlist("Warning"):
            text = re.sub(r"\\(.)", r"\1", header.partition(' "')[2].removesuffix('"'))
            is_mistake = text.startswith(("unknown field", "duplicate field"))
            self._note(f"{'warning' if is_mistake else 'notice'}: {title_of(obj)}: {text}")

    def ensure_namespace(self, name: str) -> bool:
        """True if it had to be made."""
        is_new = not self._api.get(NAMESPACES, None, name) and self._api.create_if_absent(
            NAMESPACES, {"metadata": {"name": name}}
        )
        if is_new:
            self._probes.namespace_ready(name)
        return is_new

    def await_effect(self, objects: list[Object]) -> None:
        """Return once these objects, just written, bind whatever comes after them."""
        objects = [obj for obj in objects if is_built_in(obj["apiVersion"])]  # a custom kind can bear any name
        for obj in objects:
            match obj["kind"]:
                case "Namespace":
                    self._await_namespace(name_of(obj))
                case "ServiceAccount" if self._cluster.version.minor < 24:
                    self._probes.account_ready(namespace_of(obj), name_of(obj))
                case "CustomResourceDefinition":
                    self._await_crd(obj)
                case "ResourceQuota":
                    self._await_quota(obj)
        self.await_admission({obj["kind"] for obj in objects})

    def await_admission(self, kinds: set[str]) -> None:
        """Return once admission and the scheduler have seen the latest changes to objects of these kinds."""
        if kinds & {"Namespace", "ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass"}:
            self._probes.admission()
        if kinds & {"Node", "ResourceQuota", "LimitRange"} or any(
            kind.endswith("WebhookConfiguration") for kind in kinds
        ):
            self._probes.controllers()
        if any("AdmissionPolicy" in kind for kind in kinds):
            time.sleep(POLICY_SECONDS)

    def _await_namespace(self, name: str) -> None:
        def is_bridged() -> bool:
            return not openshift.annotation_changes(self._api.get(NAMESPACES, None, name) or {})

        if not is_terminating(self._api.get(NAMESPACES, None, name) or {}):
            self._probes.namespace_ready(name)
        if self._cluster.is_openshift and self._cluster.runs_containers:
            wait_until(is_bridged, 5)

    def _await_crd(self, crd: Object) -> None:
        spec = crd["spec"]
        versions = [item["name"] for item in maps(spec, "versions") if item.get("served")] or [spec.get("version")]

        def is_served() -> bool:
            return all(
                self._cluster.discovery.find(f"{spec['group']}/{name}", spec["names"]["kind"])
                for name in versions
                if name
            )

        def is_refused() -> bool:
            return condition(self._api.get(CRDS, None, name_of(crd)) or {}, "NamesAccepted").get("status") == "False"

        if not wait_until(is_served, 2, longest_pause=0.03):
            self._probes.require(lambda: is_served() or is_refused(), f"the CRD {name_of(crd)}")
            if not is_served():
                self._note(f"warning: the CRD {name_of(crd)} is not served: another CRD has its names")

    def _await_quota(self, quota: Object) -> None:
        def is_counted() -> bool:
            live = self._api.get(QUOTAS, namespace_of(quota), name_of(quota)) or {}
            return bool(dig(live, "status", "hard") == dig(live, "spec", "hard"))

        if re.search(r'"count/[^".]+\.[^".]+\.', json.dumps(quota.get("spec"))):
            self._cluster.learn_new_kinds()
        self._probes.require(is_counted, f"the quota {name_of(quota)}")
