"""Choosing what runs. None of this may start a cluster, so the programs are put out of reach."""

import json
import shlex

import pytest
from builders import expect

pytestmark = pytest.mark.slow

BUILT_IN = ["catalog-source-windows", "compliance-default-selector", "csi-snapshot-master-toleration"]
BUILT_IN += ["descheduler-missing-asset", "event-rate-limit-config"]
CHECK = expect(pods="app=${app}")
VARIANTS = {"buggy": {"symptom": {"cause": "Missing"}}, "fixed": {}}


@pytest.fixture(autouse=True)
def two_scenarios(project, monkeypatch):
    monkeypatch.setenv("OPREGRESS_BIN_DIR", str(project.path / "nothing"))
    project.scenario("mine", CHECK, vars={"app": "a"}, variants=VARIANTS, tags=["storage"], title="My bug")
    project.scenario("old", expect(pods="a=b"), cluster={"kubernetes": "<1.25"})
    project.write("test_other.py", "def test_other(): pass")


def collected(project, *arguments):
    outcome = project.run("--collect-only", "-q", *arguments)
    return [line.rpartition("::")[2] for line in outcome.outlines if "::" in line]


def test_plain_pytest_in_a_project_without_scenarios_loads_nothing_heavy(project):
    heavy = ("kubernetes", "pydantic", "rattler", "psutil", "pytest_opregress.plugin.state")
    project.write("sub/test_light.py", f"import sys\ndef test_light(): assert not set({heavy}) & set(sys.modules)")
    outcome = project.pytester.runpytest_subprocess("sub")
    outcome.assert_outcomes(passed=1)
    outcome.stdout.no_fnmatch_line("*operator regressions*")


def test_plain_pytest_collects_the_projects_scenarios_and_no_built_in_one(project):
    ids = ["mine[buggy-1.34-embedded]", "mine[fixed-1.34-embedded]", "old[default-1.24-embedded]", "test_other"]
    assert collected(project) == ids


def test_a_name_runs_only_that_scenario_even_if_other_files_are_broken(project):
    project.write("test_broken.py", "import no_such_module")
    project.write("scenarios/broken/scenario.yaml", "steps: [")
    assert collected(project, "--scenario", "old") == ["old[default-1.24-embedded]"]
    assert len(collected(project, "--scenario", "compliance-default-selector")) == 3


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--scenario", "m*", "--scenario-variant", "buggy"], ["mine[buggy-1.34-embedded]"]),
        (["--scenario=scenarios/mine", "--scenario-var", "app=b"], ["mine[fixed-1.34-embedded]"]),
        (["-k", "storage and fixed"], ["mine[fixed-1.34-embedded]"]),
        (
            ["--scenario=old", "--cluster-version=v1.21", "--cluster-version=1.33", "--cluster-backend=kind"],
            ["old[default-1.21-kind]", "old[default-1.33-kind]"],
        ),
    ],
)
def test_selection(project, arguments, expected):
    assert collected(project, *arguments) == expected


def test_the_projects_scenario_wins_over_a_built_in_one_and_its_folder_is_an_option(project):
    project.write("pytest.ini", "[pytest]\nscenario_paths = e2e")
    project.write("e2e/x.scenario.yml", {"name": BUILT_IN[0], "steps": [expect(pods="a=b")]})
    assert collected(project, "--scenario", BUILT_IN[0]) == [f"{BUILT_IN[0]}[default-1.34-embedded]"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--scenario", "compliance-default-selecter"], "did you mean 'compliance-default-selector'"),
        (["--scenario", "mine", "--scenario-variant", "fixd"], "did you mean 'fixed'"),
        (["--scenario", "mine", "--scenario-var", "ap=b"], "did you mean 'app'"),
        (["--scenario-var", "ap=b"], "did you mean 'app'"),
        (["--scenario", "mine", "--scenario-var", "app"], "write KEY=VALUE"),
        (["--scenario", "mine", "--scenario-image", "a=-b"], "write NAME=REF"),
        (["--cluster-version", "1.19"], "choose 1.20 or later"),
        (["--scenario-shard", "3/2"], "like 2/3"),
        (["--audit-operator=scenario"], "did you mean 'scenarios'"),
    ],
)
def test_a_bad_option_ends_the_run_with_a_remedy(project, arguments, words):
    outcome = project.run(*arguments)
    assert (outcome.ret, words in outcome.text, "Traceback" in outcome.text) == (4, True, False), outcome.text


@pytest.mark.parametrize("arguments", [[], ["--scenario", "bad"], ["--scenario-check"], ["-n2", "--scenario", "bad"]])
def test_a_bad_file_gets_its_line_and_no_traceback(project, arguments):
    project.write("scenarios/bad/scenario.yaml", "titel: a\nsteps:\n  - expect: {pods: a=b, cuont: 1}\n")
    outcome = project.run(*arguments)
    assert outcome.ret != 0
    assert "scenarios/bad/scenario.yaml:1: unknown key 'titel': did you mean 'title'?" in outcome.text
    assert "scenarios/bad/scenario.yaml:3: unknown key 'cuont' in steps.expect: did you mean 'count'?" in outcome.text
    assert ".py:" not in outcome.text


def test_a_bad_marker_names_its_line(project):
    test = "import pytest\n@pytest.mark.operator_cluster(defaultNodeSelector='a=b')\ndef test_a(operator_cluster): pass"
    outcome = project.run(project.write("test_marker.py", test))
    outcome.assert_outcomes(errors=1)
    assert "test_marker.py:2: operator_cluster marker: unknown key" in outcome.text
    assert "did you mean 'default_node_selector'" in outcome.text


def test_list_and_check(project):
    listing = project.run("--scenario-list")
    assert [line.split()[0] for line in listing.outlines] == ["scenario", "mine", "old", *BUILT_IN]
    listing.stdout.fnmatch_lines(["mine *buggy, fixed *My bug *storage*"])
    checked = project.run("--scenario-check")
    assert (checked.ret, checked.outlines) == (0, ["7 scenario files are valid"])


def test_a_run_that_only_skips_does_not_exit_0(project):
    outcome = project.run("--scenario", "old", "--cluster-version", "1.33")
    assert (outcome.ret, outcome.verdicts) == (5, {("old", "default"): "skipped"})
    assert "needs Kubernetes <1.25, not 1.33" in outcome.text


def test_shards_split_all_the_tests_and_keep_a_clusters_together(project):
    everything = ["--scenario=*", "--cluster-version=1.33", "--cluster-version=1.34"]
    shards = [collected(project, *everything, f"--scenario-shard={index}/3") for index in (1, 2, 3)]
    assert sorted(test for shard in shards for test in shard) == sorted(collected(project, *everything))
    assert all(shards)
    for version in ("1.33", "1.34"):
        sharing = ("catalog", "csi", "descheduler")
        assert sum(any(test.startswith(sharing) and version in test for test in shard) for shard in shards) == 1
    assert project.run("--scenario=old", "--scenario-shard=2/2").ret == 0


def test_a_missing_program_is_an_error_whatever_the_variant_expects(project):
    project.scenario("known", expect(pods="a=b"), variants={"a": {"knownIssue": "https://example.test/1"}})
    test = "import pytest\n@pytest.mark.xfail\ndef test_a(operator_cluster): pass"
    outcome = project.run("scenarios/mine", "scenarios/known", project.write("test_xfail.py", test))
    outcome.assert_outcomes(errors=4)
    assert set(outcome.verdicts.values()) == {"error"}
    assert "holds no executable kube-apiserver. Put it there, or unset the variable" in outcome.text


def test_kind_without_an_engine_points_to_embedded(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/no-engine.sock")
    outcome = project.run("--scenario", "mine", "--cluster-backend", "kind")
    outcome.assert_outcomes(errors=2)
    assert "use --cluster-backend embedded" in outcome.text


def test_the_rerun_line_works_for_a_path_with_a_bracket(project):
    project.write("odd[1]/one.scenario.yaml", {"steps": [expect(pods="a=b")]})
    project.write("odd[1]/two[2].scenario.yaml", {"name": "two", "steps": [expect(pods="a=b")]})
    test = "import pytest\n@pytest.mark.parametrize('n', ['a b', 'c'])\ndef test_a(operator_cluster, n): pass"
    project.write("odd[1]/test_odd.py", test)
    project.run("-k", "odd")
    results = json.loads((project.path / "report.json").read_text())["results"]
    assert len(results) == 4
    for result in results[1:]:
        outcome = project.run(*shlex.split(result["rerun"])[1:])
        assert [again["test"] for again in outcome.results.values()] == [result["test"]], outcome.text
        outcome.assert_outcomes(errors=1)
    assert len(collected(project, "--scenario=odd[1]", "--scenario=old")) == 3
