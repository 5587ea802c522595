"""The objects that describe an OpenShift cluster to its operators. Nothing here does I/O."""

import uuid
from datetime import datetime

from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, api_time
from pytest_opregress.kube.resources import Resource
from pytest_opregress.platforms.openshift.configuration import definitions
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


def singletons(cluster: ClusterSpec, release: int, now: datetime) -> dict[Resource, Object]:
    """Each has a name, a spec and perhaps a status. `release` is the N of OpenShift 4.N."""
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
        definitions.API_SERVERS: {"spec": {"audit": {"profile": "Default"}}},
        definitions.AUTHENTICATIONS: {"spec": {"type": "", "serviceAccountIssuer": ""}},
        definitions.CLUSTER_VERSIONS: _cluster_version(version, now),
        definitions.DNSES: {"spec": {"baseDomain": BASE_DOMAIN}},
        definitions.FEATURE_GATES: {"status": {"featureGates": [{"version": version, "enabled": [], "disabled": []}]}},
        definitions.IMAGES: {},
        definitions.INFRASTRUCTURES: {"spec": {"platformSpec": no_cloud}, "status": infrastructure},
        definitions.INGRESSES: {"spec": {"domain": APPS_DOMAIN}},
        definitions.NETWORKS: {"spec": _NETWORK, "status": _NETWORK | {"clusterNetworkMTU": 1400}},
        definitions.PROXIES: {"spec": {"trustedCA": {"name": ""}}},
        definitions.SCHEDULERS: {"spec": scheduler_spec(cluster)},
    }
    return {
        resource: {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": NAME}, "spec": {}}
        | content
        for resource, content in contents.items()
    }


def topologies(cluster: ClusterSpec) -> dict[str, str]:
    """As OpenShift's installer derives them from the numbers of nodes."""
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
