"""Feature gates and APIs that a cluster lacks, and what a simulated node cannot do."""

import pytest
from builders import apply, deployment, expect, failure, pod, thing

from pytest_opregress.cluster.features import Features
from pytest_opregress.errors import HarnessError


def test_the_platforms_gates_and_the_scenarios_are_both_kept():
    features = Features((("B", False),), ("b/v1",))
    flags = features.server_flags({"feature-gates": "A=true", "other": "x"})
    assert flags == {"feature-gates": "A=true,B=false", "runtime-config": "b/v1=true", "other": "x"}


@pytest.mark.slow
def test_a_gate_or_an_api_that_the_version_lacks_is_an_error_at_its_line(project):
    clusters = {
        "gate": {"featureGates": {"NoSuchGate": True}},
        "locked": {"featureGates": {"SidecarContainers": False}},
        "group": {"apis": ["nothing.k8s.io/v1beta1"]},
        "removed": {"apis": ["batch/v1beta1"]},
    }
    for name, cluster in clusters.items():
        project.scenario(name, expect(object="namespace/default"), cluster=cluster)
    outcome = project.run()
    for name, cluster in clusters.items():
        ((key, (asked,)),) = cluster.items()
        result = outcome.results[name, "default"]
        assert result["verdict"] == "error"
        assert result["explanation"].startswith(f"scenarios/{name}/scenario.yaml:2: {key}: Kubernetes 1.34")
        assert asked.partition("/")[0] in result["explanation"]


@pytest.mark.parametrize(
    ("kind", "api_version", "hint"),
    [
        ("MutatingAdmissionPolicy", "admissionregistration.k8s.io/v1beta1", "if it is only switched off, add `apis: "),
        ("PodSecurityPolicy", "policy/v1beta1", "this version has no such kind"),
    ],
)
def test_an_api_that_may_be_switched_off_is_not_called_absent(operator_cluster, kind, api_version, hint):
    assert hint in failure(operator_cluster.apply, thing(kind, "a", api_version)).findings[0].hint


@pytest.mark.parametrize("words", [["exec", "a", "--", "true"], ["port-forward", "a", ":80"], ["attach", "a"]])
def test_what_a_simulated_node_cannot_do_is_an_error_that_names_kind(operator_cluster, words):
    operator_cluster.apply(pod("a"))
    operator_cluster.expect_pods("pod/a")
    with pytest.raises(HarnessError, match="use --cluster-backend kind"):
        operator_cluster.run(["kubectl", *words])


@pytest.mark.slow
def test_a_failed_command_keeps_its_whole_output_and_names_what_it_has_cleared_away(project):
    suite = "seq 5000; kubectl rollout status deploy/a --timeout=5s; kubectl delete deploy/a; exit 1"
    project.scenario("a", apply(deployment("a", nodeSelector={"disk": "ssd"})), {"run": ["sh", "-c", suite]})
    outcome = project.run("--scenario-evidence=evidence")
    assert "deployment/a: Unschedulable: each node lacks label disk=ssd" in outcome.text
    assert "\n1\n2\n" in next(project.path.glob("evidence/*/commands.txt")).read_text()
