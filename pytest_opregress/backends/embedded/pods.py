"""The pods of simulated nodes, as the runner sees them."""

import re
from collections.abc import Sequence

from pytest_opregress.backends.embedded.absent_webhooks import NO_POD_IS_READY
from pytest_opregress.backends.witness import Witness
from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import Object, containers_of, name_of, namespace_of
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.kubelet.runtime import Runtime, runtime_for
from pytest_opregress.kubelet.sandbox.runtime import Sandbox
from pytest_opregress.kubelet.services.proxy import NO_PROGRAM
from pytest_opregress.results.activity import Activity
from pytest_opregress.sources.images import ImagePlan


class SimulatedPods:
    """The embedded backend's `Pods`."""

    exit_notice_seconds = 0.0

    def __init__(
        self,
        kubelet: Kubelet,
        runtimes: Sequence[Runtime],
        sandbox: Sandbox | None,
        witness: Witness,
        images: ImagePlan,
    ) -> None:
        self._kubelet, self._runtimes, self._sandbox = kubelet, runtimes, sandbox
        self._witness, self.changed = witness, witness.changed
        self.can_run_programs = any(spec.has_program for spec in images.specs.values())

    def operators(self, view: View) -> list[Object]:
        return [simulated.pod for simulated in self._kubelet.pods() if simulated.is_live]

    def has_program(self, pod: Object, container: Object) -> bool:
        return runtime_for(container, self._runtimes) is not None

    def activity(self, view: View) -> Activity:
        containers = [item for pod in self._kubelet.pods() if pod.is_live for item in pod.containers if item.process]
        running = [item.process for item in containers if item.process and "running" in item.state]
        # Each is sampled, since a sample is also what the next one is measured against.
        samples = [process.is_busy() for process in running]
        return Activity(
            self._witness.changes() | {"the files of volumes": self._sandbox.volume_writes if self._sandbox else 0},
            frozenset((item, item.runs, "running" in item.state) for item in containers),
            is_computing=any(samples),
            cpu_seconds=sum(process.cpu_seconds for process in running),
            awaits_leadership=self._witness.requests.awaits_leadership(self.operators(view)),
        )

    def refused_requests(self) -> list[str]:
        return self._witness.requests.refusals()

    def api_clients(self) -> list[Object]:
        return self._witness.api_clients(self.has_program)

    def log(self, pod: Object, container: str) -> str | None:
        if simulated := self._kubelet.find(pod):
            return next((item.log() for item in simulated.containers if item.spec["name"] == container), None)
        spec = next(item for item in containers_of(pod) if item["name"] == container)
        return "" if self.has_program(pod, spec) else None

    def log_by_name(self, namespace: str, name: str, container: str) -> str | None:
        pods = [simulated.pod for simulated in self._kubelet.pods()]
        pod = next((pod for pod in pods if (namespace_of(pod), name_of(pod)) == (namespace, name)), None)
        return self.log(pod, container) if pod else None

    def is_log_complete(self, pod: Object) -> bool:
        simulated = self._kubelet.find(pod)
        return not simulated or not any(item.process and item.process.lost_output for item in simulated.containers)

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        is_about_a_sandbox = self._sandbox is not None and re.search(r'\.svc:\d+|service "', webhook_error)
        return NO_POD_IS_READY in webhook_error or (bool(is_about_a_sandbox) and NO_PROGRAM not in webhook_error)

    def supply_images(self, view: View) -> bool:
        return False

    def require_images(self, view: View) -> None:
        """A failed pull stops the kubelet, and so fails the health check."""
