"""One test's simulated nodes and pods on an embedded plane."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from threading import Event
from typing import TYPE_CHECKING

from pytest_opregress.backends.embedded.webhooks import NO_POD_IS_READY, AbsentWebhooks, UnservedCalls
from pytest_opregress.backends.etcd import Etcd
from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.backends.managed import ManagedCluster, stale_image_notes
from pytest_opregress.backends.recording import RequestLog
from pytest_opregress.checks.view import View
from pytest_opregress.cluster.admission_hooks import Hook
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Identity,
    Object,
    containers_of,
    name_of,
    namespace_of,
    pod_template,
)
from pytest_opregress.kube.resources import NAMESPACES, NETWORK_POLICIES, PODS, SERVICES
from pytest_opregress.kubelet.container import Container
from pytest_opregress.kubelet.host_processes import HostProcesses
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.kubelet.logs import LogRequest, NoLog
from pytest_opregress.kubelet.nodes import ManagedNodes
from pytest_opregress.kubelet.runtime import Runtime, runtime_for
from pytest_opregress.results.record import PodKey
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.sandbox.dns import NameServer
from pytest_opregress.sandbox.runtime import Sandbox
from pytest_opregress.sandbox.service_proxy import NO_PROGRAM, ServiceProxy
from pytest_opregress.verdict.work import Activity

if TYPE_CHECKING:
    from pytest_opregress.backends.embedded.plane import EmbeddedPlane


class EmbeddedCluster(ManagedCluster):
    """The embedded backend's `Cluster`."""

    plane: "EmbeddedPlane"
    has_real_nodes = False

    def __init__(self, plane: "EmbeddedPlane", request: ClusterRequest) -> None:
        client, images = plane.client, request.images
        nodes = plan_nodes(request.cluster, request.platform)
        self._sandbox: Sandbox | None = None
        if images.needs_sandbox:
            self._sandbox = Sandbox(
                client.api,
                plane.folder,
                images,
                plane.store,
                plane.programs.path("bwrap"),
                request.cluster.dns_domain,
                request.platform,
            )
        runtimes: list[Runtime] = [HostProcesses(client.api, plane.folder, images), *filter(None, [self._sandbox])]
        super().__init__(plane, request, nodes, runtimes)
        self.pods = SimulatedPods(
            self._kubelet, runtimes, self._sandbox, self._requests, self._recorder.changed, plane.etcd
        )
        self.nodes = ManagedNodes(client, request.platform, self._kubelet, plane.callbacks.port)
        self._cleanup.callback(self.nodes.stop)
        self._absent_webhooks = AbsentWebhooks(client, self._kubelet, plane.callbacks.port)
        self._callers: dict[Identity, Object] = {}
        with self._released_on_failure():
            self._serve_network()
            self._cleanup.enter_context(plane.watch(PODS).subscription(self._absent_webhooks.observe))
            self._cleanup.enter_context(plane.callbacks.serving(self._open_log, self._absent_webhooks.review))
            self.make_namespace(request.namespace)
            self.nodes.start(nodes)
            plane.setup.remember(request, plane.etcd.inventory)
        if ("", request.namespace) not in plane.snapshot.identities(NAMESPACES):  # A reset may have spared it.
            self.made_namespaces.add(request.namespace)

    def adapt(self, objects: list[Object], following: Sequence[Object] = ()) -> list[Object]:
        api, left_out = self.client.api, self.request.record.left_out
        calls = UnservedCalls(
            api, [*objects, *following], self._sandbox, self._absent_webhooks, self._callers, left_out
        )
        kept = calls.leave_out(objects)
        self.request.add_notes(calls.notes)
        return kept

    def hurry_controllers(self, only_for_new_kinds: bool = False) -> None:
        self.plane.hurry_controllers(only_for_new_kinds)

    def add_hook(self, hook: Hook) -> None:
        self.plane.add_hook(hook)  # The reset removes its configuration.
        self.client.round_trips.await_controllers()

    def interrupt(self, pod: Object) -> None:
        self._kubelet.interrupt(pod)

    def server_log(self) -> str:
        return self.plane.servers.log()

    def provide_images(self, objects: list[Object]) -> None:
        """Pull the images now, so that a pull shows its progress and takes none of a later step's time."""
        if not self._sandbox:
            return
        for obj in objects:
            for container in containers_of(pod_template(obj) or {}):
                if isinstance(container.get("image"), str):
                    self._sandbox.describe_image(container)

    def _simulated(self) -> list[str]:
        lines = ["every node's kubelet"]
        for image in sorted(self._coverage.started_images):
            spec = self.request.images.spec_of(image)
            base = "its own files" if spec.is_real else "the host's system"
            sandbox = f"in a sandbox over {base}, with one user id and no route out"
            lines.append(f"the container of {image}, {sandbox if spec.is_sandboxed else 'by a local process'}")
        return lines

    def _not_exercised(self) -> list[Note]:
        images = self.request.images
        started = list(map(images.spec_of, self._coverage.started_images))
        idle = [
            key
            for key, spec in images.specs.items()
            if spec.has_program and not any(spec is other for other in started)
        ]
        notes = [Note(NoteKind.NOT_EXERCISED, f"the program of {key}, which never started") for key in idle]
        notes += stale_image_notes(self.plane.store, self._coverage.started_images)
        notes += self._kubelet.not_exercised()
        with suppress(HarnessError):
            if any(spec.run for spec in started) and self.client.api.items(NETWORK_POLICIES, metadata_only=True):
                notes.append(Note(NoteKind.NOT_EXERCISED, "NetworkPolicies on a `run` process: use `files`"))
        if self._sandbox:
            notes += [Note(NoteKind.WARNING, text) for text in list(self._sandbox.firewall.cut_off)]
        return notes

    def release(self) -> None:
        super().release()
        if self._sandbox:
            self._sandbox.close()

    def keep(self) -> str:
        self.plane.kept_logs = {
            f"{namespace_of(simulated.pod)}/{name_of(simulated.pod)}/{container.spec['name']}": container.process.log
            for simulated in self._kubelet.pods()
            for container in simulated.containers
            if container.process
        }
        return super().keep()

    def park(self) -> None:
        self.plane.park(self.clean_up)

    def _serve_network(self) -> None:
        api, enter = self.plane.client.api, self._cleanup.enter_context
        proxy = enter(closing(ServiceProxy(api, self._sandbox)))
        enter(self.plane.egress.reaching(proxy))
        if self._sandbox:
            enter(closing(NameServer(api, self._sandbox.network, self._sandbox.dns_domain)))
            enter(self.plane.watch(SERVICES).subscription(proxy.observe))
            for service in api.items(SERVICES):
                proxy.observe(service, is_gone=False)

    def _open_log(self, namespace: str, name: str, container_name: str, query: Mapping[str, str]) -> Iterator[bytes]:
        for simulated in self._kubelet.pods():
            pod = simulated.pod
            for container in simulated.containers:
                if (namespace_of(pod), name_of(pod), container.spec["name"]) == (namespace, name, container_name):
                    read = partial(self.request.record.output, PodKey.of(pod), container_name)
                    return LogRequest(container, read, query).chunks()
        raise NoLog(f'container "{container_name}" in pod "{name}" is not available')


class SimulatedPods:
    """The embedded backend's `Pods`."""

    def __init__(
        self,
        kubelet: Kubelet,
        runtimes: Sequence[Runtime],
        sandbox: Sandbox | None,
        requests: RequestLog,
        changed: Event,
        etcd: Etcd,
    ) -> None:
        self._kubelet, self._runtimes, self._sandbox = kubelet, runtimes, sandbox
        self._requests, self.changed, self._etcd = requests, changed, etcd

    def running_programs(self, view: View) -> list[Object]:
        return [simulated.pod for simulated in self._kubelet.pods() if simulated.is_live]

    def has_program(self, pod: Object, container: Object) -> bool:
        return runtime_for(container, self._runtimes) is not None

    def update_record(self, view: View, is_exact: bool = False) -> None:
        self._requests.catch_up(is_exact)

    def activity(self, view: View) -> Activity:
        containers = [item for pod in self._kubelet.pods() if pod.is_live for item in pod.containers]
        running = [item.process for item in containers if item.process and "running" in item.state]
        # Every process is sampled, with no short cut, since its next sample is measured against this one.
        samples = [process.is_busy() for process in running]
        cpu_seconds = sum(process.cpu_seconds for process in running)
        file_updates = self._sandbox.volume_writes if self._sandbox else 0
        # The markers of round trips are left out, since each wait for rest sends one.
        keys = self._etcd.inventory()
        revisions = {key: keys[key] for key in keys if SYSTEM_NAMESPACE not in key.split("/")}
        return Activity(any(samples), cpu_seconds, file_updates, revisions=revisions)

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        simulated = self._container(pod, container["name"])
        return simulated.probes.liveness_failure if simulated and simulated.probes else None

    def log(self, pod: Object, container: str) -> str | None:
        if simulated := self._container(pod, container):
            simulated.pass_on_output()
            return simulated.log()
        specs = [item for item in containers_of(pod) if item["name"] == container]
        return "" if any(self.has_program(pod, spec) for spec in specs) else None

    def is_log_complete(self, pod: Object) -> bool:
        simulated = self._kubelet.find(pod)
        return not simulated or not any(item.process and item.process.lost_output for item in simulated.containers)

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        is_about_a_service = re.search(r'\.svc:\d+|service "', webhook_error)
        return NO_POD_IS_READY in webhook_error or (bool(is_about_a_service) and NO_PROGRAM not in webhook_error)

    def require_images(self, view: View) -> None:
        """A failed pull stops the kubelet, and so fails the health check."""

    def _container(self, pod: Object, name: str) -> Container | None:
        simulated = self._kubelet.find(pod)
        return next((item for item in simulated.containers if item.spec["name"] == name), None) if simulated else None
