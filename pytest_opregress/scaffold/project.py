"""Finds, in the working directory, what installs the operator and how its program is built."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_opregress.audit.binary import Binary, place_of
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.install import manifests
from pytest_opregress.install.sources import Format, identify, is_bundle
from pytest_opregress.kube.objects import maps
from pytest_opregress.scaffold.dockerfile import Stage, read_stages
from pytest_opregress.scenario.documents import MANIFEST, read_text

_KUBEBUILDER_MANIFESTS, _KUBEBUILDER_BINARY = "config/default", "bin/manager"
_USUAL_MAINS = ("cmd/main.go", "main.go", "cmd/manager/main.go")  # Each kubebuilder layout has one of these.
_GO_BUILD = re.compile(r"\bgo build\b[^;&|]*\s(\.|\./\S*|\S+\.go)\s*(?:$|[;&|])")
_VARIES = re.compile(r"[$*?]")  # a build argument or a wildcard
_SEARCHED_DEPTH = 3


def find_operator(folder: Path) -> Path:
    """A kubebuilder project's manifests, or else the only chart or bundle that is nearest to the folder."""
    if (folder / _KUBEBUILDER_MANIFESTS).is_dir():
        return folder / _KUBEBUILDER_MANIFESTS
    level = [folder]
    for _ in range(_SEARCHED_DEPTH + 1):
        found = [path for path in level if identify(path)[0] is Format.CHART or is_bundle(path)]
        if len(found) > 1:
            choices = ", ".join(map(display_path, found[:10]))
            raise HarnessError(f"--scenario-init: the operator could be any of {choices}: add --audit-operator=PATH")
        if found:
            return found[0]
        level = sorted(path for parent in level for path in parent.glob("[!.]*/"))
    raise HarnessError(
        f"--scenario-init: there is no {_KUBEBUILDER_MANIFESTS}, chart or bundle in {folder}: "
        "run it in the operator's project, or name the manifests with --audit-operator=PATH"
    )


@dataclass(frozen=True)
class Project:
    """The folder that holds an operator's source."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """A chart or a bundle often lies in a folder of the project. The search ends at the top of the repository."""
        for candidate in (folder, *folder.parents):
            if any((candidate / name).is_file() for name in ("PROJECT", "go.mod", "Dockerfile")):
                return cls(candidate)
            if (candidate / ".git").exists():
                break
        return cls(folder)

    @cached_property
    def _stages(self) -> list[Stage]:
        file = self.root / "Dockerfile"
        return read_stages(file) if file.is_file() else []

    @property
    def _image(self) -> Stage:
        return self._stages[-1] if self._stages else Stage()

    @property
    def _program(self) -> str:
        """Its path in the image. It is empty if the Dockerfile does not say."""
        command = self._image.entrypoint or self._image.arguments
        return place_of(command[0], self._image.workdir) if command else ""

    @cached_property
    def kinds_with_a_controller(self) -> set[str]:
        """As the PROJECT file has them. Its older versions mark none."""
        file = self.root / "PROJECT"
        found = manifests.documents_in(read_text(file, MANIFEST), file) if file.is_file() else []
        resources = [item for document in found for item in maps(document.value, "resources")]
        return {str(item.get("kind")) for item in resources if item.get("controller")}

    def binary_path(self) -> Path | None:
        """The file that the Dockerfile copies as its program, or else where kubebuilder puts a build."""
        copied, usual = self._image.files.get(self._program), self.root / _KUBEBUILDER_BINARY
        # In a Go project, a script only starts the program.
        is_known = copied and not _VARIES.search(os.path.relpath(copied, self.root))
        if copied and is_known and not (self._main_package() and _is_a_script(copied)):
            return copied
        return usual if usual.is_file() or self._main_package() else None

    def binary(self, path: Path) -> Binary:
        image = self._image
        keys: dict[str, object] = {"files": {target: str(source) for target, source in self._other_files().items()}}
        if image.workdir != "/":
            keys["workdir"] = image.workdir
        if self._has_numeric_user:
            keys["user"] = image.user
        if self._stages:
            keys["build"] = str(self.root)
        if self._program not in (*image.files, *image.built_files):  # An interpreter or a shell starts the program.
            return Binary(path, keys=keys)
        if image.entrypoint:
            return Binary(path, image.entrypoint, image.arguments, keys)
        return Binary(path, image.arguments, keys=keys)

    @property
    def _has_numeric_user(self) -> bool:
        return bool(re.fullmatch(r"[0-9]+(:[0-9]+)?", self._image.user))

    def _other_files(self) -> dict[str, Path]:
        copied = self._image.files.items()
        return {at: file for at, file in copied if at != self._program and file != self.root and file.exists()}

    def gaps_in_the_image(self) -> list[str]:
        """What the `images` entry of a binary lacks of the real image."""
        image = self._image
        if not self._stages:
            return [
                "There is no Dockerfile, so the image's user, its other files and its `build` for kind are not set."
            ]
        gaps = []
        if not self._has_numeric_user:
            gaps.append("The Dockerfile gives no USER in numbers: set the image's `user`, to check runAsNonRoot.")
        if lacking := sorted({*image.files, *image.built_files} - {self._program, *self._other_files()}):
            gaps.append(f"The image also holds {', '.join(lacking)}: add to its `files` what the operator reads.")
        if image.environment:
            gaps.append(f"The Dockerfile's ENV is not set for the operator: {', '.join(image.environment)}.")
        return gaps

    def build_command(self, binary: Path) -> str | None:
        """For the working directory. A static binary needs none of the libraries that the sandbox may lack."""
        if not (package := self._main_package()):
            return None
        place = [] if self.root == Path.cwd() else ["-C", os.path.relpath(self.root)]
        words = ["go", *place, "build", "-o", os.path.relpath(binary, self.root), package]
        return f"CGO_ENABLED=0 {shlex.join(words)}"

    def _main_package(self) -> str | None:
        if not (self.root / "go.mod").is_file():
            return None
        built = [found for stage in self._stages for text in stage.commands for found in _GO_BUILD.findall(text)]
        for name in (*(built if len(built) == 1 else ()), *_USUAL_MAINS):
            if (path := self.root / name).exists():
                return f"./{os.path.relpath(path if path.is_dir() else path.parent, self.root)}".removesuffix("/.")
        return None


def _is_a_script(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(2) == b"#!"
    return False
