"""The file of accepted findings."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator

from pytest_opregress.audit.baseline_text import edited
from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.results.audit_details import AuditDetails
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.result import Result, Verdict
from pytest_opregress.scenario import documents, wording
from pytest_opregress.scenario.documents import SCENARIO, Document, refuse
from pytest_opregress.scenario.fields import Model, Text, Texts, as_text, one_of

FORMAT_VERSION = 1
Key = tuple[str, str, str, str]
_KEY_NAMES = ("shape", "namespace", "workload", "cause")
_NEW_FILE = f"""\
# The audit findings that are accepted. Say why under `reason`; --audit-baseline-update keeps that.
version: {FORMAT_VERSION}
accepted: []
"""
_NOT_EDITABLE = (
    "was not updated: start each entry under `accepted:` on a line of its own, with `- `, "
    "and write out any alias of a whole entry or list"
)


def _format_version(value: Any) -> int:
    if (text := as_text(value)) != str(FORMAT_VERSION):
        raise ValueError(f"this release reads baseline version {FORMAT_VERSION}, not {text}: upgrade pytest-opregress")
    return FORMAT_VERSION


class Entry(Model):
    shape: Text
    namespace: Text = ""
    workload: Text
    cause: Annotated[Cause, BeforeValidator(one_of(*(cause.value for cause in Cause)))]
    faults: Texts | None = None
    """What is accepted. Without it, any fault with this cause is."""
    reason: Text = ""

    @property
    def key(self) -> Key:
        return self.shape, self.namespace, self.workload, self.cause.value

    def without(self, faults: Collection[str]) -> Self:
        return self.model_copy(update={"faults": self.faults and [own for own in self.faults if own not in faults]})

    def __str__(self) -> str:
        return f"{self.shape}: {self.workload}{self.namespace and f' in {self.namespace}'}, {self.cause}"


class _File(Model):
    version: Annotated[int, PlainValidator(_format_version)] = FORMAT_VERSION
    accepted: list[Entry] = Field(default_factory=list)


class Baseline:
    """The file as it was when this was made. Raises InputError."""

    def __init__(self, file: Path, may_be_new: bool) -> None:
        self.file = file
        if not file.exists() and not may_be_new:
            refuse(file, None, "does not exist: make it with --audit-baseline-update")
        self._text = documents.read_text(file, SCENARIO) if file.exists() else _NEW_FILE
        self._document, self.entries = _read(self._text, file)

    def require_shapes(self, known: Collection[str]) -> None:
        problems = [
            Problem(
                self.file,
                self._document.line_of(("accepted", number, "shape")),
                f"there is no shape {entry.shape!r}: {suggest(entry.shape, known)}",
            )
            for number, entry in enumerate(self.entries)
            if entry.shape not in known
        ]
        if problems:
            raise InputError(problems)

    def accepting(self, key: Key, faults: Iterable[str]) -> Entry | None:
        entries = [entry for entry in self.entries if entry.key == key]
        accepted = {fault for entry in entries for fault in entry.faults or ()}
        is_accepted = any(entry.faults is None for entry in entries) or accepted.issuperset(faults)
        return entries[0] if entries and is_accepted else None

    def gone(self, results: Sequence[Result]) -> list[Entry]:
        """The entries of which nothing occurred, although it could have."""
        found = _found(results)

        def occurs(entry: Entry) -> bool:
            return entry.key in found and (entry.faults is None or not found[entry.key].isdisjoint(entry.faults))

        return [entry for entry in self.entries if _was_judged(entry, results) and not occurs(entry)]

    def update(self, results: Sequence[Result]) -> None:
        """A new fault gets a new entry, since an old reason is not about it. Raises OSError or HarnessError."""
        found, gone = _found(results), self.gone(results)
        dropped = [number for number, entry in enumerate(self.entries) if entry in gone]
        ended = {
            number: set(entry.faults or ()) - found[entry.key]
            for number, entry in enumerate(self.entries)
            if entry.key in found and entry not in gone and _was_judged(entry, results)
        }
        # A finding can have been accepted by an entry in which other words are hidden, and which now makes way.
        reasons = {
            key: details.reason for key, details in _detailed(results) if not self.accepting(key, details.faults)
        }
        added = []
        for key, faults in sorted(found.items()):
            if new := sorted(fault for fault in faults if not self.accepting(key, [fault])):
                names = {name: value for name, value in zip(_KEY_NAMES, key, strict=True) if value}
                added.append(names | {"faults": new, "reason": reasons[key]})
        if added or dropped or any(ended.values()) or not self.file.exists():
            kept = [
                entry.without(ended.get(number, ())) for number, entry in enumerate(self.entries) if entry not in gone
            ]
            self._write(edited(self._text, dropped, ended, added), [*kept, *map(Entry.model_validate, added)])

    def _write(self, text: str, expected: list[Entry]) -> None:
        """The edited text is read back first, so that a layout which the editor mistakes costs the user nothing."""
        entries = None
        with suppress(InputError):
            entries = _read(text, self.file)[1]
        if entries is None or list(map(_meaning, entries)) != list(map(_meaning, expected)):
            refuse(self.file, None, _NOT_EDITABLE)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.file.with_name(f".{self.file.name}.new")  # A full disk must not cost the reasons.
        draft.write_bytes(text.encode())
        if self.file.exists():
            shutil.copymode(self.file, draft)
        draft.replace(self.file)


def _meaning(entry: Entry) -> tuple[Key, list[str], str]:
    """A reason that ended the file gains a line break when an entry follows it."""
    return entry.key, list(entry.faults or ()), entry.reason.strip()


def _read(text: str, file: Path) -> tuple[Document, list[Entry]]:
    first, *others = documents.parse(text, file, SCENARIO) or [Document({})]
    if others:
        refuse(file, others[0].line_of(()), "a second document starts here: keep one list, under `accepted`")
    return first, wording.validated(_File, _without_blanks(first.value), file, first).accepted


def _without_blanks(value: Any) -> Any:
    """A reason that has yet to be written, or a list that has been emptied, is no mistake."""
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if isinstance(value, dict):
        return {
            key: _without_blanks(item)
            for key, item in value.items()
            if item is not None or key not in ("reason", "accepted")
        }
    return value


def _detailed(results: Sequence[Result]) -> Iterator[tuple[Key, AuditDetails]]:
    for result in results:
        for finding in result.findings:
            if details := finding.audit:
                yield (result.scenario, details.namespace, finding.workload, finding.cause), details


def _found(results: Sequence[Result]) -> dict[Key, set[str]]:
    found: dict[Key, set[str]] = {}
    for key, details in _detailed(results):
        found.setdefault(key, set()).update(details.faults)
    return found


def _was_judged(entry: Entry, results: Sequence[Result]) -> bool:
    """One fault of a workload can hide another, and an operator that is down hides all of its operands'."""
    own = [result for result in results if result.scenario == entry.shape]
    is_hidden = entry.key not in _found(own) and any(entry.workload in result.unjudged for result in own)
    return bool(own) and not is_hidden and not any(r.verdict is Verdict.ERROR or r.is_blocked for r in own)
