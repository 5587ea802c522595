"""The terminal summary."""

from collections.abc import Iterable, Sequence
from typing import Any

import pytest

from pytest_opregress.reports import audit_table, matrix
from pytest_opregress.results.result import Result, Verdict
from pytest_opregress.text import table

_BAD_VERDICTS = (Verdict.REGRESSED, Verdict.NOT_REPRODUCED, Verdict.ERROR)


def show(terminal: pytest.TerminalReporter, records: Iterable[dict[str, Any]]) -> None:
    results = matrix.in_report_order(map(Result.model_validate, records))
    is_verbose = terminal.verbosity > 0
    shapes = [result for result in results if result.kind == "audit"]
    tests = [result for result in results if result.kind != "audit"]
    for result in results:
        is_advice = result.kind == "audit" and result.verdict is Verdict.SKIPPED and result.cause
        if is_advice and (is_verbose or (audit_table.is_news_of_behaviour(result) and terminal.verbosity == 0)):
            terminal.write_sep("-", f"advisory: {result.scenario}")
            terminal.line(result.explanation)
        elif is_verbose and result.verdict is Verdict.REPRODUCED:
            terminal.write_sep("-", f"reproduced: {result.scenario} {result.variant}")
            terminal.line(result.explanation)
    terminal.write_sep("=", "operator audit" if shapes else "operator regressions")
    if shapes:
        width = terminal.config.get_terminal_writer().fullwidth
        terminal.line("\n".join(audit_table.lines(shapes, width)))
    _show_tests(terminal, tests)
    terminal.line("\n" + "\n".join(matrix.provenance(results) if is_verbose else matrix.brief_provenance(results)))
    for names, notes in matrix.notes(results, is_brief=not is_verbose).items():
        heading = ", ".join(names) if is_verbose else matrix.few_names(names)
        terminal.line("\n  ".join([f"{heading}:", *map(str, notes)]))
    if shapes:
        terminal.line(
            "-v explains each advisory finding. --audit-export=DIR writes shapes and findings as regression tests."
        )


def _show_tests(terminal: pytest.TerminalReporter, results: Sequence[Result]) -> None:
    # A suite can have hundreds of Python tests, and pytest has already said that these passed.
    unremarkable = [r for r in results if r.kind == "fixture" and r.verdict is Verdict.VERIFIED and not r.earlier_tries]
    if terminal.verbosity > 0 or len(unremarkable) <= 10:
        unremarkable = []
    hidden = {result.test for result in unremarkable}
    if listed := [result for result in results if result.test not in hidden]:
        grid = matrix.grid(listed)
        for row, line in zip(grid, table(grid), strict=True):
            is_bad = any(cell.startswith(_BAD_VERDICTS) for cell in row[2:])
            terminal.line(line, red=is_bad, bold=row is grid[0])
    if unremarkable:
        terminal.line(f"{len(unremarkable)} tests with the operator_cluster fixture: verified")
