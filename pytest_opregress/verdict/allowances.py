"""The faults of its operators that a test puts up with."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto

from pytest_opregress.results.findings import Cause, Fault, Finding
from pytest_opregress.scenario.model import Allowance


class Syntax(Enum):
    """What a test is written in, so that a hint can give the exact line to add."""

    YAML = auto()
    PYTHON = auto()
    NONE = auto()  # An audit has no file to add it to.

    def line(self, key: str, value: object) -> str:
        return f"`{key}={value!r}`" if self is Syntax.PYTHON else f"`{key}: {json.dumps(value, ensure_ascii=False)}`"


class Allowances:
    """Excuses the faults that the test's `allow` names, and those that the test has caught as failures."""

    def __init__(self, allowed: Sequence[Allowance] = (), syntax: Syntax = Syntax.YAML) -> None:
        self._allowed, self.syntax = allowed, syntax
        self._caught: set[tuple[Cause, str]] = set()
        self.used: dict[str, None] = {}  # an ordered set of what `allow` has excused

    def note_caught(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            subjects = finding.signature if finding.cause is Cause.LOOPING else [_subject_of(finding)]
            self._caught |= {(finding.cause, subject) for subject in subjects}

    def excuses(self, fault: Finding) -> bool:
        if any(item.covers(fault.cause, fault.shows) for item in self._allowed):
            self.used[f"{fault.cause}: {fault.workload}: {fault.brief or fault.message}"] = None
            return True
        return (fault.cause, _subject_of(fault)) in self._caught

    def excuses_writes(self, written: str, writer: str) -> bool:
        text = f"{written}, written by {writer}"
        if any(item.covers(Cause.LOOPING, text.__contains__) for item in self._allowed):
            self.used[f"{Cause.LOOPING}: {text}"] = None
            return True
        return (Cause.LOOPING, written) in self._caught

    def remedy(self, cause: Cause, text: str) -> str:
        if self.syntax is Syntax.NONE:
            return ""
        if self.syntax is Syntax.PYTHON:
            line = self.syntax.line("allow", [{"cause": cause.value, "text": text}])
            return f"to put up with it, add {line} to the marker"
        return f"to put up with it, add `allow: [{{cause: {cause}, text: {json.dumps(text, ensure_ascii=False)}}}]`"


def _subject_of(finding: Finding) -> str:
    """What a caught finding excuses. A caught exit does not excuse a panic, nor one refusal another."""
    is_one_of_several = finding.fault in (Fault.PANIC, Fault.REFUSED_READ_OR_EVENT, Fault.REFUSED_WRITE)
    return " ".join([finding.workload, *sorted(finding.signature)]) if is_one_of_several else finding.workload


def with_hint(finding: Finding, hint: str) -> Finding:
    return replace(finding, hint="; ".join(filter(None, [finding.hint, hint])))
