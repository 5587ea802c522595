"""--cluster-reuse and --cluster-stop."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
from project import eventually, still_running

from pytest_opregress.backends.embedded import reuse as parking
from pytest_opregress.kube.api import Api, Endpoint
from pytest_opregress.kube.resources import CONFIG_MAPS

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

TESTS = """
    import os, pathlib, time, pytest

    CRD = {
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "gadgets.a.test"},
        "spec": {
            "group": "a.test", "scope": "Namespaced", "names": {"kind": "Gadget", "plural": "gadgets"},
            "versions": [
                {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
            ],
        },
    }
    ROOT = {"name": "a", "image": "a", "securityContext": {"runAsUser": 0}}

    def note_server(cluster):
        with open("servers.txt", "a") as file:
            print(cluster.api_client.configuration.host, file=file)

    def test_litters(operator_cluster):
        note_server(operator_cluster)
        operator_cluster.expect_object("configmap/litter", absent=True)
        operator_cluster.expect_object("crd/gadgets.a.test", absent=True)
        operator_cluster.apply([CRD, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "litter"}}])

    @pytest.mark.operator_cluster(profile="openshift-4", namespace="own")
    def test_platform(operator_cluster):
        note_server(operator_cluster)
        template = {"metadata": {"labels": {"a": "a"}}, "spec": {"containers": [ROOT]}}
        spec = {"selector": {"matchLabels": {"a": "a"}}, "template": template}
        operator_cluster.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec})
        with pytest.raises(AssertionError, match="restricted-v2"):
            operator_cluster.expect_pods("deployment/a")

    def test_waits(operator_cluster):
        note_server(operator_cluster)
        pathlib.Path("waiting").touch()
        time.sleep(600)
"""


class Runs:
    """Runs with a temporary folder of their own, which is where planes are parked."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        project.write("test_a.py", TESTS)

    def run(self, test="test_litters"):
        """Returns the address of the server that the test had."""
        outcome = self.project.run("--cluster-reuse", f"test_a.py::{test}")
        outcome.assert_outcomes(passed=1)
        return self.servers()[-1]

    def servers(self):
        return (self.project.path / "servers.txt").read_text().split()

    def tickets(self):
        return sorted(self.folder.glob("*/parked.json"))

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if f"{self.folder}/" in " ".join(process.info["cmdline"] or ())
        ]

    def await_nothing_left(self):
        eventually(lambda: not still_running(self.processes()) and not list(self.folder.glob("opregress-*")))


@pytest.fixture
def runs(project, monkeypatch):
    folder = Path(tempfile.mkdtemp())
    monkeypatch.setenv("TMPDIR", str(folder))
    yield Runs(project, folder)
    shutil.rmtree(folder, ignore_errors=True)  # This ends whatever is parked there.


def test_the_next_run_gets_the_same_plane_clean_until_it_is_stopped(runs):
    assert runs.run() == runs.run()
    (ticket,) = runs.tickets()
    assert (ticket.parent.stat().st_mode & 0o777, ticket.stat().st_mode & 0o777) == (0o700, 0o600)
    runs.project.run("test_a.py::test_litters").assert_outcomes(passed=1)
    assert (runs.tickets(), len(set(runs.servers()))) == ([ticket], 2)
    assert "stopped 1 kept control plane" in runs.project.run("--cluster-stop").text
    assert (still_running(runs.processes()), list(runs.folder.glob("opregress-*"))) == ([], [])


def test_a_platform_is_in_force_again_and_an_idle_plane_ends_by_itself(runs):
    assert runs.run("test_platform") == runs.run("test_platform")
    (ticket,) = runs.tickets()
    assert ticket.stat().st_mtime - ticket.stat().st_ctime == pytest.approx(15 * 60, abs=30)
    os.utime(ticket)
    runs.await_nothing_left()


@pytest.mark.exhaustive
def test_a_plane_serves_one_run_at_a_time_and_ends_with_one_that_is_killed(runs):
    first = runs.run()
    busy = runs.project.start("--cluster-reuse", "test_a.py::test_waits")
    eventually((runs.project.path / "waiting").exists)
    assert runs.servers() == [first, first]
    theirs = runs.processes()
    assert runs.run() != first
    assert "stopped 1 kept" in runs.project.run("--cluster-stop").text
    assert still_running(theirs) == theirs
    busy.kill()
    runs.await_nothing_left()


def write_to_it(ticket):
    found = json.loads(ticket.read_text())
    api = Api(Endpoint(found["url"], ticket.parent / "ca.crt", found["token"]))
    api.create(CONFIG_MAPS, {"metadata": {"name": "litter", "namespace": "default"}})
    api.close()


def scheduler_of(ticket):
    return psutil.Process(json.loads(ticket.read_text())["processes"]["kube-scheduler"]["pid"]).children()[0]


@pytest.mark.exhaustive
def test_a_plane_that_was_harmed_while_parked_is_replaced(runs):
    runs.run()
    for harm in (write_to_it, lambda t: scheduler_of(t).kill(), lambda t: scheduler_of(t).suspend()):
        (ticket,), before = runs.tickets(), runs.processes()
        harm(ticket)
        runs.run()
        assert (ticket.parent.exists(), still_running(before)) == (False, [])


@pytest.mark.parametrize(("mode", "is_seen"), [(0o700, True), (0o755, False)])
def test_a_folder_that_others_can_reach_is_never_taken(tmp_path, monkeypatch, mode, is_seen):
    monkeypatch.setattr(parking, "parent_of_run_folders", lambda: tmp_path)
    (folder := tmp_path / "opregress-a").mkdir(mode)
    (folder / "opregress.lock").touch()
    keys = {"url": "", "token": "", "processes": {}, "inventory": {}, "removed_uids": [], "has_lost_kinds": False}
    (folder / "parked.json").write_text(json.dumps({"fingerprint": "a", **keys}))
    assert parking.claim_parked("another") is None
    assert is_seen or parking.claim_parked("a") is None
    assert parking.stop_parked() == is_seen


@pytest.mark.parametrize("option", ["--keep-cluster", "--cluster-backend=kind"])
def test_what_cannot_be_reused_is_a_usage_error(project, option):
    outcome = project.run("--cluster-reuse", "--scenario=*", option)
    assert (outcome.ret, "--cluster-reuse" in outcome.text) == (pytest.ExitCode.USAGE_ERROR, True)
