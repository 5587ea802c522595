"""An earlier run's report is never taken for this run's."""

import pytest
from project import REPOSITORY

EARLIER = (REPOSITORY / "tests/stored/report-1.json").read_text()
REPORT = "--scenario-report=report.json"
KILL = "import os, signal\ndef test_a(): os.kill(os.getpid(), signal.SIGKILL)"


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        ([REPORT, "--scenario-shard=3/2"], {}),
        (["--no-such-option", "--scenario-report", "report.json"], {}),
        (["--cluster-backend=neither"], {"pytest.ini": f"[pytest]\naddopts = {REPORT}"}),
        (["@options"], {"conftest.py": "import no_such_module", "options": REPORT}),
        ([REPORT], {"test_a.py": KILL}),
        ([REPORT, "--audit-export=shapes", "--audit-operator=missing"], {}),
    ],
    ids=["ours", "unknown", "choice", "conftest", "kill", "export"],
)
def test_a_run_that_ends_early_leaves_no_report(project, arguments, files):
    for name, content in {**files, "report.json": EARLIER}.items():
        project.write(name, content)
    assert project.pytester.runpytest_subprocess(*arguments).ret in (4, -9)
    assert not (project.path / "report.json").exists()


@pytest.mark.parametrize(
    ("option", "content"),
    [
        *((option, EARLIER) for option in ("--help", "--scenario-list", "--scenario-check")),
        ("--cluster-stop", EARLIER),
        ("--no-such", '{"mine": 1}'),
    ],
    ids=["help", "list", "check", "stop", "foreign"],
)
def test_the_file_stays_if_no_test_is_to_run_or_it_is_not_a_report(project, monkeypatch, option, content):
    monkeypatch.setenv("TMPDIR", str(project.path))  # The planes that other tests have parked are then out of reach.
    file = project.write("report.json", content)
    project.pytester.runpytest_subprocess(REPORT, option)
    assert file.read_text() == content
