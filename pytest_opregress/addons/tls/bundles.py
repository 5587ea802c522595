"""Writes a CA into the caBundle of webhooks, APIServices and CRDs."""

import base64
import copy
from collections.abc import Callable

from pytest_opregress.addons.tls import markers
from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.kube.resources import CRDS, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource

API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", False)
TARGETS = (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS, API_SERVICES, CRDS)


class BundleWriter:
    """Writes caBundles, and knows which of them the server may not yet use. An add-on holds one.

    `marked` is a custom kind of the add-on's own, whose CRD can carry a marker.
    """

    def __init__(self, client: KubeClient, marked: Resource) -> None:
        self._client, self._marked = client, marked
        self._unconfirmed: set[Resource] = set()

    def write(self, this_round: Round, resource: Resource, target: Object, changes: Object) -> None:
        metadata = {"resourceVersion": target["metadata"]["resourceVersion"]}
        with this_round.writing(target):
            this_round.note_write(target, self._client.api.patch(resource, target, changes | {"metadata": metadata}))
            self._unconfirmed.add(resource)

    def await_effect(self) -> None:
        while self._unconfirmed:
            markers.await_bundles(self._client, self._unconfirmed.pop(), self._marked)


def bundle_changes(target: Object, replace: Callable[[bytes], bytes]) -> Object:
    """The merge patch that passes each of its bundles through `replace`; empty if that changes none."""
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
