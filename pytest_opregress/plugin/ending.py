"""The end of a run: the report files, the exit status and the terminal summary."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_opregress.plugin.options import option_path
from pytest_opregress.reports import audit_table, files, matrix
from pytest_opregress.runner.result import Result, Verdict
from pytest_opregress.text import table

MOST_NOTES = 8  # for one scenario, without -v


def conclude(session: pytest.Session, records: Iterable[dict[str, Any]]) -> list[str]:
    """Write the files, and correct the exit status. Returns what the user must be told."""
    config, results = session.config, list(map(Result.from_dict, records))
    trouble = []
    was_chosen = config.getoption("scenario") or config.getoption("audit_operator")
    # One shard of a matrix may well hold only the versions that a scenario does not support.
    is_whole_run = not config.getoption("scenario_shard")
    if was_chosen and is_whole_run and results and all(r.verdict is Verdict.SKIPPED and not r.cause for r in results):
        trouble.append("every chosen scenario was skipped, so nothing was tested")
        session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED
    try:
        if path := option_path(config, "scenario_report"):
            _write(path, "w", files.json_report(results, int(session.exitstatus)))
        if path := option_path(config, "scenario_markdown"):
            _write(path, "a", files.markdown_report(results))
        if results and (path := option_path(config, "allure_report_dir")):
            from pytest_opregress.plugin import allure_results

            allure_results.write_run_files(path, results)
    except OSError as error:
        trouble.append(f"cannot write {path}: {error.strerror}. Name a writable place")
        session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
    return trouble


def _write(path: Path, mode: str, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.write(text)


def show(terminal: pytest.TerminalReporter, records: Iterable[dict[str, Any]]) -> None:
    results = matrix.in_report_order(map(Result.from_dict, records))
    is_verbose = terminal.verbosity > 0
    shapes = [result for result in results if result.kind == "audit"]
    tests = [result for result in results if result.kind != "audit"]
    is_one_scenario = terminal.config.getoption("scenario") and len({(r.scenario, r.version) for r in tests}) == 1
    for result in results:
        is_advice = result.kind == "audit" and result.verdict is Verdict.SKIPPED and result.cause
        is_reproduction = result.verdict is Verdict.REPRODUCED and (
            is_verbose or (is_one_scenario and terminal.verbosity == 0)
        )
        if is_advice or is_reproduction:
            name = result.scenario if is_advice else f"{result.scenario} {result.variant}"
            terminal.write_sep("-", f"{'advisory' if is_advice else 'reproduced'}: {name}")
            terminal.line(result.explanation)
    terminal.write_sep("=", "operator audit" if shapes else "operator regressions")
    if shapes:
        width = terminal.config.get_terminal_writer().fullwidth
        terminal.line("\n".join(audit_table.lines(shapes, width)))
    _show_tests(terminal, tests)
    terminal.line("\n" + "\n".join(matrix.provenance(results)))
    for scenario, notes in matrix.notes(results).items():
        if not is_verbose and not shapes:
            notes = [note for note in notes if not note.startswith("notice:")]  # deprecations and the like
            notes.sort(key=lambda note: not note.startswith(("stubbed", "warning")))
            notes[MOST_NOTES:] = [f"and {len(notes) - MOST_NOTES} more; -v shows them"] * (len(notes) > MOST_NOTES)
        if notes:
            terminal.line("\n  ".join([f"{scenario}:", *notes]))
    if shapes:
        from pytest_opregress.audit.auditor import SHAPES

        terminal.line(f"To keep a shape as a regression test, copy its file from {SHAPES}")


def _show_tests(terminal: pytest.TerminalReporter, results: Sequence[Result]) -> None:
    # A suite can have hundreds of Python tests, and pytest has already said that these passed.
    unremarkable = [r for r in results if r.kind == "fixture" and r.verdict is Verdict.VERIFIED]
    if terminal.verbosity > 0 or len(unremarkable) <= 10:
        unremarkable = []
    hidden = {result.test for result in unremarkable}
    if listed := [result for result in results if result.test not in hidden]:
        grid = matrix.grid(listed)
        for row, line in zip(grid, table(grid), strict=True):
            is_bad = any(
                cell.startswith((Verdict.REGRESSED, Verdict.NOT_REPRODUCED, Verdict.ERROR)) for cell in row[2:]
            )
            terminal.line(line, red=is_bad, bold=row is grid[0])
    if unremarkable:
        terminal.line(f"{len(unremarkable)} tests with the operator_cluster fixture: verified")
