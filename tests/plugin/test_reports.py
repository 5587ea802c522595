"""Every report tells the same story, and none leaks a Secret or lets markup through."""

import base64
import json
import re
from xml.etree import ElementTree

import pytest
from builders import apply, deployment, expect, pod, python, thing
from project import REPOSITORY

OUTPUTS = ["--junitxml=out/junit.xml", "--alluredir=out/allure", "--scenario-markdown=out/summary.md"]
OUTPUTS += ["--scenario-evidence=out/evidence"]
STUCK = apply(deployment("web", nodeSelector={"zone": "nowhere"}))
SECRET = "correct-horse-battery"
MARKUP = "<script>alert(1)</script> <img src=x onerror=alert(2)> [x](javascript:alert(3)) | {title} \x1b[2J"
LEAKY_OPERATOR = f"""
import json, os, sys
print("error: password", os.environ["PASSWORD"], {MARKUP!r})
print("token", json.load(open(os.environ["KUBECONFIG"]))["users"][0]["user"]["token"])
sys.exit(1)
"""


def allure_results(project):
    return [json.loads(file.read_text()) for file in project.path.glob("out/allure/*-result.json")]


def label(result, name):
    return [item["value"] for item in result["labels"] if item["name"] == name]


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["alone", "xdist"])
def test_terminal_junit_json_and_allure_agree(project, workers):
    symptom = {"default": {"symptom": {"cause": "Unschedulable"}}}
    project.scenario("verified", apply(pod("a")), expect(pods="all"))
    project.scenario(
        "reproduced", STUCK, expect(pods="all"), variants=symptom, bug="https://example.test/1", tags=["t"], title="T"
    )
    project.scenario("regressed", STUCK, expect(pods="all"), expect(object="cm/a"))
    project.scenario("error", {"run": ["no-such-program"]})
    project.scenario("skipped", expect(pods="all"), cluster={"kubernetes": "1.21"})
    outcome = project.run("--cluster-version=1.34", *OUTPUTS, *workers)

    outcome.assert_outcomes(passed=2, failed=1, errors=1, skipped=1)
    markdown = (project.path / "out/summary.md").read_text()
    cases = {
        case.get("name").partition("[")[0]: case
        for case in ElementTree.parse(project.path / "out/junit.xml").iter("testcase")
    }
    allure = {label(result, "suite")[0]: result for result in allure_results(project)}
    assert len(cases) == len(allure) == len(outcome.results) == 5
    for name, in_junit, in_allure in [
        *[("verified", [], "passed"), ("reproduced", [], "passed"), ("regressed", ["failure"], "failed")],
        *[("error", ["error"], "broken"), ("skipped", ["skipped"], "skipped")],
    ]:
        outcome.stdout.re_match_lines([rf"{name} +default +{name}"])
        assert f"| {name} | default | {name}" in markdown
        assert outcome.verdicts[name, "default"] == name
        assert [child.tag for child in cases[name] if child.tag != "properties"] == in_junit
        assert cases[name].find(".//property[@name='opregress.verdict']").get("value") == name
        assert (allure[name]["status"], name in label(allure[name], "tag")) == (in_allure, True)

    assert cases["regressed"].find("failure").get("message").startswith("Unschedulable: pod web-")
    reproduced = allure["reproduced"]
    assert (reproduced["name"], reproduced["links"][0]["url"]) == ("default: T", "https://example.test/1")
    assert {item["name"] for item in reproduced["parameters"]} == {"variant", "version", "backend"}
    assert [step["status"] for step in allure["regressed"]["steps"]] == ["passed", "failed", "skipped"]
    evidence = {"explanation.txt", "nodes.txt", "events.txt", "objects.yaml", "rerun.txt"}
    assert {item["name"] for item in reproduced["attachments"]} == evidence
    assert {file.name for file in project.path.glob("out/evidence/regressed-*/*")} == evidence
    assert not list(project.path.glob("out/evidence/verified-*"))
    assert "opregress.kubernetes=1.34" in (project.path / "out/allure/environment.properties").read_text()
    categories = json.loads((project.path / "out/allure/categories.json").read_text())
    for name, category in [("regressed", "Regressed: Unschedulable"), ("error", "Harness errors")]:
        message = allure[name]["statusDetails"]["message"]
        assert [item["name"] for item in categories if re.fullmatch(item["messageRegex"], message)] == [category]

    stored = json.loads((REPOSITORY / "tests/stored/report-1.json").read_text())["results"][0]
    assert_has_shape_of(stored, outcome.results["reproduced", "default"])


def assert_has_shape_of(stored, actual):
    """Readers of a stored report rely on its keys and their types."""
    assert stored is None or isinstance(actual, type(stored))
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_has_shape_of(value, actual[key])
    elif isinstance(stored, list) and stored and actual:
        assert_has_shape_of(stored[0], actual[0])


def test_versions_have_separate_histories_in_allure(project):
    project.scenario("old", expect(pods="all"), cluster={"kubernetes": "1.21"})
    project.write(
        "test_old.py",
        "import pytest\n@pytest.mark.operator_cluster(kubernetes='1.21')\ndef test_a(operator_cluster): pass",
    )
    for backend in ("embedded", "kind"):
        project.run("--cluster-version=1.33", "--cluster-version=1.34", f"--cluster-backend={backend}", *OUTPUTS)
    assert len({result["historyId"] for result in allure_results(project)}) == 8


def test_no_leak_and_no_live_markup(project):
    secret = thing("Secret", "login", stringData={"password": SECRET})
    env = [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]
    about = {"title": MARKUP, "description": MARKUP, "bug": "javascript:alert(4)", "tags": [MARKUP]}
    images = {"example.test/app": {"run": python(LEAKY_OPERATOR)}}
    check = {"name": MARKUP, **expect(pods="all")}
    project.scenario("echoed", apply(secret, pod("op", container={"env": env})), check, images=images, **about)
    project.scenario(
        "compared", apply(secret), expect(object="secret/login", matches={"data": {"password": "b3RoZXI="}})
    )
    project.scenario("refused", apply(secret | {"type": "kubernetes.io/tls"}), expect(pods="all"))
    create = ["kubectl", "create", "secret", "generic", "s", f"--from-literal=password={SECRET}"]
    project.scenario(
        "typed", {"run": create}, {"run": ["sh", "-c", "kubectl get secret s -o yaml; cat $KUBECONFIG; false"]}
    )
    test = f"""
        def test_python(operator_cluster):
            operator_cluster.apply({secret!r})
            print(value := operator_cluster.kubectl("get", "secret/login", "-o=jsonpath={{.data.password}}"))
            assert value == "{SECRET}"
    """
    project.write("test_python.py", test)
    outcome = project.run("-vv", *OUTPUTS)
    outcome.assert_outcomes(failed=5)

    files = [project.path / "report.json", *(file for file in project.path.glob("out/**/*") if file.is_file())]
    outputs = {"terminal": outcome.text} | {file: file.read_text() for file in files}
    forbidden = [SECRET, base64.b64encode(SECRET.encode()).decode(), "eyJhbG", "\x1b"]
    assert [(name, text) for name, content in outputs.items() for text in forbidden if text in content] == []
    assert "error: password [hidden]" in next(project.path.glob("out/evidence/echoed-*/logs.txt")).read_text()
    assert '"token": "[hidden]"' in outcome.text

    markdown = (project.path / "out/summary.md").read_text()
    assert r"&lt;script&gt;alert(1)&lt;/script&gt; &lt;img src=x onerror=alert(2)&gt; \[x\](javascript" in markdown
    (echoed,) = [result for result in allure_results(project) if label(result, "suite") == ["echoed"]]
    assert "links" not in echoed
    for text in (markdown, echoed["descriptionHtml"], outputs[files[0]], outputs[project.path / "out/junit.xml"]):
        assert "<script" not in text
        assert "<img" not in text
