"""A test's pods on someone's cluster. With no audit log, only their effects show what they do."""

import threading
from collections import Counter

from pytest_opregress.backends.existing.journal import Journal
from pytest_opregress.backends.existing.requests import Target
from pytest_opregress.checks.real_pods import active_pods, container_runs, require_pulled
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.kubelet_logs import KubeletLogs
from pytest_opregress.kube.objects import (
    Object,
    containers_of,
    namespace_of,
    title_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.resources import is_built_in
from pytest_opregress.results.activity import Activity
from pytest_opregress.sources.images import ImagePlan


class ExistingPods:
    """The existing backend's `Pods`. Any of the test's containers may be an operator."""

    can_run_programs = True
    exit_notice_seconds = 2.5

    def __init__(self, api: Api, journal: Journal, images: ImagePlan) -> None:
        self._api, self._journal, self._images = api, journal, images
        self._logs = KubeletLogs(api)
        self.changed = threading.Event()  # Nothing is watched, so it is never set.
        self._started: dict[tuple[str, str], Object] = {}  # one pod of each workload that has run
        self._versions: dict[str, str] = {}
        self._changes: Counter[str] = Counter()

    def operators(self, view: View) -> list[Object]:
        return active_pods(view)

    def has_program(self, pod: Object, container: Object) -> bool:
        return True

    def activity(self, view: View) -> Activity:
        pods, operators = view.own_pods(), self.operators(view)
        for container in (container for pod in pods for container in containers_of(pod)):
            self._images.note_use(container["image"])
        self._started |= {(namespace_of(pod), workload_title_of(pod)): pod for pod in operators}
        others = [item for resource in CONTROLLERS.values() for item in view.items(resource)]
        for target in filter(None, map(Target.parse, list(self._journal.collections))):
            if not is_built_in(target.resource.api_version):
                others += self._api.items(target.resource, target.namespace, metadata_only=True)
        for obj in (*pods, *(item for item in others if not view.is_preinstalled(item))):
            if self._versions.get(uid_of(obj)) != (version := obj["metadata"]["resourceVersion"]):
                self._versions[uid_of(obj)] = version
                title = (
                    f"pods {workload_title_of(obj)}" if obj["kind"] == "Pod" else f"object {title_of(obj).lstrip('/')}"
                )
                self._changes[f"the {title} in {namespace_of(obj) or 'the cluster'}"] += 1
        return Activity(dict(self._changes), container_runs(operators))

    def refused_requests(self) -> list[str]:
        return []

    def api_clients(self) -> list[Object]:
        """A ServiceAccount of its own is the only sign that a pod calls the API server."""
        return [pod for pod in self._started.values() if pod["spec"].get("serviceAccountName", "default") != "default"]

    def log(self, pod: Object, container: str) -> str | None:
        return self._logs.read(pod, container)

    def is_log_complete(self, pod: Object) -> bool:
        return self._logs.is_complete(pod)

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        return True

    def supply_images(self, view: View) -> bool:
        return False

    def require_images(self, view: View) -> None:
        require_pulled(view, "Push it to a registry that the cluster can reach, and name it with --scenario-image.")
