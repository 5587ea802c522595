"""Results arranged as scenario by variant by version."""

from collections.abc import Iterable, Sequence

from pytest_opregress.runner.result import Result, Verdict


def in_report_order(results: Iterable[Result]) -> list[Result]:
    """The same whichever worker finished first."""
    return sorted(
        results,
        key=lambda result: (result.kind, result.scenario, result.variant, result.version, result.test),
    )


def cell(result: Result) -> str:
    if result.verdict is Verdict.SKIPPED and result.cause:
        return f"skipped ({'known issue' if result.known_issue else 'advisory'}: {result.cause})"
    return f"{result.verdict} ({result.cause})" if result.cause else str(result.verdict)


def grid(results: Sequence[Result]) -> list[list[str]]:
    """A heading, then a row for each variant, with a column for each version."""
    versions = sorted({result.version for result in results}, key=lambda text: list(map(int, text.split("."))))
    rows: list[dict[str, str]] = []
    for result in in_report_order(results):
        names = {"scenario": result.scenario, "variant": result.variant or "-"}
        # Two files can bear one name; neither verdict may hide the other.
        row = next((row for row in rows[-50:] if names.items() <= row.items() and result.version not in row), None)
        if row is None:
            rows.append(row := names)
        row[result.version] = cell(result)
    columns = ["scenario", "variant", *versions]
    return [columns, *([row.get(column, "-") for column in columns] for row in rows)]


def provenance(results: Sequence[Result]) -> list[str]:
    """What ran the tests, and what in them was not real."""
    lines = [f"backend: {backend}" for backend in dict.fromkeys(result.backend for result in results)]
    lines += dict.fromkeys(f"simulated: {text}" for result in results for text in result.simulated)
    lines += dict.fromkeys(f"stand-in: {text}" for result in in_report_order(results) for text in result.stand_ins)
    return lines


def notes(results: Sequence[Result]) -> dict[str, list[str]]:
    by_scenario: dict[str, list[str]] = {}
    for result in in_report_order(results):
        why_skipped = [result.explanation] if result.verdict is Verdict.SKIPPED and not result.cause else []
        why_skipped += [f"known issue: {result.known_issue}"] if result.known_issue else []
        known = by_scenario.setdefault("audit" if result.kind == "audit" else result.scenario, [])
        known += [note for note in dict.fromkeys([*result.notes, *why_skipped]) if note not in known]
    return {scenario: found for scenario, found in by_scenario.items() if found}
