"""Containers in their sandboxes: files, users, volumes, probes and signals."""

import json
import sys

import psutil
import pytest
from builders import deployment, failure, job, pod, thing
from project import FIXTURES, cluster_of, eventually, still_running

IMAGE = "example.test/boxed"
IMAGES = {
    IMAGE: {
        "files": {"/usr/local/share/chart": FIXTURES / "chart"},
        "entrypoint": [sys.executable, "-c"],
        "user": "7:8",
    },
}
pytestmark = [pytest.mark.usefixtures("sandbox"), pytest.mark.operator_cluster(images=IMAGES)]
PRELUDE = (
    "import json, os, pathlib, signal, socket, sys, time; P = pathlib.Path; signal.signal(15, lambda *_: sys.exit())\n"
)
IDLE = "\ntime.sleep(600)"


def running(code, **container):
    return {"image": IMAGE, "container": {"args": [PRELUDE + code], **container}}


def mounts(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def result_of(cluster, expression, container=None, **spec):
    cluster.apply(
        pod("once", restartPolicy="Never", **running(f"print(json.dumps({expression}))", **container or {}), **spec)
    )
    cluster.expect_pods("pod/once", state="Succeeded")
    seen = json.loads(cluster.kubectl("logs", "once"))
    cluster.delete("pod/once")
    return seen


def test_it_has_its_images_files_and_its_own_user_folder_and_name(operator_cluster):
    who = "[os.getuid(), os.getgid(), os.getcwd(), socket.gethostname(), os.getpid(),"
    who += " os.listdir('/usr/local/share/chart/crds')]"
    assert result_of(operator_cluster, who) == [7, 8, "/", "once", 1, ["gadget.yaml"]]
    own = {"workingDir": "/work", "securityContext": {"runAsUser": 1000}}
    assert result_of(operator_cluster, who, own, securityContext={"runAsGroup": 3})[:3] == [1000, 3, "/work"]


@pytest.mark.parametrize("user", [0, 1000])
def test_it_cannot_see_the_users_files_write_to_the_host_or_leave_its_network(operator_cluster, user):
    attempts = f"""
def fails(action):
    try:
        action()
    except OSError:
        return True
    return False
import ctypes
ctypes.CDLL(None).mount(None, b"/usr", None, 32 | 4096, None)  # as a writable bind
for place in ("/etc", "/usr/lib", sys.prefix, "/usr/local/share/chart", "/proc/sys/kernel"):
    assert not os.access(place + "/hostname" * place.startswith("/proc"), os.W_OK), place
assert fails(lambda: socket.create_connection(("127.0.0.1", {cluster_of(operator_cluster).plane.callbacks.port})))
assert not any(map(os.path.exists, {[__file__, str(cluster_of(operator_cluster).kubeconfig)]}))
assert [name for _, name in socket.if_nameindex() if name in ("lo", "eth0")] == ["lo", "eth0"]
"""
    probe = {"exec": {"command": [sys.executable, "-c", PRELUDE + attempts]}}
    container = {"securityContext": {"runAsUser": user}, "readinessProbe": probe}
    operator_cluster.apply(pod("op", **running(attempts + IDLE, **container)))
    operator_cluster.expect_pods("pod/op")


def test_volumes_of_every_kind(operator_cluster):
    operator_cluster.apply(
        [
            thing("Secret", "s", stringData={"password": "from-a-secret", "unlisted": "x"}),
            thing("ConfigMap", "c", data={"mode": "fast"}, binaryData={"raw": "AAE="}),
        ]
    )
    labels = {"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}
    sources = [{"configMap": {"name": "c"}}, {"serviceAccountToken": {"path": "token", "audience": "vault"}}]
    volumes = [
        {"name": "s", "secret": {"secretName": "s", "items": [{"key": "password", "path": "deep/pw", "mode": 0o750}]}},
        {"name": "p", "projected": {"sources": sources}},
        {"name": "d", "downwardAPI": {"items": [labels]}},
        {"name": "absent", "configMap": {"name": "absent", "optional": True}},
    ]
    own = [
        *mounts(s="/etc/s", p="/p", d="/p/inner", absent="/absent"),
        {"name": "p", "mountPath": "/etc/mode", "subPath": "mode"},
    ]
    reads = "[*(P(name).read_text() for name in ('/etc/s/deep/pw', '/p/raw', '/p/inner/labels', '/etc/mode')),"
    reads += "os.path.exists('/etc/s/unlisted'), os.access('/etc/s/deep/pw', os.X_OK), os.access('/p', os.W_OK),"
    reads += "P('/p/token').read_text().count('.'), os.path.exists('/etc/passwd')]"
    seen = result_of(operator_cluster, reads, {"volumeMounts": own}, volumes=volumes)
    assert seen == ["from-a-secret", "\0\1", 'app="once"', "fast", False, True, False, 2, True]


def test_a_volume_follows_its_config_map_and_a_sub_path_does_not(operator_cluster):
    code = "print('up')\nwhile P('/c/a').read_text() == 'old': time.sleep(0.05)"
    code += "\nprint(P('/c/a').read_text(), P('/a').read_text())"
    own = [*mounts(c="/c"), {"name": "c", "mountPath": "/a", "subPath": "a"}]
    volumes = [{"name": "c", "configMap": {"name": "c"}}]
    operator_cluster.apply(
        [
            thing("ConfigMap", "c", data={"a": "old"}),
            pod("op", volumes=volumes, **running(code + IDLE, volumeMounts=own)),
        ]
    )
    operator_cluster.expect_log("up", of="pod/op")
    operator_cluster.patch("cm/c", {"data": {"a": "new"}})
    operator_cluster.expect_log("new old", of="pod/op")


def test_init_containers_sidecars_and_jobs_share_volumes_and_a_claim_outlasts_its_pod(operator_cluster, tmp_path):
    def helper(name, code, **keys):
        return {"name": name, "image": IMAGE, **running(code, volumeMounts=mounts(e="/e"), **keys)["container"]}

    (tmp_path / "of-the-host").touch()
    init = helper("init", f"P('/e/init').write_text('1'); os.symlink({str(tmp_path)!r}, '/e/out')")
    sidecar = helper(
        "side",
        "server = socket.create_server(('', 80))" + IDLE,
        restartPolicy="Always",
        startupProbe={"tcpSocket": {"port": 80}},
    )
    code = "socket.create_connection(('localhost', 80));"
    code += "P('/data/kept').write_text(P('/e/init').read_text() + str(os.listdir('/out')))"
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"name": "e", "emptyDir": {}}, {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    own = [*mounts(e="/e", data="/data"), {"name": "e", "mountPath": "/out", "subPath": "out"}]
    work = job("work", initContainers=[init, sidecar], volumes=volumes, **running(code, volumeMounts=own))
    operator_cluster.apply([thing("PersistentVolumeClaim", "data", spec=claim), work], missing_volumes="stub")
    operator_cluster.expect_pods("job/work", state="Succeeded")
    assert (
        result_of(operator_cluster, "P('/d/kept').read_text()", {"volumeMounts": mounts(data="/d")}, volumes=volumes)
        == "1[]"
    )


def test_a_liveness_probe_restarts_it_and_the_failure_says_so(operator_cluster):
    probe = {"exec": {"command": ["cat", "/tmp/alive"]}, "periodSeconds": 1, "failureThreshold": 1}
    operator_cluster.apply(deployment("op", **running(IDLE, livenessProbe=probe)))
    operator_cluster.expect_event("Liveness probe failed: cat: /tmp/alive: No such file")
    operator_cluster.expect_event("will be restarted")
    error = failure(operator_cluster.expect_pods, "deploy/op")
    assert (error.cause, "failed liveness probe" in str(error)) == ("Crashed", True)


GRPC_SERVER = """
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived
server = socket.create_server(("", 9000))
while client := server.accept()[0]:
    peer = H2Connection(H2Configuration(client_side=False))
    peer.initiate_connection()
    while data := client.recv(9999):
        for event in peer.receive_data(data):
            if isinstance(event, DataReceived):
                peer.send_headers(1, [(":status", "200"), ("content-type", "application/grpc")])
                peer.send_data(1, bytes([0, 0, 0, 0, 2, 8, 1 if event.data.endswith(b"up") else 2]))
                peer.send_headers(1, [("grpc-status", "0")], end_stream=True)
        client.sendall(peer.data_to_send())
        if peer.open_inbound_streams == 0 and peer.highest_inbound_stream_id:
            break
"""


def test_a_grpc_probe(operator_cluster):
    probes = {name: {"grpc": {"port": 9000, "service": name}, "periodSeconds": 1} for name in ("up", "down")}
    operator_cluster.apply([pod(name, **running(GRPC_SERVER, readinessProbe=probe)) for name, probe in probes.items()])
    operator_cluster.expect_pods("pod/up")
    operator_cluster.expect_event("did not answer SERVING")
    assert "did not answer SERVING" in str(failure(operator_cluster.expect_pods, "pod/down", timeout=0.1))


def test_it_gets_sigterm_and_nothing_of_it_outlives_its_pod(operator_cluster):
    code = "signal.signal(15, lambda *_: print('asked to stop')); os.fork() or os.setsid(); print('up')" + IDLE
    operator_cluster.apply(pod("op", terminationGracePeriodSeconds=4, **running(code)))
    operator_cluster.expect_pods("pod/op")
    family = [child for child in psutil.Process().children(recursive=True) if "asked to stop" in str(child.cmdline())]
    operator_cluster.kubectl("delete", "pod/op", "--wait=false")
    eventually(lambda: "asked to stop" in operator_cluster.kubectl("logs", "op", immediately=True))
    assert len(family) == 4, "its guard, bubblewrap, the program and its child"
    eventually(lambda: not still_running(family))


def test_a_secret_in_its_environment_is_on_no_command_line(operator_cluster):
    operator_cluster.apply(pod("op", **running(IDLE, env=[{"name": "A", "value": "for-its-eyes-only"}])))
    operator_cluster.expect_pods("pod/op")
    assert [item for item in psutil.Process().children(recursive=True) if "for-its-eyes" in str(item.cmdline())] == []


def test_a_file_that_was_not_built_is_an_error_and_not_a_verdict(project):
    images = {"example.test/app": {"files": {"/manager": "not-built"}, "entrypoint": ["/manager"]}}
    steps = [{"apply": {"objects": [pod("a")]}}, {"expect": {"pods": "all"}}]
    project.scenario("a", *steps, images=images, variants={"a": {"symptom": {"cause": "CannotStart"}}})
    outcome = project.run()
    assert (outcome.verdicts, "not-built does not exist" in outcome.text) == ({("a", "a"): "error"}, True)


def test_files_do_not_prove_that_the_image_avoids_root(project):
    step = {"apply": {"objects": [pod("a", securityContext={"runAsNonRoot": True})]}}
    image = {"files": {"/chart": str(FIXTURES / "chart")}, "entrypoint": ["sleep", "600"]}
    for name, keys in {"unknown": {}, "stated": {"user": "7"}}.items():
        project.scenario(name, step, {"expect": {"pods": "all"}}, images={"example.test/app": image | keys})
    noted = {name: "image's user" in json.dumps(result) for (name, _), result in project.run().results.items()}
    assert noted == {"unknown": True, "stated": False}
