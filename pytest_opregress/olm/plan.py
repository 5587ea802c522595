"""All the objects that OLM makes for a bundle, and which of them go when its CSV does."""

import copy
from collections.abc import Callable
from datetime import datetime

from pytest_opregress.install.manifests import strip_server_fields
from pytest_opregress.kube.objects import (
    Addition,
    Identity,
    Object,
    identity_of,
    labels_of,
    maps,
    name_of,
)
from pytest_opregress.olm import rights
from pytest_opregress.olm.bundle import CRD, Bundle
from pytest_opregress.olm.conditions import condition_and_rights
from pytest_opregress.olm.deployments import managed_deployment
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.serving import Server, secret_name, service_name

# OLM makes the CSV the owner of what a bundle ships, but for accounts, roles, bindings and what has no namespace.
_OWNED_IF_SHIPPED = (
    *("ConfigMap", "Secret", "Service", "PodDisruptionBudget", "NetworkPolicy", "VerticalPodAutoscaler"),
    *("PrometheusRule", "ServiceMonitor", "PodMonitor"),
)
_OWNER = "olm.owner"


def goes_with_csv(obj: Object) -> bool:
    """A backend's stand-in for a webhook has no labels, and goes with the webhook."""
    return _OWNER in labels_of(obj) or obj["kind"].endswith("WebhookConfiguration")


def plan(
    bundle: Bundle, group: Group, release: str, find_secret: Callable[[str], Object | None], now: datetime
) -> list[Object]:
    """Each object has a namespace, whether or not its kind takes one."""
    namespace, shipped = group.namespace, copy.deepcopy(bundle.shipped)
    for obj in shipped:
        strip_server_fields(obj)
        obj["metadata"]["namespace"] = namespace
    made = [*rights.accounts(bundle), *rights.granted(bundle, group), *condition_and_rights(bundle, namespace, release)]
    for entry in bundle.deployments:
        made.append(deployment := managed_deployment(bundle, entry, group))
        if bundle.served_by(name := name_of(deployment)):
            from pytest_opregress.olm.certificates import secret_data  # Other tests do without X.509.

            data = secret_data(service_name(name), namespace, find_secret(secret_name(name)), now)
            server = Server(bundle, group, deployment, data)
            server.equip_pods()
            made += server.objects()
            _set_conversions(server, shipped)
    owner = {_OWNER: bundle.name, f"{_OWNER}.kind": "ClusterServiceVersion", f"{_OWNER}.namespace": namespace}
    marked = [(obj, obj["kind"] in _OWNED_IF_SHIPPED) for obj in shipped]
    marked += [(obj, False) for obj in rights.aggregated(bundle)] + [(obj, True) for obj in made]
    objects: dict[Identity, Object] = {}
    for obj, is_owned in marked:
        obj["metadata"].setdefault("namespace", namespace)
        obj["metadata"]["labels"] = labels_of(obj) | {"olm.managed": "true"} | (owner if is_owned else {})
        objects[identity_of(obj)] = _merged(objects.get(identity_of(obj)), obj)
    return list(objects.values())


def _set_conversions(server: Server, shipped: list[Object]) -> None:
    for crd in shipped:
        hook = server.bundle.conversions.get(name_of(crd)) if crd["kind"] == CRD else None
        if hook and hook.get("deploymentName") == name_of(server.deployment) and isinstance(crd.get("spec"), dict):
            crd["spec"]["conversion"] = server.conversion(hook)


def _merged(earlier: Object | None, later: Object) -> Object:
    """A bundle may ship the account or the Service that OLM makes too."""
    if earlier is None or not (isinstance(later, Addition) or later["kind"] == "Service"):
        return later
    earlier["metadata"]["labels"] |= labels_of(later)
    if ports := maps(later, "spec", "ports"):
        taken = [port.get("port") for port in ports]
        kept = [port for port in maps(earlier, "spec", "ports") if port.get("port") not in taken]
        own = earlier["spec"] if isinstance(earlier.get("spec"), dict) else {}
        earlier["spec"] = own | later["spec"] | {"ports": [*kept, *ports]}
    return earlier
