"""Reads containers' logs from real kubelets."""

import threading
from collections.abc import Callable
from contextlib import suppress

from pytest_opregress.errors import HarnessError, LogUnreadable
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.objects import Object, container_statuses, containers_of, dig, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import PODS
from pytest_opregress.processes.threads import wait_until

_NO_SUCH_CONTAINER = "unable to retrieve container logs for "  # A kubelet sends this as if it were the log.
_STATUS_LAG_SECONDS = 3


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
