"""What users wrote against a release keeps working."""

import pytest
from project import REPOSITORY

STORED = REPOSITORY / "tests" / "stored"


@pytest.mark.slow
def test_python_tests_against_the_released_fixture(project):
    project.run(STORED / "fixture_1.py", "-pno:cacheprovider").assert_outcomes(passed=5)


def test_the_released_options_are_taken(pytester):
    options = (STORED / "options-1.txt").read_text().split()
    assert pytester.parseconfig(*options, "--strict-config").getini("scenario_paths") == ["e2e"]
