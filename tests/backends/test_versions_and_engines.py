"""What follows from a version, and how kind's engine is driven."""

import json
import platform
from types import SimpleNamespace

import pytest

from pytest_opregress import HarnessError
from pytest_opregress.backends.kind import layout
from pytest_opregress.backends.kind.engine import PROVIDER, Engine, choose_program
from pytest_opregress.backends.kind.provisioner import GuardedKindCluster, NodeImages
from pytest_opregress.cluster.features import Features
from pytest_opregress.platforms.openshift.node_selector import policy_flags
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.packages import Package, kind_release, official_image, version_in_tag
from pytest_opregress.programs.versions import DEFAULT, TESTED_PATCHES, Version
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.scenario.fields import VersionRange

DOCKER = {"Architecture": "aarch64", "ServerVersion": "29.1.0"}
CONTAINERD = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}


@pytest.mark.parametrize(
    ("text", "minor"),
    [("!=1.34", 33), (">=1.26,<1.29", 28), (">1.34", 35), (">=1.36,<1.40", 36), (">1.35,!=1.36", 37), ("1.120", 120)],
)
def test_a_range_chooses_a_later_version_only_when_it_must(text, minor):
    assert VersionRange.parse(text).choose(DEFAULT) == Version(minor)


def test_a_range_has_no_upper_limit_but_its_own():
    ranges = [ClusterSpec().versions, ClusterSpec(podSecurity="baseline").versions, VersionRange.parse("<1.99")]
    assert [item.allows(Version(99)) for item in ranges] == [True, True, False]


@pytest.mark.parametrize(
    ("version", "image", "kind"),
    [
        ("1.20", "v1.20.15", "0.31.0"),
        ("1.34", "v1.34.3", "0.31.0"),
        ("1.34.11", "v1.34.11", "0.33.0"),
        ("1.36", "v1.36.4", "0.33.0"),
        ("1.50", "v1.50.0", "0.33.0"),
    ],
)
def test_each_version_has_an_image_and_a_kind_that_can_run_it(version, image, kind):
    assert official_image(Version.parse(version)) == f"kindest/node:{image}"
    assert kind_release(Version.parse(version)) == kind_release(version_in_tag(f"a:5000/b:{image}@sha256:1")) == kind


def test_the_tested_versions_come_from_conda_forge(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    programs = ("kube-apiserver", "kubectl", "etcd", "helm", "kind")
    assert {Package.holding(name, Version(minor)).official for name in programs for minor in TESTED_PATCHES} == {None}


def test_a_feature_gate_is_set_only_while_it_is_needed():
    assert [minor for minor in range(20, 60) if policy_flags(Version(minor))] == [34, 35]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a script on an otherwise empty PATH. It answers by the pattern of its arguments, and records them."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(PROVIDER, raising=False)

    def write(name, answers):
        cases = "".join(f"{pattern.replace(' ', '?')}) {action};;\n" for pattern, action in answers.items())
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\ncase "$*" in\n{cases}esac\n')
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return write


def says(answer):
    return f"echo '{answer if isinstance(answer, str) else json.dumps(answer)}'"


@pytest.mark.parametrize(
    ("docker", "variable", "chosen"),
    [
        ("Docker version 29", "", "docker"),
        ("podman version 5", "", "podman"),
        ("Docker version 29", "podman", "podman"),
    ],
)
def test_the_engine_is_chosen_as_kind_does(install, monkeypatch, docker, variable, chosen):
    install("docker", {"-v": says(docker)})
    install("podman", {"-v": says("podman version 5")})
    monkeypatch.setenv(PROVIDER, variable)
    assert choose_program() == chosen
    monkeypatch.setenv(PROVIDER, "finch")
    with pytest.raises(HarnessError, match="set it to docker or podman"):
        choose_program()


@pytest.mark.parametrize(
    ("info", "option"),
    [
        (DOCKER | CONTAINERD, "--platform=linux/arm64/v8 "),
        (DOCKER, ""),
        (DOCKER | CONTAINERD | {"ServerVersion": "27.5.1"}, ""),
    ],
)
def test_one_platform_is_saved_from_containerds_store(install, tmp_path, info, option):
    details = [{"Os": "linux", "Architecture": "arm64", "Variant": "v8"}]
    install("docker", {"info*": says(info), "image inspect*": says(details)})
    Engine(print, None).save("nginx:1", "a.tar")
    assert (tmp_path / "calls").read_text().endswith(f"image save {option}--output=a.tar docker.io/library/nginx:1\n")


def test_an_image_that_podman_keeps_under_localhost_gets_a_name_that_a_node_knows(install):
    answers = {"-v": says("podman version 5"), "info*": says({"host": {"arch": "arm64"}})}
    install("podman", answers | {"images*": says("localhost/app"), "*docker.io*": "exit 125", "image*": says("abc")})
    engine, loaded = Engine(print, None), []
    images = NodeImages(engine, SimpleNamespace(load=loaded.append))
    assert (engine.arch, "app" in engine.repositories(), images.load_as_named("app:1")) == ("arm64", True, False)
    assert [images.load("app:1")] == loaded == ["opregress.test/app:abc"]


def test_a_cluster_without_hooks_mounts_nothing_of_this_machine():
    nodes = json.loads(layout.kind_config(["master", "worker"], {}, Features(), socket_folder=None))["nodes"]
    assert [node.get("extraMounts", []) for node in nodes] == [[], []]


@pytest.mark.parametrize("status", [0, 1])
def test_a_failed_deletion_is_told_with_its_remedy(install, status):
    install("docker", {"info*": says(DOCKER)})
    kind = install("kind", {"delete*": f"echo device is busy >&2; exit {status}"})
    said, folder = [], RunFolder()
    cluster = GuardedKindCluster("one", folder, "image", kind, kind, None, Engine(said.append, None))
    cluster.create(folder.path / "config", {})
    cluster.delete()
    folder.remove()
    assert said == [f"could not delete the kind cluster one (device is busy). Run: {cluster.removal}"] * status
    assert f"{PROVIDER}=docker {kind} delete cluster --name=one" in cluster.removal
