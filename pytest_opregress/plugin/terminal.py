"""The terminal summary."""

from collections.abc import Iterable, Sequence
from typing import Any

import pytest

from pytest_opregress.reports import audit_table, matrix
from pytest_opregress.results.result import Note, NoteKind, Result, Verdict
from pytest_opregress.text import table

MOST_NOTES = 8  # under one heading, without -v
MOST_NOT_EXERCISED = 12  # in all, without -v
_BAD_VERDICTS = (Verdict.REGRESSED, Verdict.NOT_REPRODUCED, Verdict.ERROR)


def show(terminal: pytest.TerminalReporter, records: Iterable[dict[str, Any]]) -> None:
    results = matrix.in_report_order(map(Result.model_validate, records))
    is_verbose = terminal.verbosity > 0
    shapes = [result for result in results if result.kind == "audit"]
    tests = [result for result in results if result.kind != "audit"]
    is_one_scenario = terminal.config.getoption("scenario") and len({(r.scenario, r.version) for r in tests}) == 1
    shows_reproductions = is_verbose or (is_one_scenario and terminal.verbosity == 0)
    for result in results:
        is_advice = result.kind == "audit" and result.verdict is Verdict.SKIPPED and result.cause
        if is_advice and (is_verbose or (audit_table.is_news_of_behaviour(result) and terminal.verbosity == 0)):
            terminal.write_sep("-", f"advisory: {result.scenario}")
            terminal.line(result.explanation)
        elif shows_reproductions and result.verdict is Verdict.REPRODUCED:
            terminal.write_sep("-", f"reproduced: {result.scenario} {result.variant}")
            terminal.line(result.explanation)
    terminal.write_sep("=", "operator audit" if shapes else "operator regressions")
    if shapes:
        width = terminal.config.get_terminal_writer().fullwidth
        terminal.line("\n".join(audit_table.lines(shapes, width)))
    _show_tests(terminal, tests)
    terminal.line("\n" + "\n".join(matrix.provenance(results)))
    _show_notes(terminal, results, is_brief=not is_verbose)
    if shapes:
        terminal.line(
            "-v explains each advisory finding. --audit-export=DIR writes shapes and findings as regression tests."
        )


def _show_notes(terminal: pytest.TerminalReporter, results: Sequence[Result], is_brief: bool) -> None:
    room, left_out = MOST_NOT_EXERCISED, 0
    for names, notes in matrix.notes(results).items():
        if is_brief:
            candidates = [note for note in notes if note.kind is not NoteKind.NOTICE]
            notes = _most_important(candidates, room)
            room -= sum(note.kind is NoteKind.NOT_EXERCISED for note in notes)
            left_out += len(candidates) - len(notes)
        if notes:
            heading = matrix.few_names(names) if is_brief else ", ".join(names)
            terminal.line("\n  ".join([f"{heading}:", *map(str, notes)]))
    if left_out:
        terminal.line(f"and {left_out} more note{'s; -v shows them' if left_out > 1 else '; -v shows it'}")


def _most_important(notes: list[Note], most_not_exercised: int) -> list[Note]:
    """Keep every warning and every allowed fault, and as many other notes as there is room for."""
    warnings = [note for note in notes if note.kind in (NoteKind.WARNING, NoteKind.ALLOWED)]
    not_exercised = [note for note in notes if note.kind is NoteKind.NOT_EXERCISED]
    others = [note for note in notes if note.kind not in (NoteKind.WARNING, NoteKind.ALLOWED, NoteKind.NOT_EXERCISED)]
    others.sort(key=lambda note: note.kind is not NoteKind.STUBBED)
    return warnings + others[:MOST_NOTES] + not_exercised[: min(MOST_NOTES, most_not_exercised)]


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
