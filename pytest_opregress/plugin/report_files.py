"""The end of a run: the tries that died with their worker, the report files and the exit status."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from pytest_opregress.audit.baseline import Baseline
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.plugin.options import option_path
from pytest_opregress.reports import files
from pytest_opregress.reports.sarif import sarif_report
from pytest_opregress.results.result import EarlierTry, NoteKind, Result, Verdict
from pytest_opregress.text import one_line, printable


def conclude(session: pytest.Session, records: Iterable[dict[str, Any]]) -> list[str]:
    """Write the files, and correct the exit status. Returns what the user must be told."""
    config = session.config
    results = [Result.model_validate(record) for record in records]
    trouble = []
    was_chosen = config.getoption("scenario") or config.getoption("audit_operator")
    # One shard of a matrix may well hold only the versions that a scenario does not support.
    is_whole_run = not config.getoption("scenario_shard")
    if was_chosen and is_whole_run and results and all(map(_was_kept_from_running, results)):
        trouble.append("every chosen scenario was skipped, so nothing was tested")
        session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED

    @contextmanager
    def writing(path: Path) -> Iterator[None]:
        """Record a failure to write one file, so that the others are still written."""
        try:
            yield
        except HarnessError as error:
            trouble.append(printable(str(error)))
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
        except OSError as error:
            trouble.append(f"cannot write {path}: {error.strerror}. Name a writable place")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    if path := option_path(config, "audit_baseline"):
        with writing(path):
            trouble += _check_or_update_baseline(path, results, config.getoption("audit_baseline_update"))
    if (path := option_path(config, "audit_sarif")) and not config.getoption("collectonly"):
        with writing(path):
            _write(path, "w", sarif_report(results))
    if path := option_path(config, "scenario_report"):
        with writing(path):
            _write(path, "w", files.json_report(results, int(session.exitstatus)))
    if path := option_path(config, "scenario_markdown"):
        with writing(path):
            _write(path, "a", files.markdown_report(results))
    if results and (path := option_path(config, "allure_report_dir")):
        from pytest_opregress.plugin import allure_results

        with writing(path):
            allure_results.write_run_files(path, results)
    return trouble


def _was_kept_from_running(result: Result) -> bool:
    """An audit shape that does not apply, such as a DaemonSet shape for an operator with none, does not count."""
    return result.verdict is Verdict.SKIPPED and not result.cause and (result.kind != "audit" or result.is_blocked)


def _check_or_update_baseline(path: Path, results: list[Result], updates: bool) -> list[str]:
    baseline = Baseline(path.resolve(), may_be_new=True)
    gone = [one_line(str(entry)) for entry in baseline.gone(results)]
    if updates and results:
        baseline.update(results)
        return [
            f"wrote the baseline {display_path(path)}",
            *(f"  dropped, as it no longer occurs: {text}" for text in gone),
        ]
    heading = f"these entries of {display_path(path)} no longer occur; --audit-baseline-update drops them:"
    return [heading, *(f"  {text}" for text in gone)] if gone else []


def _write(path: Path, mode: str, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.write(text)


def add_crashed_try(record: dict[str, Any], crashes: Sequence[str], report: pytest.TestReport) -> dict[str, Any]:
    """Return the record with the crashed tries before its own, and add their warnings to the report for JUnit."""
    result = Result.model_validate(record)
    crashed = [EarlierTry(verdict=Verdict.ERROR, explanation=text) for text in crashes]
    tries = [*crashed, *result.earlier_tries]
    # The notes of the worker's own tries come first, and their numbers have changed.
    notes = [earlier.note(number) for number, earlier in enumerate(tries, 1)]
    notes += result.notes[len(result.earlier_tries) :]
    properties = [(name, value) for name, value in report.user_properties if name != "opregress.warnings"]
    result = result.model_copy(update={"earlier_tries": tries, "notes": notes})
    report.user_properties = [*properties, ("opregress.warnings", result.notes_of(NoteKind.WARNING))]
    return result.model_dump(mode="json")
