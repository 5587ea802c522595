"""The `cert-manager` add-on, and its injection of CAs."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from pytest_opregress.addons.cert_manager import issuers
from pytest_opregress.addons.cert_manager.certificates import Issuance, Memory
from pytest_opregress.addons.cert_manager.definitions import (
    ALLOW_INJECTION,
    CERTIFICATE_NAME,
    CERTIFICATES,
    CLUSTER_ISSUERS,
    GROUP,
    ISSUERS,
    KINDS,
    NAMESPACE,
    REQUESTS,
    definition_of,
)
from pytest_opregress.addons.tls import bundles, pki
from pytest_opregress.addons.tls.bundles import TARGETS, BundleWriter, find_secret
from pytest_opregress.cluster.addons import AddonHost, Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    dig,
    identity_of,
    is_terminating,
    is_true,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import CRDS, NAMESPACES, SECRETS, Resource
from pytest_opregress.results.result import NoteKind

FROM_CERTIFICATE = f"{GROUP}/inject-ca-from"
FROM_SECRET = f"{GROUP}/inject-ca-from-secret"
FROM_API_SERVER = f"{GROUP}/inject-apiserver-ca"


class CertManager:
    """Imitates cert-manager's controller and its CA injector. The test's `Addons` holds it. See `Addon`."""

    stand_in = "self-signed and CA issuers, and CA injection"
    watched: tuple[Resource, ...] = (ISSUERS, CLUSTER_ISSUERS, CERTIFICATES, SECRETS, *TARGETS)

    def __init__(self, host: AddonHost) -> None:
        self._client, self._api, self._redactor = host.client, host.client.api, host.redactor
        self._memories: dict[str, Memory] = {}  # by the Certificate's uid
        self._bundles = BundleWriter(host.client, REQUESTS)

    def install(self) -> None:
        for resource in KINDS:
            self._api.create(CRDS, definition_of(resource))
        self._api.create_if_absent(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        self._client.round_trips.await_namespace(NAMESPACE)
        self._client.round_trips.require(lambda: all(map(self._is_served, KINDS)), "the CRDs of cert-manager")

    def reconcile(self, reconciliation: Reconciliation) -> None:
        api = self._api
        all_issuers = {identity_of(item): item for kind in (ISSUERS, CLUSTER_ISSUERS) for item in api.items(kind)}
        issuance = Issuance(api, self._redactor, reconciliation, all_issuers, self._memories)
        issuance.reconcile()
        for issuer in all_issuers.values():
            issuers.reconcile(api, reconciliation, issuer)
        inject_authorities(api, reconciliation, issuance.certificates, self._bundles)
        for request in api.items(REQUESTS, metadata_only=True):
            reconciliation.note(NoteKind.NOT_EXERCISED, request, "the cert-manager add-on signs only Certificates")

    def await_effect(self) -> None:
        self._bundles.await_effect()

    def _is_served(self, resource: Resource) -> bool:
        # Discovery alone could still be showing the CRD of the last test.
        is_established = is_true(self._api.get(CRDS, None, resource.crd_name) or {}, "Established")
        return is_established and bool(self._client.discovery.find(resource.api_version, resource.kind))


class _NoSource(Exception):
    """Why an annotation leads to no CA."""


def inject_authorities(
    api: Api, reconciliation: Reconciliation, certificates: list[Object], writer: bundles.BundleWriter
) -> None:
    for resource, target in _annotated(api, reconciliation):
        try:
            authority = _read_ca(api, annotations_of(target), certificates)
        except _NoSource as why:
            reconciliation.note(NoteKind.WARNING, target, f"no CA was injected, since {why}")
            continue
        if changes := bundle_changes(target, authority, datetime.now(UTC)):
            writer.write(reconciliation, resource, target, changes)


def bundle_changes(target: Object, authority: bytes, now: datetime) -> Object:
    """The merge patch that adds this CA to the target's caBundles, or {} if none changes."""
    return bundles.bundle_changes(target, lambda present: pki.merge_bundles(present, authority, now))


def _annotated(api: Api, reconciliation: Reconciliation) -> Iterator[tuple[Resource, Object]]:
    for resource in bundles.TARGETS:
        for item in api.items(resource, metadata_only=True):  # Whole CRDs can run to megabytes.
            if asks_for_ca(item):
                if (target := api.get(resource, None, name_of(item))) and asks_for_ca(target):
                    yield resource, target
            elif annotations_of(item).get(FROM_API_SERVER) == "true":
                reconciliation.note(NoteKind.NOT_EXERCISED, item, f"the cert-manager add-on ignores {FROM_API_SERVER}")


def asks_for_ca(obj: Object) -> bool:
    return bool({FROM_CERTIFICATE, FROM_SECRET} & annotations_of(obj).keys()) and not is_terminating(obj)


def _read_ca(api: Api, annotations: dict[str, str], certificates: Iterable[Object]) -> bytes:
    key = FROM_SECRET if FROM_SECRET in annotations else FROM_CERTIFICATE
    namespace, _, name = annotations[key].partition("/")
    if not (namespace and name):
        raise _NoSource(f"{key} is {annotations[key]!r}, and not NAMESPACE/NAME")
    needed = ALLOW_INJECTION, "true"
    if key == FROM_CERTIFICATE:
        found = next((item for item in certificates if (namespace_of(item), name_of(item)) == (namespace, name)), None)
        if not found:
            raise _NoSource(f"the Certificate {namespace}/{name} does not exist")
        needed, name = (CERTIFICATE_NAME, name), str(dig(found, "spec", "secretName"))
    if not (secret := find_secret(api, namespace, name)):
        raise _NoSource(f"the Secret {namespace}/{name} does not exist")
    if needed not in annotations_of(secret).items():
        raise _NoSource(f'the Secret {namespace}/{name} lacks the annotation {needed[0]}: "{needed[1]}"')
    if not (authority := pki.files_of(secret).get(pki.CA)):
        raise _NoSource(f"the Secret {namespace}/{name} has no {pki.CA}")
    return authority
