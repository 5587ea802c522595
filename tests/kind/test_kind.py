"""What only kind can show. These start their own clusters, one at a time."""

import re
import secrets
import signal
import subprocess

import pytest
from builders import apply, deployment, expect, pod
from project import REPOSITORY, eventually

from pytest_opregress.programs.cache import Programs

SINGLE = {"nodes": [{"name": "only", "role": "control-plane", "taints": []}]}
IDLE = {"example.test/app": {"build": str(REPOSITORY / "scenarios/stand-in/operand")}}


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).split()


def containers(prefix):
    return docker("ps", "--all", "--quiet", f"--filter=name={prefix}")


@pytest.fixture
def on_kind(project, backend_options):
    """The options for an inner run. Afterwards, checks that it left nothing and changed nothing."""
    name = f"inner-{secrets.token_hex(3)}"
    kubeconfig = project.write(".kube/config", "apiVersion: v1\nkind: Config\ncurrent-context: production\n")
    before = kubeconfig.read_text()
    yield [f"--cluster-name={name}", *backend_options]
    assert containers(name) == []
    assert (kubeconfig.read_text(), list(project.path.rglob(".pytest-kind"))) == (before, [])


def build_descheduler(tag, build):
    folder, argument = REPOSITORY / "scenarios", f"--build-arg=BUILD=descheduler-missing-asset/builds/{build}"
    docker("build", "--quiet", f"--tag={tag}", argument, f"--file={folder}/stand-in/Dockerfile", str(folder))


def test_another_image_turns_a_failing_verification_into_a_passing_one(project, on_kind):
    build_descheduler("example.test/descheduler:old", "buggy")
    build_descheduler("example.test/descheduler:latest", "fixed")
    manifests = str(REPOSITORY / "scenarios/descheduler-missing-asset/manifests")
    images = {
        "stand-in.test/descheduler-operator": {"use": "example.test/descheduler:old"},
        "stand-in.test/operand": IDLE["example.test/app"],
    }
    steps = [
        {"apply": manifests},
        expect(pods="deploy/descheduler-operator"),
        {**expect(pods="deploy/descheduler"), "timeout": 15},
    ]
    project.scenario("swap", *steps, images=images, cluster=SINGLE, namespace="openshift-kube-descheduler-operator")

    missing = {"a": {"symptom": {"cause": "CannotStart"}}}
    project.scenario(
        "unpullable",
        apply(pod("a", image="example.test/absent:1")),
        expect(pods="all"),
        cluster=SINGLE,
        variants=missing,
    )
    local = pod(
        "a", image="example.test/descheduler", container={"command": ["sleep", "600"], "imagePullPolicy": "Always"}
    )
    project.scenario("local", apply(local), expect(pods="all"), cluster=SINGLE)
    behind_our_back = ["kubectl", "run", "a", "--image=example.test/descheduler:old", "--command", "--", "sleep", "600"]
    project.scenario("unannounced", {"run": behind_our_back}, expect(pods="all"), cluster=SINGLE)
    bad = {**SINGLE, "admission": {"EventRateLimit": {"apiVersion": "v1", "kind": "Nothing"}}}
    project.scenario("admission", cluster=bad, variants={"a": {"symptom": {"cause": "ControlPlaneFailed"}}})

    old = project.run(*on_kind, "--scenario-evidence=evidence")
    assert {name: verdict for (name, _), verdict in old.verdicts.items()} == {
        "swap": "regressed",
        "unpullable": "error",
        "unannounced": "verified",
        "local": "verified",
        "admission": "reproduced",
    }
    assert old.text.count("creating the kind cluster") == 1
    assert "operandserviceaccount.yaml" in next(project.path.glob("evidence/swap-*/logs.txt")).read_text()

    swap = "--scenario-image=stand-in.test/descheduler-operator=example.test/descheduler"
    new = project.run(*on_kind, "--scenario=swap", swap, "--keep-cluster", "--kubeconfig=shared")
    kubeconfig, stop = re.search(r"export KUBECONFIG=(\S+)\n +stop it: +(\S+)", new.text).groups()
    try:
        assert new.verdicts == {("swap", "default"): "verified"}
        for file in (kubeconfig, "shared"):
            command = [Programs().path("kubectl"), f"--kubeconfig={file}", "get", "pods", "-A", "-l=app=descheduler"]
            assert "Running" in subprocess.check_output(command, text=True)
    finally:
        subprocess.run([stop], check=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.exhaustive
def test_an_interrupted_run_leaves_no_container(project, on_kind, number):
    project.scenario("a", apply(deployment("a")), expect(pods="all"), cluster=SINGLE, images=IDLE)
    run, name = project.start(*on_kind), on_kind[0].partition("=")[2]
    eventually(lambda: docker("ps", "--quiet", f"--filter=name={name}"))
    run.send_signal(number)
    assert run.wait(120) != 0
    assert eventually(lambda: not containers(name), seconds=0 if number == signal.SIGINT else 90)
