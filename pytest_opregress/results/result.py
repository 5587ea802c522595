"""The outcome of one test. Every report is a view of this."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

from pytest_opregress.results.findings import AuditDetails
from pytest_opregress.text import clip, one_line


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    VERIFIED = "verified"
    REGRESSED = "regressed"
    NOT_REPRODUCED = "not reproduced"
    SKIPPED = "skipped"
    ERROR = "error"

    @property
    def has_failed(self) -> bool:
        return self.outcome in ("failed", "error")

    @property
    def outcome(self) -> str:
        """The verdict as pytest's outcome: passed, failed, skipped or error."""
        if self in (Verdict.REPRODUCED, Verdict.VERIFIED):
            return "passed"
        return "failed" if self in (Verdict.REGRESSED, Verdict.NOT_REPRODUCED) else self.value


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class StepStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    REPRODUCED = "reproduced"
    ERROR = "error"
    NOT_RUN = "not run"


class StepResult(_Frozen):
    title: str
    line: int | None
    status: StepStatus
    started: float = 0  # seconds since 1970
    seconds: float = 0


class FindingResult(_Frozen):
    cause: str
    subject: str
    workload: str
    summary: str
    hint: str
    text: str
    audit: AuditDetails | None = None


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
    without_program: tuple[str, ...] = ()  # the workloads of which it says that their containers only appeared to run

    def __str__(self) -> str:
        if self.kind is NoteKind.INFO:
            return self.text
        is_verb = self.kind in (NoteKind.STUBBED, NoteKind.SKIPPED)
        return f"{self.kind}{'' if is_verb else ':'} {self.text}"


class EarlierTry(_Frozen):
    """A failure after which a plugin such as pytest-rerunfailures ran the test again."""

    verdict: Verdict
    cause: str | None = None
    explanation: str

    def note(self, number: int) -> Note:
        return Note(NoteKind.WARNING, f"try {number} ended as {self.verdict}: {clip(one_line(self.explanation), 240)}")


class ResultHeader(_Frozen):
    """What is known of a test before it runs. The plugin makes it from the scenario file or the Python test."""

    test: str
    kind: Literal["scenario", "fixture", "audit"]
    scenario: str
    variant: str
    version: str
    backend: str
    rerun: str
    cluster: str = ""  # the server and context of an existing cluster
    title: str = ""
    description: str = ""
    bugs: list[str] = []
    tags: list[str] = []
    known_issue: str | None = None
    audited: str = ""


class Result(ResultHeader):
    """The outcome of one test, with its text redacted and printable.

    Only `build_result` builds one. It travels on pytest's reports, from an xdist worker too.
    """

    verdict: Verdict
    cause: str | None = None
    explanation: str = ""
    findings: list[FindingResult] = []
    steps: list[StepResult] = []
    simulated: list[str] = []
    stand_ins: list[str] = []
    notes: list[Note] = []
    earlier_tries: list[EarlierTry] = []
    seconds: float = 0
    is_blocked: bool = False  # Another fault kept an audit's shape from all or part of its work.
    unjudged: list[str] = []  # the workloads that an audit's shape may not have judged in full

    def notes_of(self, kind: NoteKind) -> str:
        return "; ".join(note.text for note in self.notes if note.kind is kind)
