"""What a test's pods have done, gathered from the watch on pods and from the audit log."""

import threading
from collections import Counter
from collections.abc import Callable

from pytest_opregress.backends.audit_log import RequestLog
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    controller_of,
    dig,
    name_of,
    namespace_of,
    workload_title_of,
)


class Witness:
    """The part of `Pods` that is the same wherever the plugin made the cluster. The test's `Lease` holds it."""

    def __init__(self, requests: RequestLog) -> None:
        self.requests = requests
        self.changed = threading.Event()
        self._lock = threading.Lock()
        self._changes: Counter[str] = Counter()
        self._started: dict[tuple[str, str], Object] = {}  # one pod of each workload that had a running container

    def observe(self, pod: Object) -> None:
        maker = controller_of(pod).get("name") or dig(pod, "metadata", "generateName") or name_of(pod)
        with self._lock:
            self._changes[f"the pods of {maker} in {namespace_of(pod)}"] += 1
            if any(dig(status, "state", "running") for status in container_statuses(pod)):
                self._started[namespace_of(pod), workload_title_of(pod)] = pod
        self.changed.set()

    def api_clients(self, has_program: Callable[[Object, Object], bool]) -> list[Object]:
        with self._lock:
            pods = [pod for pod in self._started.values() if any(has_program(pod, item) for item in containers_of(pod))]
        return list(filter(self.requests.has_heard_from, pods))

    def changes(self) -> dict[str, int]:
        with self._lock:
            return {**self._changes, **self.requests.writes()}
