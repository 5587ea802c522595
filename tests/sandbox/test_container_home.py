"""A container's program has a HOME of its own, and still finds the user's toolchains."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import pod, python
from project import eventually

from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kubelet.host_processes import HostProcesses, host_environment
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.scenario.images import ImageSpec

SHOW_HOME = "import os; print(os.environ['HOME'], open(os.path.expanduser('~/.kube/config')).read())"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home" / ".kube").mkdir(parents=True)
    (home / "config").write_text('{"current-context": "production"}')
    for name in [name for name in os.environ if name.startswith(("GO", "XDG_", "CARGO", "RUSTUP", "PYTHONUSER"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home.parent))
    return home.parent


@pytest.fixture
def output_of(tmp_path, home):
    (tmp_path / "ca.crt").touch()
    api, folder = SimpleNamespace(endpoint=Endpoint("https://127.0.0.1:1", tmp_path / "ca.crt")), RunFolder()

    def run(command, **container):
        obj = pod("a", namespace="mine", container=container)
        obj["metadata"]["uid"] = "1"
        images = ImagePlan({"example.test/app": ImageSpec(run=command)}, tmp_path, {})
        process = HostProcesses(api, folder, images).start(
            obj, obj["spec"]["containers"][0], SimpleNamespace(capacity={})
        )
        eventually(lambda: process.exit_code() is not None)
        process.kill()
        return process.output()

    yield run
    folder.remove()


def test_the_default_kubeconfig_is_the_pods_own(output_of, home):
    first, kubeconfig = output_of(python(SHOW_HOME)).split(maxsplit=1)
    assert json.loads(kubeconfig)["contexts"][0]["context"]["namespace"] == "mine"
    assert output_of(python(SHOW_HOME), name="other").split()[0] not in (first, str(home))


def test_a_manifest_cannot_lead_back_to_the_real_home(output_of, home):
    assert '"current-context": "opregress"' in output_of(python(SHOW_HOME), env=[{"name": "HOME", "value": str(home)}])


def test_python_finds_the_users_packages(output_of, home):
    assert Path(output_of([sys.executable, "-m", "site", "--user-base"]).strip()) == home / ".local"


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_go_finds_its_caches_and_obeys_its_settings_file(output_of, home):
    command = ["go", "env", "GOMODCACHE", "GOCACHE"]
    (settings := home / ".config/go/telemetry").mkdir(parents=True)
    (settings / "mode").write_text("off")
    assert output_of(command).split() == [str(home / "go/pkg/mod"), str(home / ".cache/go-build")]
    (home / ".config/go/env").write_text("GOPATH=/elsewhere\nGOCACHE=/cache\n")
    assert output_of(command).split() == ["/elsewhere/pkg/mod", "/cache"]


def test_the_users_own_settings_win(home, monkeypatch):
    monkeypatch.setenv("CARGO_HOME", "/opt/cargo")
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    env = host_environment()
    assert (env["CARGO_HOME"], env["RUSTUP_HOME"]) == ("/opt/cargo", str(home / ".rustup"))
    assert env["XDG_CACHE_HOME"] == str(home / ".cache")


def test_a_settings_file_is_named_only_if_it_is_there(home, monkeypatch):
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    assert "GIT_CONFIG_GLOBAL" not in host_environment()
    (home / ".gitconfig").touch()
    assert host_environment()["GIT_CONFIG_GLOBAL"] == str(home / ".gitconfig")
