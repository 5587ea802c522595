"""Gives each Route a host, and the status that a router would."""

from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, is_terminating, maps, name_of, namespace_of, timestamp, uid_of
from pytest_opregress.platforms.openshift.configuration.definitions import ROUTES
from pytest_opregress.platforms.openshift.configuration.singletons import APPS_DOMAIN
from pytest_opregress.results.notes import NoteKind


class Router:
    """Admits every Route of one test, and carries no traffic. `Configuration` holds it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # OpenShift ignores an update that empties the host. To fill it again here could start a fight without end.
        self._given_a_host: set[str] = set()

    def reconcile(self, this_round: Round) -> None:
        for route in self._api.items(ROUTES):
            this_round.note(NoteKind.NOT_EXERCISED, route, "no router checked it or carried its traffic")
            if not is_terminating(route):
                with this_round.writing(route):
                    self._advance(this_round, route)

    def _advance(self, this_round: Round, route: Object) -> None:
        host, metadata = host_of(route), {"resourceVersion": route["metadata"]["resourceVersion"]}
        is_named = dig(route, "spec", "host") or dig(route, "spec", "subdomain")
        if not is_named and uid_of(route) not in self._given_a_host:
            metadata["annotations"] = {"openshift.io/host.generated": "true"}
            this_round.note_write(route, self._api.patch(ROUTES, route, {"metadata": metadata, "spec": {"host": host}}))
            self._given_a_host.add(uid_of(route))
        elif not any(entry.get("host") == host for entry in maps(route, "status", "ingress")):
            changes = {"metadata": metadata, "status": {"ingress": [_admission(route, host)]}}
            this_round.note_write(route, self._api.patch(ROUTES, route, changes, "status") or route)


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
