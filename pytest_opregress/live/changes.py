"""Watches the objects that a test and its pods write, and the Events, for the timeline.

The audit log could hold what each write changed. But the API server then drops each apply that was sent as YAML,
and a verdict must not depend on whether a timeline is wanted.
"""

import json
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.events import describe_event
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.diffs import FieldChange, content_of, field_changes
from pytest_opregress.kube.objects import (
    LAST_APPLIED,
    SYSTEM_NAMESPACE,
    Object,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import EVENTS, SECRETS, Resource, is_built_in
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.timeline import EventSeen, FieldsChanged
from pytest_opregress.live.view import LiveView, PastView, present_revision
from pytest_opregress.results.record import Entry, ObjectChange, ObjectKey, Request
from pytest_opregress.text import clip

MOST_FIELDS, LONGEST_VALUE = 8, 200
_MOST_WAITING = 5000  # A Python test can go on for long between two steps.


class ChangeWatches:
    """The `TimelineRecorder` holds it. Its entries stay out of the record, where they could crowd out others."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._api = cluster, cluster.client.api
        self._revision = present_revision(cluster)  # A watch that is started next goes back to here.
        self._written: set[tuple[Resource, str]] = set()  # each kind, with a namespace
        self._updated: set[ObjectKey] = set()
        self._with_own_status: set[ObjectKey] = set()
        self._watches: dict[tuple[str, str, str | None], Watch] = {}  # one for all the versions of a kind
        self._waiting: deque[tuple[float, Resource, Object]] = deque(maxlen=_MOST_WAITING)
        self._latest: dict[str, Object] = {}  # by uid
        self._told_events: set[tuple[str, str]] = set()
        cluster.request.record.follow(self._note_write)

    def close(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def new_entries(self, is_last: bool) -> list[Entry]:
        """Bring the record up to date too. Raises HarnessError."""
        cluster, view, count = self._cluster, LiveView(self._cluster), len(self._waiting)
        revision = present_revision(cluster)
        cluster.pods.update_record(view, is_exact=is_last)
        for resource, namespace in set(self._written):
            self._watch(resource, namespace if cluster.is_shared and namespace else None)
        for scope in cluster.scopes(EVENTS):
            self._watch(EVENTS, scope)
        self._revision = revision
        # A change that came after the record was read waits, since its write may not be known yet.
        seen = [self._waiting.popleft() for _ in range(len(self._waiting) if is_last else count)]
        if is_last:  # The watch may not yet have brought the Event that explains a failure.
            seen += [(time.monotonic(), EVENTS, event) for event in view.items(EVENTS)]
        return [entry for item in seen for entry in self._entries(*item)]

    def _note_write(self, entry: Entry) -> None:
        match entry:
            case Request(is_accepted_write=True, is_on_a_lock=False) if entry.key.resource.kind:
                self._written.add((entry.key.resource, entry.key.namespace))
                if entry.verb in ("update", "patch") and entry.code != 201:
                    self._updated.add(entry.key)
                if entry.subresource == "status":
                    self._with_own_status.add(entry.key)
            case ObjectChange():
                self._written.add((entry.key.resource, entry.key.namespace))
                self._updated.add(entry.key)

    def _watch(self, resource: Resource, namespace: str | None) -> None:
        def note(obj: Object, is_gone: bool) -> None:
            if not is_gone:
                self._waiting.append((time.monotonic(), resource, obj))

        if (place := (resource.group, resource.plural, namespace)) not in self._watches:
            self._watches[place] = Watch(self._api, resource, note, since=self._revision, namespace=namespace)

    def _entries(self, seen_at: float, resource: Resource, obj: Object) -> Iterator[Entry]:
        key, revision = ObjectKey.of(resource, namespace_of(obj), name_of(obj)), obj["metadata"]["resourceVersion"]
        if key.is_of(EVENTS):
            is_new = (uid_of(obj), revision) not in self._told_events
            self._told_events.add((uid_of(obj), revision))
            if is_new and key.namespace != SYSTEM_NAMESPACE and self._cluster.visible([obj], None):
                yield EventSeen(seen_at, describe_event(obj), obj.get("type") == "Warning")
        elif key in self._updated:
            old, self._latest[uid_of(obj)] = self._latest.get(uid_of(obj)) or self._before(key, revision), obj
            if old and (text := self._difference(key, old, obj)):
                yield FieldsChanged(seen_at, key, text)

    def _before(self, key: ObjectKey, revision: str) -> Object | None:
        with suppress(HarnessError, ValueError):  # The server may have forgotten that state.
            return PastView(self._cluster, str(int(revision) - 1)).get(key.resource, key.namespace, key.name)
        return None

    def _difference(self, key: ObjectKey, old: Object, new: Object) -> str:
        has_status = key in self._with_own_status or not is_built_in(key.resource.api_version)
        for version in (old, new):  # A password in a variable is known by its name, which the change does not show.
            self._cluster.request.redactor.learn_secrets_in(version)
        changes = list(field_changes(_comparable(old, has_status), _comparable(new, has_status)))
        words = [change.place if key.is_of(SECRETS) else _in_words(change) for change in changes]
        more = len(words) - MOST_FIELDS
        return "; ".join(words if more <= 1 else [*words[:MOST_FIELDS], f"{more} more fields"])


def _comparable(obj: Object, has_status: bool) -> Object:
    content = content_of(obj)
    content["metadata"]["annotations"].pop(LAST_APPLIED, None)
    return content | {"status": obj.get("status") if has_status else None}


def _in_words(change: FieldChange) -> str:
    return f"{change.place}: {_shown(change.old)} -> {_shown(change.new)}"


def _shown(value: Any) -> str:
    if isinstance(value, str) and len(value) > LONGEST_VALUE and " " not in value[:LONGEST_VALUE]:
        return f"({len(value)} characters)"
    return "(none)" if value is None else clip(json.dumps(value, ensure_ascii=False), LONGEST_VALUE)
