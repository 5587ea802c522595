"""Runs on the oldest and the default version; `make test-versions` runs it on all of them."""

import os

import psutil
import pytest
from builders import deployment, failure, pod, python, thing, widget, widget_crd
from project import cluster_of

from pytest_opregress.programs.versions import DEFAULT, OLDEST, TESTED_PATCHES

MINORS = list(TESTED_PATCHES) if os.environ.get("ALL_VERSIONS") else [OLDEST, DEFAULT.minor]
LIST_PODS = (
    "from kubernetes import client, config; config.load_kube_config(); client.CoreV1Api().list_namespaced_pod('a')"
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize(
        "minor", [pytest.param(minor, marks=pytest.mark.operator_cluster(kubernetes=f"1.{minor}")) for minor in MINORS]
    ),
    pytest.mark.operator_cluster(
        profile="openshift",
        default_node_selector="node-role.kubernetes.io/worker=",
        images={"example.test/operator": {"run": python(LIST_PODS)}},
        namespace="a",
    ),
]


def test_nothing_listens_beyond_loopback(operator_cluster, minor):
    plane = cluster_of(operator_cluster).plane
    assert plane.client.api.json("GET", "/version")["gitVersion"].startswith(f"v1.{minor}.")
    programs = [child for guard in plane.servers.processes.values() for child in psutil.Process(guard.pid).children()]
    assert sorted(program.name()[:9] for program in programs) == ["etcd", "kube-apis", "kube-cont", "kube-sche"]
    sockets = [item for program in [*programs, psutil.Process()] for item in program.net_connections("inet")]
    assert {item.laddr.ip for item in sockets} == {"127.0.0.1"}
    assert {item.raddr.ip for item in sockets if item.raddr} == {"127.0.0.1"}


def test_every_kind_of_step_works(operator_cluster, minor):
    selector = {"matchLabels": {"app": "web"}}
    budget = thing(
        "PodDisruptionBudget",
        "web",
        "policy/v1" if minor > 20 else "policy/v1beta1",
        spec={"selector": selector, "minAvailable": 2},
    )
    operator_cluster.apply([widget_crd(), widget("w"), deployment("web", replicas=2), budget])
    operator_cluster.restart("deploy/web")
    assert failure(operator_cluster.drain, "worker").cause == "DrainBlocked"
    operator_cluster.delete("pdb/web")
    operator_cluster.drain("worker")
    operator_cluster.apply(pod("high", nodeSelector={"node-role.kubernetes.io/master": ""}))
    assert "added by defaultNodeSelector" in str(failure(operator_cluster.expect_pods, "pod/high"))
    operator_cluster.apply(pod("op", image="example.test/operator"))
    assert 'system:serviceaccount:a:default\\" cannot list' in str(failure(operator_cluster.expect_pods, "pod/op"))


@pytest.mark.operator_cluster(images={})
def test_a_reset_leaves_nothing(operator_cluster, minor):
    lease = cluster_of(operator_cluster)
    operator_cluster.apply(
        [widget_crd(), widget("w"), deployment("web"), thing("Service", "s", spec={"ports": [{"port": 1}]})]
    )
    operator_cluster.expect_pods("all")
    lease.clean_up()
    keys = [key for key in lease.plane.etcd.inventory() if "/events/" not in key]
    assert [key for key in keys if "/a/" in key or "widget" in key] == []
