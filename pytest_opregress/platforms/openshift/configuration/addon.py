"""The add-on that keeps OpenShift's configuration, Routes and trusted CA bundles for a test."""

from datetime import UTC, datetime

from pytest_opregress.cluster.addons import AddonHost, Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.crds import create_at_once
from pytest_opregress.kube.objects import Object, dig, is_terminating, maps, name_of, namespace_of, timestamp, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS, SERVICES, Resource
from pytest_opregress.platforms.openshift.configuration.objects import (
    APPS_DOMAIN,
    KINDS,
    NAME,
    PROXIES,
    ROUTES,
    SCHEDULERS,
    await_served,
    give_up_fields,
    proxy_status,
    replaceable_crds,
    scheduler_spec,
    singletons,
)
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.service_ca.annotations import asks_for_ca
from pytest_opregress.results.result import NoteKind

# For each field of the Scheduler, what a scenario can do instead of changing it.
_SCHEDULER_REMEDIES = {
    "defaultNodeSelector": "set `cluster.defaultNodeSelector`",
    "mastersSchedulable": "set the `taints` and `labels` of the control-plane nodes",
}
LABEL = "config.openshift.io/inject-trusted-cabundle"
KEY = "ca-bundle.crt"


class Configuration:
    """Imitates what fills OpenShift's configuration APIs. The test's `Addons` holds it. See `Addon`."""

    stand_in = "loose schemas for OpenShift's configuration, monitoring kinds and Routes, which nothing acts on"
    watched: tuple[Resource, ...] = (ROUTES, SCHEDULERS, PROXIES, CONFIG_MAPS)

    def __init__(self, host: AddonHost) -> None:
        self._client, self._api, self._cluster = host.client, host.client.api, host.cluster
        self._router = RouteAdmitter(self._api)
        self._first_crds: dict[str, Object] = {}
        self._proxy_status: Object = proxy_status({}, "")  # the status last derived from the Proxy's spec

    def install(self) -> None:
        # The reset may just have put back a CRD that the last test replaced or deleted.
        await_served(self._client, KINDS)
        give_up_fields(self._api)
        self._first_crds = replaceable_crds(self._api)
        release = release_of(self._client.version)
        for resource, obj in singletons(self._cluster, release, datetime.now(UTC)).items():
            create_at_once(self._api, resource, obj)
            if "status" in obj:
                self._api.patch(resource, obj, {"status": obj["status"]}, "status")

    def reconcile(self, reconciliation: Reconciliation) -> None:
        self._router.reconcile(reconciliation)
        fill_trusted_bundles(self._api, reconciliation)
        self._publish_proxy(reconciliation)
        self._note_scheduler(reconciliation)
        self._note_crds(reconciliation)

    def await_effect(self) -> None:
        """The control plane acts on nothing that this add-on writes."""

    def _publish_proxy(self, reconciliation: Reconciliation) -> None:
        """Operators and OLM read the status, which OpenShift derives from the spec."""
        if not (proxy := self._api.get(PROXIES, None, NAME)) or proxy["metadata"]["generation"] == 1:
            return
        server = dig(self._api.get(SERVICES, "default", "kubernetes"), "spec", "clusterIP")
        if (status := proxy_status(proxy["spec"], server)) != self._proxy_status:
            with reconciliation.writing(proxy):
                reconciliation.note_write(proxy, self._api.patch(PROXIES, proxy, {"status": status}, "status"))
                self._proxy_status = status

    def _note_scheduler(self, reconciliation: Reconciliation) -> None:
        first = scheduler_spec(self._cluster)
        if scheduler := self._api.get(SCHEDULERS, None, NAME):
            for field, remedy in _SCHEDULER_REMEDIES.items():
                if (dig(scheduler, "spec", field) or None) != (first.get(field) or None):
                    text = f"the change to {field}, which has no effect here: {remedy}"
                    reconciliation.note(NoteKind.NOT_EXERCISED, scheduler, text)

    def _note_crds(self, reconciliation: Reconciliation) -> None:
        present = replaceable_crds(self._api)
        for name, first in self._first_crds.items():
            now = present.get(name, {})
            if uid_of(now) != uid_of(first):
                text = "OpenShift's own CRD was deleted, which there deletes everyone's objects of that kind"
            elif now["metadata"]["generation"] != first["metadata"]["generation"]:
                text = "OpenShift's own CRD was replaced, which there can be refused as a conflict, or be undone"
            else:
                continue
            reconciliation.note(NoteKind.WARNING, first, text)


class RouteAdmitter:
    """Admits every Route of one test, and carries no traffic. `Configuration` holds it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # OpenShift ignores an update that empties the host. Filling it again here could loop with an operator.
        self._given_a_host: set[str] = set()

    def reconcile(self, reconciliation: Reconciliation) -> None:
        for route in self._api.items(ROUTES):
            reconciliation.note(NoteKind.NOT_EXERCISED, route, "no router checked it or carried its traffic")
            if not is_terminating(route):
                with reconciliation.writing(route):
                    self._advance(reconciliation, route)

    def _advance(self, reconciliation: Reconciliation, route: Object) -> None:
        host, metadata = host_of(route), {"resourceVersion": route["metadata"]["resourceVersion"]}
        is_named = dig(route, "spec", "host") or dig(route, "spec", "subdomain")
        if not is_named and uid_of(route) not in self._given_a_host:
            metadata["annotations"] = {"openshift.io/host.generated": "true"}
            written = self._api.patch(ROUTES, route, {"metadata": metadata, "spec": {"host": host}})
            reconciliation.note_write(route, written)
            self._given_a_host.add(uid_of(route))
        elif not any(entry.get("host") == host for entry in maps(route, "status", "ingress")):
            changes = {"metadata": metadata, "status": {"ingress": [_admission(route, host)]}}
            reconciliation.note_write(route, self._api.patch(ROUTES, route, changes, "status") or route)


def host_of(route: Object) -> str:
    generated = f"{name_of(route).replace('.', '-')}-{namespace_of(route)}"
    return str(dig(route, "spec", "host") or f"{dig(route, 'spec', 'subdomain') or generated}.{APPS_DOMAIN}")


def _admission(route: Object, host: str) -> Object:
    admitted = {"type": "Admitted", "status": "True", "lastTransitionTime": timestamp()}
    return {
        "host": host,
        "routerName": "default",
        "routerCanonicalHostname": f"router-default.{APPS_DOMAIN}",
        "wildcardPolicy": dig(route, "spec", "wildcardPolicy"),
        "conditions": [admitted],
    }


def fill_trusted_bundles(api: Api, reconciliation: Reconciliation) -> None:
    for config_map in api.items(CONFIG_MAPS, labelSelector=f"{LABEL}=true"):
        if asks_for_ca(config_map):
            text = f"on OpenShift, the service CA would keep removing its {KEY}: use a ConfigMap for each bundle"
            reconciliation.note(NoteKind.WARNING, config_map, text)
            continue
        text = f"public CAs, since its {KEY} has only the API server's"
        reconciliation.note(NoteKind.NOT_EXERCISED, config_map, text)
        bundle = api.endpoint.authority.read_text()
        if dig(config_map, "data", KEY) != bundle and not is_terminating(config_map):
            with reconciliation.writing(config_map):
                reconciliation.note_write(config_map, api.patch(CONFIG_MAPS, config_map, {"data": {KEY: bundle}}))
