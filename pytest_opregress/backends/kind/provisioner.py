"""pytest-kind's cluster, made to leave nothing behind, and the images that its nodes are given."""

import base64
import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml
from pytest_kind import KindCluster

from pytest_opregress.backends.kind.engine import PROVIDER, Engine
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kube.image_names import qualified_name, split_image
from pytest_opregress.processes.commands import Command, capture
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.text import last_lines

CREATE_SECONDS = 900


class GuardedKindCluster(KindCluster):  # type: ignore[misc]
    """A kind cluster that a guard process deletes when pytest lets go of it or dies, even by SIGKILL."""

    def __init__(
        self, name: str, folder: RunFolder, image: str, kind: Path, kubectl: Path, shared: Path | None, engine: Engine
    ) -> None:
        # Given an absolute path for a name, the base class makes its folder there instead of in ./.pytest-kind.
        super().__init__(str(folder.path / "kind"), image=image, kind_path=kind, kubectl_path=kubectl)
        self.name, self.control_plane = name, f"{name}-control-plane"
        self._folder, self._shared_kubeconfig, self._engine = folder, shared, engine
        self._guard: Process | None = None

    @property
    def delete_command(self) -> list[str]:
        kubeconfig = self._shared_kubeconfig or self.kubeconfig_path
        return [str(self.kind_path), "delete", "cluster", f"--name={self.name}", f"--kubeconfig={kubeconfig}"]

    @property
    def removal(self) -> str:
        """The shell command that deletes the cluster, from any shell."""
        chosen = (PROVIDER, "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
        engine = [f"{name}={value}" for name, value in self._engine.kind_environment.items() if name in chosen]
        return shlex.join(["env", *engine, *self.delete_command])

    def create(self, config_file: Path, folders: Mapping[Path, str]) -> None:
        """Each of the folders is copied, in order, to its path in the control plane's node while that starts."""
        command = [self.kind_path, "create", "cluster", f"--name={self.name}", f"--image={self.image}", "--retain"]
        command += [f"--kubeconfig={self.kubeconfig_path}", f"--config={config_file}"]
        env = self._engine.kind_environment
        self._guard = guard = Process(command, self._folder, "kind", env=env, cleanup=self.delete_command)
        has_started = wait_until(
            lambda: guard.exit_code() is not None or self._engine.is_running(self.control_plane), CREATE_SECONDS, 0.5
        )
        if has_started and guard.exit_code() is None:
            for folder, target in folders.items():
                self._engine.run("cp", str(folder), f"{self.control_plane}:{target}")
        if not has_started or guard.wait(CREATE_SECONDS) != 0:
            raise HarnessError(
                f"kind could not create a cluster from {self.image}:\n{last_lines(guard.output(), 25)}\n"
                "If the image does not exist or cannot be pulled here, name another with --kind-image. "
                "If it needs a later release of kind, name that with --kind-bin."
            )
        if self._shared_kubeconfig:
            capture([self.kind_path, "export", "kubeconfig", *self.delete_command[3:]], env=env)

    def follow(self, file_in_node: str, copy: Path) -> Process:
        """Starts to append all that is written to a file of the control plane's node to a file on this machine."""
        tail = [self._engine.program, "exec", self.control_plane, "tail", "-n", "+1", "-s", "0.1", "-F", file_in_node]
        command: Command = ["sh", "-c", 'exec "$@" >>"$0"', copy, *tail]
        return Process(command, self._folder, "follow", env=self._engine.kind_environment)

    def endpoint(self) -> Endpoint:
        config = yaml.safe_load(self.kubeconfig_path.read_text())
        entries = config["clusters"][0]["cluster"] | config["users"][0]["user"]
        authority, certificate, key = (
            self._folder.write(f"{name}.pem", base64.b64decode(entries[f"{name}-data"]))
            for name in ("certificate-authority", "client-certificate", "client-key")
        )
        return Endpoint(entries["server"], authority, certificate=certificate, key=key)

    def load(self, image: str) -> None:
        archive = self._folder.new_path("image", ".tar")
        command: Command = [self.kind_path, "load", "image-archive", f"--name={self.name}", archive]
        try:
            self._engine.save(image, archive)
            capture(command, env=self._engine.kind_environment)
        except HarnessError as error:
            raise HarnessError(f"could not load the image {image} into the nodes: {error}") from None
        finally:
            archive.unlink(missing_ok=True)

    def keep(self) -> None:
        if self._guard:
            self._guard.keep()

    def delete(self) -> None:
        if self._guard:
            self._guard.kill()
            if (output := self._guard.cleanup_failure()) is not None:
                self._engine.progress(
                    f"could not delete the kind cluster {self.name} ({last_lines(output, 3)}). Run: {self.removal}"
                )


class NodeImages:
    """Loads the engine's images into the nodes, each once. The `KindPlane` holds it, since they outlast a test."""

    def __init__(self, engine: Engine, kind: GuardedKindCluster) -> None:
        self.engine, self._kind = engine, kind
        self._loaded: dict[str, str] = {}  # each name, and the id that was loaded under it

    def load(self, image: str) -> str | None:
        """The name under which the nodes now have the engine's image; None if the engine lacks it."""
        image_id = self.engine.image_id(image)
        if image_id is None:
            return None
        if split_image(image)[1] in ("", ":latest") or "@" in image or not self.engine.has_exactly(image):
            image = self.engine.name_by_content(image, image_id)
        if self._loaded.get(image) != image_id:
            self._kind.load(image)
            self._loaded[image] = image_id
        return image

    def load_as_named(self, image: str) -> bool:
        """Load an image under the name that a pod already uses. False if the engine lacks the image."""
        if image not in self._loaded and (image_id := self.engine.image_id(qualified_name(image))):
            self._kind.load(image)
            self._loaded[image] = image_id
        return image in self._loaded
