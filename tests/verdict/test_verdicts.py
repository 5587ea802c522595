"""The verdicts can fail."""

import shutil

import pytest
import yaml
from builders import apply, deployment, expect, pod, python, thing
from project import REPOSITORY

STUCK = apply(deployment("web", nodeSelector={"zone": "nowhere"}))
LATE_OPERATOR = """
import os, time
from kubernetes import client, config
time.sleep(4)
config.load_kube_config(os.environ["ADMIN"])
client.CoreV1Api().create_namespaced_config_map("default", {"metadata": {"name": "late"}})
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_built_in_symptom_is_absent_from_the_fix_and_each_bug_fails_without_its_symptom(project):
    shutil.copytree(REPOSITORY / "scenarios", project.path / "scenarios")
    expected, causes = {}, {}
    for file in sorted(project.path.glob("scenarios/*/scenario.yaml")):
        scenario = yaml.safe_load(file.read_text())
        (fixed,) = [variant for variant in scenario["variants"].values() if "symptom" not in variant]
        buggy = {name: variant for name, variant in scenario["variants"].items() if "symptom" in variant}
        scenario["variants"] = {}
        for name, variant in buggy.items():
            scenario["variants"][f"{name}-on-fix"] = {"vars": fixed["vars"], "symptom": variant["symptom"]}
            scenario["variants"][f"{name}-bare"] = {"vars": variant.get("vars", {})}
            expected |= {
                (file.parent.name, f"{name}-on-fix"): "not reproduced",
                (file.parent.name, f"{name}-bare"): "regressed",
            }
            causes[file.parent.name, f"{name}-bare"] = variant["symptom"]["cause"]
            for step in scenario["steps"]:  # with no symptom to wait for, a running operator gets the whole timeout
                if step.get("name") == variant["symptom"].get("step", "-"):
                    step["timeout"] = 10
        file.write_text(yaml.safe_dump(scenario))
    outcome = project.run()
    outcome.assert_outcomes(failed=14)
    assert outcome.verdicts == expected
    assert {key: result["cause"] for key, result in outcome.results.items() if result["cause"]} == causes


@pytest.mark.slow
def test_a_symptom_must_match_in_every_part(project):
    symptoms = {
        "right": {"cause": "Unschedulable", "step": "web", "text": ["zone", "worker-1"], "event": "FailedScheduling"},
        "any": {"cause": "Unschedulable", "text": {"anyOf": ["taint on the moon", "zone=nowhere"]}},
        "cause": {"cause": "Missing"},
        "step": {"cause": "Unschedulable", "step": "later"},
        "text": {"cause": "Unschedulable", "text": ["zone", "other"]},
        "none-of": {"cause": "Unschedulable", "text": {"anyOf": ["other"]}},
        "file-name": {"cause": "Unschedulable", "text": "stuck"},
        "event": {"cause": "Unschedulable", "event": "Panic"},
        "log": {"cause": "Unschedulable", "log": "panic"},
    }
    steps = [STUCK, {"name": "web", **expect(pods="deploy/web")}, {"name": "later", **expect(pods="all")}]
    project.scenario("stuck", *steps, variants={name: {"symptom": symptom} for name, symptom in symptoms.items()})

    issue = {"a": {"knownIssue": "https://example.test/1"}}
    project.scenario("still-broken", STUCK, expect(pods="all"), variants=issue)
    project.scenario("quietly-fixed", apply(pod("a")), expect(pods="all"), variants=issue)

    crash = {"a": {"symptom": {"cause": "Crashed"}}}
    images = {"example.test/app": {"run": ["./not-built"]}}
    project.scenario("no-program", apply(pod("a")), expect(pods="all"), images=images, variants=crash)
    project.write("scenarios/no-shebang/program", "\0").chmod(0o755)
    images = {"example.test/app": {"run": ["./program"]}}
    project.scenario("no-shebang", apply(pod("a")), expect(pods="all"), images=images, variants=crash)

    admin = str(project.path / "admin")
    steps = [
        {"run": ["cp", "${KUBECONFIG}", admin]},
        apply(pod("op", container={"env": [{"name": "ADMIN", "value": admin}]})),
    ]
    images = {"example.test/app": {"run": python(LATE_OPERATOR)}}
    missing = {"a": {"symptom": {"cause": "Missing"}}}
    project.scenario("merely-slow", *steps, expect(object="cm/late"), images=images, variants=missing)

    project.write(
        "scenarios/conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef mark(request): open('ran', 'w')"
    )
    outcome = project.run()
    assert outcome.verdicts == {
        **{("stuck", name): "reproduced" if name in ("right", "any") else "not reproduced" for name in symptoms},
        ("still-broken", "a"): "skipped",
        ("quietly-fixed", "a"): "not reproduced",
        ("no-program", "a"): "error",
        ("no-shebang", "a"): "error",
        ("merely-slow", "a"): "not reproduced",
    }
    outcome.assert_outcomes(passed=2, failed=9, errors=2, xfailed=1)
    assert "a different failure: the cause should be Missing, but is Unschedulable" in outcome.text
    assert "rerun: pytest --scenario stuck --scenario-variant cause" in outcome.text
    assert "no executable './not-built'" in outcome.text
    assert (project.path / "ran").exists()


def test_admission_from_a_file_and_a_refused_one(project):
    project.write(
        "scenarios/from-file/plugin.yaml", {"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": "a=b"}}
    )
    steps = [apply(pod("a")), expect(object="pod/a", matches={"spec": {"nodeSelector": {"a": "b"}}})]
    project.scenario("from-file", *steps, cluster={"admission": {"PodNodeSelector": "plugin.yaml"}})
    project.scenario(
        "typo", apply(thing("ConfigMap", "a")), expect(object="cm/a"), cluster={"admission": {"NoSuch": None}}
    )
    outcome = project.run()
    assert outcome.verdicts == {("from-file", "default"): "verified", ("typo", "default"): "regressed"}
    assert 'plugin "NoSuch" is unknown' in outcome.results["typo", "default"]["explanation"]
