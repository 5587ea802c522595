"""A ConfigMap that says where a test has made objects and what it has written to. Each entry precedes its write."""

import fcntl
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import Conflict, NotAllowed, WebhookUnavailable
from pytest_opregress.kube.objects import Object, created_at, dig, labels_of, name_of, namespace_of, title_of, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.processes.threads import in_background

RUN_LABEL = "opregress.test/run"  # on what a test made; its value is the uid of the test's journal
CHANGED_LABEL = "opregress.test/changed-by"  # likewise, on what it has patched
JOURNAL_LABEL = "opregress.test/journal"
RENEWAL_SECONDS = 5
EXPIRY = timedelta(minutes=10)
_LEEWAY = 2  # A front end dates its answers by its own clock, and a run can be killed before it notes a write's end.
_CLOCK_SKEW = timedelta(seconds=5)  # between the API servers of one cluster


class Journal:
    """The journal of one test. Its `Cluster` holds it, or the later run that cleans up after it."""

    def __init__(self, connection: Connection, stored: Object) -> None:
        self._connection, self._stored = connection, stored
        self.run, self.name = uid_of(stored), f"configmap/{name_of(stored)} in namespace {connection.home}"
        self.home, self.started = connection.home, created_at(stored)
        data = stored.get("data") or {}
        self.collections: list[str] = json.loads(data.get("collections", "[]"))  # the paths where it made objects
        self.namespaces: list[str] = json.loads(data.get("namespaces", "[]"))  # the namespaces that the test named
        # The kind, namespace and name of each object that OLM is to make for the test's ClusterServiceVersions.
        self.expected: list[list[str]] = json.loads(data.get("expected", "[]"))
        self.changes: list[Object] = json.loads(data.get("changes", "[]"))
        # By object and manager, the first and last second of each write, counted from the start.
        self._writes: dict[str, dict[str, list[tuple[int, int]]]] = json.loads(data.get("writes", "{}"))
        self.lists_writes = "writes" in data  # The journal of an earlier release does not.
        self._last_seen = datetime.fromisoformat(data["renewed"]) if "renewed" in data else self.started
        self.is_alive = False  # whether its run is this one
        self.failure: str | None = None
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._lock_file = Path(tempfile.gettempdir(), f"opregress-run-{self.run}.lock")

    @classmethod
    def begin(cls, connection: Connection) -> "Journal":
        metadata = {"generateName": "opregress-run-", "namespace": connection.home, "labels": {JOURNAL_LABEL: ""}}
        journal = cls(connection, connection.api.create(CONFIG_MAPS, {"metadata": metadata}))
        journal.is_alive = True
        # The file is locked before it gets its name, so that no other run can find it free.
        descriptor, path = tempfile.mkstemp()
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        Path(path).rename(journal._lock_file)
        in_background("journal", journal._keep_alive, descriptor)
        return journal

    @classmethod
    def abandoned(cls, connection: Connection) -> Iterator["Journal"]:
        """The journals of dead runs. Each is marked first, so a run that was only asleep cannot go on."""
        for stored in connection.api.items(CONFIG_MAPS, connection.home, labelSelector=JOURNAL_LABEL):
            with suppress(Conflict, ValueError):  # Its run has just written it, or it is no journal.
                journal = cls(connection, stored)
                if journal._is_dead():
                    unchanged = {"resourceVersion": stored["metadata"]["resourceVersion"]}
                    mark = {"metadata": unchanged, "data": {"abandoned": "true"}}
                    with suppress(WebhookUnavailable):  # The webhook may be the dead run's, and about to go.
                        connection.api.patch(CONFIG_MAPS, stored, mark)
                    yield journal

    @property
    def now(self) -> datetime:
        return self._connection.now

    def is_new(self, obj: Object) -> bool:
        return created_at(obj) >= self.started

    def has_labelled(self, obj: Object) -> bool:
        """The label alone is no proof, since an operator can copy it to what was there before."""
        return labels_of(obj).get(RUN_LABEL) == self.run and created_at(obj) >= self.started - _CLOCK_SKEW

    def expects(self, obj: Object) -> bool:
        return [obj["kind"], namespace_of(obj), name_of(obj)] in self.expected and self.is_new(obj)

    def has_written(self, obj: Object, manager: str, time: datetime | None) -> bool:
        """Whether the test has used this field manager on the object, and was writing to the object then.

        The two are asked apart, since kubectl and Helm pass one manager's entry on to another.
        """
        names = (name_of(obj), dig(obj, "metadata", "generateName"))
        known = [self._writes.get(f"{namespace_of(obj)}/{name}", {}) for name in names]
        spans = [span for by_manager in known for own in by_manager.values() for span in own]
        is_then = not time or any(first - _LEEWAY <= self._second_of(time) <= last + _LEEWAY for first, last in spans)
        return is_then and any(manager in by_manager for by_manager in known)

    def had_ended_by(self, time: datetime | None) -> bool:
        """Whether the run had ended by that time. In doubt it had: it died some time after its last sign of life."""
        return not self.is_alive and (not time or time >= self._last_seen)

    def require_no_other_run(self, obj: Object | None, labels: tuple[str, ...] = (RUN_LABEL, CHANGED_LABEL)) -> None:
        if obj and any(labels_of(obj).get(key, self.run) != self.run for key in labels):
            raise NotAllowed(
                f"{title_of(obj)} is in use by another run: wait until that has ended. If it was killed, the next run "
                f"on its machine clears it away, and after {EXPIRY.seconds // 60} minutes any run whose context has "
                "the same namespace"
            )

    @contextmanager
    def writing(self, namespace: str, name: str, manager: str) -> Iterator[None]:
        """Note a write, so that it can be told from a takeover. A `generateName` can stand for the name."""
        key, first = f"{namespace}/{name}", self._second_of(self.now)
        self._add_span(key, manager, first)
        try:
            yield
        finally:
            with suppress(HarnessError):  # The write has been made, so its answer must get through.
                self._add_span(key, manager, first)

    def add_collection(self, path: str) -> None:
        self._add("collections", self.collections, path)

    def add_namespace(self, name: str) -> None:
        self._add("namespaces", self.namespaces, name)

    def add_expected(self, objects: list[list[str]]) -> None:
        with self._lock:
            expected = [*self.expected, *(entry for entry in objects if entry not in self.expected)]
            self._write({"expected": json.dumps(expected)})
            self.expected = expected

    def add_change(self, change: Object) -> None:
        with self._lock:
            self._write({"changes": json.dumps([*self.changes, change])})
            self.changes.append(change)

    def give_up(self) -> None:
        """Mark the journal as abandoned, so that the next run finishes the cleanup."""
        self._ended.set()
        with suppress(HarnessError):
            self._connection.api.patch(CONFIG_MAPS, self._stored, {"data": {"abandoned": "true"}})

    def remove(self) -> None:
        self._ended.set()
        self._connection.api.delete(CONFIG_MAPS, self._stored)
        with suppress(OSError):
            self._lock_file.unlink()

    def _add_span(self, key: str, manager: str, first: int) -> None:
        with self._lock:
            known, last = self._writes.get(key, {}), self._second_of(self.now)
            spans = known.get(manager, [])
            if spans and spans[-1][0] <= first <= spans[-1][1] + 1:
                spans = [*spans[:-1], (spans[-1][0], max(last, spans[-1][1]))]
            else:
                spans = [*spans, (first, last)]
            if spans != known.get(manager):
                writes = self._writes | {key: known | {manager: spans}}
                self._write({"writes": json.dumps(writes)})
                self._writes, self.lists_writes = writes, True

    def _second_of(self, time: datetime) -> int:
        return int((time - self.started).total_seconds())

    def _add(self, key: str, entries: list[str], entry: str) -> None:
        with self._lock:
            if entry not in entries:
                self._write({key: json.dumps([*entries, entry])})
                entries.append(entry)

    def _write(self, data: dict[str, str]) -> None:
        data = data | {"renewed": self.now.isoformat()}
        stored = self._connection.api.patch(CONFIG_MAPS, self._stored, {"data": data})
        if not stored or dig(stored, "data", "abandoned"):
            self.failure = f"{self.name}, this test's journal, was removed, or another run took this one for dead"
            raise NotAllowed(self.failure)

    def _keep_alive(self, lock: int) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with self._lock, suppress(HarnessError):
                self._write({})
        os.close(lock)

    def _is_dead(self) -> bool:
        """A run on this machine holds its lock for as long as it lives. Any other is dead after long silence."""
        if dig(self._stored, "data", "abandoned"):
            return True
        try:
            with self._lock_file.open() as file:
                if os.fstat(file.fileno()).st_uid == os.getuid():
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return True
        except BlockingIOError:
            return False
        except OSError:
            pass
        return self.now - self._last_seen > EXPIRY
