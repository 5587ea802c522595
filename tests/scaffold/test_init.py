"""--scenario-init, and then pytest, in a kubebuilder project, a chart and a bundle."""

import json
import shutil

import pytest
from builders import deployment, thing, widget, widget_crd
from bundles import csv, operator
from charts import chart, write_objects
from project import FIXTURES

pytestmark = pytest.mark.slow
RBAC = "rbac.authorization.k8s.io"
RULES = [
    {"apiGroups": ["example.test"], "resources": ["widgets"], "verbs": ["list", "watch"]},
    {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create"]},
]
DOCKERFILE = 'FROM python\nCOPY bin/op /usr/bin/\nUSER 1000\nENTRYPOINT ["/usr/bin/op"]\nCMD ["work"]\n'


def write_kubebuilder_project(project):
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "op"},
        "subjects": [{"kind": "ServiceAccount", "name": "op", "namespace": "widgets"}],
    }
    write_objects(
        project.path / "config/default/all.yaml",
        widget_crd(),
        thing("ServiceAccount", "op"),
        thing("ClusterRole", "op", f"{RBAC}/v1", rules=RULES),
        thing("ClusterRoleBinding", "op", f"{RBAC}/v1", **binding),
        deployment("op", serviceAccountName="op"),
    )
    project.write("config/default/kustomization.yaml", {"namespace": "widgets", "resources": ["all.yaml"]})
    write_objects(project.path / "config/samples/widget.yaml", widget("first", spec={"size": 1}))
    project.write("Dockerfile", DOCKERFILE)


def build(project):
    (project.path / "bin").mkdir()
    shutil.copy(FIXTURES / "widget_operator.py", project.path / "bin/op")


def init(project, *arguments):
    outcome = project.run("--scenario-init", *arguments)
    assert outcome.ret == 0, outcome.text
    return outcome.text


@pytest.mark.usefixtures("sandbox")
def test_a_kubebuilder_project_passes_and_fails_once_its_operator_ignores_the_sample(project):
    write_kubebuilder_project(project)
    assert "next:\n  # build bin/op, for Linux\n  pytest\n" in init(project)
    build(project)
    for file in (project.path / "scenarios").iterdir():
        text = (
            file.read_text()
            .replace("/op, work]", "/op, idle]")
            .replace("Succeeded]\n", "Succeeded]\n    timeout: 3s\n")
        )
        project.write(f"idle/{file.name.replace('smoke', 'idle')}", text)
    outcome = project.run()
    assert outcome.verdicts == {("smoke", "default"): "verified", ("idle", "default"): "regressed"}, outcome.text
    assert "Missing: widget.example.test/first" in outcome.results["idle", "default"]["explanation"]


@pytest.mark.usefixtures("sandbox")
def test_a_bundle_runs_its_examples(project):
    rights = [{"serviceAccountName": "op", "rules": RULES}]
    examples = {"alm-examples": json.dumps([widget("first", spec={"price": "${5}", "password": "hunter2-or-3"})])}
    version = csv(annotations=examples, install={"deployments": [operator()], "clusterPermissions": rights})
    write_objects(project.path / "bundle/manifests/all.yaml", version, widget_crd())
    project.write("Dockerfile", DOCKERFILE)
    build(project)
    assert "left for you" not in init(project)
    assert "hunter2" not in (project.path / "scenarios/smoke.scenario.yaml").read_text()
    (result,) = project.run().results.values()
    assert result["verdict"] == "verified", result["explanation"]
    assert any("pods widget.example.test/first" in step["title"] for step in result["steps"])


def test_a_chart_says_that_its_operator_does_not_run_and_nothing_is_overwritten(project):
    needy = deployment("op", container={"envFrom": [{"secretRef": {"name": "licence"}}]})
    chart(project.path / "deploy/chart", needy, thing("ServiceMonitor", "op", "monitoring.coreos.com/v1"))
    project.write("pytest.ini", "[pytest]\ntestpaths = deploy")
    text = init(project)
    assert "The operator's code does not run" in text
    assert "next:\n  pytest scenarios\n" in text
    (result,) = project.run("scenarios").results.values()
    assert (result["verdict"], result["title"]) == ("verified", "The operator installs; its code is not run")

    (project.path / "scenarios/smoke.scenario.yaml").unlink()
    own = project.write("scenarios/common.yaml", "# mine")
    assert "scenarios/common.yaml is there already" in project.run("--scenario-init").text
    assert (list(own.parent.glob("*.yaml")), own.read_text()) == ([own], "# mine")
