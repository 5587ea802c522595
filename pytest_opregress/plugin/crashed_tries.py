"""Tells of the tries that died with their xdist worker, which only the main process knows of."""

from collections.abc import Sequence
from typing import Any

import pytest

from pytest_opregress.results.notes import NoteKind
from pytest_opregress.results.result import EarlierTry, Result, Verdict


def add(record: dict[str, Any], crashes: Sequence[str], report: pytest.TestReport) -> dict[str, Any]:
    """The result with those tries before its own. JUnit learns of them through the report."""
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
