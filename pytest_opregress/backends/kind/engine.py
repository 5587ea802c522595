"""The container engine: finding, building, loading and naming images."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.images.cache import OWN_REGISTRY
from pytest_opregress.images.store import ImageStore, StoredImage
from pytest_opregress.kube.image_names import qualified_name, split_image
from pytest_opregress.kube.objects import dig
from pytest_opregress.processes.commands import capture
from pytest_opregress.programs.cache import Progress
from pytest_opregress.programs.packages import ARCHITECTURES
from pytest_opregress.scenario.images import Build
from pytest_opregress.text import last_lines

PROVIDER = "KIND_EXPERIMENTAL_PROVIDER"
_VERSION_PREFIXES = {"docker": "Docker version", "podman": "podman version"}
_SAVES_ONE_PLATFORM_SINCE = 28


def choose_program() -> str:
    """Choose as kind does: the engine that kind's variable names, or else the first that is installed."""
    if named := os.environ.get(PROVIDER):
        if named not in _VERSION_PREFIXES:
            raise HarnessError(f"{PROVIDER} is {named!r}, which the plugin cannot use: set it to docker or podman")
        return named
    for program, prefix in _VERSION_PREFIXES.items():
        with suppress(HarnessError):
            if capture([program, "-v"]).startswith(prefix):  # Podman can be installed under the name `docker`.
                return program
    return "docker"


class Engine:
    """The Docker or Podman that kind runs in. The `KindBackend` holds it."""

    def __init__(self, progress: Progress, store: ImageStore) -> None:
        self.progress, self.store = progress, store
        self._loaded: dict[tuple[str, str], str] = {}
        self._built: dict[str, str] = {}
        self.program = choose_program()
        try:
            info = json.loads(self.run("info", "--format", "{{json .}}"))
            if not (arch := info.get("Architecture") or dig(info, "host", "arch")):
                raise HarnessError(f"`{self.program} info` names no server")
        except (HarnessError, ValueError) as error:
            raise HarnessError(
                f"kind needs a running Docker or Podman, and {self.program} does not answer "
                f"({last_lines(str(error), 1)}). Start one, or use --cluster-backend embedded, which needs neither."
            ) from None
        self.arch: str = ARCHITECTURES.get(arch, arch)
        major = re.match(r"\d+", info.get("ServerVersion") or "")
        has_containerd_store = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
        self._saves_one_platform = bool(has_containerd_store and major and int(major[0]) >= _SAVES_ONE_PLATFORM_SINCE)

    @property
    def kind_environment(self) -> dict[str, str]:
        """kind is told the engine, since by itself it would take nerdctl before Podman."""
        return {**os.environ, PROVIDER: self.program}

    def run(self, *arguments: str) -> str:
        return capture([self.program, *arguments])

    def is_running(self, container: str) -> bool:
        try:
            return self.run("container", "inspect", "--format", "{{.State.Running}}", container).strip() == "true"
        except HarnessError:
            return False

    def image_id(self, image: str) -> str | None:
        try:
            return self.run("image", "inspect", "--format", "{{.Id}}", image).strip()
        except HarnessError:
            return None

    def has_exactly(self, image: str) -> bool:
        """Whether a node would know the saved image by this name. Podman finds `localhost/app` when asked for `app`."""
        return bool(self.image_id(qualified_name(image)))

    def repositories(self) -> set[str]:
        names = self.run("images", "--format", "{{.Repository}}").split()
        if self.program == "podman":
            names += [name.removeprefix("localhost/") for name in names]
        return {split_image(name)[0] for name in names}

    def save(self, image: str, archive: Path) -> None:
        """Name the platform where possible: containerd's store lists ones that it never pulled, which nodes refuse."""
        name, options = qualified_name(image), []
        if self._saves_one_platform:
            details = json.loads(self.run("image", "inspect", name))[0]
            platform = "/".join(details[key] for key in ("Os", "Architecture", "Variant") if details.get(key))
            options = [f"--platform={platform}"]
        self.run("image", "save", *options, f"--output={archive}", name)

    def build(self, name: str, build: Build) -> str:
        if (key := f"{name} {build!r}") not in self._built:
            dockerfile = build.dockerfile or build.context / "Dockerfile"
            if not os.path.isfile(dockerfile):  # noqa: PTH113
                raise HarnessError(f"cannot build {name}: there is no {display_path(dockerfile)}. Correct its `build`")
            self.progress(f"building the image {name}")
            arguments = [f"--build-arg={argument}={value}" for argument, value in build.args.items()]
            output = self.run("build", "--quiet", "--force-rm", f"--file={dockerfile}", *arguments, str(build.context))
            self._built[key] = self.name_by_content(name, output.split()[-1])
        return self._built[key]

    def pull(self, reference: str) -> str | None:
        """The engine's name for the registry's image. None if it is for other platforms, which a node then reports."""
        image = self.store.pull(reference)
        return self.load(reference, image) if image.root else None

    def load(self, name: str, image: StoredImage) -> str:
        """The image gets a name of the plugin's own, so that the user's tags stay as they are."""
        if (key := (name, image.digest)) not in self._loaded:
            self.progress(f"loading the image {name}")
            output = self.run("load", "--quiet", f"--input={self.store.docker_archive(image)}")
            tag = re.search(r"Loaded image(?:\(s\))?: (\S+)", output)
            if not tag or not (image_id := self.image_id(tag[1])):
                raise HarnessError(f"`{self.program} load` did not take the image {name}: {last_lines(output, 5)}")
            self._loaded[key] = self.name_by_content(name, image_id)
        return self._loaded[key]

    def name_by_content(self, name: str, image_id: str) -> str:
        """Tag the image by its id and return the tag. A kubelet would pull `latest` even after it has been loaded."""
        short_name = re.sub(r"[^a-z0-9]+", "-", split_image(name)[0].rpartition("/")[2].lower()).strip("-")
        tag = f"{OWN_REGISTRY}/{short_name or 'image'}:{image_id.rpartition(':')[2][:16]}"
        self.run("tag", image_id, tag)
        return tag
