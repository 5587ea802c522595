"""What a platform can change about a cluster, and what a control plane offers it for that."""

from collections.abc import Callable, Mapping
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
    source: str = ""  # where the selector comes from, as a failure's explanation words it


class PlatformHost(Protocol):
    """A control plane, as the platform that is being installed on it sees it."""

    @property
    def client(self) -> KubeClient: ...

    @property
    def can_call_hooks(self) -> bool:
        """True if the API server can call webhooks in this process."""

    def add_hook(self, hook: Hook) -> None: ...

    def add_controller(self, resource: Resource, listener: Listener) -> None:
        """Tell the listener of every change to that kind, for as long as the plane lives."""


class Platform(Protocol):
    """A distribution of Kubernetes, chosen by a scenario's `profile`. It has no state, so all clusters share it."""

    name: str
    selector_annotation: str  # the annotation by which a namespace sets its own node selector
    needs_hooks: bool  # whether the platform cannot work without `add_hook`
    rule_kinds: tuple[str, ...]  # the platform's own kinds that govern the admission of pods
    addons: tuple[str, ...]  # the add-ons that every test on this platform gets
    daemon_sets_obey_selector: bool  # whether a DaemonSet skips the nodes outside its namespace's selector
    required_apis: tuple[str, ...]  # the APIs that an existing cluster must serve
    host_network_labels: Mapping[str, str]  # by which a NetworkPolicy's namespaceSelector admits the host network
    dns_pod: Object  # the name server, as a NetworkPolicy would have to describe it

    def node_defaults(self, group: NodeGroup) -> tuple[dict[str, str], list[Taint]]:
        """Return the labels and taints that the platform's installer gives to a node of this group."""

    def admission(self, cluster: ClusterSpec) -> Admission: ...

    def server_flags(self, version: Version, can_call_hooks: bool) -> dict[str, str]:
        """Return the API server flags that `install` needs."""

    def install(self, host: PlatformHost, admission: Admission) -> None:
        """Add admission hooks and controllers to a new control plane, and return once they are in force."""

    def await_namespace(self, client: KubeClient, name: str) -> None:
        """Return once the platform has done its part for a namespace that was just written."""

    def namespace_changes(self, client: KubeClient, namespace: Object) -> dict[str, str | None]:
        """Return the annotations that make an existing cluster treat the namespace as the platform would."""

    def selector_command(self, client: KubeClient, selector: str) -> str | None:
        """Return the command that sets an existing cluster's default node selector, if there is one."""

    def injected_selector(self, namespace: Object, admission: Admission) -> InjectedSelector: ...

    def dry_run(self, client: KubeClient, pod: Object) -> Object:
        """Return the pod as admission leaves it when a controller makes it. Raises Refused."""

    def admission_facts(self, pod: Object) -> list[str]:
        """Return a line about each decision of the platform's that could be behind a failure of this pod."""

    def stand_ins(self, version: Version) -> list[str]:
        """Return a line for the result about each part of the platform that is a stand-in."""

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        """Return notes on what a test with these pods has not shown about the real platform."""
