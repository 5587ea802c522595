"""The docs stay true."""

import re

import pytest
from project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_the_first_scenario_works_as_written(project):
    page = (REPOSITORY / "docs" / "first-scenario.md").read_text()
    for name, content in re.findall(r"`(scenarios/\S+)`:\n\n```yaml\n(.*?)```", page, re.DOTALL):
        project.write(name, content)
    outcome = project.run("--scenario", "tainted-workers")
    assert outcome.verdicts == {("tainted-workers", "buggy"): "reproduced", ("tainted-workers", "fixed"): "verified"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not heading or f"# {heading}\n" in re.sub(r"(?<=\w) ", "-", file.read_text().lower())


def test_every_option_is_documented(project):
    options = set(re.findall(r"--(?:scenario|audit|cluster)[-a-z]*", project.run("--help").text))
    page = (REPOSITORY / "docs" / "command-line.md").read_text()
    assert len(options) > 12
    assert [option for option in options if f"`{option}" not in page] == []
