"""Tells a test's record as rows of text, for people."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from operator import attrgetter

from pytest_opregress.kube.api import FIELD_MANAGER
from pytest_opregress.kube.round_trips import MARKER_PREFIX
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.record import (
    THE_TEST,
    Busy,
    Change,
    Entry,
    Exit,
    LogKey,
    ObjectChange,
    ObjectKey,
    Output,
    PodChange,
    Record,
    Request,
    Rested,
    StepStart,
    TimedLine,
    lines_of,
)
from pytest_opregress.text import clip, one_line, printable
from pytest_opregress.verdict.symptoms import warnings_in

MOST_LOG_LINES, LONGEST_ROW = 5000, 2000
CHANGES, PODS, EVENTS = NO_ONES = ("changes", "pods", "Events")  # the lanes that are not an actor's
_LINES_OF_A_KEY = 200  # A private key is known by its first line, so the redactor sees this many earlier ones.


@dataclass(frozen=True, slots=True)
class EventSeen(Entry):
    text: str
    is_warning: bool = False


@dataclass(frozen=True, slots=True)
class FieldsChanged(Entry):
    key: ObjectKey
    text: str


class RowKind(StrEnum):
    STEP = "step"
    WAIT = "wait"
    WRITE = "write"
    CHANGE = "change"
    REFUSAL = "refusal"
    POD = "pod"
    EVENT = "event"
    LOG = "log"


@dataclass(frozen=True)
class Move:
    """Where a pod is from now on."""

    uid: str
    name: str
    node: str
    stage: str


@dataclass(frozen=True)
class Row:
    seconds: float  # since the cluster was ready
    actor: str
    kind: RowKind
    text: str
    is_trouble: bool = False
    move: Move | None = None

    def __str__(self) -> str:
        who = "" if self.actor in NO_ONES or self.kind in (RowKind.STEP, RowKind.WAIT) else f"{self.actor}: "
        return f"{self.seconds:7.2f}s {'!' if self.is_trouble else ' '} {self.kind:<7} {who}{self.text}"


class Narrator:
    """Turns entries into redacted rows. It takes them in batches, and remembers what the next batch needs."""

    def __init__(self, record: Record, redactor: Redactor, start: float) -> None:
        self._record, self._redactor, self._start = record, redactor, start
        self._moves: dict[str, Move] = {}
        self._last_wait = ""
        self._unfinished: dict[LogKey, TimedLine] = {}
        self._told: dict[LogKey, list[TimedLine]] = {}

    def rows(self, entries: Iterable[Entry], is_last: bool) -> list[Row]:
        """A log's unfinished line waits for a later batch, unless this one `is_last`."""
        rows: list[Row] = []
        logs = defaultdict(list, {key: [line] for key, line in self._unfinished.items()})
        self._unfinished = {}
        for entry in sorted(entries, key=attrgetter("time")):
            if isinstance(entry, Output):
                logs[entry.pod, entry.container].append((entry.time, entry.text))
            elif entry.time >= self._start and (row := self._row(entry)):
                rows.append(row)
        rows = self._redacted(rows)
        for key, pieces in logs.items():
            lines = lines_of(pieces)
            if lines and not is_last and not lines[-1][1].endswith("\n"):
                self._unfinished[key] = lines.pop()
            rows += self._log_rows(key, lines)
        return sorted(rows, key=attrgetter("seconds"))

    def _row(self, entry: Entry) -> Row | None:
        seconds = entry.time - self._start
        match entry:
            case StepStart():
                return Row(seconds, THE_TEST, RowKind.STEP, entry.title)
            case Change():
                self._last_wait = ""
            case Busy() | Rested():
                text = entry.reason if isinstance(entry, Busy) else "the cluster is at rest"
                is_new, self._last_wait = text != self._last_wait, text
                return Row(seconds, THE_TEST, RowKind.WAIT, text) if is_new else None
            case Request() if _is_worth_telling(entry):
                kind = RowKind.REFUSAL if entry.has_failed else RowKind.WRITE
                sent_at = max(seconds - entry.seconds, 0)  # What a write changes can be seen before it is answered.
                return Row(sent_at, self._record.writer_of(entry), kind, _in_words(entry), entry.has_failed)
            case FieldsChanged():
                return Row(seconds, CHANGES, RowKind.CHANGE, f"{entry.key}: {entry.text}")
            case ObjectChange() if not entry.manager.startswith(FIELD_MANAGER):  # Those have their requests' rows.
                return Row(seconds, entry.manager, RowKind.WRITE, f"wrote {entry.key}")
            case PodChange():
                return self._move(seconds, entry)
            case Exit():
                text = f"container {entry.container} of pod/{entry.pod.name} exited with {entry.code}"
                return Row(seconds, PODS, RowKind.POD, text, is_trouble=True)
            case EventSeen():
                return Row(seconds, EVENTS, RowKind.EVENT, entry.text, entry.is_warning)
        return None

    def _move(self, seconds: float, change: PodChange) -> Row | None:
        pod = change.pod
        move = Move(pod.uid, pod.name, change.node, change.stage)
        if self._moves.get(pod.uid) == move:
            return None
        self._moves[pod.uid] = move
        text = f"pod/{pod.name} in namespace {pod.namespace} is {move.stage}{move.node and f' on {move.node}'}"
        return Row(seconds, PODS, RowKind.POD, text, move.stage == "Failed", move)

    def _redacted(self, rows: list[Row]) -> list[Row]:
        names = [name for row in rows if row.move for name in (row.move.name, row.move.node)]
        hidden = self._redactor.each([*names, *(text for row in rows for text in (row.actor, row.text))])
        clean = {text: clip(one_line(line), LONGEST_ROW) for text, line in hidden.items()}

        def clean_row(row: Row) -> Row:
            move = row.move and replace(row.move, name=clean[row.move.name], node=clean[row.move.node])
            return replace(row, actor=clean[row.actor], text=clean[row.text], move=move)

        return list(map(clean_row, rows))

    def _log_rows(self, key: LogKey, new: list[TimedLine]) -> Iterator[Row]:
        pod, container = key
        names = (pod.workload, f"[{pod.name.rpartition('-')[2]}/{container}]")
        actor, source = (one_line(self._redactor.text(name)) for name in names)
        earlier, shown = [*self._told.get(key, ()), *new[:-MOST_LOG_LINES]][-_LINES_OF_A_KEY:], new[-MOST_LOG_LINES:]
        self._told[key] = [*earlier, *shown]
        texts = self._redactor.lines([text.rstrip("\r\n") for _, text in self._told[key]])[len(earlier) :]
        lines = [(time, text) for (time, _), text in zip(shown, texts, strict=True) if text.strip()]
        if left_out := len(new) - len(shown):
            lines.insert(0, (new[0][0], f"[{left_out} lines of this log are left out]"))
        for time, text in lines:
            line = f"{source} {clip(printable(text), LONGEST_ROW)}"
            yield Row(time - self._start, actor, RowKind.LOG, line, bool(warnings_in(text)))


def _is_worth_telling(request: Request) -> bool:
    """The plugin's own markers, dry runs and reviews only serve its checks."""
    if request.is_by_the_plugin:
        return request.is_write and not request.key.name.startswith(MARKER_PREFIX)
    return not request.is_routine and (request.is_write or request.has_failed)


def _in_words(request: Request) -> str:
    verb = "create" if request.code == 201 else request.verb  # A server-side apply creates with a patch.
    what = f"{verb} {f'the {request.subresource} of ' if request.subresource else ''}{request.key}"
    return what if request.is_accepted else f"{what}: {request.code} {request.message}"


@dataclass(frozen=True)
class Timeline:
    """A record as it stood when the evidence was gathered. It is told later, once all secrets are known."""

    record: Record
    entries: list[Entry]
    dropped: int  # the number of entries before these that the record has forgotten
    start: float
    end: float
    nodes: dict[str, str]  # a description of each, by name

    def rows(self, redactor: Redactor) -> list[Row]:
        rows = Narrator(self.record, redactor, self.start).rows(self.entries, is_last=True)
        gap = Row(0, THE_TEST, RowKind.WAIT, f"[the first {self.dropped} entries are left out, but for the logs]")
        return [gap, *rows] if self.dropped else rows
