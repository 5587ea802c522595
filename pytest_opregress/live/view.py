"""One look at a live cluster, and at the states that it was in while the plugin was not looking.

Every look reads from the server, never from a watch's cache: a cache can still show the state
from before the last step, and so pass an expectation that has since become false.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.unserved import dead_api_services
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.cluster.platform import InjectedSelector, Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import ApiError, NotAllowed, Refused, WebhookUnavailable
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import ACCESS_REVIEWS, NAMESPACES, NODES, PODS, VOLUMES, Resource
from pytest_opregress.kube.volumes import STORAGE_CLASSES
from pytest_opregress.kube.watch import Watch
from pytest_opregress.results.findings import Finding
from pytest_opregress.results.record import Record, Request
from pytest_opregress.verdict.policy import WatchedObjects

MOST_REMEMBERED = 4
Check = Callable[[View], list[Finding]]


class LiveView:
    """The `View` of a test's cluster. A view remembers its answers, so each look needs a new one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._client = cluster, cluster.client
        self._api = self._client.api
        self._lists: dict[tuple[Resource, str | None], list[Object]] = {}
        self._objects: dict[tuple[Resource, str | None, str], Object | None] = {}
        self._kinds: dict[str, Resource | None] = {}
        self._logs: dict[tuple[str, str, str], str | None] = {}

    @property
    def platform(self) -> Platform:
        return self._cluster.request.platform

    @property
    def record(self) -> Record:
        return self._cluster.request.record

    @property
    def can_run_programs(self) -> bool:
        return can_run_programs(self._cluster)

    def items(self, resource: Resource, namespace: str | None = None) -> list[Object]:
        if (resource, namespace) not in self._lists:
            if (resource, None) in self._lists and resource.namespaced and not self._cluster.is_shared:
                found = [item for item in self._lists[resource, None] if namespace_of(item) == namespace]
            else:
                scopes = [namespace] if namespace else self._cluster.scopes(resource)
                listed = [item for scope in scopes for item in self._list(resource, scope)]
                visible = self._cluster.visible(listed, namespace)
                found = [item for item in visible if namespace_of(item) != SYSTEM_NAMESPACE]
            self._lists[resource, namespace] = found
        return self._lists[resource, namespace]

    def _list(self, resource: Resource, namespace: str | None, **query: str) -> list[Object]:
        return self._api.items(resource, namespace, metadata_only=False, **query)

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        if (key := (resource, namespace, name)) not in self._objects:
            self._objects[key] = self._api.get(*key)
        return self._objects[key]

    def node(self, name: str) -> Object | None:
        if self._nodes_by_name is None:  # A node that the user may not see is not a missing one.
            return {"apiVersion": NODES.api_version, "kind": NODES.kind, "metadata": {"name": name}, "spec": {}}
        return self._nodes_by_name.get(name)

    @cached_property
    def _nodes_by_name(self) -> dict[str, Object] | None:
        try:
            return {name_of(node): node for node in self.items(NODES)}
        except NotAllowed:
            return None

    def resolve(self, kind: str) -> Resource | None:
        if kind not in self._kinds:
            self._kinds[kind] = self._client.discovery.resolve(kind)
        return self._kinds[kind]

    def find(self, api_version: str, kind: str) -> Resource | None:
        return self._client.discovery.find(api_version, kind)

    def listable(self) -> list[Resource]:
        return self._client.discovery.listable()

    def kinds(self) -> list[str]:
        return [resource.kind.lower() for resource in self._client.discovery.resources()]

    def is_preinstalled(self, obj: Object) -> bool:
        return self._cluster.is_preinstalled(obj)

    def has_had_namespace(self, name: str) -> bool:
        return self._cluster.has_had_namespace(name)

    def injected_selector(self, namespace: str) -> InjectedSelector:
        found = self.get(NAMESPACES, None, namespace) or {}
        return self.platform.injected_selector(found, self._cluster.plane.spec.admission)

    def dry_run(self, pod: Object) -> Object | str:
        try:
            return self.platform.dry_run(self._client, pod)
        except Refused as error:
            if "status unknown for quota" in error.message:
                return pod
            return re.sub(rf"(?<={re.escape(pod['metadata']['generateName'])})\w{{5}}", "", error.message)
        except WebhookUnavailable as error:
            return blame_webhook(self._cluster, error)

    def can_bind_volumes(self) -> bool:
        return bool(self.items(VOLUMES) or (self._cluster.has_real_nodes and self.items(STORAGE_CLASSES)))

    def log(self, pod: Object, container: str) -> str | None:
        if (key := (namespace_of(pod), name_of(pod), container)) not in self._logs:
            self._logs[key] = self._cluster.pods.log(pod, container)
        return self._logs[key]

    def is_log_complete(self, pod: Object) -> bool:
        return self._cluster.pods.is_log_complete(pod)

    def own_pods(self) -> list[Object]:
        return [pod for pod in self.items(PODS) if not self.is_preinstalled(pod)]

    def running_programs(self) -> list[Object]:
        return self._cluster.pods.running_programs(self)

    def has_program(self, pod: Object, container: Object) -> bool:
        return self._cluster.pods.has_program(pod, container)

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        return self._cluster.pods.liveness_failure(pod, container)

    def is_authorized(self, request: Request) -> bool:
        key, (namespace, _) = request.key, request.account
        asked = {"verb": request.verb, "group": key.group, "resource": key.plural, "subresource": request.subresource}
        spec = {
            "user": request.user,
            "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
            "resourceAttributes": asked | {"namespace": key.namespace, "name": key.name},
        }
        return bool(self._api.create(ACCESS_REVIEWS, {"spec": spec})["status"].get("allowed"))


class PastView(LiveView):
    """The objects at an earlier revision. A read raises HarnessError once the server has dropped that revision."""

    def __init__(self, cluster: Cluster, revision: str) -> None:
        super().__init__(cluster)
        self._revision = revision

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        return next(iter(self._list(resource, namespace, fieldSelector=f"metadata.name={name}")), None)

    def dry_run(self, pod: Object) -> Object | str:
        return pod

    def _list(self, resource: Resource, namespace: str | None, **query: str) -> list[Object]:
        return self._api.items_at(self._revision, resource, namespace, **query)


def can_run_programs(cluster: Cluster) -> bool:
    """Whether any of the test's containers could be an operator."""
    return cluster.has_real_nodes or any(spec.has_program for spec in cluster.request.images.specs.values())


def present_revision(cluster: Cluster) -> str:
    """Any list has the revision of the server's storage, and every test may list the pods of its own namespace."""
    answer = cluster.client.api.json("GET", PODS.path(cluster.request.namespace), query={"limit": "1"})
    return str(answer["metadata"]["resourceVersion"])


def record_logs(view: View) -> None:
    """A real kubelet's log is known only as far as it has been read."""
    for pod in view.running_programs():
        with suppress(ApiError):  # Whatever needs this log will read it again, and say why it cannot.
            logs_of(view, [pod])


def learn_secrets(cluster: Cluster) -> None:
    """Read the Secrets now, since the watch on them may lag behind."""
    with suppress(HarnessError):
        for secret in cluster.secrets():
            cluster.request.redactor.learn(secret)


def blame_webhook(cluster: Cluster, error: WebhookUnavailable) -> str:
    """The server's message. Raises HarnessError unless the call would fail on a real cluster too."""
    if not cluster.pods.would_fail_on_a_cluster(error.message):
        raise HarnessError(
            f"{error}\nThis webhook cannot answer here: give its image `files`, `pull` or `archive`, "
            "or use --cluster-backend kind"
        )
    return error.message


def failed_call(cluster: Cluster, subject: str, error: ApiError) -> Finding:
    """The finding for a request that a webhook or an aggregated API has failed. Raises any other error."""
    if isinstance(error, WebhookUnavailable):
        message = blame_webhook(cluster, error)
    elif "conversion webhook for " in error.message:
        message = error.message
    elif error.status == 503 and (dead := dead_api_services(LiveView(cluster))):
        message = "; ".join([error.message, *dead])
    else:
        raise error
    return replace(rejected(subject, subject, message, {}), objects=())


class History:
    """The API server keeps its recent states, so only their revisions are noted here. The `Waiter` holds it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._before_changes: list[str] = []
        self._has_gaps = False
        self._between_looks: deque[str] = deque()

    def note_coming_change(self) -> None:
        if len(self._before_changes) < MOST_REMEMBERED:
            self._before_changes.append(present_revision(self._cluster))
        else:
            self.note_unannounced_change()

    def note_unannounced_change(self) -> None:
        self._has_gaps = True

    def note_rest(self) -> None:
        """The operators have done all that they will about the changes so far."""
        self._before_changes, self._has_gaps = [], False

    def was_true(self, check: Check) -> bool:
        """Whether the check passed before a recent change. In doubt the answer is yes, which costs only time."""
        try:
            return self._has_gaps or any(not check(PastView(self._cluster, item)) for item in self._before_changes)
        except HarnessError:  # The server may no longer have that state.
            return True

    @contextmanager
    def following(self, subject: WatchedObjects) -> Iterator[None]:
        """Note each revision at which one of these objects changes, for `lapse`."""

        def note(obj: Object, is_gone: bool) -> None:
            if revision := obj["metadata"].get("resourceVersion"):
                self._between_looks.append(revision)

        cluster, since = self._cluster, present_revision(self._cluster)
        with ExitStack() as stack:
            stack.callback(self._between_looks.clear)
            if resource := LiveView(cluster).resolve(subject.kind):
                for namespace in [subject.namespace] if subject.namespace else cluster.scopes(resource):
                    watch = Watch(
                        cluster.client.api, resource, note, since=since, namespace=namespace, name=subject.name
                    )
                    stack.callback(watch.stop)
            yield

    def lapse(self, check: Check) -> list[Finding]:
        """What the check finds in the first state since the last look that fails it."""
        for _ in range(len(self._between_looks)):
            with suppress(HarnessError):
                if findings := check(PastView(self._cluster, self._between_looks.popleft())):
                    return findings
        return []
