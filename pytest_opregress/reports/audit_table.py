"""The audit's one table: shape, workload, finding, likely remedy. What fails comes first."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from pytest_opregress.results.findings import NOT_JUDGED, Standing
from pytest_opregress.results.result import FindingResult, Result, Verdict
from pytest_opregress.text import clip, one_line, table

HEADING = ("shape", "workload", "finding", "likely remedy")
MOST_NAMED = 3
LONGEST_FINDING = 240
_MARKS = {Standing.FAILING: (), Standing.ADVISORY: ("advisory",), Standing.ACCEPTED: ("newly accepted",)}
Row = tuple[str, str, str, str]


def rows(results: Sequence[Result]) -> Iterator[Row]:
    ordered = sorted(results, key=lambda result: (result.version, result.test))
    several_versions = len({result.version for result in results}) > 1

    def label(result: Result, *marks: str) -> str:
        marks += (result.version,) if several_versions else ()
        return result.scenario + (f" ({', '.join(marks)})" if marks else "")

    for result in ordered:
        if result.verdict.has_failed and not result.findings:
            yield label(result), "-", f"{result.verdict}: {clip(one_line(result.explanation), 200)}", ""
    for standing, marks in _MARKS.items():
        for result in ordered:
            shown = [item for item in _with_standing(result, standing) if not _is_in_baseline(item)]
            for workloads, summary, hint in _grouped(shown, standing, results):
                yield label(result, *marks), workloads, summary, hint
    for result in ordered:
        if accepted := sum(map(_is_in_baseline, result.findings)):
            yield label(result), "-", f"{accepted} accepted by the baseline", ""
    for result in ordered:
        if result.verdict is Verdict.SKIPPED and not result.findings:
            yield label(result), "-", result.explanation or NOT_JUDGED, ""
    yield from ((label(result), "-", "ok", "") for result in ordered if result.verdict is Verdict.VERIFIED)


def is_news_of_behaviour(result: Result) -> bool:
    """Such advice is explained in full, since its row cannot say what was done and what differed."""
    return "behaviour" in result.tags and bool(_with_standing(result, Standing.ADVISORY))


def _with_standing(result: Result, standing: Standing) -> list[FindingResult]:
    return [item for item in result.findings if (item.audit.standing if item.audit else Standing.FAILING) is standing]


def _is_in_baseline(finding: FindingResult) -> bool:
    """Whether the baseline had the finding before this run."""
    return bool(finding.audit and finding.audit.standing is Standing.ACCEPTED and not finding.audit.added)


def _grouped(
    findings: list[FindingResult], standing: Standing, results: Sequence[Result]
) -> Iterator[tuple[str, str, str]]:
    """Advisory findings with the same remedy share a row. Others share a row only if they read the same."""
    groups: dict[tuple[str, ...], list[FindingResult]] = {}
    for finding in findings:
        is_advice = standing is Standing.ADVISORY and finding.hint
        key = (finding.hint,) if is_advice else (finding.hint, finding.cause, finding.summary)
        groups.setdefault(key, []).append(finding)
    for first, *others in groups.values():
        names = list(dict.fromkeys(_name(finding, results) for finding in (first, *others)))
        is_universal = first.audit and first.audit.universal and (standing is Standing.ADVISORY or len(groups) == 1)
        if standing is Standing.ADVISORY and len(names) > MOST_NAMED:
            shown = names[: MOST_NAMED - 1]
            names = [*shown, f"{len(names) - len(shown)} more"]
        differs = any(other.summary != first.summary for other in others)
        summary = f"{first.cause}: {clip(first.summary, LONGEST_FINDING)}" + (" (and the like)" if differs else "")
        yield "every workload" if is_universal else ", ".join(names), summary, first.hint


def _name(finding: FindingResult, results: Sequence[Result]) -> str:
    """Name the finding's workload, with its namespace if a workload in another namespace has the same name."""
    namesakes = (other for result in results for other in result.findings if other.workload == finding.workload)
    is_ambiguous = len({other.audit.namespace for other in namesakes if other.audit}) > 1
    return finding.subject if is_ambiguous else finding.workload or finding.subject


def lines(results: Sequence[Result], width: int) -> list[str]:
    """Lay the table out for a terminal of this width. Long cells wrap, but never within a word."""
    found = [HEADING, *rows(results)]
    longest_word = max(len(word) for row in found for word in row[1].split())
    names = min(max(len(row[1]) for row in found), max(longest_word, 30))
    room = width - max(len(row[0]) for row in found) - names - 6
    wrapped: list[Sequence[str]] = []
    for shape, *texts in found:
        cells = [
            textwrap.wrap(text, max(share, 20), break_long_words=False, break_on_hyphens=False)
            for text, share in zip(texts, (names, room * 3 // 5, room * 2 // 5), strict=True)
        ]
        wrapped += zip_longest([shape], *cells, fillvalue="")
    if max(map(len, table(wrapped))) <= width:
        return table(wrapped)
    # In a narrow terminal or a log file, one row a line is at least easy to search.
    return table(
        [(shape, f"{workload:<{names}}  {finding:<50}  {remedy}") for shape, workload, finding, remedy in found]
    )
