"""What the pods of kind and of an existing cluster have in common: real kubelets, which show little of a program."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from pytest_opregress.backends.kubelet_logs import KubeletLogs
from pytest_opregress.backends.recording import PodRecorder
from pytest_opregress.checks.start_failures import pull_failure
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError, NotAllowed, Unreachable
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.pod_rules import probe_port
from pytest_opregress.kube.resources import PODS
from pytest_opregress.processes.threads import in_background
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict.work import Activity

# These start the answers that come from the API server, and not from the container.
_NOT_REACHED = ("error trying to reach service", "Error trying to reach service", "Error: 'dial", 'pods "')
# The kubelet has one reason for every failed pull, so only the runtime's words tell that an image lacks a platform.
_WRONG_PLATFORM = re.compile(
    r"no match for platform"  # containerd
    r"|no image found in (image index|manifest list) for architecture"  # CRI-O
    r"|no matching manifest for .+ in the manifest list entries"  # Docker
    r"|image operating system .+ cannot be used on this platform"  # Docker, for an image that has only one platform
)


class RealPods:
    """The common part of those backends' `Pods`. Any container on a real node has a program."""

    def __init__(self, api: Api, recorder: PodRecorder) -> None:
        self._api, self._recorder, self.changed = api, recorder, recorder.changed
        self._logs = KubeletLogs(api, recorder.add_output)
        self._leaving: set[str] = set()
        self._probed: set[str] = set()  # the ids of the containers' runs that need no further try
        self._unprobed: dict[str, None] = {}

    def activity(self, view: View) -> Activity:
        return Activity()

    def log(self, pod: Object, container: str) -> str | None:
        return self._logs.read(pod, container)

    def is_log_complete(self, pod: Object) -> bool:
        return self._logs.is_complete(pod)

    def save_log_if_leaving(self, pod: Object) -> None:
        if is_terminating(pod) and uid_of(pod) not in self._leaving:
            self._leaving.add(uid_of(pod))
            for status in container_statuses(pod):
                if dig(status, "state", "running"):
                    in_background("logs", self._logs.read_to_the_end, pod, status["name"])

    def would_fail_on_a_cluster(self, webhook_error: str) -> bool:
        return True

    def liveness_failure(self, pod: Object, container: Object) -> str | None:
        """The kubelet's first try may come after the test, so an HTTP probe is sent through the API server."""
        run = next(item.get("containerID", "") for item in container_statuses(pod) if item["name"] == container["name"])
        if run in self._probed:
            return None
        try:
            self._probe(pod, container)
        except (ApiError, Unreachable, _CannotProbe) as error:
            if isinstance(error, ApiError) and _is_the_containers_fault(error):
                if error.status >= 400:  # A kubelet accepts a redirect.
                    return f"statuscode {error.status}: {clip(one_line(error.message), 200)}"
            else:
                self._unprobed[workload_title_of(pod)] = None
        self._probed.add(run)
        return None

    def not_exercised(self) -> list[Note]:
        why = "before its delay, since only an HTTP probe that the API server can reach is tried early"
        return [Note(NoteKind.NOT_EXERCISED, f"the liveness probe of {title} {why}") for title in self._unprobed]

    def _probe(self, pod: Object, container: Object) -> None:
        action = container["livenessProbe"].get("httpGet")
        if not action or action.get("host") or action.get("httpHeaders"):  # The server would alter some headers.
            raise _CannotProbe
        target = f"{action.get('scheme', 'HTTP').lower()}:{name_of(pod)}:{probe_port(container, action)}"
        path = quote(action.get("path", "").lstrip("/"), safe="/?=&%")
        self._api.send_once("GET", f"{PODS.path(namespace_of(pod))}/{target}/proxy/{path}", headers={"Accept": "*/*"})


class _CannotProbe(Exception):
    """The probe is not one that the API server can send."""


def _is_the_containers_fault(error: ApiError) -> bool:
    if isinstance(error, NotAllowed):
        return False
    return not error.message.startswith(_NOT_REACHED) or "connection refused" in error.message


def active_pods(view: View) -> list[Object]:
    """The test's pods that have run a container, and have not finished."""

    def has_run(pod: Object) -> bool:
        return any(dig(s, "state", "running") or dig(s, "lastState", "terminated") for s in container_statuses(pod))

    return [pod for pod in view.own_pods() if dig(pod, "status", "phase") in ("Pending", "Running") and has_run(pod)]


def failed_pulls(view: View) -> Iterator[tuple[Object, str, str]]:
    """The pod, image and reason of each failed pull, unless the image only lacks the node's platform."""
    for pod in view.own_pods():
        if (failure := pull_failure(view, pod)) and not _WRONG_PLATFORM.search(failure[1]):
            yield pod, *failure


def require_pulled(view: View, remedy: str) -> None:
    for pod, image, reason in failed_pulls(view):
        raise HarnessError(f"the image {image} of pod {name_of(pod)} cannot be pulled: {reason}\n{remedy}")
