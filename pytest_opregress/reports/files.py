"""The reports and the evidence that are written to files."""

import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from pytest_opregress.reports import audit_table, matrix
from pytest_opregress.results.result import Result, ResultHeader, Verdict
from pytest_opregress.text import one_line

FORMAT_VERSION = 1
FILES = (
    "explanation.txt",
    "rerun.txt",
    "timeline.txt",
    "timeline.html",
    "nodes.txt",
    "events.txt",
    "objects.yaml",
    "logs.txt",
    "commands.txt",
    "api-server.log",
)


def json_report(results: Sequence[Result], exit_status: int) -> str:
    counts = Counter(result.verdict for result in results)
    report = {
        "formatVersion": FORMAT_VERSION,
        "generator": f"pytest-opregress {version('pytest-opregress')}",
        "exitStatus": exit_status,
        "summary": {verdict.value: counts[verdict] for verdict in Verdict},
        "results": list(map(_json_result, matrix.in_report_order(results))),
    }
    return safe_json(report)


def safe_json(report: object) -> str:
    """Return JSON with <, > and & escaped, so that it stays text even when pasted into a web page."""
    return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(report, indent=2)) + "\n"


def _json_result(result: Result) -> dict[str, object]:
    data = result.model_dump(mode="json") | {"notes": list(map(str, result.notes)), "outcome": result.verdict.outcome}
    return {to_camel(key): value for key, value in data.items()}


def as_markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]|~!#$])", r"\\\1", html.escape(one_line(text), quote=False))
    return re.sub(r"(?<=\w)(:(?=//)|(?<=www)\.)|@", lambda found: f"&#{ord(found[0])};", escaped)  # no bare links


def web_link(text: str) -> str | None:
    return quote(text, safe="/:?&=#%+,;@~") if re.match(r"https?://[^\s/]", text) else None


def markdown_report(results: Sequence[Result]) -> str:
    def table(rows: Sequence[Sequence[str]]) -> list[str]:
        lines = ["| " + " | ".join(map(as_markdown_text, row)) + " |" for row in rows]
        return [lines[0], "|" + "---|" * len(rows[0]), *lines[1:], ""]

    lines = ["## Operator regressions", ""]
    if tests := [result for result in results if result.kind != "audit"]:
        lines += table(matrix.grid(tests))
    if shapes := [result for result in results if result.kind == "audit"]:
        lines += table([audit_table.HEADING, *audit_table.rows(shapes)])
    remarks = [f"{matrix.few_names(names)}: {note}" for names, notes in matrix.notes(results).items() for note in notes]
    lines += [f"- {as_markdown_text(line)}" for line in (*matrix.provenance(results), *remarks)]
    for result in matrix.in_report_order(results):
        is_expected_failure = (result.cause and result.known_issue) or result.verdict is Verdict.REPRODUCED
        if result.verdict.has_failed or is_expected_failure or audit_table.is_news_of_behaviour(result):
            lines += _markdown_section(result)
    return "\n".join(lines) + "\n\n"


def _markdown_section(result: Result) -> list[str]:
    """A section stands alone, to be pasted into a bug report. Users' text follows a label, so it starts no list."""

    def link_or_text(text: str) -> str:
        return f"<{link}>" if (link := web_link(text)) else as_markdown_text(text)

    name = " ".join(filter(None, [result.scenario, result.variant, result.version]))
    about = {"title": result.title, "description": result.description}
    facts = [f"{label}: {as_markdown_text(text)}" for label, text in about.items() if text]
    facts += [f"bug: {link_or_text(bug)}" for bug in result.bugs]
    if result.known_issue:
        facts.append(f"known issue: {link_or_text(result.known_issue)}")
    facts += map(as_markdown_text, (*matrix.provenance([result]), *map(str, result.notes)))
    # The text goes on one line, since a blank line would end the HTML block and let Markdown in.
    text = html.escape(f"{result.explanation}\n\nrerun: {result.rerun}").replace("\n", "&#10;")
    heading = f"### {result.verdict}: {as_markdown_text(name)}"
    return ["", heading, "", *(f"- {fact}" for fact in facts), "", f"<pre>{text}</pre>"]


class EvidenceFolder:
    def __init__(self, parent: Path, test: ResultHeader) -> None:
        name = "-".join(filter(None, [test.scenario, test.variant, test.version, test.backend]))
        unique = hashlib.sha256(test.test.encode()).hexdigest()[:6]
        self._path = parent / f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[-150:].lstrip('.')}-{unique}"

    def save(self, files: Mapping[str, str]) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self._path / name).write_text(f"{text}\n", encoding="utf-8")

    def clear(self) -> None:
        """Remove what an earlier run left."""
        for folder in (*self._path.glob("try-[0-9]*"), self._path):
            for file in _files_in(folder):
                file.unlink()
            with suppress(OSError):  # The folder is missing, or holds somebody's own files.
                folder.rmdir()

    def set_aside(self, number: int) -> None:
        """Move the latest try's evidence into try-NUMBER, so that the next try does not overwrite it."""
        folder = self._path / f"try-{number}"
        for file in _files_in(self._path):
            folder.mkdir(exist_ok=True)
            file.replace(folder / file.name)


def _files_in(folder: Path) -> list[Path]:
    return [folder / name for name in FILES if (folder / name).is_file()]
