"""What the audit adds to a finding."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict

NOT_JUDGED = "not judged"


class Standing(StrEnum):
    FAILING = "failing"
    ADVISORY = "advisory"
    ACCEPTED = "accepted"  # by the baseline

    @property
    def rank(self) -> int:
        return list(Standing).index(self)


class AuditDetails(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    standing: Standing
    namespace: str
    faults: list[str]  # what is wrong, in words that are the same on every run
    universal: bool  # Every workload that the shape looked at needs the same remedy.
    reason: str  # the baseline's
    file: str
    line: int
