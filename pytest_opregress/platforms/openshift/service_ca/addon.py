"""Puts the parts of the service CA together."""

from pytest_opregress.addons.tls.bundles import TARGETS
from pytest_opregress.cluster.addon import AddonHost, Round
from pytest_opregress.kube.objects import Identity, Object, identity_of, is_terminating, name_of, namespace_of
from pytest_opregress.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICES, Resource
from pytest_opregress.platforms.openshift.service_ca import annotations, stubbing
from pytest_opregress.platforms.openshift.service_ca.injection import Injection
from pytest_opregress.platforms.openshift.service_ca.serving import ServingSecrets
from pytest_opregress.results.notes import NoteKind


class ServiceCa:
    """Imitates OpenShift's service CA. The test's `Addons` holds it. See `Addon` and `MakesSecrets`."""

    stand_in = "an imitation, with serving certificates and CA injection"
    watched: tuple[Resource, ...] = (NAMESPACES, SERVICES, SECRETS, CONFIG_MAPS, *TARGETS)

    def __init__(self, host: AddonHost) -> None:
        self._api = host.client.api
        self._secrets = ServingSecrets(self._api, host.redactor)
        self._injection = Injection(host.client, has_cert_manager="cert-manager" in host.cluster.addons)
        self._not_stubbed: dict[Identity, tuple[Object, str]] = {}  # each stub, and the name that was probably meant

    def install(self) -> None:
        """Its first round makes all that it brings."""

    def reconcile(self, this_round: Round) -> None:
        api = self._api
        active = {name_of(item) for item in api.items(NAMESPACES, metadata_only=True) if not is_terminating(item)}
        config_maps = api.items(CONFIG_MAPS, metadata_only=True)
        self._injection.publish(this_round, active, config_maps)  # It comes first, since no pod starts without it.
        listed = {CONFIG_MAPS: config_maps, SERVICES: api.items(SERVICES)}
        listed |= {resource: api.items(resource, metadata_only=True) for resource in TARGETS}
        for resource, items in listed.items():
            for item in items:
                if not is_terminating(item) and (not resource.namespaced or namespace_of(item) in active):
                    self._reconcile(this_round, resource, item)
        for stub, meant in self._not_stubbed.values():
            text = f"not stubbed, since the Service of its pod asks the service CA for {meant}: is one name mistyped?"
            this_round.note(NoteKind.WARNING, stub, text)

    def await_effect(self) -> None:
        self._injection.await_effect()

    def forbids_stub(self, secret: Object, coming: list[Object], default_namespace: str) -> bool:
        name, namespace = name_of(secret), namespace_of(secret)
        near = [obj for obj in coming if (namespace_of(obj) or default_namespace) == namespace]
        services = {name_of(service): service for service in self._api.items(SERVICES, namespace)}
        services |= {name_of(obj): obj for obj in near if (obj["apiVersion"], obj["kind"]) == ("v1", "Service")}
        if any(name in stubbing.requested_names(service) for service in services.values()):
            return True
        for service in services.values():
            if meant := stubbing.probably_meant(name, service, near):
                self._not_stubbed[identity_of(secret)] = secret, meant
                return True
        return False

    def _reconcile(self, this_round: Round, resource: Resource, item: Object) -> None:
        for key, right in annotations.mistaken(item):
            this_round.note(NoteKind.WARNING, item, f"the service CA ignores {key} here: did you mean {right}?")
        if resource is SERVICES:
            self._secrets.reconcile(this_round, item)
        else:
            self._injection.inject(this_round, resource, item)
