"""Pods that are admitted land, run and fail in the same way on both backends."""

import copy
import json
import re

import pytest
from builders import daemon_set, failure, job, pod, thing
from parity import (
    BUILD,
    CRASH,
    CRASHER,
    DEAF_TO_SIGTERM,
    IMAGE,
    MOUNT,
    ON_ONE_SHAPE,
    in_group,
    phase_and_reason,
    running,
    sidecar,
    statuses,
)
from project import eventually
from served import served, webhook_on

pytestmark = ON_ONE_SHAPE
in_a_sandbox = pytest.mark.operator_cluster(images={IMAGE: {"build": BUILD, "files": {"/unused": BUILD}}})


@pytest.mark.operator_cluster(
    images={IMAGE: {"build": BUILD}, "example.test/real": {"build": BUILD, "files": {"/unused": BUILD}}}
)
def test_a_probe_of_an_unknown_port_name_neither_passes_nor_kills(sandbox, operator_cluster):
    eager = {"periodSeconds": 1, "failureThreshold": 1}
    probes = {"startup": "tcpSocket", "readiness": "httpGet", "liveness": "httpGet"}
    program = {"command": DEAF_TO_SIGTERM, "ports": [{"containerPort": 80}]}
    pods = [
        in_group(probe, f"{probe}-{image}", {"image": f"example.test/{image}", "container": container})
        for probe, action in probes.items()
        for container in [program | {f"{probe}Probe": eager | {action: {"port": "web"}}}]
        for image in ("idle", "real")
    ]
    stuck = sidecar(startupProbe=eager | {"tcpSocket": {"port": "web"}})
    operator_cluster.apply([*pods, in_group("sidecar", "sidecar", {"initContainers": [stuck]})])
    for probe in probes:
        operator_cluster.expect_event(
            f'{probe.title()} probe errored and resulted in unknown state: strconv.Atoi: parsing "web": invalid syntax'
        )
    operator_cluster.expect_pods("group=liveness", count=2)
    findings = failure(operator_cluster.expect_pods, "all", timeout=2).findings
    assert [(item.cause, "give the probe a number" in item.hint) for item in findings] == [("Mismatch", True)] * 5
    seen = {
        name: (status["phase"], *map(status["containerStatuses"][0].get, ("started", "ready", "restartCount")))
        for name, status in statuses(operator_cluster).items()
    }
    assert seen == {
        **dict.fromkeys(["startup-idle", "startup-real"], ("Running", False, False, 0)),
        **dict.fromkeys(["readiness-idle", "readiness-real"], ("Running", True, False, 0)),
        **dict.fromkeys(["liveness-idle", "liveness-real"], ("Running", True, True, 0)),
        "sidecar": ("Pending", False, False, 0),
    }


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
    at_once = {"immediately": True}
    for number, (annotations, selector) in enumerate(changes):
        operator_cluster.patch(f"ns/{namespace}", {"metadata": {"annotations": annotations}}, **at_once)
        operator_cluster.apply(pod(f"p{number}", image=IMAGE, namespace=namespace, schedulerName="none"), **at_once)
        made = json.loads(operator_cluster.kubectl("get", f"pod/p{number}", f"-n={namespace}", "-o=json", **at_once))
        assert made["spec"].get("nodeSelector") == selector
        operator_cluster.delete(f"pod/p{number}", namespace=namespace, **at_once)  # Rest would wait for it.


@in_a_sandbox
def test_a_container_has_its_arguments_mounts_and_read_only_root(sandbox, operator_cluster):
    code = "import os, sys; print(sys.argv[1:], sorted(os.listdir('/v'))[1:], open('/one').read(),"
    code += " os.getcwd(), os.getuid(),"
    code += " [os.access(path, os.W_OK) for path in ('/tmp', '/v', '/scratch')],"
    code += " 'KUBERNETES_SERVICE_PORT_HTTPS' in os.environ)"
    container = {
        "command": ["python", "-c", code],
        "args": ["$(A)", "$$(A)", "$(UNSET)"],
        "env": [{"name": "A", "value": "a"}],
        "workingDir": "/scratch",
        "securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 1234},
        "volumeMounts": [
            *MOUNT["volumeMounts"],
            {"name": "v", "mountPath": "/one", "subPath": "b"},
            {"name": "e", "mountPath": "/scratch"},
        ],
    }
    volumes = [{"name": "v", "configMap": {"name": "c"}}, {"name": "e", "emptyDir": {}}]
    operator_cluster.apply(
        [
            thing("ConfigMap", "c", data={"a": "1", "b": "2"}),
            job("a", image=IMAGE, container=container, volumes=volumes),
        ]
    )
    operator_cluster.expect_pods("job/a", state="Succeeded")
    seen = "['a', '$(A)', '$(UNSET)'] ['..data', 'a', 'b'] 2 /scratch 1234 [False, False, True] True"
    assert operator_cluster.kubectl("logs", "job/a", "-n=parity").strip() == seen


@in_a_sandbox
def test_a_command_that_is_not_there_cannot_start(sandbox, operator_cluster):
    operator_cluster.apply(pod("a", image=IMAGE, container={"command": ["/absent"]}, restartPolicy="Never"))
    assert failure(operator_cluster.expect_pods, "pod/a").cause == "CannotStart"
    operator_cluster.expect_object("pod/a", {"status": {"phase": "Failed"}})
    assert phase_and_reason(operator_cluster) == ("Failed", "StartError")


FAILING_PROBES = {
    "http": (
        {"httpGet": {"port": 9443, "scheme": "HTTPS", "path": "/broken"}},
        "HTTP probe failed with statuscode: 500",
    ),
    "redirected": ({"httpGet": {"port": 9443, "scheme": "HTTPS", "path": "/moved/broken"}}, "statuscode: 500"),
    "tcp": ({"tcpSocket": {"port": 8080}}, "8080: "),
    "exec": ({"exec": {"command": ["python", "-c", "exit('not yet')"]}}, "not yet"),
}


@in_a_sandbox
@pytest.mark.operator_cluster(allow=[{"cause": "Mismatch", "text": "not Ready"}])
def test_a_failing_probe_keeps_a_pod_from_being_ready(sandbox, operator_cluster):
    *objects, server = served(IMAGE, "parity")
    for name, (probe, _) in FAILING_PROBES.items():
        spec = copy.deepcopy(server["spec"]["template"]["spec"])
        spec["containers"][0]["readinessProbe"] = probe | {"periodSeconds": 1}
        objects.append(thing("Pod", name, spec=spec))
    operator_cluster.apply(objects)
    for _, words in FAILING_PROBES.values():
        operator_cluster.expect_event(words)
    for name in FAILING_PROBES:
        operator_cluster.expect_pods(f"pod/{name}", state="Scheduled")
    seen = {name: (s["phase"], s["containerStatuses"][0]["ready"]) for name, s in statuses(operator_cluster).items()}
    assert seen == dict.fromkeys(FAILING_PROBES, ("Running", False))
    events = operator_cluster.kubectl("get", "events", "-n=parity", "--field-selector=involvedObject.name=tcp")
    assert "connection refused" in events


@in_a_sandbox
@pytest.mark.parametrize("name", ["hook", "other"])
def test_a_webhook_answers_unless_its_certificate_names_another_service(sandbox, operator_cluster, name):
    operator_cluster.apply([*served(IMAGE, "parity", certified_as=name), webhook_on("configmaps", "parity")])
    operator_cluster.expect_pods("deploy/hook")
    if name == "hook":
        operator_cluster.apply(thing("ConfigMap", "good"))
        operator_cluster.apply(thing("ConfigMap", "bad"), refused="no bad names")
    else:
        error = failure(operator_cluster.apply, thing("ConfigMap", "good"), timeout=5)
        assert (error.cause, "x509: certificate is valid for other.parity.svc" in str(error)) == ("Rejected", True)


HOLD = "; import time; time.sleep(1)"
USES_OF_MEMORY = {
    "over": ("kept = b'x' * 150_000_000; import time; time.sleep(60)", "OOMKilled"),
    "shared-by-forks": (f"import os; kept = b'x' * 35_000_000; os.fork(); os.fork(){HOLD}", "Completed"),
    "over-in-all": ("import os, time; os.fork(); os.fork(); kept = b'x' * 35_000_000; time.sleep(9)", "OOMKilled"),
    "in-shared-memory": (
        "import mmap, time; kept = mmap.mmap(-1, 15 * 10**7);"
        "[kept.write(b'x' * 10**6) for _ in range(150)]; time.sleep(60)",
        "OOMKilled",
    ),
    "only-reserved": (f"import mmap; kept = mmap.mmap(-1, 10**9, mmap.MAP_PRIVATE){HOLD}", "Completed"),
    "a-mapped-file": (
        "import mmap; file = open('/v/file', 'w+b'); file.truncate(100_000_000);"
        f"kept = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); kept.find(b'x'){HOLD}",
        "Completed",
    ),
}


@in_a_sandbox
def test_only_memory_that_cannot_be_reclaimed_counts_against_the_limit(sandbox, operator_cluster):
    limited = {"resources": {"limits": {"memory": "90Mi"}}} | MOUNT
    spec = {"restartPolicy": "Never", "volumes": [{"name": "v", "emptyDir": {}}]}
    operator_cluster.apply([running(name, code, limited, **spec) for name, (code, _) in USES_OF_MEMORY.items()])
    for name, (_, reason) in USES_OF_MEMORY.items():
        ended = {"containerStatuses": [{"state": {"terminated": {"reason": reason}}}]}
        operator_cluster.expect_object(f"pod/{name}", {"status": ended}, transient=True)
    error = failure(operator_cluster.expect_pods, "pod/over")
    assert (error.cause, "137 (OOMKilled)" in str(error), "limit is 90Mi" in str(error)) == ("Crashed", True, True)


@in_a_sandbox
@pytest.mark.operator_cluster(allow=[{"cause": "Crashed"}])
def test_hooks_the_signal_and_the_grace_period_come_in_order(sandbox, operator_cluster):
    code = """
import os, signal, time
def leave(*_):
    print("signalled after preStop:", os.path.exists("/tmp/stopping"))
    time.sleep(4)
    print("cleaned up")
    time.sleep(60)
    print("outlived its grace period")
signal.signal(signal.SIGTERM, leave)
while not os.path.exists("/tmp/started"):
    time.sleep(0.1)
print("postStart has run")
time.sleep(600)
"""
    hooks = {
        "postStart": {"exec": {"command": ["python", "-c", "open('/tmp/started', 'w')"]}},
        "preStop": {"exec": {"command": ["python", "-c", "import time; time.sleep(1); open('/tmp/stopping', 'w')"]}},
    }
    broken = {"lifecycle": {"postStart": {"exec": {"command": ["python", "-c", "exit(1)"]}}}}
    operator_cluster.apply(running("a", code, {"lifecycle": hooks}, terminationGracePeriodSeconds=10))
    operator_cluster.apply(running("b", code, broken, restartPolicy="Never", terminationGracePeriodSeconds=1))
    operator_cluster.expect_event("FailedPostStartHook")
    operator_cluster.expect_object("pod/b", {"status": {"phase": "Failed"}})
    operator_cluster.expect_log("postStart has run", of="pod/a")
    operator_cluster.kubectl("delete", "pod/a", "-n=parity", "--wait=false")
    followed = operator_cluster.kubectl("logs", "a", "-n=parity", "--follow", immediately=True)
    assert followed.splitlines() == ["postStart has run", "signalled after preStop: True", "cleaned up"]


@in_a_sandbox
@pytest.mark.operator_cluster(allow=[{"cause": "Crashed"}])
def test_the_options_of_kubectl_logs(sandbox, operator_cluster):
    code = "import os, time\nif not os.path.exists('/v/x'): open('/v/x', 'w'); exit('first run')\n"
    code += "print('one'); print('two'); time.sleep(600)"
    operator_cluster.apply(running("a", code, MOUNT, volumes=[{"name": "v", "emptyDir": {}}]))
    operator_cluster.expect_object("pod/a", {"status": {"containerStatuses": [{"restartCount": 1, "ready": True}]}})
    answers = {
        "--previous=false": "one\ntwo\n",
        "--previous": "first run\n",
        "--tail=1": "two\n",
        "--limit-bytes=5": "one\nt",
        "--since=1h": "one\ntwo\n",
        "--since-time=2099-01-01T00:00:00Z": "",
    }

    def logs(option):
        return operator_cluster.kubectl("logs", "a", "-n=parity", option, immediately=True)

    eventually(lambda: "two" in logs("--previous=false"))
    assert {option: logs(option) for option in answers} == answers
    assert re.fullmatch(r"(20\d\d-\d\d-\d\dT[\d:]{8}\.\d{9}Z (one|two)\n){2}", logs("--timestamps"))


@in_a_sandbox
def test_a_sidecar_is_stopped_with_grace_once_its_job_is_done(sandbox, operator_cluster):
    code = "import signal; signal.signal(15, lambda *_: exit(print('stopped'))); open('/v/up', 'w'); signal.pause()"
    waiting = "import os, time\nwhile not os.path.exists('/v/up'): time.sleep(0.1)"
    spec = {"initContainers": [sidecar(command=["python", "-uc", code], **MOUNT)], "restartPolicy": "Never"}
    operator_cluster.apply(running("a", waiting, MOUNT, volumes=[{"name": "v", "emptyDir": {}}], **spec))
    operator_cluster.expect_pods("pod/a", state="Succeeded")
    assert operator_cluster.kubectl("logs", "a", "-n=parity", "-c=side") == "stopped\n"
