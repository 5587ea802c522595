"""Creates or updates one object."""

from contextlib import suppress

import urllib3
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.interface import Lease
from pytest_opregress.kube.api import APPLY_PATCH
from pytest_opregress.kube.errors import AlreadyExists, ApiError, Forbidden, Refused
from pytest_opregress.kube.objects import (
    Addition,
    Object,
    name_of,
    namespace_of,
    title_of,
)
from pytest_opregress.kube.resources import NAMESPACES, Resource, is_built_in
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.live.stub_status import apply_status
from pytest_opregress.live.updating import MANIFEST_MANAGER, Updater
from pytest_opregress.programs.cache import Programs


class Writer:
    """Creates and updates the objects of one test, and remembers their manifests. Its `StepContext` holds it."""

    def __init__(self, lease: Lease, programs: Programs, draft: ResultDraft) -> None:
        self._updater = Updater(lease, programs)
        self._draft, self._access = draft, lease.access
        self._api, self._round_trips = lease.plane.client.api, lease.plane.client.round_trips
        self._applied: dict[tuple[str, ...], Object] = {}
        self.made_namespaces: set[str] = set()  # those that no manifest asked for
        self.stubs: list[Object] = []

    def write(self, resource: Resource, obj: Object) -> None:
        """Create or update. Raises Refused or WebhookUnavailable."""
        # Admission may not yet have seen the objects that were sent before this one.
        once_more_if_forbidden = Retrying(
            retry=retry_if_exception_type(Forbidden),
            before_sleep=lambda _: self._round_trips.await_controllers(),
            stop=stop_after_attempt(2),
            reraise=True,
        )
        once_more_if_forbidden(self._write, resource, obj)

    def _write(self, resource: Resource, obj: Object) -> None:
        name, namespace = obj["metadata"].get("name"), namespace_of(obj)
        key = (resource.group, resource.kind, namespace, str(name))
        may_exist = name and (key in self._applied or not is_built_in(resource.api_version))
        live = self._api.get(resource, namespace, str(name)) if may_exist else None
        if live is None:
            try:
                self._note_warnings(obj, self._create(resource, obj))
            except AlreadyExists:
                if not (live := self._api.get(resource, namespace, str(name))):
                    raise
        if isinstance(obj, Addition):
            if live:
                self._api.patch(resource, live, obj)
            return
        if live and (response := self._updater.update(resource, live, obj, self._applied.get(key))):
            self._note_warnings(obj, response)
        apply_status(self._api, resource, obj, self._applied.get(key))
        self._applied[key] = obj

    def _create(self, resource: Resource, obj: Object) -> urllib3.BaseHTTPResponse:
        if not is_built_in(resource.api_version) and isinstance(obj["metadata"].get("name"), str):
            # The server holds a POST back for 2 s while the CRD is new, but not a server-side apply.
            # That is stricter than POST, so where it fails, POST's answer is the one that counts.
            with suppress(ApiError):
                path, headers = resource.path(namespace_of(obj), name_of(obj)), {"Content-Type": APPLY_PATCH}
                return self._api.send_once(
                    "PATCH", path, obj, query={"fieldManager": MANIFEST_MANAGER}, headers=headers
                )
        query = {} if isinstance(obj, Addition) else {"fieldManager": MANIFEST_MANAGER}
        return self._api.send("POST", resource.path(namespace_of(obj)), obj, query=query)

    def _note_warnings(self, obj: Object, response: urllib3.BaseHTTPResponse) -> None:
        for header in response.headers.getlist("Warning"):
            self._draft.note_server_warning(header.partition(' "')[2].removesuffix('"'), f"{title_of(obj)}: ")

    def ensure_namespace(self, name: str) -> bool:
        """For one that the test names, and so works in. True if it had to be made."""
        self._access.enter(name)
        return self._make_namespace(name)

    def stub_namespace(self, name: str) -> bool:
        """For one that only a manifest names. True if it had to be made."""
        try:
            return self._make_namespace(name)
        except Refused:
            return False  # The object that names it will be refused in turn.

    def _make_namespace(self, name: str) -> bool:
        is_new = not self._api.get(NAMESPACES, None, name) and self._api.create_if_absent(
            NAMESPACES, {"metadata": {"name": name}}
        )
        if is_new:
            self.made_namespaces.add(name)
            self._round_trips.await_namespace(name)
        return is_new
