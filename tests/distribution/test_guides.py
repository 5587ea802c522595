"""The examples in the README and the guides work.

tests/go/test_reader.py follows the guides, which need the Go example, and tests/kind/test_container.py follows mac.md.
"""

import re
import shutil

import pytest
from manual import GUIDES, MAC, PAGES, README, blocks_of, lines_not_printed
from project import REPOSITORY
from reader import LONG, Reader

FOLLOWED = [README, *GUIDES, MAC]
BLOCKS = [block for page in FOLLOWED for block in blocks_of(page)]


@pytest.mark.slow
def test_a_reader_can_follow_the_readme(project):
    shutil.copytree(REPOSITORY / "examples/go-operator/config", project.path / "config")
    Reader(project.path).follow(README)


def test_every_guide_is_followed():
    others = {"design", "development", "glossary", "performance"}
    assert {page for page in PAGES if page.parent.name == "docs" and page.stem not in others} == {*GUIDES, MAC}


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.name)
def test_every_block_is_a_command_with_its_output_or_a_file_or_an_excerpt(page):
    letters = {"sh": "c", "": "o"}
    kinds = "".join(
        "f" if block.file or block.source else letters.get(block.language, "?") for block in blocks_of(page)
    )
    assert re.fullmatch("(co?|f)+", kinds)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.source], ids=str)
def test_an_excerpt_has_the_lines_of_its_file_in_their_order(block):
    remaining = iter((block.page.parent / block.source).read_text().splitlines())
    assert [line for line in block.text.splitlines() if line and line not in remaining] == []


def test_each_command_that_is_cut_short_is_still_in_a_guide():
    lines = [line for block in BLOCKS for line in block.text.splitlines()]
    assert [ending for ending in LONG if not any(line.endswith(ending) for line in lines)] == []


@pytest.mark.parametrize(
    ("shown", "is_printed"),
    [
        ("a   verified\n...\n1.25s pod/b-77bbbb8bb6-fdt7t ... node", True),
        ("a regressed", False),
        ("a", False),
        ("... node\na verified", False),
    ],
)
def test_shown_output_must_be_printed_in_its_order(shown, is_printed):
    printed = "a verified\nother\n 10.03s  pod/b-56d8b9d75c-7jhmw is on a node"
    assert (lines_not_printed(shown, printed) == []) == is_printed
