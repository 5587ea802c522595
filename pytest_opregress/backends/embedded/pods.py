"""The pods of simulated nodes, as the runner sees them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Event

from pytest_opregress.backends.audit_log import RequestLog
from pytest_opregress.backends.embedded.absent_webhooks import NO_POD_IS_READY
from pytest_opregress.checks.view import View
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube import locks
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import Refused, WebhookUnavailable
from pytest_opregress.kube.objects import Object, containers_of, name_of, namespace_of
from pytest_opregress.kubelet.container import Container
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.kubelet.runtime import Runtime, runtime_for
from pytest_opregress.results.entries import ObjectKey
from pytest_opregress.sandbox.runtime import Sandbox
from pytest_opregress.sandbox.service_proxy import NO_PROGRAM
from pytest_opregress.verdict.work import Activity


class SimulatedPods:
    """The embedded backend's `Pods`."""

    exit_notice_seconds = 0.0

    def __init__(
        self,
        api: Api,
        kubelet: Kubelet,
        runtimes: Sequence[Runtime],
        sandbox: Sandbox | None,
        requests: RequestLog,
        changed: Event,
        images: ImagePlan,
    ) -> None:
        self._api, self._kubelet, self._runtimes, self._sandbox = api, kubelet, runtimes, sandbox
        self._requests, self.changed = requests, changed
        self.can_run_programs = any(spec.has_program for spec in images.specs.values())

    def running_programs(self, view: View) -> list[Object]:
        return [simulated.pod for simulated in self._kubelet.pods() if simulated.is_live]

    def has_program(self, pod: Object, container: Object) -> bool:
        return runtime_for(container, self._runtimes) is not None

    def update_record(self, view: View, is_exact: bool = False) -> None:
        self._requests.catch_up(is_exact)

    def activity(self) -> Activity:
        containers = [item for pod in self._kubelet.pods() if pod.is_live for item in pod.containers]
        running = [item.process for item in containers if item.process and "running" in item.state]
        # Each is sampled, since a sample is also what the next one is measured against.
        samples = [process.is_busy() for process in running]
        cpu_seconds = sum(process.cpu_seconds for process in running)
        return Activity(any(samples), cpu_seconds, self._sandbox.volume_writes if self._sandbox else 0)

    def expire_lock(self, lock: ObjectKey, is_abandoned: Callable[[], bool]) -> None:
        found = self._api.get(lock.resource, lock.namespace, lock.name)
        if found and locks.is_held(found):
            self._requests.catch_up(is_exact=True)  # A new leader may have taken it just before it was read.
            if is_abandoned():
                with suppress(Refused, WebhookUnavailable):
                    self._api.patch(lock.resource, found, locks.release_patch(found))

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        simulated = self._container(pod, container["name"])
        return simulated.probes.liveness_failure if simulated and simulated.probes else None

    def log(self, pod: Object, container: str) -> str | None:
        if simulated := self._container(pod, container):
            simulated.pass_on_output()
            return simulated.log()
        specs = [item for item in containers_of(pod) if item["name"] == container]
        return "" if any(self.has_program(pod, spec) for spec in specs) else None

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

    def _container(self, pod: Object, name: str) -> Container | None:
        simulated = self._kubelet.find(pod)
        return next((item for item in simulated.containers if item.spec["name"] == name), None) if simulated else None
