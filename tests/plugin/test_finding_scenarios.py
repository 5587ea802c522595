"""Which files are taken for scenarios, and when a built-in one is. Nothing here runs a test."""

import json
from http.server import BaseHTTPRequestHandler

import pytest
from builders import expect
from loopback import serving
from project import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

SCENARIO = {"steps": [expect(pods="a=b")]}
BUILT_IN = REPOSITORY / "scenarios"
CSI = "csi-snapshot-master-toleration"


class VersionOnly(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"gitVersion": "v1.34.3", "major": "1", "minor": "34"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def someones_cluster(project):
    with serving(VersionOnly) as server:
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "a", "user": {"token": "a"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        }
        yield ["--cluster-backend=existing", f"--cluster-kubeconfig={project.write('qa.kubeconfig', config)}"]


def collected(project, *arguments):
    outcome = project.run("--collect-only", "-q", *arguments)
    assert outcome.ret in (0, 5), outcome.text
    return {line.rpartition("::")[2].partition("[")[0] for line in outcome.outlines if "::" in line}


def test_a_glob_stays_under_the_given_path_if_it_matches_there(project):
    project.write("e2e/crash.scenario.yaml", SCENARIO)
    project.write("scenarios/cordon.scenario.yaml", SCENARIO)
    assert collected(project, "e2e", "--scenario=c*") == {"crash"}
    assert [line.split()[0] for line in project.run("e2e", "--scenario=c*", "--scenario-list").outlines[1:]] == [
        "crash"
    ]
    assert collected(project, "e2e", "--scenario=cor*") == {"cordon"}
    assert collected(project, "--scenario=c[so][ir]*") == {CSI, "cordon"}


def test_on_someones_cluster_a_glob_takes_no_built_in_scenario(project, someones_cluster):
    project.write("scenarios/cordon.scenario.yaml", SCENARIO)
    assert collected(project, *someones_cluster, "--scenario=*") == {"cordon"}
    outcome = project.run(*someones_cluster, "--collect-only", "--scenario=csi-*")
    assert (outcome.ret, f"only if you name it in full, as in --scenario {CSI}" in outcome.text) == (4, True)


@pytest.mark.parametrize("arguments", [[], ["--scenario=*"]])
def test_nor_does_a_project_that_holds_the_built_in_scenarios(project, someones_cluster, arguments):
    """The plugin's own checkout is one."""
    project.write("pytest.ini", f"[pytest]\ntestpaths = {BUILT_IN} scenarios\nscenario_paths = {BUILT_IN} scenarios")
    project.write("scenarios/cordon.scenario.yaml", SCENARIO)
    assert collected(project, *someones_cluster, *arguments) == {"cordon"}


@pytest.mark.parametrize("argument", [f"--scenario={CSI}", f"--scenario={BUILT_IN / CSI}", str(BUILT_IN / CSI)])
def test_its_name_or_its_path_asks_for_a_built_in_scenario(project, someones_cluster, argument):
    assert collected(project, *someones_cluster, argument) == {CSI}


def test_the_case_of_a_files_name_does_not_matter(project):
    for name in ("a/scenario.YAML", "b/Scenario.yml", "C.SCENARIO.Yaml"):
        project.write(f"scenarios/{name}", SCENARIO)
    assert collected(project) == collected(project, "--scenario=?") == {"a", "b", "C"}


@pytest.mark.parametrize("arguments", [[], ["--scenario=*"], ["--scenario=a"], ["--scenario=."], ["--scenario-check"]])
def test_a_scenario_under_a_name_that_nothing_finds_is_an_error(project, arguments):
    project.write("scenarios/sound/scenario.yaml", SCENARIO)
    names = [
        "scenarios/a/scenario.yaml.txt",
        "scenarios/b/senario.yaml",
        "scenarios/c_scenario.yaml",
        "scenarios/d-scenario.json",
    ]
    for name in names:
        project.write(name, json.dumps(SCENARIO))
    outcome = project.run("--collect-only", *arguments)
    assert outcome.ret in (2, 4)
    assert [name for name in names if f"{name}:1: holds a scenario, but is not named as one" not in outcome.text] == []


def test_other_files_are_left_alone_and_any_file_runs_by_its_path(project):
    project.write("scenarios/a/scenario.yaml", SCENARIO)
    project.write("scenarios/a/scenario.yaml.disabled", SCENARIO)
    project.write("scenarios/a/pipeline.yaml", {"steps": [{"run": "make"}]})
    project.write("scenarios/a/template.yaml", "steps: {{ .Values.steps }}")
    project.write("scenarios/load-scenario.yaml", {"steps": [{"get": "/"}, {"expect": 200}]})
    assert collected(project) == {"a"}
    project.write("scenarios/scenario-by-path.yaml", SCENARIO)
    assert collected(project, "--scenario=scenarios/scenario-by-path.yaml", "--scenario=a") == {"scenario-by-path", "a"}
    assert project.run("--scenario-check", "scenarios/scenario-by-path.yaml").ret == 0
