"""Containers whose image has a `run` command."""

from pathlib import Path

from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.kubelet.environment import container_environment
from pytest_opregress.kubelet.host_environment import host_environment
from pytest_opregress.kubelet.tokens import is_token_mount, request_token
from pytest_opregress.processes.commands import find_executable
from pytest_opregress.processes.folders import RunFolder, unwritable
from pytest_opregress.processes.process import Process
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.variables import KUBECONFIG


class HostProcesses:
    """The `Runtime` that runs an image's `run` command on the host, as the pod's ServiceAccount."""

    def __init__(self, api: Api, folder: RunFolder, images: ImagePlan) -> None:
        self._api, self._folder, self._images = api, folder, images

    def has_program(self, container: Object) -> bool:
        spec = self._images.spec_of(container["image"])
        return bool(spec.run) and container["name"] in (spec.containers or [container["name"]])

    def describe_image(self, container: Object) -> ImageSpec:
        return self._images.spec_of(container["image"])

    def sync(self, pod: Object) -> None:
        """It has no volumes to keep current."""

    def remove(self, pod: Object) -> None:
        """Its few files go with the cluster's folder."""

    def start(self, pod: Object, container: Object, node: PlannedNode) -> Process:
        def look_up(resource: Resource, name: str) -> Object | None:
            return self._api.get(resource, namespace_of(pod), name)

        token = request_token(self._api, pod) if any(map(is_token_mount, maps(container, "volumeMounts"))) else None
        home = self._home(pod, container)
        kubeconfig = self._folder.write(
            home / ".kube" / "config",
            self._api.endpoint.with_token(token).kubeconfig(namespace_of(pod)),
        )
        words = self._images.spec_of(container["image"]).run or ()
        program, *arguments = (word.replace(KUBECONFIG, str(kubeconfig)) for word in words)
        env = host_environment() | container_environment(pod, container, look_up, node.capacity, services={})
        # A manifest's HOME is overridden too: its /root could be the user's real home, with their own kubeconfig.
        env |= {
            "HOME": str(home),
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(self._folder.path / "kubectl-cache"),
        }
        command = [find_executable(program, self._images.folder), *arguments]
        return Process(command, self._folder, f"{name_of(pod)}-{container['name']}", env=env, cwd=self._images.folder)

    def _home(self, pod: Object, container: Object) -> Path:
        home = self._folder.path / f"{uid_of(pod)}-{container['name']}.home"
        try:
            home.mkdir(exist_ok=True)
        except OSError as error:
            raise unwritable(self._folder.path.parent, error, "TMPDIR") from None
        return home
