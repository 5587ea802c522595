"""Starts containers in sandboxes."""

import os
import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_opregress.cluster.addresses import GATEWAY
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, namespace_of, uid_of
from pytest_opregress.kube.placement import quantity
from pytest_opregress.kube.pod_rules import hostname_of, memory_limit_of
from pytest_opregress.kubelet.environment import container_environment, linked_services, service_variables
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.sandbox.filesystem import ROOT, Mount
from pytest_opregress.sandbox.firewall import Firewall
from pytest_opregress.sandbox.image import RunnableImage
from pytest_opregress.sandbox.network import PodNetwork
from pytest_opregress.sandbox.process import SandboxedProcess
from pytest_opregress.sandbox.volumes import Volumes
from pytest_opregress.scenario.images import ImageSpec

REFRESH_SECONDS = 0.4
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL", "--clearenv"),
)


@dataclass
class _PodSandbox:
    """What the containers of one pod share."""

    pod: Object  # as it was last seen
    folder: Path
    address: str
    network_path: str
    volumes: Volumes
    refreshed_at: float = 0

    def memory_limit(self, name: str) -> int:
        """In bytes. As on a node, 0 stands for no limit."""
        container = next(item for item in containers_of(self.pod) if item["name"] == name)
        return int(quantity(limit)) if (limit := memory_limit_of(self.pod, container)) else 0


class Sandbox:
    """The `Runtime` for images with `files`, `pull` or `archive`. The test's `Cluster` holds it, and closes it."""

    def __init__(
        self,
        api: Api,
        folder: RunFolder,
        images: ImagePlan,
        store: ImageStore,
        bwrap: Path,
        dns_domain: str,
        platform: Platform,
    ) -> None:
        self._api, self._folder, self._images, self._store, self._bwrap = api, folder, images, store, bwrap
        self._root = folder.new_path("sandboxes", "")
        self._pods: dict[str, _PodSandbox] = {}
        self._writes_of_gone_pods = 0
        self.network, self.dns_domain = PodNetwork(), dns_domain
        self.firewall = Firewall(api, self.network, self.pods_by_address, platform)

    @property
    def volume_writes(self) -> int:
        return self._writes_of_gone_pods + sum(sandbox.volumes.revision for sandbox in list(self._pods.values()))

    def pods_by_address(self) -> dict[str, Object]:
        return {sandbox.address: sandbox.pod for sandbox in list(self._pods.values())}

    def has_program(self, container: Object) -> bool:
        spec = self._images.spec_of(container["image"])
        return spec.is_sandboxed and spec.stands_for(str(container.get("name")))

    def describe_image(self, container: Object) -> ImageSpec:
        return self._image(container["image"]).described

    def start(self, pod: Object, container: Object, node: PlannedNode) -> Process:
        sandbox, image = self._sandbox_of(pod, node), self._image(container["image"])
        sandbox.volumes.refresh(pod)
        self.firewall.refresh(at_once=True)
        own_env = container_environment(
            pod,
            container,
            lambda resource, name: self._api.get(resource, namespace_of(pod), name),
            node.capacity,
            service_variables(linked_services(self._api, pod)),
        )
        mounts = [*self._name_files(pod, sandbox), *sandbox.volumes.mounts(pod, container, own_env)]
        (user, group), workdir = image.identity(pod, container), str(image.workdir(container))
        options = [*_ISOLATION, "--uid", str(user), "--gid", str(group), "--hostname", hostname_of(pod)]
        options += [*image.file_options(mounts), "--dir", workdir, "--chdir", workdir]
        if dig(container, "securityContext", "readOnlyRootFilesystem"):
            options += ["--remount-ro", "/"]
        for name, value in (image.environment() | own_env).items():
            options += ["--setenv", name, value.partition("\0")[0]]  # bwrap would read text after a NUL as options.
        options_file = self._folder.write(
            sandbox.folder / f"{container['name']}.options", b"".join(os.fsencode(word) + b"\0" for word in options)
        )
        start: list[str | Path] = [str(self.network.pid), sandbox.network_path, self._bwrap, options_file]
        stop_signal = image.stored.stop_signal if image.stored else ""
        command = [*start, *image.command(container, own_env)]
        process = SandboxedProcess(command, self._folder, pod, container, self.network, stop_signal)
        if sandbox.memory_limit(container["name"]):
            process.limit_memory(partial(sandbox.memory_limit, container["name"]))
        return process

    def sync(self, pod: Object) -> None:
        sandbox = self._pods.get(uid_of(pod))
        if sandbox and time.monotonic() - sandbox.refreshed_at > REFRESH_SECONDS:
            sandbox.pod = pod
            self.firewall.refresh()
            sandbox.volumes.refresh(pod)
            sandbox.refreshed_at = time.monotonic()

    def remove(self, pod: Object) -> None:
        if sandbox := self._pods.pop(uid_of(pod), None):
            self._writes_of_gone_pods += sandbox.volumes.revision
            self.network.detach(sandbox.address)
            shutil.rmtree(sandbox.folder, ignore_errors=True)

    def close(self) -> None:
        self.network.close()
        if not self._pods:  # The pods of a kept cluster still run, and need their files.
            shutil.rmtree(self._root, ignore_errors=True)

    def _image(self, name: str) -> RunnableImage:
        spec = self._images.spec_of(name)
        if spec.archive:
            return RunnableImage(name, spec, self._store.open_archive(spec.archive))
        return RunnableImage(name, spec, self._store.pull(name) if spec.pull else None)

    def _sandbox_of(self, pod: Object, node: PlannedNode) -> _PodSandbox:
        if uid_of(pod) not in self._pods:
            folder, address = self._root / uid_of(pod), pod["status"]["podIP"]
            folder.mkdir(parents=True, exist_ok=True)
            volumes = Volumes(self._api, node, folder, self._root)
            network_path = self.network.attach(address)
            self._pods[uid_of(pod)] = _PodSandbox(pod, folder, address, network_path, volumes, time.monotonic())
        return self._pods[uid_of(pod)]

    def _name_files(self, pod: Object, sandbox: _PodSandbox) -> list[Mount]:
        """Write the pod's /etc/hosts and /etc/resolv.conf, and return their mounts."""
        domain = f"{namespace_of(pod)}.svc.{self.dns_domain}"
        full_name = f"{hostname_of(pod)}.{subdomain}.{domain} " if (subdomain := pod["spec"].get("subdomain")) else ""
        hosts = f"127.0.0.1 localhost\n::1 localhost\n{sandbox.address} {full_name}{hostname_of(pod)}\n"
        for alias in maps(pod, "spec", "hostAliases"):
            hosts += f"{alias.get('ip')} {' '.join(alias.get('hostnames') or ())}\n"
        resolver = f"search {domain} svc.{self.dns_domain} {self.dns_domain}\nnameserver {GATEWAY}\noptions ndots:5\n"
        files = {"hosts": hosts, "resolv.conf": resolver}
        for name, text in files.items():
            if not (sandbox.folder / name).exists():
                self._folder.write(sandbox.folder / name, text)
        return [Mount(sandbox.folder / name, ROOT / "etc" / name) for name in files]
