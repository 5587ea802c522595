"""Gives the CA to whatever asks for it, and to every namespace."""

from collections.abc import Collection

from pytest_opregress.addons.cert_manager import injector as cert_manager
from pytest_opregress.addons.tls.bundles import BundleWriter, bundle_changes
from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    SYSTEM_NAMESPACE,
    Object,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import CONFIG_MAPS, Resource
from pytest_opregress.platforms.openshift.configuration.definitions import IMAGES
from pytest_opregress.platforms.openshift.service_ca import annotations, certificates
from pytest_opregress.platforms.openshift.service_ca.published import CONFIG_MAP, KEY
from pytest_opregress.results.notes import NoteKind

_REQUEST = {annotations.BETA + annotations.INJECT: "true"}


class Injection:
    """The CA bundles of one test. `ServiceCa` holds it, and gives it objects with their metadata only."""

    def __init__(self, client: KubeClient, has_cert_manager: bool) -> None:
        self._api, self._has_cert_manager = client.api, has_cert_manager
        self._bundles = BundleWriter(client, IMAGES)
        self._found_right: dict[str, str] = {}  # by uid, the resourceVersion that need not be read again

    def publish(self, this_round: Round, namespaces: Collection[str], config_maps: list[Object]) -> None:
        present = {namespace_of(item): item for item in config_maps if name_of(item) == CONFIG_MAP}
        for namespace in sorted(set(namespaces) - {SYSTEM_NAMESPACE, *COMPONENT_NAMESPACES}):
            live = present.get(namespace)
            if live and annotations.asks_for_ca(live):
                continue
            metadata = {"name": CONFIG_MAP, "namespace": namespace, "annotations": _REQUEST}
            wanted = {"kind": CONFIG_MAPS.kind, "metadata": metadata, "data": {KEY: certificates.bundle().decode()}}
            with this_round.writing(wanted):
                written = self._api.patch(CONFIG_MAPS, live, wanted) if live else self._api.create(CONFIG_MAPS, wanted)
                this_round.note_write(live, written)

    def inject(self, this_round: Round, resource: Resource, item: Object) -> None:
        if not annotations.asks_for_ca(item) or self._found_right.get(uid_of(item)) == _version(item):
            return
        if self._has_cert_manager and resource is not CONFIG_MAPS and cert_manager.asks_for_ca(item):
            text = "on OpenShift, cert-manager and the service CA would keep replacing each other's caBundle"
            this_round.note(NoteKind.WARNING, item, f"{text}. It has cert-manager's here: keep one annotation")
            return
        target = self._api.get(resource, namespace_of(item), name_of(item))
        if not target or is_terminating(target) or not annotations.asks_for_ca(target):
            return
        if not (changes := changes_for(target, certificates.bundle())):
            self._found_right[uid_of(target)] = _version(target)
        elif resource is CONFIG_MAPS:
            with this_round.writing(target):
                changes["metadata"] = {"resourceVersion": _version(target)}
                this_round.note_write(target, self._api.patch(resource, target, changes))
        else:
            self._bundles.write(this_round, resource, target, changes)

    def await_effect(self) -> None:
        self._bundles.await_effect()


def changes_for(target: Object, bundle: bytes) -> Object:
    """The merge patch that leaves it with this CA alone; empty if it needs none. A ConfigMap loses its other keys."""
    if target["kind"] != CONFIG_MAPS.kind:
        return bundle_changes(target, lambda _: bundle)
    present, wanted = target.get("data") or {}, {KEY: bundle.decode()}
    return {} if present == wanted else {"data": dict.fromkeys(present) | wanted}


def _version(obj: Object) -> str:
    return str(obj["metadata"]["resourceVersion"])
