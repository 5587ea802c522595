"""The audit's one table: shape, workload, finding, likely remedy."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from pytest_opregress.runner.result import Result, Verdict
from pytest_opregress.text import clip, one_line, table

HEADING = ("shape", "workload", "finding", "likely remedy")


def rows(results: Sequence[Result]) -> Iterator[tuple[str, str, str, str]]:
    several_versions = len({result.version for result in results}) > 1
    seen: set[tuple[str, ...]] = set()
    for result in sorted(results, key=lambda result: (result.version, result.test)):
        marks = ["advisory"] if result.verdict is Verdict.SKIPPED and result.cause else []
        marks += [result.version] if several_versions else []
        shape = result.scenario + (f" ({', '.join(marks)})" if marks else "")
        if result.verdict is Verdict.VERIFIED:
            yield shape, "-", "ok", ""
        elif not result.findings:
            yield shape, "-", f"{result.verdict}: {clip(one_line(result.explanation), 200)}", ""
        repeated = []
        for finding in result.findings:
            key = (result.version, finding.workload, finding.cause, finding.summary)
            if key in seen:
                repeated.append(finding)
            else:
                seen.add(key)
                yield (
                    shape,
                    finding.workload or finding.subject,
                    f"{finding.cause}: {finding.summary}",
                    finding.hint,
                )
        if repeated and len(repeated) == len(result.findings):
            yield shape, "-", "nothing that is not listed above", ""


def lines(results: Sequence[Result], width: int) -> list[str]:
    """Long cells wrap, but never within a word."""
    found = [HEADING, *rows(results)]
    room = width - sum(max(len(row[column]) for row in found) + 2 for column in (0, 1)) - 2
    wrapped: list[Sequence[str]] = []
    for shape, workload, finding, remedy in found:
        cells = [
            textwrap.wrap(text, max(share, 20), break_long_words=False, break_on_hyphens=False)
            for text, share in ((finding, room * 3 // 5), (remedy, room * 2 // 5))
        ]
        wrapped += zip_longest([shape], [workload], *cells, fillvalue="")
    if max(map(len, table(wrapped))) <= width:
        return table(wrapped)
    # In a narrow terminal or a log file, one row a line is at least easy to search.
    return table([(shape, workload, f"{finding:<50}  {remedy}") for shape, workload, finding, remedy in found])
