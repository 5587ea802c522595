"""Every report tells the same story, and none leaks a Secret or lets markup through."""

import base64
import json
import re
from xml.etree import ElementTree

import pytest
from builders import apply, deployment, expect, pod, python, thing
from project import REPOSITORY

pytestmark = pytest.mark.slow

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
    evidence = {
        "explanation.txt",
        "nodes.txt",
        "events.txt",
        "objects.yaml",
        "rerun.txt",
        "timeline.txt",
        "timeline.html",
    }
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

    outputs = everything_written(project, outcome)
    forbidden = [SECRET, base64.b64encode(SECRET.encode()).decode(), "eyJhbG", "\x1b"]
    assert [(name, text) for name, content in outputs.items() for text in forbidden if text in content] == []
    assert "error: password [hidden]" in next(project.path.glob("out/evidence/echoed-*/logs.txt")).read_text()
    assert '"token": "[hidden]"' in outcome.text

    markdown = (project.path / "out/summary.md").read_text()
    assert r"&lt;script&gt;alert(1)&lt;/script&gt; &lt;img src=x onerror=alert(2)&gt; \[x\](javascript" in markdown
    (echoed,) = [result for result in allure_results(project) if label(result, "suite") == ["echoed"]]
    assert "links" not in echoed
    for text in (markdown, echoed["descriptionHtml"], outputs["report.json"], outputs["out/junit.xml"]):
        assert "<script" not in text
        assert "<img" not in text


def everything_written(project, outcome):
    files = [project.path / "report.json", *(file for file in project.path.glob("out/**/*") if file.is_file())]
    return {"terminal": outcome.text} | {str(file.relative_to(project.path)): file.read_text() for file in files}


@pytest.mark.parametrize("options", [[], ["-n1", "-vv"]], ids=["alone", "xdist"])
def test_no_leak_through_pytests_own_text_and_the_rerun_line_survives(project, monkeypatch, options):
    monkeypatch.setenv("PHRASE", phrase := " ".join(f"zq{number}xk's" for number in range(60)))
    monkeypatch.delenv("CI", raising=False)  # With it, pytest shortens less.
    test = """
        import os, warnings, pytest

        @pytest.fixture
        def value(operator_cluster):
            data = {"stringData": {"a": os.environ["PHRASE"]}}
            operator_cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, **data})
            return os.environ["PHRASE"]

        def test_short(value): assert value == "other"
        def test_diff(value, pytestconfig):
            other = "" if pytestconfig.get_verbosity() else value[:300] + "!" + value[301:]
            assert value == other
        def test_xfail(value): pytest.xfail(value)
        def test_skip(value): pytest.skip(value)
        @pytest.mark.xfail
        def test_marked(value): raise ValueError(value)
        def test_warning(value, record_property):
            record_property("a", value)
            warnings.warn(f"careful: {value}")
    """
    project.write("test_python.py", test)
    secret = apply(thing("Secret", "s", stringData={"user": "postgres", "password": "${password}"}))
    names = {"password": "none", "folder": "."}
    project.scenario("postgres", secret, {"run": ["false", "${folder}", "${password}"]}, vars=names)
    project.scenario("early", {"run": ["false"]}, secret, vars={"password": "none"})
    variables = [f"--scenario-var=password={phrase}", "--scenario-var=folder=scenarios/postgres"]
    outcome = project.run("-rA", "--showlocals", "--xfail-tb", *variables, *OUTPUTS, *options)

    outcome.assert_outcomes(failed=4, passed=1, xfailed=2, skipped=1)
    leaks = {name: re.findall(r".{,40}zq\d+xk", text) for name, text in everything_written(project, outcome).items()}
    assert {name: found[:3] for name, found in leaks.items() if found} == {}
    assert "UserWarning: careful: [hidden]" in outcome.text
    rerun = "pytest --scenario postgres --scenario-variant default '--scenario-var=password=[hidden]' " + variables[1]
    assert outcome.results["postgres", "default"]["rerun"] == rerun
    assert f"rerun: {rerun}" in outcome.text


def test_every_report_tells_of_an_earlier_try_and_of_what_was_not_exercised(project):
    service = {"service": {"name": "a", "namespace": "default"}, "group": "example.test", "version": "v1"}
    unanswered = [
        thing("APIService", "v1.example.test", "apiregistration.k8s.io/v1", spec=service),
        thing("Service", "a", spec={"selector": {"app": "a"}, "ports": [{"port": 443}]}),
        deployment("a", replicas=0),
    ]
    project.scenario("flaky", apply(*unanswered), {"run": ["sh", "-c", "test -e tried || { touch tried; false; }"]})
    test = f"""
        import pathlib
        def test_flaky(operator_cluster):
            operator_cluster.apply({unanswered!r})
            if not pathlib.Path("tried").exists():
                pathlib.Path("tried").touch()
                raise AssertionError("unlucky")
    """
    project.write("test_python.py", test)
    outcome = project.run("--reruns=1", "-v", *OUTPUTS)

    assert list(outcome.verdicts.values()) == ["verified", "verified"]
    (earlier,) = outcome.results["flaky", "default"]["earlierTries"]
    assert (earlier["verdict"], earlier["cause"]) == ("regressed", "Mismatch")
    written = everything_written(project, outcome)
    in_allure = [result["descriptionHtml"] for result in allure_results(project) if result["status"] == "passed"]
    assert [text.count("not exercised: apiservice/") for text in (outcome.text, *in_allure)] == [1, 1, 1]
    for text in (*map(written.get, ["terminal", "report.json", "out/summary.md", "out/junit.xml"]), "".join(in_allure)):
        assert "try 1 ended as regressed: Mismatch: command sh" in text
        assert "try 1 ended as regressed: AssertionError: unlucky" in text
        assert "v1.example.test" in text
    for case in ElementTree.parse(project.path / "out/junit.xml").iter("testcase"):
        assert case.find(".//property[@name='opregress.not_exercised']").get("value").startswith("apiservice/")

    assert len(list(project.path.glob("out/evidence/*/try-1/explanation.txt"))) == 2
    assert not list(project.path.glob("out/evidence/*/explanation.txt"))
    mine = project.write(next(project.path.glob("out/evidence/flaky-*")) / "my-notes.txt", "mine")
    project.run(*OUTPUTS).assert_outcomes(passed=2)
    assert set(project.path.glob("out/evidence/**/*")) == {mine.parent, mine}


def test_a_try_that_killed_its_worker_is_told_of(project):
    test = """
        import os, pathlib, pytest
        @pytest.fixture
        def operator_cluster(): pass
        def test_a(operator_cluster):
            if not pathlib.Path("tried").exists():
                pathlib.Path("tried").touch()
                os._exit(1)
    """
    project.write("test_python.py", test)
    outcome = project.run("--reruns=1", "-n1", "--cluster-version=1.34", *OUTPUTS)
    written = everything_written(project, outcome)
    assert list(outcome.verdicts.values()) == ["verified"]
    for name in ("terminal", "report.json", "out/summary.md", "out/junit.xml"):
        assert "try 1 ended as error: worker" in written[name]
