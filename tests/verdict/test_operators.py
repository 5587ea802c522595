"""Operators as local processes, tied to their pods."""

import json

import psutil
import pytest
from builders import deployment, failure, pod, python, thing
from project import cluster_of, eventually, still_running

from pytest_opregress import HarnessError
from pytest_opregress.errors import LogUnreadable

OPERATOR = "example.test/operator"
# Each pod's environment says what the operator does.
pytestmark = pytest.mark.operator_cluster(
    images={
        OPERATOR: {"run": python("import os, signal, sys, time; exec(os.environ['CODE'])")},
    }
)
ASK_FOR_RIGHTS = """
from kubernetes import client, config
config.load_kube_config()
for kind in ("config_map", "secret"):
    try:
        getattr(client.CoreV1Api(), f"list_namespaced_{kind}")("default")
        print(kind, "allowed")
    except client.ApiException as error:
        print(kind, error.status)
time.sleep(600)
"""
UNRULY = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
escaped, tell = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    print("escaped", os.getpid(), flush=True)
    os.write(tell, b".")
    time.sleep(600)
os.read(escaped, 1)
print("parent", os.getpid())
while True:
    print("noise " * 2000)
"""


def running(code, *env, **container):
    return {"image": OPERATOR, "container": {"env": [*env, {"name": "CODE", "value": code}], **container}}


def test_a_pending_operators_command_never_starts(operator_cluster, tmp_path):
    code = f"open({str(tmp_path / 'started')!r}, 'w'); time.sleep(600)"
    operator_cluster.apply(deployment("op", nodeSelector={"a": "b"}, **running(code)))
    operator_cluster.apply(deployment("blocked", **running(code, envFrom=[{"secretRef": {"name": "absent"}}])))
    assert [f.cause for f in failure(operator_cluster.expect_pods, "all").findings] == ["Unschedulable", "CannotStart"]
    assert failure(operator_cluster.expect_log, "panic", of="deploy/op", absent=True).cause == "Unschedulable"
    assert not (tmp_path / "started").exists()
    operator_cluster.nodes("worker", labels={"a": "b"})
    operator_cluster.expect_pods("deploy/op")
    assert (tmp_path / "started").exists()


def test_it_has_only_its_service_accounts_rights(operator_cluster):
    rbac = "rbac.authorization.k8s.io"
    role = thing(
        "Role", "op", f"{rbac}/v1", rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]
    )
    grant = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "op"},
        "subjects": [{"kind": "ServiceAccount", "name": "op"}],
    }
    operator_cluster.apply([thing("ServiceAccount", "op"), role, thing("RoleBinding", "op", f"{rbac}/v1", **grant)])
    operator_cluster.apply(pod("op", serviceAccountName="op", **running(ASK_FOR_RIGHTS)))
    operator_cluster.apply(
        pod("bare", serviceAccountName="op", automountServiceAccountToken=False, **running(ASK_FOR_RIGHTS))
    )
    operator_cluster.expect_log("config_map allowed\nsecret 403", of="pod/op")
    operator_cluster.expect_log("config_map 401", of="pod/bare")


def test_it_has_the_containers_environment_and_not_the_hosts(operator_cluster, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "1")
    sources = {
        "NODE": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        "APP": {"fieldRef": {"fieldPath": "metadata.labels['app']"}},
        "KEY": {"secretKeyRef": {"name": "s", "key": "k"}},
        "MEGS": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
    }
    env = [
        *({"name": name, "valueFrom": source} for name, source in sources.items()),
        {"name": "BOTH", "value": "$(APP)-$$(APP)"},
    ]
    container = {
        "envFrom": [{"prefix": "C_", "configMapRef": {"name": "c"}}],
        "resources": {"limits": {"memory": "1Gi"}},
    }
    code = "import json; print(json.dumps(dict(os.environ)))"
    operator_cluster.apply([thing("Secret", "s", stringData={"k": "v"}), thing("ConfigMap", "c", data={"A": "1"})])
    operator_cluster.apply(pod("op", nodeName="worker-1", restartPolicy="Never", **running(code, *env, **container)))
    operator_cluster.expect_pods("pod/op", state="Succeeded")
    seen = json.loads(operator_cluster.kubectl("logs", "op"))
    wanted = {
        "NODE": "worker-1",
        "APP": "op",
        "KEY": "v",
        "MEGS": "1024",
        "BOTH": "op-$(APP)",
        "C_A": "1",
        "HOST_ONLY": None,
    }
    assert {name: seen.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("code", ["pass", "sum(range(10**8)); sys.exit(1)"])
def test_one_that_dies_while_starting_is_never_seen_running(operator_cluster, code):
    operator_cluster.apply(deployment("op", **running(code)))
    assert failure(operator_cluster.expect_pods, "deploy/op").cause == "Crashed"


def test_a_failed_init_container_keeps_the_rest_from_starting(operator_cluster):
    init = {"name": "init", "image": OPERATOR, **running("sys.exit(7)")["container"]}
    operator_cluster.apply(pod("op", initContainers=[init], **running("print('main')")))
    assert "container init exited with exit code 7" in str(failure(operator_cluster.expect_pods, "pod/op"))
    assert operator_cluster.kubectl("logs", "op", "-c", "init") == ""
    operator_cluster.expect_object("pod/op", {"status": {"phase": "Pending"}})


@pytest.mark.operator_cluster(images={OPERATOR: {"run": ["sleep", "600"], "containers": ["main"]}})
def test_run_can_stand_for_some_containers_only(operator_cluster):
    operator_cluster.apply(pod("op", image=OPERATOR, initContainers=[{"name": "helper", "image": OPERATOR}]))
    operator_cluster.expect_pods("pod/op")
    assert operator_cluster.kubectl("logs", "op", "-c=main") == ""


@pytest.mark.operator_cluster(images={"root": {"user": "0"}, "named": {"user": "nonroot"}, "numbered": {"user": "7"}})
def test_an_images_user_counts_where_nothing_runs(operator_cluster):
    operator_cluster.apply(
        [pod(name, image=name, securityContext={"runAsNonRoot": True}) for name in ("root", "named", "numbered")]
    )
    named, root = failure(operator_cluster.expect_pods, "all").findings
    assert ("non-numeric user (nonroot)" in named.message, "will run as root" in root.message) == (True, True)


def test_log_expectations(operator_cluster):
    operator_cluster.apply(
        [pod("op", **running("sum(range(10**8)); print('ERROR late'); time.sleep(600)")), pod("plain")]
    )
    assert failure(operator_cluster.expect_log, "ERROR", of="pod/op", absent=True).cause == "Mismatch"
    error = failure(operator_cluster.expect_pods, "deploy/operand", timeout=1)
    assert "the operator's last warnings:\n    ERROR late" in str(error)
    assert failure(operator_cluster.expect_log, "never said", of="pod/op", timeout=1).cause == "Missing"
    with pytest.raises(HarnessError, match="no log to read"):
        operator_cluster.expect_log("anything", of="pod/plain", absent=True)


def test_a_log_that_was_unreadable_is_looked_at_again(operator_cluster, monkeypatch):
    def is_complete(pod):
        looks.append(pod)
        if len(looks) < 3:
            raise LogUnreadable("it has been replaced")
        return True

    looks = []
    monkeypatch.setattr(cluster_of(operator_cluster).pods, "is_log_complete", is_complete)
    operator_cluster.apply(pod("op", **running("time.sleep(600)")))
    operator_cluster.expect_log("ERROR", of="pod/op", absent=True)
    assert len(looks) >= 3


def test_one_that_floods_forks_and_ignores_sigterm_is_contained(operator_cluster):
    operator_cluster.apply(pod("op", terminationGracePeriodSeconds=1, **running(UNRULY)))
    eventually(lambda: operator_cluster._execution.record.shortened_logs)
    operator_cluster.expect_log("escaped", of="pod/op")
    lines = operator_cluster.kubectl("logs", "op", immediately=True).splitlines()[:2]
    processes = [psutil.Process(int(line.split()[1])) for line in lines]
    assert (
        sum(file.stat().st_size for file in cluster_of(operator_cluster).plane.folder.path.glob("*-op-main.log*"))
        < 13 * 2**20
    )
    with pytest.raises(HarnessError, match="too long to keep whole"):
        operator_cluster.expect_log("panic", of="pod/op", absent=True)
    operator_cluster.delete("pod/op", immediately=True)
    assert eventually(lambda: not still_running(processes))
