"""A test's pods on someone's cluster. With no audit log, only their effects show what they do."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from pytest_opregress.backends.existing.journal import Journal
from pytest_opregress.backends.existing.requests import HttpRequest, Target, name_in_body
from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.backends.real_pods import RealPods, active_pods, require_pulled
from pytest_opregress.backends.recording import PodRecorder
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.locks import is_older_lock
from pytest_opregress.kube.objects import Object, containers_of, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS, SERVICES, Resource, is_built_in
from pytest_opregress.results.record import ObjectChange, ObjectKey, Request

_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class ExistingPods(RealPods):
    """The existing backend's `Pods`."""

    def __init__(self, api: Api, journal: Journal, request: ClusterRequest) -> None:
        super().__init__(api, PodRecorder(request.record))
        self._journal, self._images, self._record = journal, request.images, request.record
        self.changed = threading.Event()  # Nothing is watched, so it is never set.
        self._versions: dict[str, str] = {}

    def running_programs(self, view: View) -> list[Object]:
        return active_pods(view)

    def has_program(self, pod: Object, container: Object) -> bool:
        return True

    def note_write(self, request: HttpRequest, status: int) -> None:
        """Record a write that the test has sent through the gateway."""
        if target := Target.parse(request.url):
            key = ObjectKey.of(target.resource, target.namespace, target.name or name_in_body(request.body))
            self._record.add(
                Request(
                    time.monotonic(),
                    _VERBS[request.method],
                    key,
                    status,
                    agent=request.headers.get("user-agent", ""),
                    subresource=target.subresource,
                    is_dry_run=request.is_dry_run,
                )
            )

    def update_record(self, view: View, is_exact: bool = False) -> None:
        pods = view.own_pods()
        self._recorder.observe_all(pods)
        for pod in pods:
            self.save_log_if_leaving(pod)
            for container in containers_of(pod):
                self._images.note_use(container["image"])
        for resource, obj in self._objects(view):
            version = obj["metadata"]["resourceVersion"]
            if self._versions.get(uid_of(obj)) != version and not view.is_preinstalled(obj) and not is_older_lock(obj):
                self._versions[uid_of(obj)] = version
                key = ObjectKey.of(resource, namespace_of(obj), name_of(obj))
                self._record.add(ObjectChange(time.monotonic(), key, _last_manager(obj)))

    def require_images(self, view: View) -> None:
        require_pulled(view, "Push it to a registry that the cluster can reach, and name it with --scenario-image.")

    def _objects(self, view: View) -> Iterator[tuple[Resource, Object]]:
        """The workloads, the kinds of custom object that the test made, and what operators most often make."""
        for resource in CONTROLLERS.values():
            yield from ((resource, obj) for obj in view.items(resource))
        made = filter(None, map(Target.parse, list(self._journal.collections)))
        places = [(item.resource, item.namespace) for item in made if not is_built_in(item.resource.api_version)]
        places += [(kind, namespace) for kind in (CONFIG_MAPS, SERVICES) for namespace in self._journal.namespaces]
        for resource, namespace in places:
            with suppress(NotAllowed):
                yield from ((resource, obj) for obj in self._api.items(resource, namespace, metadata_only=True))


def _last_manager(obj: Object) -> str:
    latest = max(maps(obj, "metadata", "managedFields"), key=lambda entry: entry.get("time", ""), default={})
    return str(latest.get("manager", "an unknown program"))
