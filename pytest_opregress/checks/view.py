"""What checks may ask about a cluster."""

from typing import Protocol

from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource


class View(Protocol):
    """One look at a cluster: asking the same thing twice gives the same answer."""

    @property
    def is_openshift(self) -> bool: ...

    def items(self, resource: Resource, namespace: str | None = None) -> list[Object]: ...

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None: ...

    def node(self, name: str) -> Object | None: ...

    def resolve(self, kind: str) -> Resource | None: ...

    def kinds(self) -> list[str]: ...

    def is_preinstalled(self, obj: Object) -> bool:
        """Whether it came with the cluster, or was made by something that did."""

    def injected_selector(self, namespace: str) -> tuple[dict[str, str], str]:
        """The node selector that admission adds to pods there, and where it comes from."""

    def refusal(self, controller: Object) -> str | None:
        """Why the server would refuse a pod from this controller right now."""

    def can_bind_volumes(self) -> bool:
        """Whether a PersistentVolume or a provisioner might yet satisfy a claim."""

    def log(self, pod: Object, container: str) -> str | None:
        """None where the container has no process, and never will."""

    def is_log_complete(self, pod: Object) -> bool: ...

    def operators(self) -> list[Object]:
        """The pods that run a real program."""

    def operator_warnings(self) -> list[str]: ...
