"""What import-linter cannot see: knowledge that is copied instead of imported."""

import re

from project import REPOSITORY

from pytest_opregress.runner import execution as actions
from pytest_opregress.scenario import steps

PACKAGE = REPOSITORY / "pytest_opregress"


def files_with(pattern, folder=PACKAGE):
    return [str(file.relative_to(PACKAGE)) for file in folder.rglob("*.py") if re.search(pattern, file.read_text())]


def test_only_platforms_holds_openshifts_rules():
    found = files_with(r"openshift\.io|node-role\.kubernetes\.io/master|== .openshift.")
    assert {"/".join(name.split("/")[:2]) for name in found} == {"platforms/openshift"}


def test_the_runner_never_asks_which_backend_or_platform_it_is_on():
    assert files_with(r"(?i:openshift)|embedded|(backend|platform)\.name", PACKAGE / "runner") == []


def test_each_action_of_the_format_has_its_module():
    assert list(actions.ACTIONS) == list(steps.ACTIONS)
