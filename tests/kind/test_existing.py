"""The existing backend, on a kind cluster that others use. It has the shape of the parity tests, and shares theirs."""

import signal

import pytest
from builders import apply, deployment, expect, thing
from neighbours import SomeonesCluster
from parity import BUILD, SHAPE
from project import REPOSITORY, cluster_of, eventually

SCENARIOS = REPOSITORY / "scenarios"
OPERATOR, OPERAND = "stand-in.test/compliance-operator", "stand-in.test/operand"
OPERATOR_BUILD = {
    "context": SCENARIOS,
    "dockerfile": SCENARIOS / "stand-in/Dockerfile",
    "args": {"BUILD": "compliance-default-selector/program"},
}
WORKER = "node-role.kubernetes.io/worker"

pytestmark = pytest.mark.operator_cluster(**SHAPE, images={OPERAND: {"build": BUILD}})


def loaded(operator_cluster, image):
    return cluster_of(operator_cluster).request.images.substitutes[image]


@pytest.mark.parametrize("login", ["with_exec_plugin", "with_namespace_rights"])
def test_no_run_leaves_a_trace_however_it_ends(operator_cluster, project, login):
    image = loaded(operator_cluster, OPERAND)
    cluster = SomeonesCluster(operator_cluster, project, image)
    options = getattr(cluster, login)()
    ours = [deployment("ours", image=image, terminationGracePeriodSeconds=0), thing("Secret", "ours")]
    if login == "with_exec_plugin":
        ours += [thing("ConfigMap", "ours", namespace="ours"), thing("Namespace", "ours")]
        ours += [thing("ClusterRole", "ours", "rbac.authorization.k8s.io/v1")]
    steps = [
        apply(*ours),
        {"patch": {"object": "configmap/theirs", "merge": {"data": {"a": None, "b": "ours", "c": "ours"}}}},
        expect(pods="all", count=1),
    ]
    project.scenario("passing", *steps, namespace="team")
    project.scenario("failing", *steps, {"run": ["false"]}, namespace="team")
    project.scenario("endless", *steps, {"run": ["sh", "-c", "touch reached; exec sleep 600"]}, namespace="team")
    before = cluster.inventory()

    def stop_with(number):
        reached = project.path / "scenarios/endless/reached"
        run = project.start(*options, "--scenario=endless")
        eventually(lambda: reached.exists() or run.poll() is not None)
        reached.unlink()
        run.send_signal(number)
        assert run.wait(120) != 0

    stop_with(signal.SIGINT)
    assert cluster.inventory() == before

    stop_with(signal.SIGKILL)
    assert cluster.inventory() != before
    outcome = project.run(*options, "--scenario=passing", "--scenario=failing")
    assert outcome.verdicts == {("passing", "default"): "verified", ("failing", "default"): "regressed"}
    assert cluster.inventory() == before


@pytest.mark.operator_cluster(images={OPERAND: {"build": BUILD}, OPERATOR: {"build": OPERATOR_BUILD}})
def test_the_founding_scenario_needs_a_cluster_of_its_shape(operator_cluster, project):
    name, variants = (
        "compliance-default-selector",
        {"buggy": "reproduced", "scans-blocked": "reproduced", "workaround": "verified"},
    )
    options = [
        "--cluster-backend=existing",
        f"--cluster-kubeconfig={operator_cluster.kubeconfig}",
        f"--scenario={name}",
    ]
    options += [f"--scenario-image={image}={loaded(operator_cluster, image)}" for image in (OPERATOR, OPERAND)]
    shaped = project.run(*options, *(f"--scenario-variant={variant}" for variant in variants))
    assert shaped.verdicts == {(name, variant): verdict for variant, verdict in variants.items()}

    operator_cluster.nodes("master", taints=[])
    operator_cluster.nodes("worker", labels={WORKER: None})
    exempt = {"annotations": {"openshift.io/node-selector": ""}}
    operator_cluster.apply(thing("Namespace", "openshift-compliance", metadata=exempt))
    (result,) = project.run(*options).results.values()
    assert result["verdict"] == "skipped"
    assert f"a new pod gets the node selector (none), not {WORKER}=" in result["explanation"]
    assert f"kubectl label node worker-1 {WORKER}= --overwrite" in result["explanation"]
    assert "kubectl taint node master-0 node-role.kubernetes.io/master:NoSchedule" in result["explanation"]
