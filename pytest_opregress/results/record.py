"""One ordered account of what happened in a test. Each `time` is on the monotonic clock."""

import math
import threading
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.api import FIELD_MANAGER
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    Identity,
    Object,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.resources import Resource

MOST_ENTRIES = 20_000
MOST_LOG_CHARACTERS = 32 * 2**20
_CHARACTERS_PER_PIECE = 200  # Each piece of a log takes about this much memory besides its text.
POD_UID = "authentication.kubernetes.io/pod-uid"  # the key of a user's `extra` that names the pod of its token
INTERRUPTING_HOOK = "interrupt"
_TIME = attrgetter("time")


@dataclass(frozen=True, slots=True)
class PodKey:
    """What is remembered of a pod, which may have gone."""

    uid: str
    namespace: str
    name: str
    workload: str
    labels: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, pod: Object) -> "PodKey":
        return cls(uid_of(pod), namespace_of(pod), name_of(pod), workload_title_of(pod), labels_of(pod))


LogKey = tuple[PodKey, str]  # the pod and the container's name
THE_TEST = "the test"
WRITE_VERBS = ("create", "update", "patch", "delete", "deletecollection")
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


@dataclass(frozen=True, slots=True)
class Entry:
    time: float


@dataclass(frozen=True, slots=True)
class Output(Entry):
    """A piece of a container's log. It can end within a line."""

    pod: PodKey
    container: str
    text: str


TimedLine = tuple[float, str]  # when it began, and its text


def lines_of(pieces: Iterable[TimedLine]) -> list[TimedLine]:
    """The lines in these pieces of a log. Only the last can lack its line end."""
    lines: list[TimedLine] = []
    for moment, text in pieces:
        *whole, rest = text.split("\n")
        for part in filter(None, [*(f"{line}\n" for line in whole), rest]):
            if lines and not lines[-1][1].endswith("\n"):
                lines[-1] = (lines[-1][0], lines[-1][1] + part)
            else:
                lines.append((moment, part))
    return lines


class Record:
    """The entries and logs of one test, in order of time. The backend and the runner add to it from any thread.

    Past its limits it drops the oldest entries, and the middle of the longest log. What a verdict must never
    forget is therefore kept by a follower, which hears of every entry.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: list[Entry] = []
        self._logs: dict[LogKey, list[Output]] = defaultdict(list)
        self._log_sizes: Counter[LogKey] = Counter()
        self._followers: list[Callable[[Entry], None]] = []
        self._step_times: dict[str, float] = {}
        self._event_times: dict[tuple[str, str], float] = {}
        self._pod_times: dict[str, float] = {}
        self.pods: dict[str, PodKey] = {}  # by uid
        self.terminating_since: dict[str, float] = {}  # by the uid of each pod that is being deleted
        self.objects_before: dict[str, list[Object]] = {}  # by the name of a step that `unchanged` may look back on
        self.left_out: dict[Identity, Object] = {}  # the APIServices and CRDs whose Service is not called here
        self.shortened_logs: set[PodKey] = set()
        self.dropped = 0  # entries
        self.changed_at = -math.inf  # when the test last changed the cluster

    def follow(self, follower: Callable[[Entry], None]) -> None:
        self._followers.append(follower)

    def add(self, entry: Entry) -> None:
        with self._lock:
            for follower in self._followers:
                follower(entry)
            match entry:
                case Output():
                    self._add_output(entry)
                    return
                case Request() if entry.is_routine:
                    return  # Reads and renewals would crowd out all else.
                case PodChange():
                    self.pods[entry.pod.uid] = entry.pod
                    self._pod_times.setdefault(entry.pod.uid, entry.time)
                    if entry.stage == "Terminating":
                        self.terminating_since.setdefault(entry.pod.uid, entry.time)
                    elif entry.stage == "Gone":
                        self.terminating_since.pop(entry.pod.uid, None)
                case StepStart():
                    self._step_times[entry.name or entry.title] = entry.time
                case Change():
                    self.changed_at = max(self.changed_at, entry.time)
            insort(self._entries, entry, key=_TIME)
            if len(self._entries) > MOST_ENTRIES:
                del self._entries[0]
                self.dropped += 1

    def note_events(self, events: Iterable[Object], now: float) -> None:
        """`events` must be all the Events that exist now. An Event that has been repeated counts as new."""
        self._event_times = {version: self._event_times.get(version, now) for version in map(_version_of, events)}

    def since(self, time: float) -> list[Entry]:
        """The entries from that time on, without the logs."""
        with self._lock:
            return self._entries[bisect_left(self._entries, time, key=_TIME) :]

    def entries(self) -> list[Entry]:
        with self._lock:
            return sorted([*self._entries, *(piece for log in self._logs.values() for piece in log)], key=_TIME)

    def logs(self, is_wanted: Callable[[PodKey], bool], since: float = -math.inf) -> dict[LogKey, str]:
        with self._lock:
            logs = [(key, log) for key, log in self._logs.items() if is_wanted(key[0])]
            return {key: "".join(piece.text for piece in log if piece.time >= since) for key, log in logs}

    def output(self, pod: PodKey, container: str) -> list[Output]:
        with self._lock:
            return list(self._logs.get((pod, container), ()))

    def writer_of(self, write: "Request | ObjectChange") -> str:
        if isinstance(write, ObjectChange):
            return write.manager
        if write.is_by_the_test:
            return THE_TEST
        return pod.workload if (pod := self.pods.get(write.pod_uid)) else write.user

    def writers(self, key: "ObjectKey", since: float) -> Iterator[str]:
        """Who wrote more than the object's status, the latest first. Kubernetes itself is not among them."""
        for entry in reversed(self.since(since)):
            match entry:
                case Request() if not entry.is_accepted_write or entry.subresource == "status":
                    continue
                case Request() | ObjectChange() if entry.key == key:
                    yield self.writer_of(entry)

    def time_of_event(self, event: Object) -> float:
        return self._event_times.get(_version_of(event), math.inf)

    def time_of_pod(self, pod: PodKey) -> float:
        """When the pod was first seen; infinity if it has not been."""
        return self._pod_times.get(pod.uid, math.inf)

    def time_of_step(self, name: str) -> float:
        if name not in self._step_times:
            raise HarnessError(f"`since`: no earlier step is named {name!r}: {suggest(name, self._step_times)}")
        return self._step_times[name]

    def _add_output(self, piece: Output) -> None:
        self._logs[piece.pod, piece.container].append(piece)
        self._log_sizes[piece.pod, piece.container] += _size_of(piece)
        while self._log_sizes.total() > MOST_LOG_CHARACTERS:
            longest, _ = self._log_sizes.most_common(1)[0]
            log = self._logs[longest]
            middle = log.pop((len(log) - 1) // 2)
            self._log_sizes[longest] -= _size_of(middle)
            self.shortened_logs.add(longest[0])


def _size_of(piece: Output) -> int:
    return len(piece.text) + _CHARACTERS_PER_PIECE


def _version_of(event: Object) -> tuple[str, str]:
    return uid_of(event), event["metadata"].get("resourceVersion", "")


@dataclass(frozen=True, slots=True)
class ObjectKey:
    """An object, at any version of its kind. With no name it stands for a collection."""

    group: str
    plural: str
    namespace: str
    name: str
    resource: Resource = field(compare=False)

    @classmethod
    def of(cls, resource: Resource, namespace: str, name: str) -> "ObjectKey":
        return cls(resource.group, resource.plural, namespace, name, resource)

    def is_of(self, resource: Resource) -> bool:
        return (self.group, self.plural) == (resource.group, resource.plural)

    @property
    def title(self) -> str:
        return f"{self.resource.kind.lower() or self.plural}/{self.name or '*'}"

    def __str__(self) -> str:
        return f"{self.title} in namespace {self.namespace}" if self.namespace else self.title


@dataclass(frozen=True, slots=True)
class StepStart(Entry):
    title: str
    name: str | None


@dataclass(frozen=True, slots=True)
class Change(Entry):
    """The test begins or ends a change to the cluster."""


@dataclass(frozen=True, slots=True)
class Request(Entry):
    """A request of the test or of one of its pods, with the server's answer."""

    verb: str
    key: ObjectKey
    code: int = 200
    user: str = ""
    pod_uid: str = ""  # empty if the token is not bound to a pod
    agent: str = ""
    subresource: str = ""
    message: str = ""
    is_dry_run: bool = False
    is_rbac_denial: bool = False
    is_on_a_lock: bool = False
    seconds: float = 0  # how long the server took, up to `time`

    @property
    def is_by_the_test(self) -> bool:
        return not self.user.startswith(ACCOUNT_PREFIX)

    @property
    def is_by_the_plugin(self) -> bool:
        return self.is_by_the_test and FIELD_MANAGER in self.agent

    @property
    def is_incidental(self) -> bool:
        """Whether the request is for an Event, a dry run, a review or a token, none of which changes anything."""
        is_question = self.key.group in _REVIEW_GROUPS or self.subresource == "token"
        return self.is_dry_run or self.key.plural == "events" or is_question

    @property
    def is_write(self) -> bool:
        return self.verb in WRITE_VERBS and not self.is_incidental

    @property
    def is_accepted(self) -> bool:
        return self.code < 300

    @property
    def has_failed(self) -> bool:
        """A conflict, an expired watch and an object that is not there are ordinary answers."""
        if self.code == 404:
            return self.verb in ("create", "list")
        return not self.is_accepted and self.code not in (409, 410)

    @property
    def is_routine(self) -> bool:
        """Whether this is a read, or a request about a lock, that got an ordinary answer."""
        return (self.is_on_a_lock or self.verb not in WRITE_VERBS) and not self.has_failed

    @property
    def is_accepted_write(self) -> bool:
        return self.is_write and self.is_accepted

    @property
    def account(self) -> tuple[str, str]:
        """The namespace and name of the ServiceAccount that sent the request."""
        namespace, _, name = self.user.removeprefix(ACCOUNT_PREFIX).partition(":")
        return namespace, name

    @property
    def action(self) -> str:
        """The verb and the resource, as in an RBAC rule."""
        resource = ".".join(filter(None, [self.key.plural, self.key.group]))
        return f"{self.verb} {resource}/{self.subresource}".removesuffix("/")

    def __str__(self) -> str:
        name = "" if self.key.plural == "events" else self.key.name  # Each Event has a new name.
        what = " ".join(filter(None, [self.action, name, self.key.namespace and f"in {self.key.namespace}"]))
        return f"{what}, as {self.user}: {self.code} {self.message}".strip()


@dataclass(frozen=True, slots=True)
class ObjectChange(Entry):
    """With no audit log, a look has found that an object was written since the look before."""

    key: ObjectKey
    manager: str


@dataclass(frozen=True, slots=True)
class PodChange(Entry):
    pod: PodKey
    stage: str  # its phase, or Ready, Terminating or Gone
    node: str


@dataclass(frozen=True, slots=True)
class Exit(Entry):
    """A container has exited although it was meant to stay."""

    pod: PodKey
    container: str
    code: int | None


@dataclass(frozen=True, slots=True)
class Rested(Entry):
    """A wait has seen the cluster at rest."""


@dataclass(frozen=True, slots=True)
class Busy(Entry):
    """A program is at work in a way that no write shows."""

    reason: str


@dataclass(frozen=True, slots=True)
class Killed(Busy):
    """An `interrupt` step has killed the pod's programs."""

    pod: PodKey
