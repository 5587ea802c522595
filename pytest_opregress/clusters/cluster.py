"""What every backend's cluster offers the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import ClassVar, Protocol

from pytest_opregress.clusters import openshift
from pytest_opregress.clusters.admission import Admission
from pytest_opregress.clusters.baseline import Baseline
from pytest_opregress.clusters.images import ImagePlan
from pytest_opregress.clusters.probes import Probes
from pytest_opregress.clusters.simulated.kubelet import Kubelet
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.discovery import Discovery
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object, namespace_of
from pytest_opregress.kube.resources import EVENTS, PODS, SECRETS, Resource
from pytest_opregress.kube.secrets import Redactor
from pytest_opregress.kube.watch import Listener, Watch
from pytest_opregress.scenario.shape import ClusterSpec
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.versions import Version


@dataclass(frozen=True)
class Request:
    """The cluster that one test needs."""

    spec: ClusterSpec
    version: Version
    images: ImagePlan


class Cluster(ABC):
    backend: ClassVar[str]
    default_timeout: ClassVar[float]
    runs_containers: ClassVar[bool]

    def __init__(self, request: Request) -> None:
        self.request = request
        self.version = request.version
        self.admission = Admission.of(request.spec)
        self.is_openshift = request.spec.profile == "openshift"
        self.activity = Event()  # set whenever a pod changes
        self.redactor = Redactor()
        self.simulations: list[str] = []
        self._watches: list[Watch] = []
        self._cleanup = ExitStack()
        self.folder = RunFolder()
        self._cleanup.callback(self.folder.remove)

    @abstractmethod
    def boot(self) -> None:
        """Start the control plane, `_connect` to it, and `_take_baseline`."""

    @abstractmethod
    def _shape_nodes(self) -> None: ...

    @abstractmethod
    def _changed_resources(self) -> Iterable[Resource]:
        """The kinds that may differ from the baseline."""

    @abstractmethod
    def _detach(self) -> str:
        """Let the cluster outlive pytest. Returns the command that removes it."""

    @abstractmethod
    def operator_pods(self, list_pods: Callable[[], list[Object]]) -> list[Object]:
        """Those of the test's pods that run a real program, which could act on the cluster."""

    @abstractmethod
    def log(self, pod: Object, container: str) -> str | None:
        """None where the container has no process."""

    @abstractmethod
    def server_log(self) -> str: ...

    @property
    @abstractmethod
    def scheduler_backoff(self) -> float:
        """How long the scheduler can take to try a pod again after something has changed."""

    def provide_images(self, objects: list[Object]) -> None:  # noqa: B027 - only real nodes need images
        """Make the images that these objects name available to the nodes."""

    def supply_image(self, image: str) -> bool:
        """Load an image that a node could not pull, if the local engine has it."""
        return False

    def learn_new_kinds(self) -> None:  # noqa: B027 - left alone, the controllers get there within 35 s
        """Hurry garbage collection and quotas into knowing the present CRDs."""

    def check_health(self) -> None:
        """Raise HarnessError if the cluster, or the plugin's part in it, has stopped working."""
        self._check_server()
        for watch in self._watches:
            if watch.failure:
                raise HarnessError(f"a watch on the cluster failed: {watch.failure!r}") from watch.failure
        if self._watches:
            self.kubelet.check_health()

    def _connect(self, endpoint: Endpoint) -> None:
        self.api = Api(endpoint, self._check_server)
        self._cleanup.callback(self.api.close)
        self.discovery = Discovery(self.api)
        self.probes = Probes(self.api, self.version, "PodNodeSelector" in self.admission.plugins, self._check_server)
        self.kubelet = Kubelet(self.api, self.folder, self.activity.set)
        self._cleanup.callback(self.kubelet.stop)
        self._cleanup.callback(self._stop_watches)

    @abstractmethod
    def _check_server(self) -> None:
        """Raise HarnessError, with the end of its log, if the control plane has died."""

    def _take_baseline(self, resources: Iterable[Resource]) -> None:
        for namespace in set(map(namespace_of, self.api.items(EVENTS, metadata_only=True))):
            self.api.send("DELETE", EVENTS.path(namespace))
        self.baseline = Baseline(self.api, self.probes, resources)
        listeners: list[Listener] = [self.kubelet.observe, self._note_activity]
        if self.is_openshift:
            listeners.append(partial(openshift.excuse_stranded_pod, self.api, self.request.spec.default_node_selector))
        self._watches += [
            Watch(self.api, PODS, *listeners),
            Watch(self.api, SECRETS, lambda secret, _: self.redactor.learn(secret)),
        ]

    def _note_activity(self, pod: Object, _is_gone: bool) -> None:
        if namespace_of(pod) != SYSTEM_NAMESPACE:
            self.activity.set()

    def _stop_watches(self) -> None:
        for watch in self._watches:
            watch.stop()

    def _stored_resources(self) -> list[Resource]:
        """Each kind that can be listed and deleted, once."""
        found: dict[tuple[str, str], Resource] = {}
        for resource in self.discovery.resources():
            is_alias = resource.group in ("events.k8s.io", "extensions")
            if {"list", "delete"} <= set(resource.verbs) and not is_alias:
                found.setdefault((resource.group, resource.kind), resource)
        return list(found.values())

    def begin(self, request: Request, redactor: Redactor) -> None:
        """Give a new or freshly reset cluster to a test."""
        self.request, self.redactor = request, redactor
        redactor.learn_value(self.api.endpoint.token or "")
        # Written anew, since `kubectl config` may have changed the last test's copy.
        self.kubeconfig: Path = self.folder.write("kubeconfig", self.api.endpoint.kubeconfig())
        self._shape_nodes()

    def end(self) -> None:
        """Stop the test's operators."""
        self.kubelet.clear()

    def reset(self) -> None:
        self.end()
        self._check_server()
        self.baseline.restore(self._changed_resources)
        self.probes.admission()

    def keep(self) -> str:
        """Leave the cluster running. Returns how to reach and remove it."""
        self._stop_watches()
        removal = self._detach()
        self.folder.keep()
        stop = self.folder.write("stop", f"#!/bin/sh\n{removal}\nrm -rf {self.folder.path}\n")
        stop.chmod(0o700)
        self._cleanup.pop_all()
        self.api.close()
        self.folder.close()
        return f"  reach it: export KUBECONFIG={self.kubeconfig}\n  stop it:  {stop}"

    def close(self) -> None:
        self._cleanup.close()


class Backend(Protocol):
    most_idle: int  # how many clusters may wait for another test

    def key(self, spec: ClusterSpec, version: Version) -> str:
        """What cannot be changed on a live cluster. It is the same on every machine."""

    def prepare(self, request: Request) -> None:
        """Find or make all that can be had before a cluster starts."""

    def new_cluster(self, request: Request) -> Cluster: ...
