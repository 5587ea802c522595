"""One test's nodes and pods on a kind cluster. Nodes that kind cannot make are simulated."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.backends.kind import layout
from pytest_opregress.backends.kind.provisioner import NodeImages
from pytest_opregress.backends.managed import ManagedCluster, stale_image_notes
from pytest_opregress.backends.real_pods import RealPods, active_pods, failed_pulls, require_pulled
from pytest_opregress.backends.recording import PodRecorder, RequestLog
from pytest_opregress.checks.view import View
from pytest_opregress.cluster.images import image_references
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.image_names import split_image
from pytest_opregress.kube.objects import Object, containers_of, timestamp
from pytest_opregress.kube.resources import LEASES, PODS
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.kubelet.nodes import LEASE_NAMESPACE, ManagedNodes
from pytest_opregress.processes.threads import in_background
from pytest_opregress.results.result import Note
from pytest_opregress.verdict.work import Activity

if TYPE_CHECKING:
    from pytest_opregress.backends.kind.plane import KindPlane


class KindCluster(ManagedCluster):
    """The kind backend's `Cluster`."""

    plane: "KindPlane"
    pods: "KindPods"

    def __init__(self, plane: "KindPlane", request: ClusterRequest, real_names: list[str], images: NodeImages) -> None:
        self._images = images
        api, arch = plane.client.api, images.engine.arch
        planned = plan_nodes(request.cluster, request.platform, arch)
        simulated = [node for node in planned if node.name not in real_names]
        super().__init__(plane, request, simulated, runtimes=())
        self.pods = KindPods(api, self._recorder, self._requests, self._kubelet, images)
        self._cleanup.enter_context(plane.watch(PODS).subscription(self.pods.observe))
        self.nodes = ManagedNodes(plane.client, request.platform, self._kubelet, None, real_names, arch)
        self._cleanup.callback(self.nodes.stop)
        self._simulated_groups = [
            f"the nodes of group {group.name}: {reason}"
            for group in request.cluster.nodes
            if (reason := layout.why_simulated(group, arch))
        ]
        with self._released_on_failure():
            self._cleanup.callback(NodeHeartbeat(api, self._kubelet.answering_nodes).stop)
            self.nodes.start(planned)
            for image in request.images.substitutes.values():
                self._load(image)

    def _simulated(self) -> list[str]:
        added = [f"the nodes of group {name}: a step adds them" for name in self.nodes.added_groups]
        return [*self._simulated_groups, *added]

    def _not_exercised(self) -> list[Note]:
        plan = self.request.images
        pulled = {*plan.aliases.values(), *(spec.use for spec in plan.specs.values() if spec.pull and spec.use)}
        stale = stale_image_notes(self._images.engine.store, pulled)
        return [*stale, *self.pods.not_exercised()]

    def server_log(self) -> str:
        return self.plane.server_log()

    def provide_images(self, objects: list[Object]) -> None:
        local = self._images.engine.repositories()
        for obj in objects:
            for reference in list(image_references(obj, self.request.images.seen)):
                if loaded := self._provide(reference.image, local):
                    reference.replace_with(loaded)
                    if reference.key == "image" and reference.holder.get("imagePullPolicy") == "Always":
                        reference.holder["imagePullPolicy"] = "IfNotPresent"

    def _provide(self, image: str, local: set[str]) -> str | None:
        """The name under which the nodes now have the image; None if they must pull it."""
        plan = self.request.images
        spec = plan.spec_of(image)
        if not spec.pull or spec.use or spec.build:
            return self._load(image) if split_image(image)[0] in local else None
        # Only the manifests say which tags and digests a `pull` key stands for.
        image = plan.aliases.get(image, image)
        if pulled := self._images.engine.pull(image):
            self._images.load(pulled)
            plan.aliases[pulled] = image
        return pulled

    def _load(self, image: str) -> str | None:
        loaded = self._images.load(image)
        if loaded and loaded != image:
            self.request.images.aliases[loaded] = image
        return loaded


class KindPods(RealPods):
    """The kind backend's `Pods`."""

    def __init__(
        self, api: Api, recorder: PodRecorder, requests: RequestLog, kubelet: Kubelet, images: NodeImages
    ) -> None:
        super().__init__(api, recorder)
        self._requests, self._kubelet, self._images = requests, kubelet, images

    def observe(self, pod: Object, is_gone: bool) -> None:
        if not is_gone and not self._kubelet.simulates(pod):
            self.save_log_if_leaving(pod)

    def running_programs(self, view: View) -> list[Object]:
        return [pod for pod in active_pods(view) if not self._kubelet.simulates(pod)]

    def has_program(self, pod: Object, container: Object) -> bool:
        return not self._kubelet.simulates(pod)

    def update_record(self, view: View, is_exact: bool = False) -> None:
        self._requests.catch_up(is_exact)

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        return None if self._kubelet.simulates(pod) else super().liveness_failure(pod, container)

    def log(self, pod: Object, container: str) -> str | None:
        return None if self._kubelet.simulates(pod) else super().log(pod, container)

    def activity(self, view: View) -> Activity:
        return Activity(is_getting_image=self._supply_images(view))

    def _supply_images(self, view: View) -> bool:
        """Load an image that the operator names and no manifest did. True if a kubelet's next try will find it."""
        for pod, image, _ in failed_pulls(view):
            policies = {item.get("imagePullPolicy") for item in containers_of(pod) if item["image"] == image}
            if policies and "Always" not in policies and self._images.load_as_named(image):
                return True
        return False

    def require_images(self, view: View) -> None:
        require_pulled(
            view,
            "Build or pull it into the local Docker or Podman, give it an `images.NAME.build`, "
            "or name another with --scenario-image.",
        )


class NodeHeartbeat:
    """Renews the nodes' leases, for a controller manager that would otherwise call them lost."""

    def __init__(self, api: Api, names: Callable[[], Sequence[str]]) -> None:
        self._api, self._names = api, names
        self._stopping = threading.Event()
        self._thread = in_background("leases", self._run)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _run(self) -> None:
        while not self._stopping.is_set():
            for name in self._names():
                now_in_microseconds = timestamp().removesuffix("Z") + ".000000Z"
                spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now_in_microseconds}
                lease = {"metadata": {"name": name, "namespace": LEASE_NAMESPACE}, "spec": spec}
                with suppress(HarnessError):
                    if not self._stopping.is_set() and not self._api.patch(LEASES, lease, {"spec": spec}):
                        self._api.create(LEASES, lease)
            self._stopping.wait(8)
