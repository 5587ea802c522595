"""The audits in ../shared/cases, whose right results are given there in words. .ci/run runs this if they are there."""

import shutil

import pytest
from project import REPOSITORY

CASES = REPOSITORY.parent / "shared/cases"


def audit(project, path, shapes):
    outcome = project.run(f"--audit-operator={path}", "-k", shapes)
    assert outcome.results, outcome.text
    return list(outcome.results.values())


def findings_of(results):
    return sorted((found for result in results for found in result["findings"]), key=lambda found: found["workload"])


def test_each_broken_wire_is_found(project):
    found = findings_of(audit(project, CASES / "audit/broken-wiring.yaml", "plain-install or wiring"))
    words = ["no-such-role", "helth", "op-tsl", "non-root", "fails closed", "app=typo"]
    assert len(found) == len(words)
    assert [word for word, finding in zip(words, found, strict=True) if word not in finding["summary"]] == []
    assert "elsewhere/op" in found[0]["summary"]


def test_the_account_chooses_the_namespace(project):
    (result,) = audit(project, CASES / "audit/namespace-of-the-account.yaml", "plain-install")
    assert (result["verdict"], result["audited"].split()[-1]) == ("verified", "default")


def test_a_drain_reports_both_budgets(project):
    found = findings_of(audit(project, CASES / "audit/two-budgets.yaml", "drain"))
    assert [(item["cause"], item["workload"]) for item in found] == [
        ("DrainBlocked", "deployment/new"),
        ("DrainBlocked", "deployment/old"),
    ]


def test_two_replicas_need_two_nodes(project):
    (found,) = findings_of(audit(project, CASES / "audit/two-replicas-one-node.yaml", "single-node"))
    assert "2 replicas need 2 nodes" in found["summary"]
    assert found["hint"] == "make the pod anti-affinity preferred, or run fewer replicas"


@pytest.mark.parametrize(("forgetful", "workloads"), [("true", ["job/cleanup"]), ("false", [])])
def test_a_hook_must_follow_the_charts_placement(project, forgetful, workloads):
    chart = shutil.copytree(CASES / "behaviour/chart", project.path / "chart", copy_function=shutil.copyfile)
    values = chart / "values.yaml"
    values.write_text(values.read_text().replace("forgetful: true", f"forgetful: {forgetful}"))
    (result,) = audit(project, chart, "chart-placement")
    assert [found["workload"] for found in result["findings"]] == workloads
    assert workloads or result["verdict"] == "verified"
