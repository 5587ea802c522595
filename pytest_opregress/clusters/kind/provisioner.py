"""pytest-kind's cluster, made to leave nothing behind."""

import base64
import os
import subprocess
from pathlib import Path

import yaml
from pytest_kind import KindCluster

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.text import last_lines
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.process import Process, capture

CREATE_SECONDS = 900


class GuardedKindCluster(KindCluster):  # type: ignore[misc]
    """Its guard process deletes the cluster when pytest lets go of it or dies, even by SIGKILL."""

    def __init__(
        self, name: str, folder: RunFolder, image: str, kind: Path, kubectl: Path, shared: Path | None
    ) -> None:
        # Given an absolute path for a name, the base class makes its folder there instead of in ./.pytest-kind.
        super().__init__(str(folder.path / "kind"), image=image, kind_path=kind, kubectl_path=kubectl)
        self.name = name
        self._folder, self._shared_kubeconfig = folder, shared
        self._guard: Process | None = None

    @property
    def delete_command(self) -> list[str]:
        kubeconfig = self._shared_kubeconfig or self.kubeconfig_path
        return [str(self.kind_path), "delete", "cluster", f"--name={self.name}", f"--kubeconfig={kubeconfig}"]

    def create(self, config_file: Path) -> None:
        command = [
            self.kind_path,
            "create",
            "cluster",
            f"--name={self.name}",
            f"--image={self.image}",
            "--retain",
        ]
        command += [f"--kubeconfig={self.kubeconfig_path}", f"--config={config_file}"]
        self._guard = Process(command, self._folder, "kind", env=os.environ, cleanup=self.delete_command)
        if self._guard.wait(CREATE_SECONDS) != 0:
            raise HarnessError(
                f"kind could not create a cluster from {self.image}:\n{last_lines(self._guard.output(), 25)}\n"
                "If the image cannot be pulled here, name a local one with --kind-image."
            )
        if self._shared_kubeconfig:
            capture([self.kind_path, "export", "kubeconfig", *self.delete_command[3:]])

    def endpoint(self) -> Endpoint:
        config = yaml.safe_load(self.kubeconfig_path.read_text())
        entries = config["clusters"][0]["cluster"] | config["users"][0]["user"]
        authority, certificate, key = (
            self._folder.write(f"{name}.pem", base64.b64decode(entries[f"{name}-data"]))
            for name in ("certificate-authority", "client-certificate", "client-key")
        )
        return Endpoint(entries["server"], authority, certificate=certificate, key=key)

    def load(self, image: str) -> None:
        try:
            self.load_docker_image(image)
        except subprocess.CalledProcessError:
            raise HarnessError(f"kind could not load the image {image}: its message is under captured stderr") from None

    def keep(self) -> None:
        if self._guard:
            self._guard.keep()

    def delete(self) -> None:
        if self._guard:
            self._guard.kill()
