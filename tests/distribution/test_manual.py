"""The manual's links lead somewhere, it has one word for "not real", and the errors that it quotes are real."""

import ast
import re

import pytest
from manual import PAGES, README
from project import REPOSITORY

INDEX = REPOSITORY / "docs/reference/README.md"
RETIRED_WORDS = r"\b(?:imitat\w+|stand-ins?|fak(?:e[sd]?|ing)|analog(?:ue)?s?)\b"
VARYING = "…"


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_every_page_is_linked_from_the_readme_or_the_references_index():
    linked = {file for page in (README, INDEX) for file, _ in links_of(page)}
    assert {page.resolve() for page in PAGES[1:]} - linked == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_is_not_real_is_called_simulated(page):
    """Code and the targets of links are exempt, since they quote keys, paths and output."""
    words = re.sub(r"(`+).+?\1|\]\([^)]*\)", "", prose_of(page))
    assert re.findall(RETIRED_WORDS, words, re.IGNORECASE) == []


def texts_in_the_source():
    """Every string, with VARYING in the place of what an f-string fills in."""
    for file in (REPOSITORY / "pytest_opregress").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else VARYING for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_each_error_under_troubleshooting_is_in_the_source_or_is_marked_as_another_programs():
    page = prose_of(REPOSITORY / "docs/reference/troubleshooting.md")
    cells = [cell for cell in re.findall(r"^\| (.*?) \|", page, re.MULTILINE) if cell != "Error"]
    own = [re.fullmatch(r"(`+)(.*)\1", cell)[2] for cell in cells if not re.search(r"` \(from \w+\)$", cell)]
    source = "\n".join(texts_in_the_source())
    assert len(own) > 30
    assert [text for text in own if text not in source] == []
