"""The pods that a kubelet refuses for the state of its node, in the same way on both backends."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from builders import failure, pod, thing
from kubernetes.client import ApiException, CoreV1Api
from parity import (
    DEAF_TO_SIGTERM,
    IMAGE,
    NAMED,
    NODES,
    ON_ONE_SHAPE,
    WITH_BROKEN_PODS,
    asking,
    in_group,
    mounting,
    refusals,
    statuses,
)
from project import eventually

pytestmark = [*ON_ONE_SHAPE, WITH_BROKEN_PODS]
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
PRESSURE_SIGNALS = {"memory": "memory.available", "disk": "nodefs.available"}
WINDOWS_IMAGE = "example.test/windows"


def test_a_full_node_refuses_one_more_pod(operator_cluster):
    # A pod that waits for its volume takes a place, and costs a real kubelet no container.
    # That kubelet is slow for a while afterwards, so it is not the one that the next tests name.
    named = {"nodeName": "worker-1"}
    waiting = named | mounting(secret={"secretName": "absent"}) | {"terminationGracePeriodSeconds": 0}
    room = int(operator_cluster.kubectl("get", "node/worker-1", "-o=jsonpath={.status.allocatable.pods}"))
    operator_cluster.apply([in_group("filler", f"filler-{number}", waiting) for number in range(room)])
    eventually(lambda: all("startTime" in status for status in statuses(operator_cluster).values()), 60)
    words = f"Node didn't have enough resource: pods, requested: 1, used: {room}, capacity: {room}"
    assert refusals(operator_cluster, {"extra": (named, "Failed", "OutOfpods", words)}) == {}


@contextmanager
def no_deletion_of(operator_cluster, name):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name, "canary"]}]},
        "validations": [{"expression": "false", "message": "it is held"}],
    }
    binding, api = {"policyName": "hold", "validationActions": ["Deny"]}, "admissionregistration.k8s.io/v1"

    def is_held():
        try:
            CoreV1Api(operator_cluster.api_client).delete_namespaced_pod("canary", "parity", dry_run="All")
        except ApiException as error:
            return "it is held" in error.body
        return False

    operator_cluster.apply(
        [
            pod("canary", image=IMAGE, schedulerName="none"),
            thing("ValidatingAdmissionPolicy", "hold", api, spec=policy),
            thing("ValidatingAdmissionPolicyBinding", "hold", api, spec=binding),
        ]
    )
    try:
        eventually(is_held, 30)
        yield
    finally:
        operator_cluster.delete("validatingadmissionpolicybinding/hold")
        eventually(lambda: not is_held(), 30)
        operator_cluster.delete("pod/canary")  # Rest would wait for it.


def test_a_no_execute_taint_refuses_a_pod_that_names_the_node(operator_cluster):
    operator_cluster.nodes("kubernetes.io/hostname=worker-0", taints=["closed:NoExecute"])
    # While this pod starts, the taint reaches the kubelet.
    operator_cluster.apply(pod("tolerant", image=IMAGE, tolerations=[{"operator": "Exists"}], **NAMED))
    operator_cluster.expect_pods("pod/tolerant")
    # A controller would otherwise delete the pod, and race the kubelet's answer.
    with no_deletion_of(operator_cluster, "repelled"):
        row = (NAMED, "Failed", "TaintToleration", "node(s) had taints that the pod didn't tolerate")
        assert refusals(operator_cluster, {"repelled": row}) == {}


def test_room_is_shared_with_scheduled_pods_freed_by_deletion_and_taken_by_critical_ones(operator_cluster):
    def advertise(amount):
        status = json.dumps({"status": {key: {"example.test/card": amount} for key in ("capacity", "allocatable")}})
        operator_cluster.kubectl("patch", "node/worker-0", "--subresource=status", "--type=merge", "-p", status)

    def taking(cards, **resources):
        # It must be killed, since a real kubelet calls a preempted pod Succeeded if it exits with 0.
        container = asking(**{"example.test/card": cards}, **resources) | {"command": DEAF_TO_SIGTERM}
        return {"container": container, "terminationGracePeriodSeconds": 1}

    advertise("2")
    try:
        operator_cluster.apply(in_group("fits", "scheduled", taking("1", cpu="10m", memory="64Mi")))
        operator_cluster.apply(in_group("fits", "named", NAMED | taking("1")))
        operator_cluster.expect_pods("group=fits", count=2)
        words = "Node didn't have enough resource: example.test/card, requested: 1, used: 2, capacity: 2"
        row = (NAMED | taking("1"), "Failed", "OutOfexample.test/card", words)
        assert refusals(operator_cluster, {"third": row}) == {}

        operator_cluster.delete("pod/named")
        operator_cluster.expect_object("pod/named", absent=True)
        operator_cluster.apply(in_group("fits", "successor", NAMED | taking("1")))
        operator_cluster.expect_pods("group=fits", count=2)

        critical = NAMED | taking("1") | {"priorityClassName": "system-node-critical"}
        operator_cluster.apply(in_group("fits", "critical", critical))
        operator_cluster.expect_pods("pod/critical")
        operator_cluster.expect_object("pod/successor", {"status": {"phase": "Failed", "reason": "Preempting"}})
        (finding,) = failure(operator_cluster.expect_pods, "group=fits", timeout=2).findings
        assert finding.cause == "CannotStart"
        assert finding.message == "Failed, Preempting: Preempted in order to admit critical pod"
    finally:
        advertise(None)


@pytest.fixture
def put_under_pressure(operator_cluster, backend_options):
    """A function that gives worker-0 one kind of pressure."""

    def taints(kind):
        return [f"node.kubernetes.io/{kind}-pressure"] if kind else []

    def read_node(path):
        return operator_cluster.kubectl("get", "node/worker-0", f"-o=jsonpath={{{path}}}")

    def declare(kind):
        operator_cluster.nodes("kubernetes.io/hostname=worker-0", taints=[f"{key}:NoSchedule" for key in taints(kind)])

    def reconfigure(kind):
        # A soft threshold sets the condition at once, and evicts nothing until its grace period is over.
        signals = [PRESSURE_SIGNALS[kind]] if kind else []
        thresholds = {"evictionSoft": "99.9%", "evictionSoftGracePeriod": "24h"}
        added = "".join(f"{key}: {json.dumps(dict.fromkeys(signals, value))}\n" for key, value in thresholds.items())
        script = f"sed -i /^evictionSoft/d {KUBELET_CONFIG} && cat >>{KUBELET_CONFIG} && systemctl restart kubelet"
        engine, _, container = read_node(".spec.providerID").removeprefix("kind://").split("/")
        command = [engine, "exec", "--interactive", container, "sh", "-c", script]
        subprocess.run(command, input=added, text=True, check=True)
        eventually(lambda: read_node(".spec.taints[*].key").split() == taints(kind))

    yield reconfigure if backend_options else declare
    if backend_options:
        reconfigure(None)


@pytest.mark.parametrize("kind", PRESSURE_SIGNALS)
def test_a_node_under_pressure_refuses_all_but_the_pods_that_it_must_take(operator_cluster, put_under_pressure, kind):
    specs = {
        "best-effort": {},
        "tolerant": {"tolerations": [{"operator": "Exists"}]},
        "burstable": {"container": asking(memory="64Mi")},
        "critical": {"priorityClassName": "system-node-critical"},
    }
    admitted = ["tolerant", "burstable", "critical"] if kind == "memory" else ["critical"]
    put_under_pressure(kind)
    operator_cluster.apply([in_group("admitted", name, NAMED | specs[name]) for name in admitted])
    operator_cluster.expect_pods("group=admitted", count=len(admitted))
    words = f"Pod was rejected: The node had condition: [{kind.title()}Pressure]. "
    rows = {name: (NAMED | spec, "Failed", "Evicted", words) for name, spec in specs.items() if name not in admitted}
    assert refusals(operator_cluster, rows) == {}


@pytest.mark.operator_cluster(
    nodes=[*NODES, {"name": "windows", "os": "windows"}], images={WINDOWS_IMAGE: {"platforms": ["windows/amd64"]}}
)
def test_a_windows_node_refuses(operator_cluster):
    """kind simulates this node too, so these rows compare the two API servers and no real kubelet."""
    on_windows = {"nodeName": "windows-0", "image": WINDOWS_IMAGE}
    administrator = {"runAsNonRoot": True, "windowsOptions": {"runAsUserName": "ContainerAdministrator"}}
    sysctls = {"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]}
    rows = {
        "pod-level": (asking(cpu="1"), "Failed", "PodLevelResourcesNotSupported", "not supported on Windows"),
        "root": ({"securityContext": administrator}, "Pending", "CreateContainerConfigError", "as root identity"),
        "sysctl": ({"securityContext": sysctls}, "Failed", "SysctlForbidden", "not allowlisted"),
    }
    assert refusals(operator_cluster, {name: (on_windows | spec, *rest) for name, (spec, *rest) in rows.items()}) == {}
