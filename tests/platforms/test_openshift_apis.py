"""OpenShift's configuration, monitoring and Route APIs on a real control plane. All of it holds on kind too."""

import re

import pytest
from builders import thing
from charts import chart, write_objects
from project import api_of, cluster_of, final_notes

from pytest_opregress.kube.objects import dig, name_of
from pytest_opregress.kube.resources import CONFIG_MAPS, CRDS
from pytest_opregress.platforms.openshift.configuration import objects as definitions
from pytest_opregress.platforms.openshift.configuration.objects import PROXIES, ROUTES, SERVICE_MONITORS

pytestmark = pytest.mark.operator_cluster(profile="openshift-4")
CONFIG = "config.openshift.io/v1"
MONITORS = "servicemonitors.monitoring.coreos.com"


def monitor(name="m", **spec):
    return thing("ServiceMonitor", name, SERVICE_MONITORS.api_version, spec=spec)


def route(name, **spec):
    return thing("Route", name, ROUTES.api_version, spec={"to": {"name": "web"}, **spec})


def strict_monitor_crd():
    spec = {"type": "object", "required": ["jobLabel"], "properties": {"jobLabel": {"type": "string"}}}
    crd = definitions.crd_of(SERVICE_MONITORS, {"type": "object", "properties": {"spec": spec}})
    return thing(CRDS.kind, MONITORS, CRDS.api_version, spec=crd["spec"])


def test_an_operator_finds_what_it_reads_at_start(operator_cluster):
    minor = cluster_of(operator_cluster).client.version.minor
    version = {"desired": {"version": f"4.{minor - 13}.0"}, "history": [{"state": "Completed"}]}
    operator_cluster.expect_object("clusterversion/version", {"status": version})
    topology = {"controlPlaneTopology": "SingleReplica", "infrastructureTopology": "HighlyAvailable"}
    operator_cluster.expect_object("infrastructure/cluster", {"status": topology})
    operator_cluster.expect_object("ingress.config.openshift.io/cluster", {"spec": {"domain": "apps.opregress.test"}})
    kinds = "apiserver,authentication,dns,featuregate,image,network,proxy,scheduler"
    assert len(operator_cluster.kubectl("get", kinds, "-o=name").split()) == 8
    assert cluster_of(operator_cluster).client.discovery.resolve("ingress").group == "networking.k8s.io"

    operator_cluster.apply(thing("ClusterOperator", "mine", CONFIG, spec={}))
    api = api_of(operator_cluster)
    api.patch(definitions.CLUSTER_OPERATORS, thing("ClusterOperator", "mine"), {"status": {"up": True}}, "status")
    operator_cluster.expect_object("co/mine", {"status": {"up": True}})
    assert not re.search("warning|not exercised", final_notes(operator_cluster))


def test_a_change_to_the_scheduler_is_said_to_have_no_effect(operator_cluster):
    operator_cluster.patch("scheduler/cluster", {"spec": {"defaultNodeSelector": "a=b"}})
    operator_cluster.patch("scheduler/cluster", {"spec": {"defaultNodeSelector": None}})
    notes = final_notes(operator_cluster)
    assert "not exercised: scheduler/cluster: the change to defaultNodeSelector" in notes
    assert "mastersSchedulable" not in notes


def test_a_route_gets_a_host_and_is_admitted(operator_cluster):
    api = api_of(operator_cluster)
    operator_cluster.apply([route("a.b"), route("own", host="own.example.test"), route("sub", subdomain="s")])
    hosts = {
        name_of(item): (dig(item, "spec", "host"), item["status"]["ingress"][0]["host"]) for item in api.items(ROUTES)
    }
    assert hosts == {
        "a.b": ("a-b-default.apps.opregress.test",) * 2,
        "own": ("own.example.test",) * 2,
        "sub": (None, "s.apps.opregress.test"),
    }
    operator_cluster.patch("route/a.b", {"spec": {"host": None}})
    emptied = api.get(ROUTES, "default", "a.b")
    assert (dig(emptied, "spec", "host"), emptied["status"]["ingress"][0]["host"]) == (None, hosts["a.b"][0])
    operator_cluster.apply(route("nowhere", to={}), refused="spec.to.name: Required value")
    assert "not exercised: route/own in default: no router" in final_notes(operator_cluster)


def test_a_config_map_that_asks_for_the_trusted_cas_gets_the_key(operator_cluster):
    asking = {"labels": {"config.openshift.io/inject-trusted-cabundle": "true"}}
    both = asking | {"annotations": {"service.beta.openshift.io/inject-cabundle": "true"}}
    operator_cluster.apply([thing("ConfigMap", "trusted", metadata=asking), thing("ConfigMap", "both", metadata=both)])
    data = api_of(operator_cluster).get(CONFIG_MAPS, "default", "trusted")["data"]
    assert data["ca-bundle.crt"].startswith("-----BEGIN CERTIFICATE-----")
    notes = final_notes(operator_cluster)
    assert "not exercised: configmap/trusted in default: public CAs" in notes
    assert "warning: configmap/both in default" in notes


@pytest.mark.parametrize("way", ["apply", "helm", "kubectl", "server-side", "apply-again"])
def test_a_test_may_bring_its_own_crd_and_leaves_nothing_to_the_next(operator_cluster, tmp_path, way):
    """Each way begins by checking for what the one before it did."""
    assert api_of(operator_cluster).get(PROXIES, None, "cluster")["spec"] == {"trustedCA": {"name": ""}}
    operator_cluster.apply(monitor(jobLabel="a"), refused="spec.selector: Required value")
    operator_cluster.apply(monitor(selector={}))
    assert "warning" not in final_notes(operator_cluster)

    operator_cluster.patch("proxy/cluster", {"spec": {"httpProxy": "http://proxy.example.test"}})
    file = write_objects(tmp_path / "crds.yaml", strict_monitor_crd())
    if way == "helm":
        operator_cluster.install(chart(tmp_path / "chart", thing("ConfigMap", "c"), crds=[strict_monitor_crd()]))
    elif way.startswith("apply"):
        operator_cluster.apply(file)
    else:
        operator_cluster.install(file, server_side=way == "server-side")
    assert f"{MONITORS}: OpenShift's own CRD was replaced" in final_notes(operator_cluster)
    if way == "kubectl":
        operator_cluster.uninstall("crds")
        assert f"{MONITORS}: OpenShift's own CRD was deleted" in final_notes(operator_cluster)
