"""Writes a CA into the caBundle of webhooks, APIServices and CRDs, and shows that the API server uses it."""

import base64
import copy
import uuid
from collections.abc import Callable

from pytest_opregress.cluster.addons import Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object, dig, maps
from pytest_opregress.kube.resources import (
    API_SERVICES,
    CONFIG_MAPS,
    CRDS,
    MUTATING_WEBHOOKS,
    SECRETS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from pytest_opregress.kube.round_trips import MARKER_PREFIX

TARGETS = (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS, API_SERVICES, CRDS)
_LABEL = "opregress.test/marker"
_AS_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}


class BundleWriter:
    """Writes caBundles, and knows which of them the server may not yet use. An add-on holds one.

    `marked` is a custom kind of the add-on's own, whose CRD can carry a marker.
    """

    def __init__(self, client: KubeClient, marked: Resource) -> None:
        self._client, self._marked = client, marked
        self._unconfirmed: set[Resource] = set()

    def write(self, reconciliation: Reconciliation, resource: Resource, target: Object, changes: Object) -> None:
        metadata = {"resourceVersion": target["metadata"]["resourceVersion"]}
        with reconciliation.writing(target):
            written = self._client.api.patch(resource, target, changes | {"metadata": metadata})
            reconciliation.note_write(target, written)
            self._unconfirmed.add(resource)

    def await_effect(self) -> None:
        while self._unconfirmed:
            await_bundles(self._client, self._unconfirmed.pop(), self._marked)


def bundle_changes(target: Object, replace: Callable[[bytes], bytes]) -> Object:
    """The merge patch that passes each of the target's caBundles through `replace`, or {} if none changes."""
    changed = copy.deepcopy(target)
    for holder in _bundle_holders(changed):
        if bundle := replace(base64.b64decode(holder.get("caBundle") or "")):
            holder["caBundle"] = base64.b64encode(bundle).decode()
    if changed == target:
        return {}
    if target["kind"] == CRDS.kind:
        return {"spec": {"conversion": changed["spec"]["conversion"]}}
    return {key: changed[key] for key in ("webhooks", "spec") if key in changed}


def _bundle_holders(target: Object) -> list[Object]:
    if target["kind"] == API_SERVICES.kind:
        return [target["spec"]]
    if target["kind"] == CRDS.kind:
        config = dig(target, "spec", "conversion", "webhook", "clientConfig")
        return [config] if config else []
    return [hook["clientConfig"] for hook in maps(target, "webhooks")]


def await_bundles(client: KubeClient, resource: Resource, marked: Resource) -> None:
    marker_id = f"marker-{uuid.uuid4().hex}"
    try:
        if resource in (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS):
            _await_webhooks(client, resource, marker_id)
            return
        if resource is CRDS:
            _await_crds(client, marked, marker_id)
            return
    except (Refused, WebhookUnavailable):
        pass  # The test's own admission keeps the marker out.
    # This round trip does not prove that the server's cache has the bundle, but it gives the cache time.
    client.round_trips.await_controllers()


def _await_webhooks(client: KubeClient, resource: Resource, marker_id: str) -> None:
    """The marker is a webhook that matches one dry run, and fails on its caBundle before anything is dialled."""
    hook = {
        "name": f"{marker_id}.opregress.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "service": {"namespace": SYSTEM_NAMESPACE, "name": "marker"},
            "caBundle": base64.b64encode(b"not a certificate").decode(),
        },
        "objectSelector": {"matchLabels": {_LABEL: marker_id}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    }
    # Mutating webhooks are called in the order of their names, and none of the test's should fail before this one.
    marker: Object = {"metadata": {"name": MARKER_PREFIX + marker_id}, "webhooks": [hook]}
    probe = {"metadata": {"name": "marker", "namespace": SYSTEM_NAMESPACE, "labels": {_LABEL: marker_id}}}

    def is_called() -> bool:
        try:
            client.api.create(CONFIG_MAPS, probe, dryRun="All")
        except WebhookUnavailable as error:
            if marker_id in error.message:
                return True
            raise
        return False

    client.api.create(resource, marker)
    try:
        client.round_trips.require(is_called, "the API server to see an injected caBundle")
    finally:
        client.api.delete(resource, marker)


def _await_crds(client: KubeClient, marked: Resource, marker_id: str) -> None:
    """The marker is a column of one of the add-on's CRDs, which `kubectl get` shows only with `-o wide`."""
    path = CRDS.path(None, marked.crd_name)
    crd = client.api.json("GET", path)
    column = {"name": "Marker", "description": marker_id, "type": "string", "jsonPath": ".marker", "priority": 1}
    for version in crd["spec"]["versions"]:
        others = [item for item in maps(version, "additionalPrinterColumns") if item["name"] != column["name"]]
        version["additionalPrinterColumns"] = [*others, column]
    client.api.json("PUT", path, crd)
    client.round_trips.require(
        lambda: marker_id.encode() in client.api.send("GET", marked.path(SYSTEM_NAMESPACE), headers=_AS_TABLE).data,
        "the API server to see an injected caBundle",
    )


def find_secret(api: Api, namespace: str, name: str) -> Object | None:
    """The name is the user's text, and the server answers 400 for one that cannot be part of a path."""
    is_possible = all(part.strip(".") and not {"/", "%"} & set(part) for part in (namespace, name))
    return api.get(SECRETS, namespace, name) if is_possible else None
