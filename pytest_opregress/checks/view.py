"""What checks may ask about a cluster."""

from collections.abc import Iterable
from typing import Protocol

from pytest_opregress.cluster.platform import InjectedSelector, Platform
from pytest_opregress.kube.objects import Object, containers_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.results.record import Record, Request


class View(Protocol):
    """One look at a cluster: asking the same thing twice gives the same answer."""

    @property
    def platform(self) -> Platform: ...

    @property
    def record(self) -> Record:
        """What has happened in the test so far."""

    @property
    def can_run_programs(self) -> bool: ...

    def items(self, resource: Resource, namespace: str | None = None) -> list[Object]: ...

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None: ...

    def node(self, name: str) -> Object | None: ...

    def resolve(self, kind: str) -> Resource | None: ...

    def find(self, api_version: str, kind: str) -> Resource | None: ...

    def listable(self) -> list[Resource]: ...

    def kinds(self) -> list[str]: ...

    def is_preinstalled(self, obj: Object) -> bool:
        """Whether the object came with the cluster, or was made by something that did."""

    def has_had_namespace(self, name: str) -> bool:
        """Whether the namespace has existed at any time in the test."""

    def own_pods(self) -> list[Object]:
        """The pods that did not come with the cluster."""

    def injected_selector(self, namespace: str) -> InjectedSelector:
        """The node selector that admission adds to pods there, and where it comes from."""

    def dry_run(self, pod: Object) -> Object | str:
        """The pod as admission would leave it right now, or why the server would refuse it."""

    def can_bind_volumes(self) -> bool:
        """Whether a PersistentVolume or a provisioner might yet satisfy a claim."""

    def log(self, pod: Object, container: str) -> str | None:
        """The log; None if the container has no process, and never will. New output also goes into the record."""

    def is_log_complete(self, pod: Object) -> bool: ...

    def running_programs(self) -> list[Object]:
        """The pods that run a real program."""

    def has_program(self, pod: Object, container: Object) -> bool:
        """Whether this container runs a real program, or would."""

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        """Why this run of the container has yet to pass its liveness probe; None if it has, or cannot be probed."""

    def is_authorized(self, request: Request) -> bool:
        """Whether RBAC would let the request through now."""


def logs_of(view: View, pods: Iterable[Object]) -> list[tuple[Object, str, str]]:
    """The pod, container and log of each container that has one."""
    found = [(pod, item["name"], view.log(pod, item["name"])) for pod in pods for item in containers_of(pod)]
    return [(pod, container, text) for pod, container, text in found if text]
