"""What the pods of kind and of an existing cluster have in common: real kubelets, which show little of a program."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import quote

from pytest_opregress.backends.recording import PodRecorder
from pytest_opregress.checks.start_failures import WRONG_PLATFORM, pull_failure
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError, LogUnreadable
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError, NotAllowed, Unreachable
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    containers_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.pod_rules import probe_port
from pytest_opregress.kube.resources import PODS
from pytest_opregress.processes.threads import in_background, wait_until
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.text import clip, one_line
from pytest_opregress.verdict.work import Activity

# These start the answers that come from the API server, and not from the container.
_NOT_REACHED = ("error trying to reach service", "Error trying to reach service", "Error: 'dial", 'pods "')
_NO_SUCH_CONTAINER = "unable to retrieve container logs for "  # A kubelet sends this as if it were the log.
_STATUS_LAG_SECONDS = 3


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
        if (failure := pull_failure(view, pod)) and not WRONG_PLATFORM.search(failure[1]):
            yield pod, *failure


def require_pulled(view: View, remedy: str) -> None:
    for pod, image, reason in failed_pulls(view):
        raise HarnessError(f"the image {image} of pod {name_of(pod)} cannot be pulled: {reason}\n{remedy}")


class KubeletLogs:
    """Reads logs for `RealPods`, tells a listener what is new in each, and remembers which could not be read."""

    def __init__(self, api: Api, listener: Callable[[Object, str, str], None]) -> None:
        """The listener is given the pod, the container's name and the text."""
        self._api, self._listener = api, listener
        self._told: dict[tuple[str, str], int] = {}  # how many characters the listener has had, by pod uid and run id
        self._lock = threading.Lock()
        self._unread: dict[tuple[str, str], str] = {}  # why a log could not be read, by pod uid and container name

    def read(self, pod: Object, container: str) -> str:
        """The log of the container's previous run, if it has been restarted, followed by that of the present run."""
        status = _status_of(pod, container)
        runs = ["true"] if dig(status, "lastState", "terminated") else []
        if status and not dig(status, "state", "waiting"):
            runs.append("false")
        self._unread.pop((uid_of(pod), container), None)
        parts = [self._read_run(pod, container, previous) for previous in runs]

        def has_newest_run() -> bool:
            parts[-1] = self._read_run(pod, container, previous="false")
            return parts[-1] is not None

        # A kubelet removes a run as soon as a later one has ended, and updates the status only afterwards.
        if parts and parts[-1] is None:
            wait_until(has_newest_run, _STATUS_LAG_SECONDS, longest_pause=0.25)
        return "".join(filter(None, parts))

    def read_to_the_end(self, pod: Object, container: str) -> None:
        """Follow the log until the container has ended, since the log of a deleted pod goes with the pod."""
        with suppress(HarnessError):
            self._read_run(pod, container, previous="false", follow="true")

    def is_complete(self, pod: Object) -> bool:
        """Raises LogUnreadable if a log of the pod could not be read, since no text is then known to be absent."""
        for container in containers_of(pod):
            if why := self._unread.get((uid_of(pod), container["name"])):
                raise LogUnreadable(
                    f"cannot read the log of pod {name_of(pod)}, container {container['name']} ({why}), "
                    "so nothing is known to be absent from it: check it before the pod or its node goes"
                )
        return True

    def _read_run(self, pod: Object, container: str, previous: str, **query: str) -> str | None:
        """The log of one run of the container, or None if the kubelet has removed that run."""
        path, key = PODS.path(namespace_of(pod), name_of(pod), "log"), (uid_of(pod), container)
        try:
            answer = self._api.send("GET", path, query={"container": container, "previous": previous, **query})
        except ApiError as error:
            if error.status not in (400, 404):  # The container or its pod has just been replaced.
                raise
            self._unread[key] = error.message
            return ""
        if (text := answer.data.decode(errors="replace")).startswith(_NO_SUCH_CONTAINER):
            self._unread[key] = text
            return None
        status = _status_of(pod, container)
        run = dig(status, "lastState", "terminated") if previous == "true" else status
        run_key = (uid_of(pod), run.get("containerID", container))
        with self._lock:
            told = self._told.get(run_key, 0)
            if len(text) > told:
                self._told[run_key] = len(text)
                self._listener(pod, container, text[told:])
        return text


def _status_of(pod: Object, container: str) -> Object:
    return next((item for item in container_statuses(pod) if item["name"] == container), {})
