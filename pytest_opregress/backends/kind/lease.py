"""One test's nodes on a kind cluster: real ones, and simulated ones where kind cannot make them."""

from typing import TYPE_CHECKING

from pytest_opregress.backends.interface import LeaseRequest
from pytest_opregress.backends.kind import layout
from pytest_opregress.backends.kind.heartbeat import NodeHeartbeat
from pytest_opregress.backends.kind.node_images import NodeImages
from pytest_opregress.backends.kind.pods import KindPods
from pytest_opregress.backends.managed import ManagedLease, stale_image_notes
from pytest_opregress.cluster.images import image_references, split_image
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import PODS
from pytest_opregress.kubelet.fleet import Fleet
from pytest_opregress.results.notes import Note

if TYPE_CHECKING:
    from pytest_opregress.backends.kind.plane import KindPlane


class KindLease(ManagedLease):
    """The kind backend's `Lease`."""

    def __init__(self, plane: "KindPlane", request: LeaseRequest, real_names: list[str], images: NodeImages) -> None:
        arch, self._api, self._images = images.engine.arch, plane.client.api, images
        planned = plan_nodes(request.cluster, request.platform, arch)
        simulated = [node for node in planned if node.name not in real_names]
        super().__init__(plane, request, simulated, runtimes=())
        self.plane = plane
        self.pods = KindPods(self._api, self._recorder, self._requests, self._kubelet, images)
        self._cleanup.enter_context(plane.watch(PODS).subscription(self.pods.observe))
        self.nodes = Fleet(plane.client, request.platform, self._kubelet, None, real_names, arch)
        self._cleanup.callback(self.nodes.stop)
        self._simulated = [
            f"the nodes of group {group.name}: {reason}"
            for group in request.cluster.nodes
            if (reason := layout.why_simulated(group, arch))
        ]
        with self._released_on_failure():
            self._cleanup.callback(NodeHeartbeat(self._api, self._kubelet.answering_nodes).stop)
            self.nodes.start(planned)
            for image in request.images.substitutes.values():
                self._load(image)

    def simulated(self) -> list[str]:
        added = [f"the nodes of group {name}: a step adds them" for name in self.nodes.added_groups]
        return [*self._simulated, *added, *self.nodes.simulated()]

    def not_exercised(self) -> list[Note]:
        plan = self.request.images
        pulled = {*plan.aliases.values(), *(spec.use for spec in plan.specs.values() if spec.pull and spec.use)}
        stale = stale_image_notes(self._images.engine.store, pulled)
        return [*stale, *self.pods.not_exercised(), *self.nodes.not_exercised(), *super().not_exercised()]

    def adapt(self, objects: list[Object]) -> Rendered:
        return Rendered(objects)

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
