"""The container engine: finding, building and naming images."""

import os
import re
import shutil

from pytest_opregress.clusters.images import split_image
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.scenario.shape import Build
from pytest_opregress.text import last_lines
from pytest_opregress.tools.process import capture
from pytest_opregress.tools.programs import Progress

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_OWN_REGISTRY = "opregress.test"  # resolves nowhere, so these names are never pulled


class Engine:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._built: dict[str, str] = {}
        self.program = shutil.which("docker") or "docker"
        try:
            arch = self.run("info", "--format", "{{.Architecture}}").strip()
            if not arch:
                raise HarnessError("`docker info` names no server")
        except HarnessError as error:
            raise HarnessError(
                f"kind needs a running Docker engine, and none answers ({last_lines(str(error), 1)}). "
                "Start one, or use --cluster-backend embedded, which needs no Docker."
            ) from None
        self.arch = _ARCHITECTURES.get(arch, arch)

    def run(self, *arguments: str) -> str:
        return capture([self.program, *arguments])

    def image_id(self, image: str) -> str | None:
        try:
            return self.run("image", "inspect", "--format", "{{.Id}}", image).strip()
        except HarnessError:
            return None

    def repositories(self) -> set[str]:
        return {split_image(name)[0] for name in self.run("images", "--format", "{{.Repository}}").split()}

    def build(self, name: str, build: Build) -> str:
        if (key := f"{name} {build!r}") not in self._built:
            dockerfile = build.dockerfile or build.context / "Dockerfile"
            if not os.path.isfile(dockerfile):  # noqa: PTH113
                raise HarnessError(f"cannot build {name}: there is no {display_path(dockerfile)}. Correct its `build`")
            self._progress(f"building the image {name}")
            arguments = [f"--build-arg={argument}={value}" for argument, value in build.args.items()]
            output = self.run("build", "--quiet", "--force-rm", f"--file={dockerfile}", *arguments, str(build.context))
            self._built[key] = self.name_by_content(name, output.split()[-1])
        return self._built[key]

    def name_by_content(self, name: str, image_id: str) -> str:
        """A tag that is not `latest`, which a kubelet would pull even after it has been loaded."""
        short_name = re.sub(r"[^a-z0-9]+", "-", split_image(name)[0].rpartition("/")[2].lower()).strip("-")
        tag = f"{_OWN_REGISTRY}/{short_name or 'image'}:{image_id.rpartition(':')[2][:16]}"
        self.run("tag", image_id, tag)
        return tag
