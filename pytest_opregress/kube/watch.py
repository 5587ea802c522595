"""Follows one kind of object in a background thread."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import urllib3

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.objects import Object, dig, namespace_of, uid_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.processes.threads import in_background

PAUSE_SECONDS = 0.1
# A server that has just restarted refuses requests until it has read its RBAC rules.
PATIENCE_SECONDS = 20
Listener = Callable[[Object, bool], None]  # the object, and whether it is gone


class _ListenerFailed(Exception):
    """Wraps a listener's error, so that the watch does not take it for a broken connection."""


class Watch:
    """Tells its listeners of every change. A broken watch resumes, and an expired one lists again.

    A watch that the server keeps refusing ends, and leaves the reason in `failure` for the health check.
    """

    def __init__(
        self,
        api: Api,
        resource: Resource,
        *listeners: Listener,
        since: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
    ) -> None:
        """With a revision as `since`, the listeners hear only of what has changed after it."""
        self._path = resource.path(namespace)
        self._query = {"fieldSelector": f"metadata.name={name}"} if name else {}
        self._api, self._resource, self._listeners = api, resource, list(listeners)
        self._known: dict[str, Object] = {}
        self._version = since
        self._response: urllib3.BaseHTTPResponse | None = None
        self._failing_since: float | None = None
        self._stopping = threading.Event()
        self.failure: Exception | None = None
        self._thread = in_background(resource.plural, self._run)

    @property
    def is_following(self) -> bool:
        return self._response is not None

    @contextmanager
    def subscription(self, listener: Listener) -> Iterator[None]:
        """The listener hears of the changes from now on, and not of what is already there."""
        self._listeners = [*self._listeners, listener]
        try:
            yield
        finally:
            self._listeners = [other for other in self._listeners if other is not listener]

    def stop(self) -> None:
        self._stopping.set()
        if response := self._response:
            with suppress(ValueError, RuntimeError, OSError):
                response.shutdown()  # close() would hang while the thread reads
        self._thread.join(2)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if self._version is None:
                    self._list()
                self._follow()
            except _ListenerFailed as error:
                self.failure = HarnessError(f"a change to {self._resource.plural} could not be handled: {error}")
                return
            except (HarnessError, urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError) as error:
                if getattr(error, "status", None) in (410, 504):
                    self._version = None
                if self._has_lasted(error):
                    why = f"for {PATIENCE_SECONDS} s {error}"
                    self.failure = HarnessError(f"cannot watch {self._resource.plural}: {why}")
                    return
                self._stopping.wait(PAUSE_SECONDS)
            except Exception as error:  # a listener's bug: the next health check reports it
                self.failure = error
                return

    def _has_lasted(self, error: Exception) -> bool:
        # A server that is down is for its own health check to report. A kind may come later, and an expiry is routine.
        if not isinstance(error, ApiError) or error.status in (404, 410, 504):
            self._failing_since = None
            return False
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        return time.monotonic() - self._failing_since >= PATIENCE_SECONDS

    def _list(self) -> None:
        answer = self._api.send_once("GET", self._path, query=self._query).json()
        present = {uid_of(item): item for item in answer.get("items") or ()}
        for uid in self._known.keys() - present.keys():
            self._tell(self._known[uid], is_gone=True)
        for item in present.values():
            self._tell(item, is_gone=False)
        self._version = answer["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        query = {"watch": "true", "resourceVersion": self._version or "", "allowWatchBookmarks": "true"}
        self._response = response = self._api.send_once("GET", self._path, query=query | self._query, stream=True)
        self._failing_since = None
        try:
            if self._stopping.is_set():
                return
            rest = b""
            for chunk in response.stream(None):
                *lines, rest = (rest + chunk).split(b"\n")
                for change in map(json.loads, lines):
                    if change["type"] == "ERROR":
                        self._version = None
                        return
                    self._version = change["object"]["metadata"]["resourceVersion"]
                    if change["type"] != "BOOKMARK":
                        self._tell(change["object"], is_gone=change["type"] == "DELETED")
        finally:
            self._response = None
            response.close()

    def _tell(self, obj: Object, is_gone: bool) -> None:
        obj["apiVersion"], obj["kind"] = self._resource.api_version, self._resource.kind
        if is_gone:
            self._known.pop(uid_of(obj), None)
        else:
            identity = {"uid": uid_of(obj), "name": dig(obj, "metadata", "name"), "namespace": namespace_of(obj)}
            self._known[uid_of(obj)] = {"metadata": identity}
        for listener in self._listeners:
            self._deliver(listener, obj, is_gone)

    def _deliver(self, listener: Listener, obj: Object, is_gone: bool) -> None:
        """Retries the listener: its own requests can fail for a while, and the server sends each change only once."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                listener(obj, is_gone)
                return
            except (HarnessError, OSError) as error:
                if self._stopping.wait(PAUSE_SECONDS) or listener not in self._listeners:
                    return
                if time.monotonic() > deadline:
                    raise _ListenerFailed(error) from None
