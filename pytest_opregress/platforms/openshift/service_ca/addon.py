"""The service CA: it keeps the Secret that a Service asks for, and gives the CA to whatever asks for it."""

import base64
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from pytest_opregress.addons.cert_manager.addon import asks_for_ca
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.bundles import TARGETS, BundleWriter, bundle_changes, find_secret
from pytest_opregress.cluster.addons import AddonHost, Reconciliation
from pytest_opregress.kube.api import FIELD_MANAGER, Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    STUB_ANNOTATION,
    SYSTEM_NAMESPACE,
    Identity,
    Object,
    annotations_of,
    dig,
    identity_of,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    uid_of,
    walk,
)
from pytest_opregress.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICES, Resource
from pytest_opregress.platforms.openshift.configuration.objects import IMAGES
from pytest_opregress.platforms.openshift.service_ca import annotations, certificates
from pytest_opregress.platforms.openshift.service_ca.annotations import CONFIG_MAP, ERROR, KEY, SIGNED_BY, in_both_forms
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import NoteKind

_REQUEST = {annotations.BETA + annotations.INJECT: "true"}


class ServiceCa:
    """Imitates OpenShift's service CA. The test's `Addons` holds it. See `Addon` and `MakesSecrets`."""

    stand_in = "serving certificates and CA injection"
    watched: tuple[Resource, ...] = (NAMESPACES, SERVICES, SECRETS, CONFIG_MAPS, *TARGETS)

    def __init__(self, host: AddonHost) -> None:
        self._api = host.client.api
        self._secrets = ServingSecrets(self._api, host.redactor)
        self._injection = Injection(host.client, has_cert_manager="cert-manager" in host.cluster.addons)
        self._not_stubbed: dict[Identity, tuple[Object, str]] = {}  # each stub, and the name that was probably meant

    def install(self) -> None:
        """There is nothing to install, since the first `reconcile` makes the ConfigMaps."""

    def reconcile(self, reconciliation: Reconciliation) -> None:
        api = self._api
        active = {name_of(item) for item in api.items(NAMESPACES, metadata_only=True) if not is_terminating(item)}
        config_maps = api.items(CONFIG_MAPS, metadata_only=True)
        self._injection.publish(reconciliation, active, config_maps)  # No pod starts without the CA's ConfigMap.
        listed = {CONFIG_MAPS: config_maps, SERVICES: api.items(SERVICES)}
        listed |= {resource: api.items(resource, metadata_only=True) for resource in TARGETS}
        for resource, items in listed.items():
            for item in items:
                if not is_terminating(item) and (not resource.namespaced or namespace_of(item) in active):
                    self._reconcile(reconciliation, resource, item)
        for stub, meant in self._not_stubbed.values():
            text = f"not stubbed, since the Service of its pod asks the service CA for {meant}: is one name mistyped?"
            reconciliation.note(NoteKind.WARNING, stub, text)

    def await_effect(self) -> None:
        self._injection.await_effect()

    def forbids_stub(self, secret: Object, coming: list[Object], default_namespace: str) -> bool:
        name, namespace = name_of(secret), namespace_of(secret)
        near = [obj for obj in coming if (namespace_of(obj) or default_namespace) == namespace]
        services = {name_of(service): service for service in self._api.items(SERVICES, namespace)}
        services |= {name_of(obj): obj for obj in near if (obj["apiVersion"], obj["kind"]) == ("v1", "Service")}
        if any(name in requested_secret_names(service) for service in services.values()):
            return True
        for service in services.values():
            if meant := probably_meant(name, service, near):
                self._not_stubbed[identity_of(secret)] = secret, meant
                return True
        return False

    def _reconcile(self, reconciliation: Reconciliation, resource: Resource, item: Object) -> None:
        for key, right in annotations.mistaken(item):
            reconciliation.note(NoteKind.WARNING, item, f"the service CA ignores {key} here: did you mean {right}?")
        if resource is SERVICES:
            self._secrets.reconcile(reconciliation, item)
        else:
            self._injection.inject(reconciliation, resource, item)


class ServingSecrets:
    """The serving certificates of one test. `ServiceCa` holds it."""

    def __init__(self, api: Api, redactor: Redactor) -> None:
        self._api, self._redactor = api, redactor
        self._next_keys: dict[str, pki.Key] = {}  # A key is kept until written, since a refused write is retried.

    def reconcile(self, reconciliation: Reconciliation, service: Object) -> None:
        if not (name := annotations.read(service, annotations.SECRET_NAME)):
            return
        live = find_secret(self._api, namespace_of(service), name)
        if live is None:
            self._issue(reconciliation, service, None)
        elif is_terminating(live):
            return
        elif _is_stub(live):
            with reconciliation.writing(live):  # A Secret's type cannot be changed, so the next round makes a new one.
                self._api.delete(SECRETS, live, preconditions={"resourceVersion": live["metadata"]["resourceVersion"]})
                reconciliation.is_settled = False
        elif not certificates.is_made_for(live, service):
            if not certificates.certifies(live, service):
                self._report_foreign(reconciliation, service, live)
        elif not certificates.is_whole(live, service):
            self._issue(reconciliation, service, live)
        elif extra := live["data"].keys() - {pki.CERTIFICATE, pki.KEY}:
            with reconciliation.writing(live):
                reconciliation.note_write(live, self._api.patch(SECRETS, live, {"data": dict.fromkeys(extra)}))

    def _issue(self, reconciliation: Reconciliation, service: Object, live: Object | None) -> None:
        if uid_of(service) not in self._next_keys:
            self._next_keys[uid_of(service)] = certificates.new_key()
        secret = certificates.secret_for(service, self._next_keys[uid_of(service)])
        # A refusal may quote a Secret that no watch will see.
        self._redactor.learn_value(base64.b64decode(secret["data"][pki.KEY]).decode())
        with reconciliation.writing(secret):
            if live:
                metadata = secret["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}
                written = self._api.patch(SECRETS, live, {"metadata": metadata, "data": secret["data"]})
            else:
                written = self._api.create(SECRETS, secret)
            reconciliation.note_write(live, written)
            del self._next_keys[uid_of(service)]
            signed = in_both_forms(SIGNED_BY, certificates.SIGNER) | in_both_forms(ERROR, None)
            self._annotate(reconciliation, service, signed)

    def _report_foreign(self, reconciliation: Reconciliation, service: Object, secret: Object) -> None:
        place = f"{namespace_of(secret)}/{name_of(secret)}"
        text = f"the service CA gave it no certificate, since the Secret {place} exists and was not made for it"
        reconciliation.note(NoteKind.WARNING, service, text)
        error = f"secret {place} does not have corresponding service UID {uid_of(service)}"
        self._annotate(reconciliation, service, in_both_forms(ERROR, error))

    def _annotate(self, reconciliation: Reconciliation, service: Object, wanted: dict[str, str | None]) -> None:
        if any(annotations_of(service).get(key) != value for key, value in wanted.items()):
            with reconciliation.writing(service):
                written = self._api.patch(SERVICES, service, {"metadata": {"annotations": wanted}})
                reconciliation.note_write(service, written)


def _is_stub(secret: Object) -> bool:
    """Whether the Secret is the plugin's stub, and no manifest or operator has written to it since."""
    writers = {entry.get("manager") for entry in maps(secret, "metadata", "managedFields")}
    return STUB_ANNOTATION in annotations_of(secret) and writers == {FIELD_MANAGER}


class Injection:
    """The CA bundles of one test. `ServiceCa` holds it, and gives it objects with their metadata only."""

    def __init__(self, client: KubeClient, has_cert_manager: bool) -> None:
        self._api, self._has_cert_manager = client.api, has_cert_manager
        self._bundles = BundleWriter(client, IMAGES)
        self._up_to_date: dict[str, str] = {}  # by uid, the resourceVersion that need not be read again

    def publish(self, reconciliation: Reconciliation, namespaces: Collection[str], config_maps: list[Object]) -> None:
        present = {namespace_of(item): item for item in config_maps if name_of(item) == CONFIG_MAP}
        for namespace in sorted(set(namespaces) - {SYSTEM_NAMESPACE, *COMPONENT_NAMESPACES}):
            live = present.get(namespace)
            if live and annotations.asks_for_ca(live):
                continue
            metadata = {"name": CONFIG_MAP, "namespace": namespace, "annotations": _REQUEST}
            wanted = {"kind": CONFIG_MAPS.kind, "metadata": metadata, "data": {KEY: certificates.bundle().decode()}}
            with reconciliation.writing(wanted):
                written = self._api.patch(CONFIG_MAPS, live, wanted) if live else self._api.create(CONFIG_MAPS, wanted)
                reconciliation.note_write(live, written)

    def inject(self, reconciliation: Reconciliation, resource: Resource, item: Object) -> None:
        if not annotations.asks_for_ca(item) or self._up_to_date.get(uid_of(item)) == _version(item):
            return
        if self._has_cert_manager and resource is not CONFIG_MAPS and asks_for_ca(item):
            text = "on OpenShift, cert-manager and the service CA would keep replacing each other's caBundle"
            reconciliation.note(NoteKind.WARNING, item, f"{text}. It has cert-manager's here: keep one annotation")
            return
        target = self._api.get(resource, namespace_of(item), name_of(item))
        if not target or is_terminating(target) or not annotations.asks_for_ca(target):
            return
        if not (changes := changes_for(target, certificates.bundle())):
            self._up_to_date[uid_of(target)] = _version(target)
        elif resource is CONFIG_MAPS:
            with reconciliation.writing(target):
                changes["metadata"] = {"resourceVersion": _version(target)}
                reconciliation.note_write(target, self._api.patch(resource, target, changes))
        else:
            self._bundles.write(reconciliation, resource, target, changes)

    def await_effect(self) -> None:
        self._bundles.await_effect()


def changes_for(target: Object, bundle: bytes) -> Object:
    """The patch that leaves the target with only this CA, or {} if none is needed. A ConfigMap loses other keys."""
    if target["kind"] != CONFIG_MAPS.kind:
        return bundle_changes(target, lambda _: bundle)
    present, wanted = target.get("data") or {}, {KEY: bundle.decode()}
    return {} if present == wanted else {"data": dict.fromkeys(present) | wanted}


def _version(obj: Object) -> str:
    return str(obj["metadata"]["resourceVersion"])


def requested_secret_names(service: Object) -> set[str]:
    """The Secrets that the Service asks for, even with a mistyped annotation, since a stub would hide that mistake."""
    mistyped = {str(annotations_of(service)[key]) for key, _ in annotations.mistaken(service)}
    return {annotations.read(service, annotations.SECRET_NAME), *mistyped} - {""}


def probably_meant(name: str, service: Object, workloads: list[Object]) -> str | None:
    """The name of the Service's Secret, if a pod behind the Service uses the similar `name` in its place."""
    selector = dig(service, "spec", "selector")
    if not selector or not isinstance(selector, dict):
        return None
    for pod in filter(None, map(pod_template, workloads)):
        used = set(_secrets_named_by(pod))
        if selector.items() <= labels_of(pod).items() and name in used:
            near = get_close_matches(name, requested_secret_names(service) - used, n=1, cutoff=0.8)
            if near:
                return near[0]
    return None


def _secrets_named_by(pod: Object) -> Iterator[str]:
    for part in walk(pod.get("spec")):
        names = (part.get("secretName"), *(dig(part, key, "name") for key in ("secret", "secretRef", "secretKeyRef")))
        yield from map(str, filter(None, names))
