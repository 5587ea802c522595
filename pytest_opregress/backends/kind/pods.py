"""The pods of a kind cluster, as the runner sees them."""

from pytest_opregress.backends.kind.node_images import NodeImages
from pytest_opregress.backends.witness import Witness
from pytest_opregress.checks.real_pods import active_pods, container_runs, failed_pulls, require_pulled
from pytest_opregress.checks.view import View
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.kubelet_logs import KubeletLogs
from pytest_opregress.kube.objects import Object, containers_of
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.results.activity import Activity


class KindPods:
    """The kind backend's `Pods`. Any container on a real node may be an operator."""

    can_run_programs = True
    exit_notice_seconds = 2.5

    def __init__(self, api: Api, kubelet: Kubelet, images: NodeImages, witness: Witness) -> None:
        self._logs, self._kubelet, self._images = KubeletLogs(api), kubelet, images
        self._witness, self.changed = witness, witness.changed

    def operators(self, view: View) -> list[Object]:
        return [pod for pod in active_pods(view) if not self._kubelet.simulates(pod)]

    def has_program(self, pod: Object, container: Object) -> bool:
        return not self._kubelet.simulates(pod)

    def activity(self, view: View) -> Activity:
        operators = self.operators(view)
        is_waiting = self._witness.requests.awaits_leadership(operators)
        return Activity(self._witness.changes(), container_runs(operators), awaits_leadership=is_waiting)

    def refused_requests(self) -> list[str]:
        return self._witness.requests.refusals()

    def api_clients(self) -> list[Object]:
        return self._witness.api_clients(self.has_program)

    def log(self, pod: Object, container: str) -> str | None:
        return None if self._kubelet.simulates(pod) else self._logs.read(pod, container)

    def is_log_complete(self, pod: Object) -> bool:
        return self._logs.is_complete(pod)

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        return True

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
