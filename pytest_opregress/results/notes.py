"""Remarks that a result carries beside its verdict."""

from dataclasses import dataclass
from enum import StrEnum


class NoteKind(StrEnum):
    WARNING = "warning"  # The input or the operator probably has a mistake.
    NOTICE = "notice"  # The API server remarked on something, such as a deprecation.
    NOT_EXERCISED = "not exercised"
    ALLOWED = "allowed"  # An operator had a fault that the test puts up with.
    STUBBED = "stubbed"
    SKIPPED = "skipped"
    INFO = "info"


@dataclass(frozen=True)
class Note:
    """One remark. Steps and backends add them to a test's `ResultDraft`, and reports sort them by kind."""

    kind: NoteKind
    text: str

    def __str__(self) -> str:
        if self.kind is NoteKind.INFO:
            return self.text
        is_verb = self.kind in (NoteKind.STUBBED, NoteKind.SKIPPED)
        return f"{self.kind}{'' if is_verb else ':'} {self.text}"
