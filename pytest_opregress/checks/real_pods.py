"""What the statuses that real kubelets write tell of a test's pods. The kind and existing backends share this."""

import re
from collections.abc import Iterator

from pytest_opregress.checks.start_failures import pull_failure
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, container_statuses, dig, name_of

# The kubelet has one reason for every failed pull, so only the runtime's words tell that an image lacks a platform.
_WRONG_PLATFORM = re.compile(
    r"no match for platform"  # containerd
    r"|no image found in (image index|manifest list) for architecture"  # CRI-O
    r"|no matching manifest for .+ in the manifest list entries"  # Docker
    r"|image operating system .+ cannot be used on this platform"  # Docker, for an image that has only one platform
)


def active_pods(view: View) -> list[Object]:
    """The test's pods that have run a container, and have not finished."""

    def has_run(pod: Object) -> bool:
        return any(dig(s, "state", "running") or dig(s, "lastState", "terminated") for s in container_statuses(pod))

    return [pod for pod in view.own_pods() if dig(pod, "status", "phase") in ("Pending", "Running") and has_run(pod)]


def failed_pulls(view: View) -> Iterator[tuple[Object, str, str]]:
    """The pod, image and reason of each pull that failed for something other than the platform."""
    for pod in view.own_pods():
        if (failure := pull_failure(view, pod)) and not _WRONG_PLATFORM.search(failure[1]):
            yield pod, *failure


def require_pulled(view: View, remedy: str) -> None:
    for pod, image, reason in failed_pulls(view):
        raise HarnessError(f"the image {image} of pod {name_of(pod)} cannot be pulled: {reason}\n{remedy}")
