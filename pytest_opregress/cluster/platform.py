"""What a platform can change about a cluster, and what a control plane offers it for that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.admission_hooks import Hook
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource
from pytest_opregress.kube.watch import Listener
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup

# The annotation of a dry run's pod that says why a controller's own request might still be refused.
ADMISSION_DOUBT = "opregress.test/admission-doubt"


@dataclass(frozen=True)
class InjectedSelector:
    """The node selector that admission adds to the pods of one namespace."""

    labels: dict[str, str] = field(default_factory=dict)
    source: str = ""  # where it comes from, in the words of an explanation


class PlatformHost(Protocol):
    """A control plane, as the platform that is being installed on it sees it."""

    @property
    def client(self) -> KubeClient: ...

    @property
    def can_call_hooks(self) -> bool:
        """Whether its API server can call this process."""

    def add_hook(self, hook: Hook) -> None: ...

    def add_controller(self, resource: Resource, listener: Listener) -> None:
        """Tell the listener of every change to that kind, for as long as the plane lives."""


class Platform(Protocol):
    """A distribution of Kubernetes, chosen by a scenario's `profile`. It has no state, so all clusters share it."""

    name: str
    selector_annotation: str  # the annotation by which a namespace sets its own node selector
    needs_hooks: bool  # whether it cannot do without `add_hook`
    rule_kinds: tuple[str, ...]  # its own kinds that govern the admission of pods
    addons: tuple[str, ...]  # those that each of its tests has
    daemon_sets_obey_selector: bool  # whether a DaemonSet skips the nodes outside its namespace's selector
    required_apis: tuple[str, ...]  # what a cluster that the plugin did not make must serve

    def node_defaults(self, group: NodeGroup) -> tuple[dict[str, str], list[Taint]]:
        """The labels and taints that the installer gives to such a node."""

    def admission(self, cluster: ClusterSpec) -> Admission: ...

    def server_flags(self, version: Version, can_call_hooks: bool) -> dict[str, str]:
        """What `install` will need of the API server."""

    def install(self, host: PlatformHost, admission: Admission) -> None:
        """Add admission hooks and controllers to a new control plane, and return once they are in force."""

    def await_namespace(self, client: KubeClient, name: str) -> None:
        """Return once the platform has done its part for a namespace that was just written."""

    def namespace_changes(self, client: KubeClient, namespace: Object) -> dict[str, str | None]:
        """The annotations that make a cluster, on which nothing was installed, treat it as the platform would."""

    def selector_command(self, client: KubeClient, selector: str) -> str | None:
        """The command that sets such a cluster's default node selector, if there is one."""

    def injected_selector(self, namespace: Object, admission: Admission) -> InjectedSelector: ...

    def dry_run(self, client: KubeClient, pod: Object) -> Object:
        """The pod as admission leaves it when a controller makes it. Raises Refused."""

    def stand_ins(self, version: Version) -> list[str]:
        """What of it is an imitation, in the words of a result."""

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        """What a test with these pods has not shown about the real platform."""
