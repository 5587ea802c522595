"""Makes a volume's folder on a real node, through a pod. A kubelet would make one that only root can write to."""

from pathlib import PurePosixPath

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    container_statuses,
    dig,
    is_terminating,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import NODES, PODS

# The pod borrows the node's own mkdir, since the only image that every node has is the one that holds `pause`.
_SYSTEM_FOLDERS = ("/usr", "/lib", "/lib64")


def make_folder(client: KubeClient, node: Object, path: str) -> None:
    """Return once any user can write there. A simulated node has no disk: the sandbox makes the folders it needs."""
    if str(dig(node, "status", "nodeInfo", "containerRuntimeVersion")).startswith("simulated:"):
        return
    api, folder = client.api, PurePosixPath(path)

    def is_made() -> bool:
        # Each round trip through the controllers clears this namespace of pods, so it may have to be made again.
        if not (pod := api.get(PODS, SYSTEM_NAMESPACE, folder.name)):
            if image := _pause_image(api.get(NODES, None, name_of(node)) or {}):
                api.create(PODS, _pod(name_of(node), image, folder))
            return False
        if dig(pod, "spec", "nodeSelector"):  # It was made during a round trip through admission, and got its sign.
            api.delete(PODS, pod, gracePeriodSeconds=0)
            return False
        phase = dig(pod, "status", "phase")
        if phase == "Failed" and not is_terminating(pod):
            why = dig(pod, "status", "message") or [status["state"] for status in container_statuses(pod)]
            raise HarnessError(f"cannot make a volume's folder on {name_of(node)}: {why}")
        if phase == "Succeeded":
            api.delete(PODS, pod, gracePeriodSeconds=0)
        return bool(phase == "Succeeded")

    client.round_trips.require(is_made, f"a volume's folder on {name_of(node)}")


def _pause_image(node: Object) -> str | None:
    """None until the kubelet has listed its images."""
    names = [name for image in maps(node, "status", "images") for name in image.get("names") or ()]
    return next((name for name in names if "/pause:" in name), None)


def _pod(node_name: str, image: str, folder: PurePosixPath) -> Object:
    paths = {f"host-{number}": path for number, path in enumerate((*_SYSTEM_FOLDERS, str(folder.parent)))}
    container = {
        "name": "mkdir",
        "image": image,
        "imagePullPolicy": "Never",
        "command": ["/usr/bin/mkdir", "--parents", "--mode=0777", str(folder)],
        "securityContext": {"runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": path in _SYSTEM_FOLDERS} for name, path in paths.items()
        ],
    }
    return {
        "metadata": {"name": folder.name, "namespace": SYSTEM_NAMESPACE},
        "spec": {
            "nodeName": node_name,
            "tolerations": [{"operator": "Exists"}],
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [
                {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}} for name, path in paths.items()
            ],
        },
    }
