"""The ini file, and projects whose own options clash with pytest-kind's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from builders import expect
from project import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

CLASHING = """
    def pytest_addoption(parser):
        parser.addoption("--kubeconfig", default="ours")
        parser.addoption("--cluster-name")
"""
USES_FIXTURE = "def test_a(operator_cluster): pass"


@pytest.fixture
def configured(project):
    project.scenario("a", expect(pods="all"))
    project.write("test_a.py", USES_FIXTURE)
    project.write("pytest.ini", "[pytest]\ncluster_backend = kind\ncluster_version = 1.30 1.36\n")
    return project


@pytest.mark.parametrize(
    ("arguments", "tests"),
    [
        ([], {"a[default-1.30-kind]", "a[default-1.36-kind]", "test_a[1.30]", "test_a[1.36]"}),
        (["--cluster-backend=embedded", "--cluster-version=1.33"], {"a[default-1.33-embedded]", "test_a[1.33]"}),
        (["--kind-image=kindest/node:v1.37.0"], {"a[default-1.37-kind]", "test_a"}),
    ],
)
def test_the_command_line_wins_over_the_ini_file(configured, arguments, tests):
    listing = configured.run("--collect-only", "-q", *arguments)
    assert {line.partition("::")[2] for line in listing.outlines if "::" in line} == tests


def test_the_rerun_line_overrides_the_ini_file_too(configured, monkeypatch):
    monkeypatch.setenv("OPREGRESS_BIN_DIR", str(configured.path))
    (result,) = configured.run("--scenario=a", "--cluster-backend=embedded", "-k", "1.30").results.values()
    assert result["rerun"].endswith("--cluster-version=1.30 --cluster-backend=embedded")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('cluster_backend = "knid"', "cluster_backend: unknown backend 'knid': did you mean 'kind'?"),
        ('cluster_version = ["1.19"]', "cluster_version: unknown Kubernetes version '1.19': choose 1.20 or later"),
        ("cluster_version = [1.30]", "cluster_version: write a list of strings"),
    ],
)
def test_a_mistake_in_the_ini_file_names_its_line(project, line, words):
    project.write("pyproject.toml", f"[tool.pytest.ini_options]\n{line}\n")
    outcome = project.run()
    assert (outcome.ret, f"pyproject.toml:2: {words}" in outcome.text) == (4, True), outcome.text


def test_the_docs_hold_the_error_of_a_clash_and_embedded_works_with_its_remedy(project):
    project.write("conftest.py", CLASHING)
    project.write("test_a.py", USES_FIXTURE)
    error = project.run().errlines[-1]
    assert error.partition(" (")[0] in (REPOSITORY / "docs/reference/command-line.md").read_text()
    project.write("pytest.ini", "[pytest]\naddopts = -p no:kind\n")
    assert list(project.run("--kubeconfig=absent").verdicts.values()) == ["verified"]


@pytest.mark.parametrize("first", ["opregress", "pytest-kind"])
def test_no_kind_works_whichever_plugin_loads_first(project, first):
    project.write("conftest.py", CLASHING)
    project.write("test_a.py", "def test_a(pytestconfig): assert pytestconfig.getoption('kubeconfig') == 'ours'")
    project.run("-p", "no:kind", "-p", first).assert_outcomes(passed=1)


@pytest.mark.parametrize("name", ["kind", "pytest-kind"])
def test_the_kind_backend_needs_pytest_kind(project, name):
    outcome = project.run("-p", f"no:{name}", "--cluster-backend=kind")
    assert (outcome.ret, "the kind backend needs the pytest-kind plugin" in outcome.text) == (4, True)


def test_the_nightly_merge_keeps_every_jobs_environment(project):
    project.scenario("a", expect(pods="all"), cluster={"kubernetes": "1.21"})
    for version in ("1.33", "1.34"):
        (project.path / "results/allure/environment.properties").unlink(missing_ok=True)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "VERSIONS": version, "SCENARIOS": "a", "WORKERS": "0"}
        assert subprocess.run([REPOSITORY / "ci/nightly"], env=env).returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    subprocess.run([sys.executable, REPOSITORY / "ci/merge-environments", "results"], check=True)
    assert "opregress.kubernetes=1.33, 1.34\n" in (project.path / "results/allure/environment.properties").read_text()
