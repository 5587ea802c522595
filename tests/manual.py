"""The manual's pages and their code blocks.

The text just before a code block says what the block is:

- `PATH`: makes it a file that the reader saves.
- [a link](FILE): makes it an excerpt of that file.
"""

import re
from pathlib import Path
from typing import NamedTuple

from project import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted(REPOSITORY.glob("docs/**/*.md"))]
# In the order in which a reader follows them, in one project.
GUIDES = [
    REPOSITORY / f"docs/{name}.md"
    for name in ("find-bugs", "first-scenario", "release-candidate", "ci", "debugging", "other-tools")
]
MAC = REPOSITORY / "docs/mac.md"


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    file: str | None
    source: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    lead = r"(?:`(?P<file>[^\s`]+)`:\n\n|\]\((?P<source>[^\s)]+)\):\n\n)?"
    for found in re.finditer(rf"{lead}^```(?P<language>\w*)\n(?P<text>.*?)^```$", text, re.DOTALL | re.MULTILINE):
        yield Block(page, text.count("\n", 0, found.start("text")), **found.groupdict())


def _steady(line):
    """Without what differs from run to run: the width of columns, times, and the endings of pods' names."""
    line = re.sub(r"\b\d+\.\d\ds\b", "TIME", " ".join(line.split()))
    return re.sub(r"-[0-9b-df]{8,10}-\w{5}\b", "-POD", line)


def lines_not_printed(shown, printed):
    """The first shown line that was not printed after those before it, and all that follow. `...` is any text."""
    remaining = map(_steady, printed.splitlines())
    lines = [line for line in map(_steady, shown.splitlines()) if line not in ("", "...")]
    for index, line in enumerate(lines):
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        if not any(re.fullmatch(pattern, candidate) for candidate in remaining):
            return lines[index:]
    return []
