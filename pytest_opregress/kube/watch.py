"""Follows one kind of object in a background thread."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress

import urllib3

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, namespace_of, uid_of
from pytest_opregress.kube.resources import Resource

THREAD_PREFIX = "opregress"
Listener = Callable[[Object, bool], None]  # the object, and whether it is gone


class Watch:
    """Tells its listeners of every change. A broken watch resumes, and an expired one lists again."""

    def __init__(self, api: Api, resource: Resource, *listeners: Listener) -> None:
        self._api, self._resource, self._listeners = api, resource, listeners
        self._known: dict[str, Object] = {}
        self._version: str | None = None
        self._response: urllib3.BaseHTTPResponse | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"{THREAD_PREFIX}-{resource.plural}", daemon=True)
        self.failure: Exception | None = None
        self._thread.start()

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
            except (HarnessError, urllib3.exceptions.HTTPError, OSError, json.JSONDecodeError) as error:
                if getattr(error, "status", None) in (410, 504):
                    self._version = None
                self._stopping.wait(0.1)
            except Exception as error:  # a listener's bug: the next health check reports it
                self.failure = error
                return

    def _list(self) -> None:
        answer = self._api.send_once("GET", self._resource.path()).json()
        present = {uid_of(item): item for item in answer.get("items") or ()}
        for uid in self._known.keys() - present.keys():
            self._tell(self._known[uid], is_gone=True)
        for item in present.values():
            self._tell(item, is_gone=False)
        self._version = answer["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        query = {"watch": "true", "resourceVersion": self._version or "", "allowWatchBookmarks": "true"}
        self._response = response = self._api.send_once("GET", self._resource.path(), query=query, stream=True)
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
        obj["kind"] = self._resource.kind
        if is_gone:
            self._known.pop(uid_of(obj), None)
        else:
            identity = {
                "uid": uid_of(obj),
                "name": dig(obj, "metadata", "name"),
                "namespace": namespace_of(obj),
            }
            self._known[uid_of(obj)] = {"metadata": identity}
        for listener in self._listeners:
            listener(obj, is_gone)
