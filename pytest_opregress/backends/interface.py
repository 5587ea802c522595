"""What every backend offers: a control plane that outlives tests, and a lease on it for each test."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Protocol

from pytest_opregress.checks.view import View
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.record import ObjectKey, Record
from pytest_opregress.results.result import Note
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup
from pytest_opregress.scenario.steps import ChangeNodes, Step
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
    machines: tuple[NodeGroup, ...] = ()  # the groups whose nodes must be there from the start

    @property
    def key(self) -> str:
        """It is the same on every machine, so that shards are too."""
        machines = [(group.name, group.role, group.count, group.arch) for group in self.machines]
        return f"{self.version} {self.platform.name} {self.admission.key} {machines}"


@dataclass(frozen=True)
class ClusterRequest:
    """The cluster that one test needs."""

    cluster: ClusterSpec
    platform: Platform
    version: Version
    images: ImagePlan
    redactor: Redactor  # It is told of each Secret that the cluster comes to hold.
    namespace: str = "default"
    steps: Sequence[Step] = ()  # those that are known beforehand
    # Every test of the run installs these CRDs alike, and none can change them. A reset may leave them in place.
    shared_crds: frozenset[str] = frozenset()
    record: Record = field(default_factory=Record)  # The lease adds to it what happens in the cluster.


class Pods(Protocol):
    """Whatever runs one test's containers. The test's `Cluster` holds it."""

    changed: Event  # set whenever a pod changes
    can_run_programs: bool  # whether any of the test's containers could be an operator
    exit_notice_seconds: float  # how long a container that has exited can still be called Ready

    def running_programs(self, view: View) -> list[Object]:
        """Those of the test's pods that run a real program, which could act on the cluster."""

    def has_program(self, pod: Object, container: Object) -> bool:
        """Whether this container runs a real program, or would."""

    def update_record(self, view: View, is_exact: bool = False) -> None:
        """Add the requests made since the last call. If `is_exact`, none of them may still be on its way."""

    def activity(self) -> Activity: ...

    def expire_lock(self, lock: ObjectKey, is_abandoned: Callable[[], bool]) -> None:
        """Spare a program the wait for a leader that has gone, if that is the plugin's to do."""

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        """Why this run of the container has yet to pass its liveness probe. None also where it cannot be tried."""

    def log(self, pod: Object, container: str) -> str | None:
        """None where the container has no process."""

    def is_log_complete(self, pod: Object) -> bool: ...

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        """Whether a failed call is the fault of the webhook, and not of how its pods are run here."""

    def supply_images(self, view: View) -> bool:
        """Give the nodes the images that they could not pull. True while a pod is about to get one."""

    def require_images(self, view: View) -> None:
        """Raise HarnessError if a pull has failed for a reason that is not the operator's fault."""


class Nodes(Protocol):
    """One test's nodes. The test's `Cluster` holds it. A step makes its changes, and then has them settle."""

    def require_possible(self, step: ChangeNodes, nodes: Sequence[Object]) -> None:
        """Raise HarnessError if the step cannot be done to one of these nodes."""

    def add(self, group: NodeGroup) -> None: ...

    def change(self, node: Object, step: ChangeNodes) -> None: ...

    def remove(self, node: Object) -> Object | None:
        """Returns the node if a finalizer holds it."""

    def collect_pods(self, removed: Collection[str]) -> None:
        """Clear away the pods of these nodes, which have gone."""

    def settle(self, is_alone: bool) -> None:
        """Return once the nodes' taints agree with their conditions. Raises HarnessError if a change has not held.

        Unless the test `is_alone`, an operator may have undone one, which is for an expectation to judge.
        """


class Access(Protocol):
    """What one test may see and change of its cluster. The test's `Cluster` holds it.

    Whatever else the test sends through the plane's client may be answered with NotAllowed.
    """

    is_shared: bool  # whether others use the cluster too, so that programs which cannot be observed may act

    def enter(self, namespace: str) -> None:
        """The test is about to work there. Raises HarnessError if it may not."""

    def require_fit(self) -> None:
        """Once the test's namespace is there, raise ClusterUnfit if admission is not as the test asks."""

    def scopes(self, resource: Resource) -> Sequence[str | None]:
        """The namespaces to list in order to find all that the test may see of a kind. None stands for all."""

    def sift(self, items: list[Object], namespace: str | None) -> list[Object]:
        """What the test is shown of a list."""

    def revision(self) -> str:
        """The present revision of the server's storage."""

    def secrets(self) -> list[Object]:
        """Those whose values could reach the test's output."""

    def patch(self, resource: Resource, obj: Object, changes: Object, /) -> Object | None:
        """A merge patch that the test asks for by name. Its object need not be the test's own."""

    def closing_notes(self) -> list[Note]:
        """What there is to say once the lease has been released."""


class Cluster(Protocol):
    """One test's use of a control plane: its nodes, images and pods. The test's `Execution` holds it."""

    request: ClusterRequest  # as granted: it lacks the add-ons that the cluster itself provides
    folder: RunFolder
    kubeconfig: Path  # an administrator's

    @property
    def plane(self) -> "ControlPlane": ...

    @property
    def pods(self) -> Pods: ...

    @property
    def nodes(self) -> Nodes: ...

    @property
    def access(self) -> Access: ...

    def adapt(self, objects: list[Object]) -> Rendered:
        """The objects as this cluster can take them, with a note for each thing that was left out."""

    def provide_images(self, objects: list[Object]) -> None:
        """Make the images that these objects name available to the nodes."""

    def is_preinstalled(self, obj: Object) -> bool:
        """Whether it came with the cluster, or was made by something that did."""

    def is_left_over(self, obj: Object) -> bool:
        """Whether it stems from an earlier test."""

    def has_had_namespace(self, name: str) -> bool:
        """Whether it has existed at any time in the test."""

    def simulated(self) -> list[str]:
        """What has not been real so far, in the words of a result."""

    def not_exercised(self) -> list[Note]:
        """What the test's pods asked for and did not get."""

    def check_health(self) -> None:
        """Raise HarnessError if the cluster, or the plugin's part in it, has stopped working."""

    def release(self) -> None:
        """Stop the test's programs, and on a shared cluster undo all that it did. Safe to call again."""

    def clean_up(self) -> None:
        """Release, and undo all that the test did to the cluster. Raises HarnessError where it cannot."""

    def park(self) -> None:
        """If its plane is to serve a later run, clean up and leave it for that. Raises HarnessError."""

    def keep(self) -> str:
        """Let the cluster and the test's programs outlive pytest. Returns how to reach and remove them."""


class ControlPlane(Protocol):
    """A cluster, less all that belongs to a test. The `Pool` holds it, and leases it to one test at a time."""

    spec: PlaneSpec
    client: KubeClient
    component_namespaces: tuple[str, ...]  # where the cluster runs pods of its own
    can_provision_volumes: bool

    @property
    def scheduler_backoff(self) -> float:
        """How long the scheduler can take to try a pod again after something has changed."""

    def boot(self) -> None:
        """Raises AdmissionRefused or HarnessError, and CannotReset if an earlier run parked it and it is unfit."""

    def new_cluster(self, request: ClusterRequest) -> Cluster: ...

    def learn_new_kinds(self) -> None:
        """Hurry garbage collection and quotas into knowing the present CRDs."""

    def end_back_offs(self) -> None:
        """Hurry the controllers into trying again what has failed, if that can be done without touching an object."""

    def server_log(self) -> str: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """A way to get control planes. The `Pool` holds the one that the command line chose."""

    name: str
    default_timeout: float
    most_idle: int  # how many planes may wait for another test

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec: ...

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        """Find or make all that can be had before a cluster starts."""

    def new_plane(self, spec: PlaneSpec) -> ControlPlane: ...

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        """Whether such a plane can boot beside a running test, with no `prepare`."""


class ClusterSource(Protocol):
    """The pool, as the runner sees it."""

    @property
    def backend(self) -> Backend: ...

    def acquire(self, request: ClusterRequest, test: str) -> Cluster: ...

    def release(self, cluster: Cluster, has_failed: bool) -> None: ...


def command_environment(cluster: Cluster) -> dict[str, str]:
    """The user's own, but aimed at the test's cluster and at no other."""
    env = {name: value for name, value in os.environ.items() if not re.match(r"KUBERNETES_|HELM_KUBE", name)}
    direct = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), "127.0.0.1", "localhost"]))
    cache = str(cluster.folder.path / "kubectl-cache")
    return env | {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": cache,
        "NO_PROXY": direct,
        "no_proxy": direct,
    }
