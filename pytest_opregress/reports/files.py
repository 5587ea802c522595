"""The reports that are written to files."""

import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from pytest_opregress.reports import audit_table, matrix
from pytest_opregress.runner.result import Result, Verdict
from pytest_opregress.text import one_line

FORMAT_VERSION = 1


def json_report(results: Sequence[Result], exit_status: int) -> str:
    counts = Counter(result.verdict for result in results)
    report = {
        "formatVersion": FORMAT_VERSION,
        "generator": f"pytest-opregress {version('pytest-opregress')}",
        "exitStatus": exit_status,
        "summary": {verdict.value: counts[verdict] for verdict in Verdict},
        "results": [_camel_case(r.to_dict()) | {"outcome": r.verdict.outcome} for r in matrix.in_report_order(results)],
    }
    # Escaped, so that it stays text even when pasted into a page.
    return re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(report, indent=2)) + "\n"


def _camel_case(data: Mapping[str, object]) -> dict[str, object]:
    return {re.sub("_(.)", lambda found: found[1].upper(), key): value for key, value in data.items()}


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
    remarks = [f"{scenario}: {note}" for scenario, notes in matrix.notes(results).items() for note in notes]
    lines += [f"- {as_markdown_text(line)}" for line in (*matrix.provenance(results), *remarks)]
    for result in matrix.in_report_order(results):
        if result.verdict.outcome in ("failed", "error"):
            name = " ".join(filter(None, [result.scenario, result.variant, result.version]))
            links = " ".join(f"[bug]({link})" for link in filter(None, map(web_link, result.bugs)))
            # One line, since a blank one would end the HTML block and let Markdown in.
            text = html.escape(f"{result.explanation}\n\n{result.rerun}").replace("\n", "&#10;")
            lines += ["", f"### {result.verdict}: {as_markdown_text(name)}", ""]
            lines += [f"{as_markdown_text(result.title)} {links}".strip(), "", f"<pre>{text}</pre>"]
    return "\n".join(lines) + "\n\n"


def save_evidence(folder: Path, result: Result, files: Mapping[str, str]) -> None:
    name = "-".join(filter(None, [result.scenario, result.variant, result.version, result.backend]))
    unique = hashlib.sha256(result.test.encode()).hexdigest()[:6]
    own = folder / f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[-150:].lstrip('.')}-{unique}"
    own.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (own / file).write_text(f"{text}\n", encoding="utf-8")
