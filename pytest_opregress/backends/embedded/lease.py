"""One test's simulated nodes on an embedded plane."""

from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pytest_opregress.backends.embedded.absent_webhooks import AbsentWebhooks
from pytest_opregress.backends.embedded.pods import SimulatedPods
from pytest_opregress.backends.embedded.unanswerable import Unanswerable
from pytest_opregress.backends.interface import LeaseRequest
from pytest_opregress.backends.managed import ManagedLease, stale_image_notes
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.objects import Object, containers_of, dig, pod_template
from pytest_opregress.kube.resources import CRDS, PODS, SERVICES, Resource
from pytest_opregress.kubelet.fleet import Fleet
from pytest_opregress.kubelet.host_processes import HostProcesses
from pytest_opregress.kubelet.runtime import Runtime
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.sandbox.dns import NameServer
from pytest_opregress.sandbox.runtime import Sandbox
from pytest_opregress.sandbox.service_proxy import ServiceProxy

if TYPE_CHECKING:
    from pytest_opregress.backends.embedded.plane import EmbeddedPlane

_NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")


class EmbeddedLease(ManagedLease):
    """The embedded backend's `Lease`."""

    def __init__(self, plane: "EmbeddedPlane", request: LeaseRequest) -> None:
        client, images = plane.client, request.images
        nodes = plan_nodes(request.cluster, request.platform)
        self._sandbox: Sandbox | None = None
        if images.needs_sandbox:
            self._sandbox = Sandbox(client.api, plane.folder, images, plane.store, plane.programs.path("bwrap"))
        runtimes: list[Runtime] = [HostProcesses(client.api, plane.folder, images), *filter(None, [self._sandbox])]
        super().__init__(plane, request, nodes, runtimes)
        self.plane = plane
        self.pods = SimulatedPods(
            client.api, self._kubelet, runtimes, self._sandbox, self._requests, self._recorder.changed, images
        )
        self.nodes = Fleet(client, request.platform, self._kubelet, plane.callbacks.port)
        self._cleanup.callback(self.nodes.stop)
        self._absent_webhooks = AbsentWebhooks(client, self._kubelet, plane.callbacks.port)
        with self._released_on_failure():
            if self._sandbox:
                self._serve_network(self._sandbox)
            self._cleanup.enter_context(plane.watch(PODS).subscription(self._absent_webhooks.observe))
            self._cleanup.enter_context(plane.callbacks.serving(self.pods.log_by_name, self._absent_webhooks.review))
            self.nodes.start(nodes)

    def adapt(self, objects: list[Object]) -> Rendered:
        return Unanswerable(self.plane.client.api, objects, self._sandbox, self._absent_webhooks).leave_out()

    def provide_images(self, objects: list[Object]) -> None:
        """Pulled now, an image shows its progress and takes none of a later step's time."""
        for template in filter(None, map(pod_template, objects)) if self._sandbox else ():
            for container in containers_of(template):
                if self._sandbox and isinstance(container.get("image"), str):
                    self._sandbox.describe_image(container)

    def simulated(self) -> list[str]:
        lines = ["every node's kubelet", *self.nodes.simulated()]
        for image in sorted(self._coverage.started_images):
            spec = self.request.images.spec_of(image)
            base = "its own files" if spec.is_real else "the host's system"
            sandbox = f"in a sandbox over {base}, with one user id and no route out"
            lines.append(f"the container of {image}, {sandbox if spec.is_sandboxed else 'by a local process'}")
        return lines

    def not_exercised(self) -> list[Note]:
        images = self.request.images
        started = list(map(images.spec_of, self._coverage.started_images))
        idle = [
            key
            for key, spec in images.specs.items()
            if spec.has_program and not any(spec is other for other in started)
        ]
        notes = [Note(NoteKind.NOT_EXERCISED, f"the program of {key}, which never started") for key in idle]
        notes += stale_image_notes(self.plane.store, self._coverage.started_images)
        with suppress(HarnessError):
            if self._sandbox and self.plane.client.api.items(_NETWORK_POLICIES, metadata_only=True):
                notes.append(Note(NoteKind.NOT_EXERCISED, "NetworkPolicies"))
        return [*notes, *self.nodes.not_exercised(), *super().not_exercised()]

    def release(self) -> None:
        super().release()
        if self._sandbox:
            self._sandbox.close()

    def clean_up(self) -> None:
        self.release()
        api = self.plane.client.api
        for crd in api.items(CRDS) if self._sandbox else ():
            if dig(crd, "spec", "conversion", "strategy") == "Webhook":  # Its objects could no longer be listed.
                api.patch(CRDS, crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
        super().clean_up()

    def park(self) -> None:
        self.request = replace(self.request, shared_crds=frozenset())
        self.plane.park(self.clean_up)

    def _serve_network(self, sandbox: Sandbox) -> None:
        api, enter = self.plane.client.api, self._cleanup.enter_context
        enter(closing(NameServer(api, sandbox.network)))
        proxy = enter(closing(ServiceProxy(api, sandbox)))
        enter(self.plane.watch(SERVICES).subscription(proxy.observe))
        for service in api.items(SERVICES):
            proxy.observe(service, is_gone=False)
        enter(self.plane.egress.reaching(proxy))
