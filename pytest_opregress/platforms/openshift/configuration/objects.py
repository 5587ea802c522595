"""The kinds that OpenShift adds, and the objects that describe its cluster to operators."""

import uuid
from collections.abc import Iterable
from datetime import datetime

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of, schema_with
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, api_time, dig, maps, name_of
from pytest_opregress.kube.resources import CRDS, Resource
from pytest_opregress.scenario.cluster import ClusterSpec

NAME = "cluster"
BASE_DOMAIN = "opregress.test"
APPS_DOMAIN = f"apps.{BASE_DOMAIN}"
_API_URL = "https://kubernetes.default.svc:443"  # the one address that a pod can reach on every backend
_NETWORK = {
    "networkType": "OVNKubernetes",
    "clusterNetwork": [{"cidr": "10.128.0.0/14", "hostPrefix": 23}],
    "serviceNetwork": ["172.30.0.0/16"],
}


def _configuration(kind: str, plural: str, *short_names: str) -> Resource:
    return Resource("config.openshift.io/v1", kind, plural, namespaced=False, short_names=short_names, has_status=True)


def _monitoring(kind: str, short_name: str) -> Resource:
    return Resource("monitoring.coreos.com/v1", kind, f"{kind.lower()}s", short_names=(short_name,), has_status=True)


API_SERVERS = _configuration("APIServer", "apiservers")
AUTHENTICATIONS = _configuration("Authentication", "authentications")
CLUSTER_OPERATORS = _configuration("ClusterOperator", "clusteroperators", "co")
CLUSTER_VERSIONS = _configuration("ClusterVersion", "clusterversions")
DNSES = _configuration("DNS", "dnses")
FEATURE_GATES = _configuration("FeatureGate", "featuregates")
IMAGES = _configuration("Image", "images")
INFRASTRUCTURES = _configuration("Infrastructure", "infrastructures")
INGRESSES = _configuration("Ingress", "ingresses")
NETWORKS = _configuration("Network", "networks")
PROXIES = _configuration("Proxy", "proxies")
SCHEDULERS = _configuration("Scheduler", "schedulers")
SERVICE_MONITORS = _monitoring("ServiceMonitor", "smon")
POD_MONITORS = _monitoring("PodMonitor", "pmon")
ROUTES = Resource("route.openshift.io/v1", "Route", "routes", has_status=True)
# Charts and manifests often bring their own CRDs for these.
REPLACEABLE = (
    *(SERVICE_MONITORS, POD_MONITORS, _monitoring("PrometheusRule", "promrule"), _monitoring("Probe", "prb")),
    ROUTES,
)
KINDS = (
    *(API_SERVERS, AUTHENTICATIONS, CLUSTER_OPERATORS, CLUSTER_VERSIONS, DNSES, FEATURE_GATES, IMAGES),
    *(INFRASTRUCTURES, INGRESSES, NETWORKS, PROXIES, SCHEDULERS, *REPLACEABLE),
)
_SELECTS = OPEN_SCHEMA | {"required": ["selector"], "properties": {"selector": OPEN_SCHEMA}}
_ROUTE_TARGET = {
    "kind": {"type": "string", "default": "Service"},
    "name": {"type": "string", "minLength": 1},
    "weight": {"type": "integer", "default": 100},
}
_ROUTE = {
    "host": {"type": "string"},
    "subdomain": {"type": "string"},
    "to": OPEN_SCHEMA | {"required": ["name"], "properties": _ROUTE_TARGET},
    "wildcardPolicy": {"type": "string", "default": "None"},
}
# An install that lacks these fields fails on OpenShift, so it must not succeed here.
_SPECS = {
    SERVICE_MONITORS: _SELECTS,
    POD_MONITORS: _SELECTS,
    ROUTES: OPEN_SCHEMA | {"required": ["to"], "properties": _ROUTE},
}


def install(client: KubeClient, *more: Resource) -> None:
    """Create the CRDs, and return once they are served. The objects of the kinds in `more` may hold anything."""
    for resource in KINDS:
        client.api.create(CRDS, crd_of(resource, schema_with(_SPECS.get(resource, OPEN_SCHEMA))))
    for resource in more:
        client.api.create(CRDS, crd_of(resource, OPEN_SCHEMA))
    await_served(client, (*KINDS, *more))
    give_up_fields(client.api)


def await_served(client: KubeClient, kinds: Iterable[Resource]) -> None:
    wanted = {(resource.api_version, resource.kind) for resource in kinds}

    def are_served() -> bool:
        versions = {api_version for api_version, _ in wanted}
        served = {(name, item.kind) for name in versions for item in client.discovery.served_by(name)}
        return wanted <= served and versions <= set(client.discovery.api_versions())

    client.round_trips.require(are_served, "the CRDs of OpenShift")


def replaceable_crds(api: Api) -> dict[str, Object]:
    """The metadata of the `REPLACEABLE` CRDs that exist, by name."""
    names = {resource.crd_name for resource in REPLACEABLE}
    return {name_of(crd): crd for crd in api.items(CRDS, metadata_only=True) if name_of(crd) in names}


def give_up_fields(api: Api) -> None:
    """Drop the field owners of the replaceable CRDs, or Helm's server-side apply of the real CRD would conflict.

    One field keeps an owner, since the server takes an object with none as wholly owned.
    """
    owned: Object = {"f:spec": {"f:group": {}}}
    entry = {"manager": "openshift", "operation": "Update", "apiVersion": CRDS.api_version, "fieldsType": "FieldsV1"}
    for crd in replaceable_crds(api).values():
        entries = maps(crd, "metadata", "managedFields")
        if [item["fieldsV1"] for item in entries if dig(item, "fieldsV1", "f:spec")] != [owned]:
            api.patch(CRDS, crd, {"metadata": {"managedFields": [entry | {"fieldsV1": owned}]}})


def singletons(cluster: ClusterSpec, release: int, now: datetime) -> dict[Resource, Object]:
    """The one object of each configuration kind, with its status if it has one. `release` is the N of OpenShift 4.N."""
    version, no_cloud = f"4.{release}.0", {"type": "None"}
    infrastructure = {
        "infrastructureName": "opregress",
        "platform": "None",
        "platformStatus": no_cloud,
        "apiServerURL": _API_URL,
        "apiServerInternalURI": _API_URL,
        **topologies(cluster),
    }
    contents: dict[Resource, Object] = {
        API_SERVERS: {"spec": {"audit": {"profile": "Default"}}},
        AUTHENTICATIONS: {"spec": {"type": "", "serviceAccountIssuer": ""}},
        CLUSTER_VERSIONS: _cluster_version(version, now),
        DNSES: {"spec": {"baseDomain": BASE_DOMAIN}},
        FEATURE_GATES: {"status": {"featureGates": [{"version": version, "enabled": [], "disabled": []}]}},
        IMAGES: {},
        INFRASTRUCTURES: {"spec": {"platformSpec": no_cloud}, "status": infrastructure},
        INGRESSES: {"spec": {"domain": APPS_DOMAIN}},
        NETWORKS: {"spec": _NETWORK, "status": _NETWORK | {"clusterNetworkMTU": 1400}},
        PROXIES: {"spec": {"trustedCA": {"name": ""}}},
        SCHEDULERS: {"spec": scheduler_spec(cluster)},
    }
    return {
        resource: {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": NAME}, "spec": {}}
        | content
        for resource, content in contents.items()
    }


def proxy_status(spec: Object, server_address: str | None) -> Object:
    """The Proxy's status, with None for an absent field. The cluster's own names and addresses are never proxied."""
    status = {field: spec.get(field) or None for field in ("httpProxy", "httpsProxy")}
    listed = str(spec.get("noProxy") or "").split(",")
    direct = {".cluster.local", ".svc", "127.0.0.1", "localhost", server_address, *listed}
    return status | {"noProxy": ",".join(sorted(filter(None, direct))) if any(status.values()) else None}


def topologies(cluster: ClusterSpec) -> dict[str, str]:
    """The Infrastructure's topology fields, which OpenShift's installer derives from the numbers of nodes."""
    masters = sum(group.count for group in cluster.nodes if group.role == "control-plane")
    workers = sum(group.count for group in cluster.nodes if group.role == "worker" and group.os == "linux")

    def mode(count: int) -> str:
        return "HighlyAvailable" if count > 1 else "SingleReplica"

    return {
        "controlPlaneTopology": mode(masters) if masters else "External",
        "infrastructureTopology": mode(workers or masters),
    }


def scheduler_spec(cluster: ClusterSpec) -> Object:
    selector = format_pairs(cluster.default_node_selector)
    masters = [group for group in cluster.nodes if group.role == "control-plane" and group.count]
    are_open = [
        group.taints is not None and all(taint.effect == "PreferNoSchedule" for taint in group.taints)
        for group in masters
    ]
    return {"mastersSchedulable": any(are_open), **({"defaultNodeSelector": selector} if selector else {})}


def _cluster_version(version: str, now: datetime) -> Object:
    moment = api_time(now)
    release = {"version": version, "image": f"{BASE_DOMAIN}/never-pulled:{version}"}
    conditions = {"Available": "True", "Failing": "False", "Progressing": "False"}
    return {
        "metadata": {"name": "version"},
        "spec": {"clusterID": str(uuid.uuid4()), "channel": f"stable-{version.removesuffix('.0')}"},
        "status": {
            "desired": release,
            "history": [
                release | {"state": "Completed", "startedTime": moment, "completionTime": moment, "verified": False}
            ],
            "conditions": [
                {"type": kind, "status": status, "lastTransitionTime": moment} for kind, status in conditions.items()
            ],
            "observedGeneration": 1,
            "versionHash": "opregress",
            "availableUpdates": [],
        },
    }
