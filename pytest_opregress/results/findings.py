"""What a check reports, and why a step can fail."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto

from pydantic import BaseModel, ConfigDict

from pytest_opregress.kube.objects import Object

MOST_EXPLAINED = 60
NOT_JUDGED = "not judged"


class FindingState(Enum):
    """Whether waiting could change a finding."""

    PROGRESSING = auto()  # Kubernetes is sure to change it, however slowly
    BACKING_OFF = auto()  # a controller will try again, after a pause that keeps growing
    PENDING = auto()  # Kubernetes itself may yet change it
    RETRIED = auto()  # steady once the scheduler's back-off has run out
    STEADY = auto()  # stays until an operator or a step does something
    FINAL = auto()  # nothing can undo it

    @property
    def is_pending(self) -> bool:
        return self in (FindingState.PROGRESSING, FindingState.BACKING_OFF, FindingState.PENDING)


class Cause(StrEnum):
    """In order of precedence: a failed step has the first cause that applies."""

    CONTROL_PLANE_FAILED = "ControlPlaneFailed"
    API_NOT_SERVED = "ApiNotServed"
    REJECTED = "Rejected"
    DRAIN_BLOCKED = "DrainBlocked"
    UNSCHEDULABLE = "Unschedulable"
    WRONG_NODE = "WrongNode"
    CANNOT_START = "CannotStart"
    CRASHED = "Crashed"
    NODE_NOT_COVERED = "NodeNotCovered"
    MISSING = "Missing"
    MISMATCH = "Mismatch"
    LOOPING = "Looping"

    @property
    def rank(self) -> int:
        return list(Cause).index(self)


class Fault(Enum):
    """The kinds of finding that some rule treats apart from others of their cause."""

    PANIC = auto()
    START_ERROR = auto()  # The runtime could not start the container's command.
    MATCHES_NO_NODE = auto()  # of a DaemonSet
    REFUSED_READ_OR_EVENT = auto()  # Operators probe for what they may read, and work on without their Events.
    REFUSED_WRITE = auto()
    ONLY_ADVICE = auto()  # The audit reports it, and many a sound operator has it.


@dataclass(frozen=True)
class Finding:
    """One way in which the cluster differs from what was expected.

    `cause`, `subject`, `workload`, `message`, `details` and `hint` are public.
    """

    cause: Cause
    subject: str
    message: str
    details: tuple[str, ...] = ()
    hint: str = ""
    workload: str = ""
    state: FindingState = field(default=FindingState.STEADY, repr=False)
    # What is at fault, free of pod and node names, so that the same fault is known again elsewhere.
    signature: frozenset[str] = field(default=frozenset(), repr=False)
    brief: str = field(default="", repr=False)
    objects: tuple[Object, ...] = field(default=(), repr=False, compare=False)
    # The parts of the text that do not say what is wrong: what the test asked for, and the lines of `with_context`.
    expected: tuple[str, ...] = field(default=(), repr=False)
    audit: "AuditDetails | None" = field(default=None, repr=False, compare=False)
    fault: Fault | None = field(default=None, repr=False)

    def with_context(self, lines: Iterable[str]) -> "Finding":
        """Add facts that help a reader. They are no part of the fault, so no symptom, `allow` or baseline sees them."""
        added = [f"context: {line}" for line in lines]
        return replace(self, details=(*self.details, *added), expected=(*self.expected, *added))

    def shows(self, text: str) -> bool:
        """Whether the text is in what was observed: not in the hint, and not wholly within what was expected."""
        said = str(replace(self, hint=""))
        asked = [span for part in self.expected for span in _spans(part, said)]
        for start, end in _spans(text, said):
            if not any(asked_start <= start and end <= asked_end for asked_start, asked_end in asked):
                return True
        return False

    def __str__(self) -> str:
        lines = [f"{self.cause}: {self.subject}", *(f"  {line}" for line in self.message.splitlines())]
        if self.details:
            lines += ["", *(f"  {line}" for line in self.details)]
        if self.hint:
            lines += ["", f"  hint: {self.hint}"]
        return "\n".join(lines)


def _spans(part: str, text: str) -> list[tuple[int, int]]:
    return [found.span(1) for found in re.finditer(f"(?=({re.escape(part)}))", text)]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (f.cause.rank, f.state.is_pending, f.workload, f.subject))


def explain(findings: Sequence[Finding], place: str = "") -> str:
    blocks = [str(finding) for finding in findings[:MOST_EXPLAINED]]
    if len(findings) > MOST_EXPLAINED:
        blocks.append(f"and {len(findings) - MOST_EXPLAINED} more findings")
    if place:
        headline, _, rest = blocks[0].partition("\n")
        blocks[0] = f"{headline}\n  {place}\n\n{rest}"
    return "\n\n".join(blocks)


class ExpectationFailed(AssertionError):
    """A step failed. `cause` says how, and `findings` lists everything that was wrong."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = in_order(findings)
        self.cause = self.findings[0].cause
        super().__init__(explain(self.findings))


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
    reason: str  # why the baseline accepts the finding
    file: str
    line: int
    added: bool = False  # The finding is accepted only because this run adds it to the baseline.
