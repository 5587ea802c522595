"""The pods of a kind cluster, as the runner sees them."""

from pytest_opregress.backends.audit_log import RequestLog
from pytest_opregress.backends.kind.node_images import NodeImages
from pytest_opregress.backends.pod_recorder import PodRecorder
from pytest_opregress.backends.real_pods import RealPods
from pytest_opregress.checks.real_pods import active_pods, failed_pulls, require_pulled
from pytest_opregress.checks.view import View
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, containers_of
from pytest_opregress.kubelet.kubelet import Kubelet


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

    def supply_images(self, view: View) -> bool:
        """An operator can name an image that no manifest did. The kubelet finds it on its next try."""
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
