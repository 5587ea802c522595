"""Nodes that have conditions, join, stop answering, return and leave, against the real controllers."""

import json
import sys
import time

import pytest
from builders import SCRIPTED, TOLERATE_ALL, daemon_set, deployment, failure, pod, scripted, thing, workload
from project import REPOSITORY, cluster_of, eventually, final_notes

from pytest_opregress import HarnessError
from pytest_opregress.sandbox.process import SHORTEST_TIMEOUT

NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
PAIR = [{"name": "a", "simulated": True}, {"name": "b", "simulated": True}]
ON_A = {"kubernetes.io/hostname": "a-0"}
PREFERS_A = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {
                "weight": 100,
                "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a-0"]}]},
            }
        ]
    }
}

pytestmark = pytest.mark.operator_cluster(nodes=PAIR)


def read(cluster, path):
    """Unlike an expectation, this does not wait, and so shows what a step has left behind."""
    path = path if path.startswith("/") else f"/api/v1/namespaces/default/{path}"
    configuration = cluster.api_client.configuration
    headers = {"Authorization": token} if (token := configuration.api_key.get("authorization")) else {}
    answer = cluster.api_client.rest_client.pool_manager.request("GET", configuration.host + path, headers=headers)
    return json.loads(answer.data)


def taints(cluster, name):
    return {
        f"{item['key']}:{item['effect']}" for item in read(cluster, f"/api/v1/nodes/{name}")["spec"].get("taints", ())
    }


def conditions(obj):
    return {item["type"]: item["status"] for item in obj["status"]["conditions"]}


def both_effects(key):
    return {f"{key}:NoSchedule", f"{key}:NoExecute"}


def tolerating(seconds):
    return [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]


def service(name):
    return thing("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}]})


TROUBLES = {
    "not-ready": ("Ready", "False"),
    "unreachable": ("Ready", "Unknown"),
    "disk-pressure": ("DiskPressure", "True"),
    "memory-pressure": ("MemoryPressure", "True"),
    "pid-pressure": ("PIDPressure", "True"),
    "network-unavailable": ("NetworkUnavailable", "True"),
}
TROUBLED = [
    {"name": name, "taints": [f"node.kubernetes.io/{name}:NoSchedule"]} for name in [*TROUBLES, "unschedulable"]
]


@pytest.mark.operator_cluster(nodes=[*TROUBLED, PAIR[0]])
def test_a_condition_taint_holds_until_it_is_removed(operator_cluster):
    # A kubelet under pressure admits only critical pods.
    operator_cluster.apply(daemon_set("agent", priorityClassName="system-node-critical"))
    operator_cluster.expect_pods("daemonset/agent", count=5, every_node=["a", "disk-pressure", "unschedulable"])
    for name, (kind, status) in TROUBLES.items():
        key = f"node.kubernetes.io/{name}"
        assert conditions(read(operator_cluster, f"/api/v1/nodes/{name}-0"))[kind] == status
        assert taints(operator_cluster, f"{name}-0") == (
            both_effects(key) if kind == "Ready" else {f"{key}:NoSchedule"}
        )
    assert read(operator_cluster, "/api/v1/nodes/unschedulable-0")["spec"]["unschedulable"]
    bare = failure(operator_cluster.expect_pods, "daemonset/agent", every_node="not-ready", timeout=1)
    assert bare.cause == "NodeNotCovered"
    assert f"has untolerated taint {NOT_READY}:NoSchedule" in str(bare)

    operator_cluster.nodes("kubernetes.io/os", taints=[])
    assert [node for node in read(operator_cluster, "/api/v1/nodes")["items"] if node["spec"].get("taints")] == []
    operator_cluster.expect_pods("daemonset/agent", count=8)


def test_a_silent_node_does_nothing_until_it_returns(operator_cluster):
    stays = deployment("stays", nodeSelector=ON_A, tolerations=TOLERATE_ALL)
    moves = deployment("moves", affinity=PREFERS_A, tolerations=tolerating(0))
    stateful = workload("StatefulSet", "stateful", affinity=PREFERS_A, tolerations=tolerating(0))
    operator_cluster.apply([stays, moves, stateful, service("stays")])
    operator_cluster.expect_pods("all", nodes="a", pinned=False)

    operator_cluster.nodes("a", ready=False)
    assert taints(operator_cluster, "a-0") == both_effects(UNREACHABLE)
    assert read(operator_cluster, "pods/stateful-0")["metadata"]["deletionTimestamp"]
    assert [subset.get("addresses") for subset in read(operator_cluster, "endpoints/stays")["subsets"]] == [None]
    operator_cluster.expect_pods("deployment/moves", nodes="b", pinned=False)
    assert "a-0 (a) does not answer, and nothing evicts" in str(failure(operator_cluster.expect_pods, "deploy/stays"))
    operator_cluster.apply(pod("late", nodeName="a-0", tolerations=TOLERATE_ALL))
    assert "actual Pending" in str(failure(operator_cluster.expect_pods, "pod/late"))
    assert read(operator_cluster, "pods/stateful-0")["spec"]["nodeName"] == "a-0"

    operator_cluster.nodes("a", taints=["other:PreferNoSchedule"])
    assert taints(operator_cluster, "a-0") == {"other:PreferNoSchedule", *both_effects(UNREACHABLE)}
    operator_cluster.nodes("a", ready=True)
    assert taints(operator_cluster, "a-0") == {"other:PreferNoSchedule"}
    assert conditions(read(operator_cluster, "pods/late"))["Ready"] == "True"
    assert [len(subset["addresses"]) for subset in read(operator_cluster, "endpoints/stays")["subsets"]] == [1]
    operator_cluster.expect_pods("all", count=4)


def test_while_all_nodes_are_down_only_a_written_taint_evicts(operator_cluster):
    operator_cluster.apply([pod(name, nodeName=f"{name}-0", tolerations=tolerating(1)) for name in "ab"])
    operator_cluster.expect_pods("all")
    operator_cluster.nodes(["a", "b"], ready=False)
    operator_cluster.nodes("a", taints=[f"{UNREACHABLE}:NoExecute"])
    operator_cluster.expect_object("pod/a", cel="has(self.metadata.deletionTimestamp)")
    assert taints(operator_cluster, "a-0") == both_effects(UNREACHABLE)
    assert taints(operator_cluster, "b-0") == {f"{UNREACHABLE}:NoSchedule"}
    assert "deletionTimestamp" not in read(operator_cluster, "pods/b")["metadata"]

    def version():
        return read(operator_cluster, "/api/v1/nodes/a-0")["metadata"]["resourceVersion"]

    before = version()
    cluster_of(operator_cluster).hurry_controllers()  # A new controller manager takes the taint off.
    assert eventually(lambda: version() != before and taints(operator_cluster, "a-0") == both_effects(UNREACHABLE))

    operator_cluster.nodes(add={"name": "c"})
    assert taints(operator_cluster, "b-0") == both_effects(UNREACHABLE)


def test_nodes_join_and_leave(operator_cluster):
    stateful = workload("StatefulSet", "stateful", affinity=PREFERS_A)
    operator_cluster.apply([daemon_set("agent"), stateful, pod("bare", nodeName="a-0"), pod("early", nodeName="c-1")])
    operator_cluster.expect_pods("statefulset/stateful", nodes="a", pinned=False)
    operator_cluster.nodes(add={"name": "c", "count": 2, "labels": {"pool": "new"}})
    operator_cluster.expect_pods("daemonset/agent", count=4, every_node="pool=new")
    operator_cluster.expect_pods("pod/early")
    with pytest.raises(HarnessError, match="already a node c-0"):
        operator_cluster.nodes(add={"name": "c"})

    operator_cluster.nodes("a", remove=True)
    assert [item for item in read(operator_cluster, "pods")["items"] if item["spec"].get("nodeName") == "a-0"] == []
    operator_cluster.expect_pods("statefulset/stateful", nodes=["b", "c"], pinned=False)
    operator_cluster.expect_pods("daemonset/agent", count=3)

    operator_cluster.nodes(add={"name": "a"})
    operator_cluster.expect_pods("daemonset/agent", count=4, every_node="a")


def test_a_finalizer_holds_a_node_up(operator_cluster):
    operator_cluster.patch("node/a-0", {"metadata": {"finalizers": ["example.test/hold"]}})
    assert "the finalizers example.test/hold" in str(failure(operator_cluster.nodes, "a", remove=True))


def test_a_change_that_would_not_hold_is_an_error(operator_cluster):
    with pytest.raises(HarnessError, match=r"on a-0, Kubernetes copies the label kubernetes\.io/os"):
        operator_cluster.nodes("a", labels={"beta.kubernetes.io/os": None})
    operator_cluster.expect_object("node/a-0", {"metadata": {"labels": {"beta.kubernetes.io/os": "linux"}}})


@pytest.mark.operator_cluster(images=SCRIPTED)
def test_the_programs_of_a_silent_node_stand_still(operator_cluster):
    rights, operator = scripted("make('started'); wait_for('order'); make('done')")
    operator["spec"]["template"]["spec"]["nodeSelector"] = ON_A
    operator_cluster.apply([rights, operator])
    operator_cluster.expect_object("configmap/started")
    operator_cluster.nodes("a", ready=False)
    operator_cluster.apply(thing("ConfigMap", "order"))
    time.sleep(1)
    assert read(operator_cluster, "configmaps/done")["code"] == 404

    operator_cluster.nodes("a", ready=True)
    operator_cluster.expect_object("configmap/done")
    operator_cluster.expect_pods("deployment/op")


BOXED = {"example.test/boxed": {"files": {"/page": REPOSITORY / "LICENSE"}, "entrypoint": [sys.executable, "-m"]}}


@pytest.mark.usefixtures("sandbox")
@pytest.mark.operator_cluster(images=BOXED)
def test_a_frozen_container_is_not_restarted_by_its_probe(operator_cluster):
    probe = {"httpGet": {"port": 8000}, "periodSeconds": 1}
    container = {"args": ["http.server"], "startupProbe": probe | {"failureThreshold": 60}}
    container["livenessProbe"] = probe | {"failureThreshold": 1}
    operator_cluster.apply(pod("boxed", image="example.test/boxed", container=container, nodeName="a-0"))
    operator_cluster.expect_pods("pod/boxed")
    operator_cluster.nodes("a", ready=False)
    time.sleep(SHORTEST_TIMEOUT + 2)
    operator_cluster.nodes("a", ready=True)
    operator_cluster.expect_pods("pod/boxed")
    operator_cluster.expect_event("failed liveness probe", absent=True)


def test_the_controller_manager_is_not_restarted_under_a_timed_toleration(operator_cluster, monkeypatch):
    restarts = []
    monkeypatch.setattr(cluster_of(operator_cluster), "hurry_controllers", lambda *_: restarts.append(None))
    toleration = {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 25}
    operator_cluster.apply(
        [pod("a", nodeName="a-0", tolerations=[toleration]), thing("Secret", "a"), thing("Secret", "b")]
    )
    operator_cluster.delete("secret/a")
    operator_cluster.nodes("a", taints=["a:NoExecute"])
    operator_cluster.delete("secret/b")
    assert len(restarts) == 1


def test_a_barrier_that_admission_defeats_is_named(operator_cluster, monkeypatch):
    monkeypatch.setattr("pytest_opregress.runner.steps.nodes.REACTION_SECONDS", 1)
    version = "admissionregistration.k8s.io/v1"
    rules = [
        {
            "apiGroups": [""],
            "apiVersions": ["*"],
            "operations": ["DELETE"],
            "resources": ["pods"],
            "resourceNames": ["a"],
        },
        {"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["replicasets"]},
    ]
    policy = {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "false"}]}
    binding = {"policyName": "no", "validationActions": ["Deny"]}
    operator_cluster.apply(pod("a", nodeName="a-0"))
    operator_cluster.apply(
        [
            thing("ValidatingAdmissionPolicy", "no", version, spec=policy),
            thing("ValidatingAdmissionPolicyBinding", "no", version, spec=binding),
        ]
    )
    operator_cluster.nodes("a", taints=["a:NoExecute"])
    notes = final_notes(operator_cluster)
    assert ("had not evicted the pods" in notes, "a round trip through the controllers" in notes) == (True, True)


def test_the_nodes_addresses_can_be_listed_in_endpoints(operator_cluster):
    addresses = [
        item for node in read(operator_cluster, "/api/v1/nodes")["items"] for item in node["status"]["addresses"]
    ]
    internal = {item["address"] for item in addresses if item["type"] == "InternalIP"}
    assert len(internal) == len(PAIR)
    subset = {"addresses": [{"ip": address} for address in internal], "ports": [{"port": 10250}]}
    operator_cluster.apply(
        {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "nodes"}, "subsets": [subset]}
    )
