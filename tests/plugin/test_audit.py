import shutil

import yaml
from builders import apart_from_itself, budget, daemon_set, deployment, thing, widget
from project import FIXTURES

from pytest_opregress.audit.auditor import SHAPES

MASTER = {"key": "node-role.kubernetes.io/master", "operator": "Exists"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}
PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
CAREFUL = {
    "resources": {"limits": {"cpu": "10m", "memory": "10Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def healthy(**changes):
    """A pod spec that passes every shape, but for the changes."""
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    return {"nodeSelector": PLATFORM, "tolerations": tolerations, "container": CAREFUL} | changes


def findings(outcome):
    return {
        (name, f["workload"], f["cause"]) for (name, _), result in outcome.results.items() for f in result["findings"]
    }


def test_each_defect_is_named_once_under_its_own_shape(project):
    on_control_plane = {"nodeSelector": PLATFORM | {CONTROL_PLANE["key"]: ""}, "tolerations": [MASTER, CONTROL_PLANE]}
    objects = [
        deployment("healthy", **healthy(container=CAREFUL | {"envFrom": [{"secretRef": {"name": "login"}}]})),
        widget("sample"),
        deployment("nowhere", **healthy(nodeSelector={"zone": "nowhere"})),
        thing("PodDisruptionBudget", "old", "policy/v1beta1", spec={}),
        deployment("guarded", **healthy()),
        budget("guarded", minAvailable=1),
        deployment("solitary", **healthy(affinity=apart_from_itself("solitary"))),
        deployment("high", **healthy(**on_control_plane)),
        deployment("critical", **healthy(priorityClassName="system-cluster-critical")),
        daemon_set("dated", **healthy(tolerations=[MASTER])),
        deployment("careless"),
    ]
    project.write("operator/all.yaml", yaml.safe_dump_all(objects))
    outcome = project.run("--audit-operator=operator", "--scenario-var=namespace=mine", "--scenario-markdown=out.md")
    assert findings(outcome) == {
        ("plain-install", "deployment/nowhere", "Unschedulable"),
        ("removed-api", "poddisruptionbudget/old", "ApiNotServed"),
        ("drain", "deployment/guarded", "DrainBlocked"),
        ("single-node", "deployment/solitary", "Unschedulable"),
        ("default-node-selector", "deployment/high", "Unschedulable"),
        ("priority-class-quota", "deployment/critical", "Rejected"),
        ("control-plane-taint", "daemonset/dated", "NodeNotCovered"),
        ("windows-node", "deployment/careless", "WrongNode"),
        ("restricted-pod-security", "deployment/careless", "Rejected"),
        ("compute-quota", "deployment/careless", "Rejected"),
        ("tainted-workers", "deployment/careless", "Unschedulable"),
        ("tainted-workers", "daemonset/dated", "NodeNotCovered"),
        ("k3s-labels", "deployment/high", "Unschedulable"),
        ("arm64-node", "deployment/careless", "WrongNode"),
    }
    outcome.assert_outcomes(failed=7, xfailed=6)
    outcome.stdout.fnmatch_lines(
        ["shape *workload *finding *likely remedy", "default-node-selector *annotate namespace mine*"]
    )
    assert "stubbed secret/login" in outcome.text
    assert "stubbed customresourcedefinition/widgets.example.test" in outcome.text
    assert "| drain | deployment/guarded | DrainBlocked" in (project.path / "out.md").read_text()


def test_advice_fails_only_on_request_and_a_shape_can_be_copied_out(project):
    project.write("values.yaml", "nodeSelector: {kubernetes.io/arch: amd64}")
    shutil.copytree(FIXTURES / "chart", project.path / "chart")
    audit = ["--audit-operator=chart", "--scenario-var=values=values.yaml", "-k", "windows or arm64"]
    assert project.run(*audit).ret == 0
    strict = project.run(*audit, "--audit-strict")
    assert strict.verdicts == {("windows-node", "default"): "regressed", ("arm64-node", "default"): "verified"}

    (shape,) = SHAPES.glob("*windows-node*")
    project.write("scenarios/windows.scenario.yaml", shape.read_text().replace("path/to/your/operator", "../chart"))
    assert project.run("--scenario=windows-node").verdicts == {("windows-node", "default"): "regressed"}
