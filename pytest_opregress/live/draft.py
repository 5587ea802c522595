"""A test's result, as it is gathered."""

import re
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pytest_opregress.cluster.admission_hooks import WARNING_PREFIX
from pytest_opregress.kube.objects import Object
from pytest_opregress.live.timeline import Timeline
from pytest_opregress.redaction.passwords import names_a_secret
from pytest_opregress.redaction.redactor import HIDDEN, Redactor
from pytest_opregress.results.findings import MOST_EXPLAINED, ExpectationFailed, Finding
from pytest_opregress.results.result import (
    EarlierTry,
    FindingResult,
    Note,
    NoteKind,
    Result,
    ResultHeader,
    StepResult,
    StepStatus,
    Verdict,
)
from pytest_opregress.text import clip, one_line, printable
from pytest_opregress.verdict.judgements import Judgement


class Lapsed(ExpectationFailed):
    """An expectation that had passed no longer holds, so its step fails in place of the one in hand."""

    def __init__(self, findings: Iterable[Finding], number: int) -> None:
        super().__init__(findings)
        self.number = number


@dataclass
class ResultDraft:
    """The raw material of a `Result`. The test's `Execution` holds it. Nothing in it is redacted yet."""

    redactor: Redactor = field(default_factory=Redactor)
    steps: list[StepResult] = field(default_factory=list)
    simulated: list[str] = field(default_factory=list)
    stand_ins: list[str] = field(default_factory=list)
    notes: dict[Note, None] = field(default_factory=dict)  # an ordered set
    unserved: list[Object] = field(default_factory=list)  # what `unservedAPIs: skip` has left out
    evidence: dict[str, str] = field(default_factory=dict)  # each file's name and text
    timeline: Timeline | None = None
    earlier_tries: list[EarlierTry] = field(default_factory=list)
    paths: set[str] = field(default_factory=set)  # the values of --scenario-var that name a file or folder

    def take_over(self, other: "ResultDraft") -> None:
        """Add what another execution has gathered for this test."""
        self.redactor.learn_from(other.redactor)
        self.steps += other.steps
        self.simulated += other.simulated
        self.stand_ins += other.stand_ins
        self.notes |= other.notes
        self.evidence |= other.evidence
        self.timeline = other.timeline

    def note(self, kind: NoteKind, text: str) -> None:
        self.add_notes([Note(kind, text)])

    def note_server_warning(self, quoted: str, subject: str = "") -> None:
        text = re.sub(r"\\(.)", r"\1", quoted)
        is_mistake = text.startswith(("unknown field", "duplicate field", WARNING_PREFIX))
        self.note(NoteKind.WARNING if is_mistake else NoteKind.NOTICE, subject + text.removeprefix(WARNING_PREFIX))

    def add_notes(self, notes: Iterable[Note]) -> None:
        self.notes |= dict.fromkeys(notes)

    @contextmanager
    def step(self, title: str, line: int | None, is_hidden_if_passed: bool = False) -> Iterator[None]:
        started = time.time()

        def add(status: StepStatus) -> None:
            seconds = round(time.time() - started, 3)
            self.steps.append(StepResult(title=title, line=line, status=status, started=started, seconds=seconds))

        try:
            yield
        except ExpectationFailed as failure:
            self.learn_from_findings(failure.findings)
            if isinstance(failure, Lapsed):
                self.steps[failure.number] = self.steps[failure.number].model_copy(update={"status": StepStatus.FAILED})
            else:
                add(StepStatus.FAILED)
            raise
        except BaseException:
            add(StepStatus.ERROR)
            raise
        if not is_hidden_if_passed:
            add(StepStatus.PASSED)

    def clean(self, text: str) -> str:
        """The text, fit to be shown."""
        return printable(self.redactor.text(text))

    def clean_rerun(self, command: str) -> str:
        """Only a var or a suite can bring in a secret. Names and paths stay whole, or the command could not run."""
        return printable(shlex.join(map(self._clean_word, shlex.split(command))))

    def _clean_word(self, word: str) -> str:
        if word.startswith("--audit-command="):
            return self.redactor.text(word)
        if not word.startswith("--scenario-var="):
            return word
        option, key, value = word.split("=", 2)
        if self.redactor.is_within_a_value(value) or (value and names_a_secret(key) and value not in self.paths):
            value = HIDDEN
        elif value not in self.paths:
            value = self.redactor.text(value)
        return f"{option}={key}={value}"

    def learn_from_findings(self, findings: Iterable[Finding]) -> None:
        """An operator's objects are in no source, yet their names must stay whole and their passwords be hidden."""
        for finding in findings:
            self.redactor.names.learn_title(finding.workload)
            for obj in finding.objects:
                self.redactor.learn(obj)

    def clean_workload(self, title: str) -> str:
        """A workload's title is the key of a baseline's entry, so it is redacted only if it holds more than names."""
        return title if re.fullmatch(r"[a-z0-9 ./:*()-]*", title) else self.clean(title)

    def clean_finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            subject=self.clean(finding.subject),
            message=self.clean(finding.message),
            details=tuple(self.clean("\n".join(finding.details)).splitlines()),
            hint=self.clean(finding.hint),
            workload=self.clean_workload(finding.workload),
            brief=self.clean(finding.brief),
        )


def build_result(header: ResultHeader, draft: ResultDraft, judgement: Judgement, seconds: float) -> Result:
    def clean_line(text: str) -> str:
        return one_line(draft.clean(text))

    def clean_note(note: Note) -> Note:
        return Note(note.kind, clean_line(note.text), tuple(map(draft.clean_workload, note.without_program)))

    def clean_step(step: StepResult) -> StepResult:
        is_symptom = step.status is StepStatus.FAILED and judgement.verdict is Verdict.REPRODUCED
        status = StepStatus.REPRODUCED if is_symptom else step.status
        return step.model_copy(update={"title": clip(clean_line(step.title), 300), "status": status})

    cleaned = {"title": clean_line(header.title), "description": draft.clean(header.description)}
    cleaned["rerun"] = draft.clean_rerun(header.rerun)
    most = None if header.kind == "audit" else MOST_EXPLAINED  # A gate must see every finding.
    retried = [earlier.note(number) for number, earlier in enumerate(draft.earlier_tries, 1)]
    return Result(
        **dict(header.model_copy(update=cleaned)),
        verdict=judgement.verdict,
        cause=judgement.findings[0].cause.value if judgement.findings else None,
        explanation=draft.clean(judgement.explanation),
        findings=[_summarize(draft.clean_finding(finding)) for finding in judgement.findings[:most]],
        steps=list(map(clean_step, draft.steps)),
        simulated=draft.simulated,
        stand_ins=list(map(clean_line, draft.stand_ins)),
        notes=list(map(clean_note, (*retried, *draft.notes))),
        earlier_tries=draft.earlier_tries,
        seconds=round(seconds, 3),
        is_blocked=judgement.is_blocked,
        unjudged=[one_line(draft.clean_workload(title)) for title in judgement.unjudged],
    )


def _summarize(finding: Finding) -> FindingResult:
    return FindingResult(
        cause=finding.cause.value,
        subject=finding.subject,
        workload=finding.workload,
        summary=one_line(finding.brief or finding.message),
        hint=finding.hint,
        text=str(finding),
        audit=finding.audit,
    )
