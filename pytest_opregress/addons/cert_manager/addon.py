"""Puts the parts of the `cert-manager` add-on together."""

from pytest_opregress.addons.cert_manager import injector, issuers
from pytest_opregress.addons.cert_manager.certificates import Issuance, Memory
from pytest_opregress.addons.cert_manager.definitions import (
    CERTIFICATES,
    CLUSTER_ISSUERS,
    ISSUERS,
    KINDS,
    NAMESPACE,
    REQUESTS,
    definition_of,
)
from pytest_opregress.addons.tls.bundles import TARGETS, BundleWriter
from pytest_opregress.cluster.addon import AddonHost, Round
from pytest_opregress.kube.objects import identity_of, is_true
from pytest_opregress.kube.resources import CRDS, NAMESPACES, SECRETS, Resource
from pytest_opregress.results.notes import NoteKind


class CertManager:
    """Imitates cert-manager's controller and its CA injector. The test's `Addons` holds it. See `Addon`."""

    stand_in = "an imitation, with self-signed and CA issuers and CA injection"
    watched: tuple[Resource, ...] = (ISSUERS, CLUSTER_ISSUERS, CERTIFICATES, SECRETS, *TARGETS)

    def __init__(self, host: AddonHost) -> None:
        client, redactor = host.client, host.redactor
        self._client, self._api, self._redactor = client, client.api, redactor
        self._memories: dict[str, Memory] = {}  # by the Certificate's uid
        self._bundles = BundleWriter(client, REQUESTS)

    def install(self) -> None:
        for resource in KINDS:
            self._api.create(CRDS, definition_of(resource))
        self._api.create_if_absent(NAMESPACES, {"metadata": {"name": NAMESPACE}})
        self._client.round_trips.await_namespace(NAMESPACE)
        self._client.round_trips.require(lambda: all(map(self._is_served, KINDS)), "the CRDs of cert-manager")

    def reconcile(self, this_round: Round) -> None:
        api = self._api
        all_issuers = {identity_of(item): item for kind in (ISSUERS, CLUSTER_ISSUERS) for item in api.items(kind)}
        issuance = Issuance(api, self._redactor, this_round, all_issuers, self._memories)
        issuance.reconcile()
        for issuer in all_issuers.values():
            issuers.reconcile(api, this_round, issuer)
        injector.inject(api, this_round, issuance.certificates, self._bundles)
        for request in api.items(REQUESTS, metadata_only=True):
            this_round.note(NoteKind.NOT_EXERCISED, request, "the cert-manager add-on signs only Certificates")

    def await_effect(self) -> None:
        self._bundles.await_effect()

    def _is_served(self, resource: Resource) -> bool:
        # Discovery alone could still be showing the CRD of the last test.
        is_established = is_true(self._api.get(CRDS, None, resource.crd_name) or {}, "Established")
        return is_established and bool(self._client.discovery.find(resource.api_version, resource.kind))
