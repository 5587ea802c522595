"""What the backends that make their own clusters share. Only they may reset a cluster by deleting all that is new."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pytest_opregress.backends.audit_log import OpenCreates, prepare
from pytest_opregress.backends.http_servers import HookServer
from pytest_opregress.backends.interface import Cluster, ClusterRequest, PlaneSpec
from pytest_opregress.backends.recording import PodRecorder, RequestLog
from pytest_opregress.backends.snapshot import Restoration, Snapshot, Suspects
from pytest_opregress.cluster.admission_hooks import CONTROLLERS_USER, Hook
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.errors import HarnessError
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    ACCOUNT_PREFIX,
    SYSTEM_NAMESPACE,
    Object,
    containers_of,
    dig,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import EVENTS, NAMESPACES, NODES, PODS, SECRETS, SERVICE_ACCOUNTS, Resource
from pytest_opregress.kube.round_trips import ADMISSION_KINDS
from pytest_opregress.kube.watch import Listener, Watch
from pytest_opregress.kubelet.coverage import Coverage
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.kubelet.nodes import RETRY_SECONDS, ManagedNodes
from pytest_opregress.kubelet.runtime import Runtime
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import keep_running
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.steps import ChangeNodes


class ManagedPlane(ABC):
    """The common part of a `ControlPlane` that the plugin made: its folder, watches and snapshot."""

    client: KubeClient
    snapshot: Snapshot

    def __init__(self, spec: PlaneSpec, folder: RunFolder | None = None) -> None:
        self.spec = spec
        self._watches: dict[Resource, Watch] = {}
        self._hooks: HookServer | None = None
        self.uids_of_earlier_tests: set[str] = set()
        self._gone_uids: set[str] = set()
        self._cleanup = ExitStack()
        self.folder = folder or RunFolder()
        self._cleanup.callback(self._remove_folder)
        self.audit_folder = prepare(self.folder)
        self._open_creates = OpenCreates(self.audit_folder)
        self._cleanup.callback(self._open_creates.close)

    @abstractmethod
    def boot(self) -> None: ...

    @abstractmethod
    def new_cluster(self, request: ClusterRequest) -> Cluster: ...

    @abstractmethod
    def _check_servers(self) -> None:
        """Raise HarnessError, with the end of its log, if a program of the control plane has died."""

    @abstractmethod
    def _suspects(self) -> Suspects: ...

    @abstractmethod
    def _detach(self) -> str:
        """Let the cluster outlive pytest. Returns the shell command that removes it."""

    def watch(self, resource: Resource) -> Watch:
        """All listeners to one kind share a watch, which lasts as long as the plane."""
        if resource not in self._watches:
            self._watches[resource] = Watch(self.client.api, resource)
        return self._watches[resource]

    def add_controller(self, resource: Resource, listener: Listener) -> None:
        self._cleanup.enter_context(self.watch(resource).subscription(listener))

    def add_hook(self, hook: Hook) -> None:
        if not self._hooks:
            self._hooks = HookServer(self.client.api)
            self._cleanup.callback(self._hooks.stop)
        self._hooks.add(hook)

    def check_health(self) -> None:
        self._check_servers()
        self._check_hooks()
        for watch in self._watches.values():
            if watch.failure:
                why = watch.failure if isinstance(watch.failure, HarnessError) else repr(watch.failure)
                raise HarnessError(f"a watch on the cluster failed: {why}") from watch.failure

    def reset(self, following: ClusterRequest | None) -> Restoration:
        self._check_servers()
        self._check_hooks()
        done = self.snapshot.restore(self._suspects, self._open_creates.exist)
        self.uids_of_earlier_tests |= done.removed_uids
        while self._gone_uids:  # The watches may add to this set meanwhile.
            self.uids_of_earlier_tests.add(self._gone_uids.pop())
        if done.suspected_kinds & ADMISSION_KINDS:
            self._await_admission()
        return done

    def _await_admission(self) -> None:
        self.client.round_trips.await_admission()

    def keep(self, stop_programs: str) -> str:
        """`stop_programs` is the shell command that ends what the last test left running."""
        self._stop_watches()
        if self._hooks:  # Nothing will answer the hooks once pytest has gone.
            self._hooks.unregister()
            self._hooks.stop()
        removal = self._detach()
        self.folder.keep()
        stop = self.folder.write("stop", f"#!/bin/sh\n{stop_programs}\n{removal}\nrm -rf {self.folder.path}\n")
        stop.chmod(0o700)
        self._cleanup.pop_all()
        self.client.api.close()
        self._open_creates.close()
        self.folder.close()
        return str(stop)

    def close(self) -> None:
        self._cleanup.close()

    def _remove_folder(self) -> None:
        self.folder.remove()

    def _check_hooks(self) -> None:
        if self._hooks and self._hooks.failure:
            raise HarnessError(self._hooks.failure)

    def _connect(self, endpoint: Endpoint) -> None:
        self.client = KubeClient(endpoint, self.spec.version, self.spec.admission.plugins, self._check_servers)
        self._cleanup.callback(self.client.api.close)
        self._cleanup.callback(self._stop_watches)
        for resource in (PODS, NODES):  # Events about these can come after the reset, even if the test deleted them.
            self.add_controller(resource, self._note_gone)

    def _note_gone(self, obj: Object, is_gone: bool) -> None:
        if is_gone:
            self._gone_uids.add(uid_of(obj))

    def _take_snapshot(self, resources: Iterable[Resource]) -> None:
        api = self.client.api
        for namespace in set(map(namespace_of, api.items(EVENTS, metadata_only=True))):
            api.send("DELETE", EVENTS.path(namespace))
        self.snapshot = Snapshot(api, self.client.round_trips, resources)

    def _stop_watches(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def _stored_resources(self) -> list[Resource]:
        return [resource for resource in self.client.discovery.listable() if "delete" in resource.verbs]


class ManagedCluster(Cluster):
    """The common part of a `Cluster` on a `ManagedPlane`. It cleans up by restoring the plane's snapshot."""

    plane: ManagedPlane
    nodes: ManagedNodes

    def __init__(
        self,
        plane: ManagedPlane,
        request: ClusterRequest,
        simulated: Sequence[PlannedNode],
        runtimes: Sequence[Runtime],
    ) -> None:
        super().__init__(plane, request)
        self._recorder = PodRecorder(request.record)
        self._kubelet = Kubelet(
            plane.client.api, simulated, request.images, runtimes, self._recorder.add_output, request.cluster.dns_domain
        )
        self._namespaces: set[str] = set()
        self._coverage = Coverage(runtimes, request.images)
        self._cleanup = ExitStack()
        self._cleanup.callback(self._kubelet.stop)
        # Any test's pod can use a `default` account, and only the cluster's own pods use the snapshot's other accounts.
        accounts = [(space, name) for space, name in plane.snapshot.identities(SERVICE_ACCOUNTS) if name != "default"]
        ignored = {CONTROLLERS_USER} | {f"{ACCOUNT_PREFIX}{space}:{name}" for space, name in accounts}
        self._requests = RequestLog(plane.audit_folder, plane.client, request.record, ignored)
        self._cleanup.callback(self._requests.close)
        self._cleanup.enter_context(plane.watch(NAMESPACES).subscription(self._observe_namespace))
        self._cleanup.enter_context(plane.watch(PODS).subscription(self._observe_pod))
        self._cleanup.enter_context(plane.watch(SECRETS).subscription(lambda secret, _: request.redactor.learn(secret)))

    def is_preinstalled(self, obj: Object) -> bool:
        return self.plane.snapshot.holds(obj)

    def visible(self, items: list[Object], namespace: str | None) -> list[Object]:
        # An Event can arrive long after its test, since the scheduler writes a series again when it has ended.
        removed = self.plane.uids_of_earlier_tests
        return [item for item in items if item["kind"] != "Event" or dig(item, "involvedObject", "uid") not in removed]

    def has_had_namespace(self, name: str) -> bool:
        return name in self._namespaces or bool(self.client.api.get(NAMESPACES, None, name))

    def secrets(self) -> list[Object]:
        listed = self.client.api.send_once("GET", SECRETS.path()).json()["items"] or ()
        return [item | {"kind": SECRETS.kind} for item in listed]

    def change_nodes(
        self, step: ChangeNodes, nodes: list[Object], is_alone: bool, await_gone: Callable[[list[Object]], None]
    ) -> None:
        self.nodes.perform(step, nodes, is_alone, await_gone)

    def limits(self) -> tuple[list[str], list[Note]]:
        simulated = [*self._simulated(), *self.nodes.simulated()]
        return simulated, [*self._not_exercised(), *self.nodes.not_exercised(), *self._coverage.notes()]

    @abstractmethod
    def _simulated(self) -> list[str]: ...

    @abstractmethod
    def _not_exercised(self) -> list[Note]: ...

    def check_health(self) -> None:
        self.plane.check_health()
        self._kubelet.check_health()

    def release(self) -> None:
        self._cleanup.close()

    def clean_up(self, following: ClusterRequest | None = None) -> None:
        self.release()
        has_changed_nodes = self.nodes.have_changed()
        self.plane.reset(following)
        if has_changed_nodes:  # The controller retries by name, so it could taint the next test's node.
            time.sleep(RETRY_SECONDS)

    def keep(self) -> str:
        stop = self.plane.keep(keep_running(self._kubelet.detach(), self.plane.folder))
        return f"  reach it: export KUBECONFIG={self.kubeconfig}\n  stop it:  {stop}"

    @contextmanager
    def _released_on_failure(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.release)
            yield
            stack.pop_all()

    def _observe_pod(self, pod: Object, is_gone: bool) -> None:
        self._kubelet.observe(pod, is_gone)
        if is_gone:
            self._recorder.note_gone(uid_of(pod))
        elif not self.is_preinstalled(pod) and namespace_of(pod) != SYSTEM_NAMESPACE:
            self.request.redactor.names.learn_object(pod)
            for container in containers_of(pod):
                self.request.images.note_use(container["image"])
            if self._kubelet.simulates(pod):
                self._coverage.observe(pod)
            self._recorder.observe(pod)

    def _observe_namespace(self, namespace: Object, is_gone: bool) -> None:
        if not is_gone:
            self._namespaces.add(name_of(namespace))


def stale_image_notes(store: ImageStore, used: Iterable[str]) -> list[Note]:
    return [
        Note(NoteKind.WARNING, f"the registry of {image} could not be reached, so the cached {store.stale[image]} ran")
        for image in sorted(store.stale.keys() & used)
    ]
