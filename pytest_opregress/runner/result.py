"""The outcome of one test. Every report is a view of this."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    VERIFIED = "verified"
    REGRESSED = "regressed"
    NOT_REPRODUCED = "not reproduced"
    SKIPPED = "skipped"
    ERROR = "error"

    @property
    def outcome(self) -> str:
        """In pytest's words."""
        if self in (Verdict.REPRODUCED, Verdict.VERIFIED):
            return "passed"
        return "failed" if self in (Verdict.REGRESSED, Verdict.NOT_REPRODUCED) else self.value


@dataclass
class StepRecord:
    title: str
    line: int | None
    status: str  # passed, failed, reproduced, error or not run
    started: float = 0  # seconds since 1970
    seconds: float = 0


@dataclass
class FindingRecord:
    cause: str
    subject: str
    workload: str
    summary: str
    hint: str
    text: str


@dataclass
class Result:
    """Its text is redacted and printable by the time that a report sees it."""

    test: str
    kind: str  # scenario, fixture or audit
    scenario: str
    variant: str
    version: str
    backend: str
    rerun: str
    title: str = ""
    description: str = ""
    bugs: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    verdict: Verdict = Verdict.ERROR  # until shown otherwise
    cause: str | None = None
    known_issue: str | None = None
    explanation: str = ""
    findings: list[FindingRecord] = field(default_factory=list)
    steps: list[StepRecord] = field(default_factory=list)
    simulated: list[str] = field(default_factory=list)
    stand_ins: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"verdict": self.verdict.value}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Result":
        nested: dict[str, Any] = {
            "verdict": Verdict(data["verdict"]),
            "findings": [FindingRecord(**item) for item in data["findings"]],
            "steps": [StepRecord(**item) for item in data["steps"]],
        }
        return cls(**(data | nested))
