"""The baseline and SARIF, from the command line."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml
from audits import healthy, write_operator
from builders import deployment, thing

pytestmark = pytest.mark.slow

GATE = ("--audit-baseline=baseline.yaml", "-k", "windows or quota and compute")


def test_a_baseline_accepts_what_it_lists_and_nothing_else(project):
    audit, file = write_operator(project, deployment("a"), deployment("b")), project.path / "baseline.yaml"
    assert "make it with --audit-baseline-update" in project.run(audit, *GATE).text
    first = project.run(audit, *GATE, "--audit-baseline-update")
    assert (first.ret, len(yaml.safe_load(file.read_text())["accepted"])) == (0, 4)
    first.stdout.fnmatch_lines(["windows-node (newly accepted) *WrongNode: can land outside*"])
    file.write_text(file.read_text().replace("reason: ''", "reason: on purpose # See the design.", 1))

    write_operator(project, deployment("a"), deployment("b", **healthy()), deployment("c", **healthy(nodeSelector={})))
    second = project.run(audit, *GATE, "--audit-sarif=out.sarif", "--numprocesses=2")
    assert second.verdicts == {("windows-node", "default"): "regressed", ("compute-quota", "default"): "skipped"}
    second.stdout.fnmatch_lines(["*no longer occur*", "  compute-quota: deployment/b in operator, Rejected"])
    results = json.loads((project.path / "out.sarif").read_text())["runs"][0]["results"]
    assert [(result["level"], "deployment/c" in result["message"]["text"]) for result in results] == [("error", True)]
    line = results[0]["locations"][0]["physicalLocation"]["region"]["startLine"]
    assert (project.path / "operator.yaml").read_text().splitlines()[line - 1 :][:3] == [
        "kind: Deployment",
        "metadata:",
        "  name: c",
    ]

    third = project.run(audit, *GATE[:2], "windows", "--audit-baseline-update")
    third.stdout.fnmatch_lines(["windows-node (newly accepted) *deployment/c *", "*1 accepted by the baseline"])
    assert third.ret == 0
    entries = [(entry["shape"], entry["workload"][-1]) for entry in yaml.safe_load(file.read_text())["accepted"]]
    assert entries == [("compute-quota", "a"), ("compute-quota", "b"), ("windows-node", "a"), ("windows-node", "c")]
    assert "reason: on purpose # See the design." in file.read_text()


def test_a_baseline_that_is_not_updated_costs_no_report(project):
    audit = write_operator(project, deployment("a"))
    project.write("baseline.yaml", '{"accepted": [{"shape": "drain", "workload": "a", "cause": "Rejected"}]}')
    outcome = project.run(audit, *GATE[:2], "windows", "--audit-baseline-update", "--audit-sarif=out.sarif")
    assert (outcome.ret, "was not updated" in outcome.text) == (4, True)
    assert list(outcome.results) == [("windows-node", "default")]
    assert json.loads((project.path / "out.sarif").read_text())["runs"][0]["tool"]["driver"]["rules"]


@pytest.fixture
def sarif(project):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "[click](1) {0} <b>"}
    binding = thing("RoleBinding", "a", "rbac.authorization.k8s.io/v1", roleRef=role)
    write_operator(project, deployment("a"), binding, name="my base/all.yaml")
    project.write("my base/kustomization.yaml", {"resources": ["all.yaml"]})
    project.write("overlay/kustomization.yaml", {"resources": ["../my base"], "namePrefix": "x-"})
    project.run("--audit-operator=overlay", "--audit-sarif=out.sarif", "-k", "wiring or fargate")
    return (project.path / "out.sarif").read_text()


def test_sarif_points_into_the_base_keeps_text_as_text_and_fits_its_schema(sarif):
    (run,) = json.loads(sarif)["runs"]
    (result,) = run["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "my%20base/all.yaml"}
    assert r"there is no Role \[click\](1) {{0}} <b>" in result["message"]["text"]
    assert "<b>" not in sarif
    assert "fargate-node: not judged" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    if not (schema := os.environ.get("SARIF_SCHEMA")):
        pytest.skip("all but the schema was checked: name its file in SARIF_SCHEMA")
    jsonschema.validate(json.loads(sarif), json.loads(Path(schema).read_text()))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--audit-sample=operator.yaml"], "add --audit-images"),
        (["--audit-binary=operator.yaml"], "operator.yaml is not an executable file"),
        (["--audit-profile=openshift4"], "did you mean 'openshift-4'?"),
        (["--audit-baseline-update"], "add --audit-baseline=FILE"),
        (["--audit-images=images.yaml"], "images.yaml:2: unknown key 'filez'"),
        (["--audit-baseline=baseline.yaml"], "baseline.yaml:2: there is no shape 'drian': did you mean 'drain'?"),
        (["--audit-sarif=operator.yaml"], "would write over operator.yaml"),
        (["--scenario-var=namespace=A"], "lower-case"),
    ],
)
def test_a_mistake_is_a_usage_error(project, options, words):
    project.write("images.yaml", "controller:\n  filez: {}")
    project.write("baseline.yaml", "accepted:\n- {shape: drian, workload: a, cause: Rejected}")
    outcome = project.run(write_operator(project, deployment("a")), *options)
    assert (outcome.ret, words in outcome.text) == (4, True), outcome.text
