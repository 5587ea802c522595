"""Whatever dies, nothing is left behind and no verdict is made up."""

import os
import re
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from builders import SCRIPTED, apply, expect, pod, scripted
from project import eventually, still_running

from pytest_opregress import HarnessError
from pytest_opregress.backends import local_servers as servers
from pytest_opregress.backends.embedded.backend import EmbeddedBackend
from pytest_opregress.platforms.kubernetes import Kubernetes
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import DEFAULT
from pytest_opregress.scenario.cluster import ClusterSpec

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

STUBBORN = {"example.test/app": {"run": ["sh", "-c", "trap '' TERM INT; setsid sleep 600 & touch ../../up; sleep 600"]}}
KILLING_TESTS = """
    import psutil, pytest, threading

    def program(name):
        return next(p for p in psutil.Process().children(recursive=True) if p.name() == name)

    def test_etcd_dies_during_a_wait(operator_cluster):
        threading.Thread(target=program("etcd").kill).start()
        with pytest.raises(AssertionError):
            operator_cluster.kubeconfig
            operator_cluster.expect_object("cm/never")

    def test_api_server_dies_unnoticed(operator_cluster):
        program("kube-apiserver").kill()

    def test_scheduler_stalls(operator_cluster):
        scheduler = program("kube-scheduler")
        scheduler.suspend()
        threading.Timer(3, scheduler.resume).start()
        operator_cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"},
                                "spec": {"containers": [{"name": "a", "image": "a"}]}})
        operator_cluster.expect_pods("all")
"""


@pytest.fixture
def temporary(monkeypatch):
    """A TMPDIR of the inner run's own, short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def start_long_wait(project, *arguments):
    project.scenario("long", apply(pod("op")), expect(object="cm/never"), images=STUBBORN, timeout=600)
    run = project.start(*arguments)
    eventually((project.path / "up").exists)
    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.exhaustive
def test_a_signal_leaves_no_process_and_the_next_run_sweeps_the_folder(project, temporary, monkeypatch, number):
    run = start_long_wait(project)
    family = psutil.Process(run.pid).children(recursive=True)
    assert {"etcd", "kube-apiserver", "sleep"} <= {process.name() for process in family}
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    RunFolder().remove()
    assert len(list(temporary.glob("opregress-*"))) == 1, "a live run's folder must be spared"

    run.send_signal(number)
    assert run.wait(60) != 0
    eventually(lambda: not still_running(family))
    RunFolder().remove()
    assert list(temporary.glob("opregress-*")) == []


def test_a_dead_worker_leaves_no_process_and_its_test_is_an_error(project, temporary):
    run = start_long_wait(project, "-n1", "--scenario-report=report.json")
    (worker,) = psutil.Process(run.pid).children()
    family = worker.children(recursive=True)
    worker.kill()
    assert run.wait(120) == 1
    eventually(lambda: not still_running(family))
    assert '"verdict": "error"' in (project.path / "report.json").read_text()


def test_a_dead_server_is_an_error_with_its_log_and_the_next_test_gets_a_new_cluster(project):
    outcome = project.run(project.write("test_deaths.py", KILLING_TESTS), "--scenario-evidence=evidence")
    assert {name.partition("::")[2]: verdict for (name, _), verdict in outcome.verdicts.items()} == {
        "test_etcd_dies_during_a_wait": "error",
        "test_api_server_dies_unnoticed": "error",
        "test_scheduler_stalls": "verified",
    }
    outcome.assert_outcomes(errors=2, passed=1)
    assert "etcd died (exit code 137). Its log ends:" in outcome.text
    assert re.search(r"kube-apiserver died \(exit code 137\). Its log ends:\n[IWE]\d{4} ", outcome.text)
    assert len(list(project.path.glob("evidence/*/api-server.log"))) == 2


def test_proxies_and_the_users_kubeconfig_are_left_alone_and_no_download_is_tried(project, monkeypatch):
    Programs().path("kubectl")
    test = """
        from kubernetes import client
        def test_a(operator_cluster):
            assert len(client.CoreV1Api(operator_cluster.api_client).list_node().items) == 3
            assert "worker-0" in operator_cluster.kubectl("get", "nodes") + operator_cluster.run("kubectl", "version")
    """
    kubeconfig = project.write(".kube/config", "not: [even yaml")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPREGRESS_CHANNEL"):
            monkeypatch.setenv(name, address)
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        project.scenario("a", apply(pod("a")), expect(pods="all"), cluster={"profile": "openshift"})
        project.write("test_a.py", test)
        project.run().assert_outcomes(passed=2)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert (kubeconfig.read_text(), os.listdir(kubeconfig.parent)) == ("not: [even yaml", ["config"])  # noqa: PTH208


@pytest.mark.parametrize("clashes", [1, 3])
def test_a_port_clash_is_retried_and_then_an_error(monkeypatch, request, clashes):
    folder = RunFolder()
    request.addfinalizer(folder.remove)
    spec = EmbeddedBackend(Programs()).plane_spec(ClusterSpec(), Kubernetes(), DEFAULT)
    control_plane = servers.LocalServers(folder, Programs(), spec, {})
    request.addfinalizer(control_plane.stop)
    with socket.socket() as squatter:
        squatter.bind(("127.0.0.1", 0))
        ports = [squatter.getsockname()[1]] * clashes + [free := servers.free_port()]
        monkeypatch.setattr(servers, "free_port", lambda: ports.pop(0))
        if clashes == 1:
            assert control_plane.start_api_server().url.endswith(f":{free}")
        else:
            with pytest.raises(HarnessError, match="stop the program that is taking loopback ports"):
                control_plane.start_api_server()


@pytest.mark.exhaustive
def test_a_kept_cluster_is_as_the_test_left_it_until_it_is_stopped(project, temporary):
    project.scenario("kept", apply(pod("op")), expect(pods="all"), images=STUBBORN)
    outcome = project.run("--keep-cluster")
    kubeconfig, stop = re.search(r"export KUBECONFIG=(\S+)\n +stop it: +(\S+)", outcome.text).groups()
    try:
        guards = [p for p in psutil.process_iter(["cmdline"]) if str(temporary) in " ".join(p.info["cmdline"] or ())]
        family = guards + [child for guard in guards for child in guard.children(recursive=True)]
        pods = subprocess.check_output(
            [Programs().path("kubectl"), f"--kubeconfig={kubeconfig}", "get", "pods"], text=True
        )
        assert re.search(r"op +1/1 +Running", pods)
        assert "sleep" in {process.name() for process in family}
    finally:
        subprocess.run([stop], check=True, timeout=60)
    assert (still_running(family), list(temporary.glob("opregress-*"))) == ([], [])


def test_the_logs_of_a_kept_cluster_can_still_be_read(project, temporary):
    script = "print('one'); print('two'); wait_for('more'); print('three')"
    project.scenario("kept", apply(*scripted(script), pod("idle")), expect(log="two", of="deploy/op"), images=SCRIPTED)
    kubeconfig, stop = re.search(r"KUBECONFIG=(\S+)\n +stop it: +(\S+)", project.run("--keep-cluster").text).groups()
    kubectl = [Programs().path("kubectl"), f"--kubeconfig={kubeconfig}"]

    def says(*words):
        return subprocess.run([*kubectl, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    try:
        assert (says("logs", "deploy/op"), says("logs", "deploy/op", "--tail=1")) == ("one\ntwo\n", "two\n")
        assert "had no process" in says("logs", "idle")
        assert "use --scenario-pause" in says("logs", "deploy/op", "--since=1s")
        with subprocess.Popen([*kubectl, "logs", "-f", "deploy/op"], stdout=subprocess.PIPE, text=True) as following:
            lines = [following.stdout.readline()]
            says("create", "configmap", "more")
            lines += [following.stdout.readline() for _ in range(2)]
            following.kill()
        assert lines == ["one\n", "two\n", "three\n"]
    finally:
        subprocess.run([stop], check=True, timeout=60)
    assert not [p for p in psutil.process_iter(["cmdline"]) if str(temporary) in " ".join(p.info["cmdline"] or ())]
