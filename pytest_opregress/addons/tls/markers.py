"""Shows that the API server uses an injected caBundle, which it reads from a cache some time after the write.

Each cache gets its changes in order, so once a later marker is in force, the caBundle is too.
"""

import base64
import uuid

from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object, maps
from pytest_opregress.kube.resources import CONFIG_MAPS, CRDS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource

_LABEL = "opregress.test/marker"
_AS_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}


def await_bundles(client: KubeClient, resource: Resource, marked: Resource) -> None:
    sign = f"marker-{uuid.uuid4().hex}"
    try:
        if resource in (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS):
            _await_webhooks(client, resource, sign)
            return
        if resource is CRDS:
            _await_crds(client, marked, sign)
            return
    except (Refused, WebhookUnavailable):
        pass  # The test's own admission keeps the marker out.
    # This proves nothing about the cache, but passes through several watches, which gives the cache time.
    client.round_trips.await_controllers()


def _await_webhooks(client: KubeClient, resource: Resource, sign: str) -> None:
    """The marker is a webhook that matches one dry run, and fails on its caBundle before anything is dialled."""
    hook = {
        "name": f"{sign}.opregress.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "service": {"namespace": SYSTEM_NAMESPACE, "name": "marker"},
            "caBundle": base64.b64encode(b"not a certificate").decode(),
        },
        "objectSelector": {"matchLabels": {_LABEL: sign}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    }
    # Mutating webhooks are called in the order of their names, and none of the test's should fail before this one.
    marker: Object = {"metadata": {"name": f"0-opregress-{sign}"}, "webhooks": [hook]}
    probe = {"metadata": {"name": "marker", "namespace": SYSTEM_NAMESPACE, "labels": {_LABEL: sign}}}

    def is_called() -> bool:
        try:
            client.api.create(CONFIG_MAPS, probe, dryRun="All")
        except WebhookUnavailable as error:
            if sign in error.message:
                return True
            raise
        return False

    client.api.create(resource, marker)
    try:
        client.round_trips.require(is_called, "the API server to see an injected caBundle")
    finally:
        client.api.delete(resource, marker)


def _await_crds(client: KubeClient, marked: Resource, sign: str) -> None:
    """The marker is a column of one of the add-on's CRDs, which `kubectl get` shows only with `-o wide`."""
    path = CRDS.path(None, marked.crd_name)
    crd = client.api.json("GET", path)
    column = {"name": "Marker", "description": sign, "type": "string", "jsonPath": ".marker", "priority": 1}
    for version in crd["spec"]["versions"]:
        others = [item for item in maps(version, "additionalPrinterColumns") if item["name"] != column["name"]]
        version["additionalPrinterColumns"] = [*others, column]
    client.api.json("PUT", path, crd)
    client.round_trips.require(
        lambda: sign.encode() in client.api.send("GET", marked.path(SYSTEM_NAMESPACE), headers=_AS_TABLE).data,
        "the API server to see an injected caBundle",
    )
