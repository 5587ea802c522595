"""What every backend offers: a control plane that outlives tests, and a cluster on it for each test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Protocol

from pytest_opregress.checks.view import View
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.admission_hooks import Hook
from pytest_opregress.cluster.features import Features
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import NAMESPACES, Resource
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.record import Record
from pytest_opregress.results.result import Note
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes, Step
from pytest_opregress.verdict.timing import Timing
from pytest_opregress.verdict.work import Activity


class AdmissionRefused(Exception):
    """The API server would not start with the scenario's `admission`."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


class CannotReset(HarnessError):
    """A cluster that has been used cannot be made as good as new."""


class ClusterUnfit(HarnessError):
    """The cluster is not the one that the test needs, and the plugin may not reshape it. The test is skipped."""


@dataclass(frozen=True)
class PlaneSpec:
    """What cannot be changed on a live cluster. Tests whose specs have the same key can share one."""

    version: Version
    platform: Platform
    admission: Admission
    features: Features = field(default_factory=Features)
    machines: tuple[NodeGroup, ...] = ()  # the groups whose nodes must be there from the start

    @property
    def key(self) -> str:
        """The key is the same on every machine, so that shards are too."""
        machines = [(group.name, group.role, group.count, group.arch) for group in self.machines]
        return f"{self.version} {self.platform.name} {self.admission.key} {self.features} {machines}"


@dataclass(frozen=True)
class ClusterRequest:
    """The cluster that one test needs, and where the backend reports on it."""

    cluster: ClusterSpec
    platform: Platform
    version: Version
    images: ImagePlan
    redactor: Redactor  # The backend tells it of each Secret that the cluster comes to hold.
    namespace: str = "default"
    steps: Sequence[Step] = ()  # A Python test's steps are not known beforehand.
    record: Record = field(default_factory=Record)
    add_notes: Callable[[Iterable[Note]], None] = lambda notes: None


class Backend(Protocol):
    """A way to get control planes. The `Pool` holds the one that the command line chose."""

    name: str
    most_idle: int  # how many planes may wait for another test
    most_at_once: int  # how many planes may serve tests at the same time
    can_run_trials: bool  # whether its clusters take hooks, and have only simulated nodes, as the behaviour audit needs

    def timing(self, version: Version) -> Timing: ...

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec: ...

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        """Find or make all that can be had before a cluster starts."""

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        """Whether such a plane can boot beside a running test, with no `prepare`."""

    def new_plane(self, spec: PlaneSpec) -> "ControlPlane": ...


class ControlPlane(Protocol):
    """What outlives a test. The `Pool` holds it, and gives it to one test at a time."""

    spec: PlaneSpec
    client: KubeClient
    folder: RunFolder

    def boot(self) -> None:
        """Raises AdmissionRefused or HarnessError, and CannotReset if an earlier run parked it and it is unfit."""

    def new_cluster(self, request: ClusterRequest) -> "Cluster": ...

    def close(self) -> None: ...


class Cluster(ABC):
    """A plane, with one test's nodes, images and pods. The defaults suit a test that has the cluster to itself."""

    is_shared = False  # whether others use it too, so that programs which cannot be observed may act
    has_real_nodes = True
    pods: "Pods"

    def __init__(self, plane: ControlPlane, request: ClusterRequest) -> None:
        self.plane, self.request, self.client = plane, request, plane.client
        # The file is written anew, since `kubectl config` may have changed the last test's copy.
        self.kubeconfig = plane.folder.write("kubeconfig", self.client.api.endpoint.kubeconfig())
        request.redactor.learn_value(self.client.api.endpoint.token or "")
        self.made_namespaces: set[str] = set()  # the namespaces that no manifest asked for

    def make_namespace(self, name: str) -> bool:
        """Returns whether the namespace had to be made."""
        api = self.client.api
        if api.get(NAMESPACES, None, name) or not api.create_if_absent(NAMESPACES, {"metadata": {"name": name}}):
            return False
        self.made_namespaces.add(name)
        self.client.round_trips.await_namespace(name)
        return True

    def enter(self, namespace: str) -> None:
        """The test is about to work in this namespace. Raises HarnessError if it may not."""

    def require_fit(self) -> None:
        """Once the test's namespace is there, raise ClusterUnfit if admission is not as the test asks."""

    def scopes(self, resource: Resource) -> Sequence[str | None]:
        """The namespaces to list in order to find all that the test may see of a kind. None stands for all."""
        return [None]

    @abstractmethod
    def visible(self, items: list[Object], namespace: str | None) -> list[Object]:
        """A list, less what belongs to someone else or to an earlier test."""

    @abstractmethod
    def is_preinstalled(self, obj: Object) -> bool:
        """Whether the object came with the cluster, or was made by something that did."""

    @abstractmethod
    def has_had_namespace(self, name: str) -> bool:
        """Whether the namespace has existed at any time in the test."""

    @abstractmethod
    def secrets(self) -> list[Object]:
        """The Secrets whose values could reach the test's output."""

    def provide_images(self, objects: list[Object]) -> None:
        """Make the images that these objects name available to the nodes."""

    def adapt(self, objects: list[Object], following: Sequence[Object] = ()) -> list[Object]:
        """The objects as this cluster can take them, given those that will follow. What is left out gets a note."""
        return objects

    def patch(self, resource: Resource, obj: Object, merge: Object) -> Object | None:
        """A merge patch that the test asks for by name. Its object need not be the test's own."""
        return self.client.api.patch(resource, obj, merge)

    @abstractmethod
    def change_nodes(
        self, step: ChangeNodes, nodes: list[Object], is_alone: bool, await_gone: Callable[[list[Object]], None]
    ) -> None:
        """Return once the taints agree with the conditions. Unless the test `is_alone`, a program may undo a change."""

    def hurry_controllers(self, only_for_new_kinds: bool = False) -> None:
        """Have Kubernetes' controllers retry what has failed and learn of new CRDs, if that touches no object."""

    def add_hook(self, hook: Hook) -> None:
        """Return once the hook is in force. It lasts to the end of the test."""
        raise HarnessError(f"`{hook.name}` works only on the embedded backend: drop --cluster-backend")

    def interrupt(self, pod: Object) -> None:
        """Kill the pod's programs, and start them again with no restart counted. It goes with `add_hook`."""

    def server_log(self) -> str:
        return ""

    @abstractmethod
    def limits(self) -> tuple[list[str], list[Note]]:
        """What has been simulated so far, and what the test asked for and did not get."""

    @abstractmethod
    def check_health(self) -> None:
        """Raise HarnessError if the cluster, or the plugin's part in it, has stopped working."""

    @abstractmethod
    def release(self) -> None:
        """Stop the test's programs, and on a shared cluster undo all that it did. Safe to call again."""

    def clean_up(self, following: ClusterRequest | None = None) -> None:
        """Release, and make the plane fit for the `following` test, or for any. Raises HarnessError where it cannot."""
        self.release()

    def park(self) -> None:
        """If the plane is to serve a later run, clean up and leave it for that. Raises HarnessError."""

    def keep(self) -> str:
        """Let the cluster and the test's programs outlive pytest. Returns how to reach and remove them."""
        raise HarnessError("nothing is kept on this backend")


class Pods(Protocol):
    """Whatever runs one test's containers."""

    changed: Event  # set whenever a pod changes

    def running_programs(self, view: View) -> list[Object]:
        """The test's pods that run a real program, which could act on the cluster."""

    def has_program(self, pod: Object, container: Object) -> bool:
        """Whether this container runs a real program, or would."""

    def update_record(self, view: View, is_exact: bool = False) -> None:
        """Add the requests made since the last call. If `is_exact`, none of them may still be on its way."""

    def activity(self, view: View) -> Activity: ...

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        """Why this run of the container has yet to pass its liveness probe. None also where it cannot be tried."""

    def log(self, pod: Object, container: str) -> str | None:
        """The log is None where the container has no process."""

    def is_log_complete(self, pod: Object) -> bool: ...

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        """Whether a failed call is the fault of the webhook, and not of how its pods are run here."""

    def require_images(self, view: View) -> None:
        """Raise HarnessError if a pull has failed for a reason that is not the operator's fault."""
