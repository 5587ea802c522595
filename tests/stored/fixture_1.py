"""A user's tests, written against the first release of the fixture. Never edit this to make a test pass."""

import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes import client

from pytest_opregress import Cause, ExpectationFailed, Finding, HarnessError, OperatorCluster

CHART = Path(__file__).parent.parent / "fixtures" / "chart"
IMAGES = {"example.test/op": {"run": [sys.executable, "-c", "import time; print('up'); time.sleep(600)"]}}
pytestmark = pytest.mark.operator_cluster(
    profile="openshift",
    kubernetes=">=1.25",
    nodes=[{"name": "master", "role": "control-plane"}, {"name": "worker", "count": 2}],
    default_node_selector="node-role.kubernetes.io/worker=",
    pod_security="baseline",
    admission={"AlwaysPullImages": None},
    images=IMAGES,
    namespace="mine",
    timeout="1m",
)


def deployment(name, image="example.test/web:1", **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": image}], **spec}}
    body = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": body}


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def test_every_step_with_every_keyword(operator_cluster):
    assert isinstance(operator_cluster, OperatorCluster)
    stubs = dict.fromkeys(("missing_crds", "missing_secrets", "missing_namespaces", "missing_volumes"), "stub")
    operator_cluster.apply(
        path=CHART, namespace="mine", values={"replicas": 2}, release="r", skip=["ConfigMap"], timeout=60, **stubs
    )
    operator_cluster.apply(objects=[config_map("c")], unserved_apis="skip")
    operator_cluster.apply([config_map("not_valid")], repeat=2, refused="Invalid value")
    operator_cluster.patch(object="cm/c", merge={"data": {"a": "b"}}, namespace="mine", timeout=60)
    operator_cluster.expect_object(object="cm/c", matches={"data": {"a": "b"}}, namespace="mine", holds=0.1, timeout=60)
    operator_cluster.delete(object="cm/c", namespace="mine", timeout=60)
    operator_cluster.expect_object("cm/c", absent=True)
    operator_cluster.restart(object="deploy/*", namespace="mine", allow_empty=True, timeout=60)
    operator_cluster.drain(nodes="worker", timeout=60)
    operator_cluster.nodes(select=["master"], labels={"a": "b"}, taints=["a:NoSchedule"], cordon=True)
    operator_cluster.expect_pods(
        pods="app=r",
        state=["Running"],
        count=">=2",
        nodes="worker",
        pinned=True,
        only_if_on="worker",
        allow_empty=True,
        namespace="mine",
        holds="100ms",
        timeout=60,
    )
    operator_cluster.expect_event(event="Scheduled", absent=False, namespace="mine", holds=0, timeout=60)
    assert "worker-0" in operator_cluster.run("kubectl", "get", "nodes", timeout=60)
    assert "worker-0" in operator_cluster.run(command=["kubectl", "get", "nodes"])


def test_an_operator_and_the_ways_into_the_cluster(operator_cluster):
    operator_cluster.apply(deployment("op", "example.test/op:1"))
    operator_cluster.expect_log(log="up", of="deploy/op", absent=False, namespace="mine", holds=0, timeout=60)
    assert "mine" in operator_cluster.kubectl(
        "get", "-f-", input="apiVersion: v1\nkind: Namespace\nmetadata: {name: mine}"
    )
    assert len(client.CoreV1Api(operator_cluster.api_client).list_node().items) == 3
    assert operator_cluster.kubeconfig.is_file()
    with pytest.raises(subprocess.CalledProcessError):
        operator_cluster.kubectl("get", "pod/absent")


def test_failures(operator_cluster):
    operator_cluster.apply(deployment("web", nodeSelector={"node-role.kubernetes.io/master": ""}))
    with pytest.raises(AssertionError) as caught:
        operator_cluster.expect_pods("deploy/web", every_node="worker")
    assert isinstance(caught.value, ExpectationFailed)
    assert caught.value.cause == Cause.UNSCHEDULABLE == "Unschedulable"
    finding = caught.value.findings[0]
    assert isinstance(finding, Finding)
    assert (finding.cause, finding.workload) == ("Unschedulable", "deployment/web")
    assert all([finding.subject, finding.message, finding.details, finding.hint])
    with pytest.raises(HarnessError):
        operator_cluster.run(["no-such-program"])


@pytest.mark.operator_cluster(images={"example.test/op": {"run": ["false"]}})
def test_a_crash_that_the_test_expects(operator_cluster):
    operator_cluster.apply(deployment("op", "example.test/op:1"))
    with pytest.raises(ExpectationFailed) as caught:
        operator_cluster.expect_pods("deploy/op")
    assert caught.value.cause is Cause.CRASHED


def test_the_causes():
    names = "ControlPlaneFailed ApiNotServed Rejected DrainBlocked Unschedulable WrongNode CannotStart Crashed"
    assert {*names.split(), "NodeNotCovered", "Missing", "Mismatch"} <= set(Cause)
