"""The same pods, with the same phase, reason and cause on both backends. `make test-kind` runs this on kind."""

import json

import pytest
from builders import daemon_set, failure, job, pod, python, thing
from project import REPOSITORY

IMAGE, CRASHER = "example.test/idle", "example.test/crasher"
CRASH = "import sys; print('last words'); sys.exit(3)"
BUILD = REPOSITORY / "scenarios" / "stand-in" / "operand"
MOUNT = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}

pytestmark = pytest.mark.operator_cluster(
    profile="openshift",
    default_node_selector="node-role.kubernetes.io/worker=",
    nodes=[{"name": "master", "role": "control-plane"}, {"name": "worker", "count": 2}],
    images={IMAGE: {"build": BUILD}, CRASHER: {"build": BUILD, "run": python(CRASH)}},
    namespace="parity",
)


def from_key(field, name):
    return {"env": [{"name": "A", "valueFrom": {field: {"name": name, "key": "absent"}}}]}


def phase_and_reason(operator_cluster):
    status = json.loads(operator_cluster.kubectl("get", "pod/a", "-n", "parity", "-o", "json"))["status"]
    state = next(iter(status.get("containerStatuses", [{"state": {"": {}}}])[0]["state"].values()))
    return status["phase"], status.get("reason") or state.get("reason")


@pytest.mark.parametrize(
    ("spec", "phase", "reason", "words"),
    [
        ({"os": {"name": "windows"}}, "Failed", "PodOSNotSupported", "OS field"),
        ({"nodeName": "worker-0", "nodeSelector": {"a": "b"}}, "Failed", "NodeAffinity", "NodeAffinity"),
        (
            {"container": MOUNT, "volumes": [{"name": "v", "secret": {"secretName": "absent"}}]},
            *("Pending", "ContainerCreating", 'FailedMount: secret "absent" not found'),
        ),
        (
            {"container": MOUNT, "volumes": [{"name": "v", "configMap": {"name": "absent"}}]},
            *("Pending", "ContainerCreating", 'FailedMount: configmap "absent" not found'),
        ),
        (
            {"container": {"envFrom": [{"configMapRef": {"name": "absent"}}]}},
            *("Pending", "CreateContainerConfigError", 'configmap "absent" not found'),
        ),
        (
            {"container": from_key("secretKeyRef", "absent")},
            *("Pending", "CreateContainerConfigError", 'secret "absent" not found'),
        ),
        (
            {"container": from_key("configMapKeyRef", "empty")},
            *("Pending", "CreateContainerConfigError", "couldn't find key absent in ConfigMap parity/empty"),
        ),
    ],
    ids=["os", "selector", "secret volume", "configmap volume", "configmap env", "secret env", "key"],
)
def test_a_kubelet_refuses(operator_cluster, spec, phase, reason, words):
    operator_cluster.apply([thing("ConfigMap", "empty"), pod("a", image=IMAGE, **spec)])
    error = failure(operator_cluster.expect_pods, "pod/a")
    assert (error.cause, *phase_and_reason(operator_cluster)) == ("CannotStart", phase, reason)
    assert words in str(error)


def test_unmounted_and_optional_volumes_do_not_block_and_a_blocked_pod_recovers(operator_cluster):
    def secret_volume(**keys):
        return [{"name": "v", "secret": {"secretName": "late", **keys}}]

    operator_cluster.apply(pod("a", image=IMAGE, container=MOUNT, volumes=secret_volume()))
    operator_cluster.apply(pod("unmounted", {"free": "yes"}, image=IMAGE, volumes=secret_volume()))
    operator_cluster.apply(
        pod("optional", {"free": "yes"}, image=IMAGE, container=MOUNT, volumes=secret_volume(optional=True))
    )
    operator_cluster.expect_pods("free=yes", count=2)
    operator_cluster.expect_event("FailedMount")
    operator_cluster.apply(thing("Secret", "late"))
    operator_cluster.expect_pods("pod/a")
    assert phase_and_reason(operator_cluster) == ("Running", None)


@pytest.mark.parametrize(("policy", "phase"), [("Always", "Running"), ("Never", "Failed")])
def test_a_crashing_container(operator_cluster, policy, phase):
    operator_cluster.apply(
        pod("a", image=CRASHER, container={"command": ["python", "-c", CRASH]}, restartPolicy=policy)
    )
    error = failure(operator_cluster.expect_pods, "pod/a")
    assert error.cause == "Crashed"
    operator_cluster.expect_object("pod/a", {"status": {"phase": phase}})
    assert "exit code 3 (Error)" in str(error)
    assert "last words" in str(error)


def test_a_run_once_pod_succeeds(operator_cluster):
    operator_cluster.apply(job("a", image=IMAGE, container={"command": ["python", "-c", "pass"]}))
    operator_cluster.expect_pods("job/a", state="Succeeded", count=1)


def test_a_daemon_set_under_a_default_selector(operator_cluster):
    operator_cluster.apply(daemon_set("agent", image=IMAGE, tolerations=[{"operator": "Exists"}]))
    operator_cluster.expect_pods("ds/agent", count=2, nodes="worker", every_node="worker")
    error = failure(operator_cluster.expect_pods, "ds/agent", every_node="master", timeout=5)
    assert error.cause == "NodeNotCovered"
    assert "added by defaultNodeSelector" in str(error)


def test_the_openshift_annotation_is_in_force_as_soon_as_a_namespace_exists(operator_cluster):
    for number in range(5):
        namespace = thing("Namespace", f"n{number}", metadata={"annotations": {"openshift.io/node-selector": "a=b"}})
        created = operator_cluster.kubectl("create", "-f-", "-o=json", input=json.dumps(namespace))
        assert json.loads(created)["metadata"]["annotations"]["scheduler.alpha.kubernetes.io/node-selector"] == "a=b"


@pytest.mark.parametrize("namespace", ["parity", "default"])
def test_each_change_of_the_annotation_binds_the_very_next_pod(operator_cluster, namespace):
    default = {"node-role.kubernetes.io/worker": ""}
    openshift, upstream = "openshift.io/node-selector", "scheduler.alpha.kubernetes.io/node-selector"
    changes = [({}, default), ({openshift: ""}, None), ({openshift: "a=b"}, {"a": "b"}), ({openshift: None}, default)]
    changes += [({upstream: "c=d"}, {"c": "d"}), ({openshift: "e=f"}, {"c": "d"})]
    for number, (annotations, selector) in enumerate(changes):
        operator_cluster.patch(f"ns/{namespace}", {"metadata": {"annotations": annotations}})
        operator_cluster.apply(pod(f"p{number}", image=IMAGE, namespace=namespace, schedulerName="none"))
        matches = {"spec": {"nodeSelector": selector}}
        operator_cluster.expect_object(f"pod/p{number}", matches, namespace=namespace, timeout=1)
