"""Works out from the manifests where a local build of the operator goes."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.kube.objects import Object, annotations_of, dig, entries, maps, pod_template, title_of
from pytest_opregress.scenario.images import ImageSpec

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
LASTING_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_SHELLS = ("sh", "bash", "ash", "dash", "env", "tini", "dumb-init")
_Candidate = tuple[Object, Object]  # a workload, and one of its containers


class UnclearContainer(HarnessError):
    """The manifests do not say where a build goes."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"--audit-binary: {reason}: use --audit-images=FILE, with `files` and `entrypoint`")
        self.reason = reason


@dataclass(frozen=True)
class Binary:
    """A local build, which need not be there yet, with what is known of its image."""

    path: Path
    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)  # a Dockerfile's CMD, which a container's own replace
    keys: Object = field(default_factory=dict)  # more keys of its `images` entry

    def image_in(self, objects: list[Object]) -> tuple[str, ImageSpec, str]:
        """The image's name, the `images` entry that runs the binary as it, and that choice in words."""
        workload, container = _operator_container(self.path, objects)
        own = entries(container, "command") if self.entrypoint else _command_of(container)
        program = (own or self.entrypoint or ["/manager"])[0]
        if PurePosixPath(program).name in _SHELLS:
            raise UnclearContainer(f"{title_of(workload)} starts its program through {program}")
        target = place_of(program, container.get("workingDir") or self.keys.get("workdir") or "/")
        keys = self.keys | {"files": self.keys.get("files", {}) | {target: str(self.path)}}
        keys["containers"] = [container["name"]]
        if not own:
            keys["entrypoint"] = [target, *self.entrypoint[1:], *([] if container.get("args") else self.arguments)]
        choice = f"{display_path(self.path)} as {target} in container {container['name']} of {title_of(workload)}"
        return container["image"], ImageSpec.model_validate(keys), f"{choice} ({container['image']})"


def built_binary(path: Path) -> Binary:
    """A build that is about to run, and of whose image nothing is known."""
    _require_a_program(path)
    return Binary(path)


def place_of(program: str, working_folder: str) -> str:
    """Where in an image a command finds this program."""
    return os.path.normpath(PurePosixPath(working_folder if "/" in program else "/usr/local/bin", program))


def _require_a_program(binary: Path) -> None:
    shown = display_path(binary)
    if not binary.is_file() or not os.access(binary, os.R_OK | os.X_OK):
        raise HarnessError(f"--audit-binary: {shown} is not an executable file: name the build, or run `chmod +x`")
    with binary.open("rb") as file:
        if not file.read(4).startswith((b"\x7fELF", b"#!")):
            raise HarnessError(f"--audit-binary: {shown} is not a program for Linux: build it with GOOS=linux")


def _command_of(container: Object) -> list[str]:
    """With no `command`, the arguments may still start with a program."""
    arguments = entries(container, "args")
    return entries(container, "command") or (arguments if arguments[:1] and arguments[0].startswith("/") else [])


def _operator_container(binary: Path, objects: list[Object]) -> _Candidate:
    """Each clue narrows the choice, the surest first. It is never left to chance."""
    left = [
        (obj, container)
        for obj in objects
        if obj["kind"] in LASTING_WORKLOADS
        for container in maps(pod_template(obj), "spec", "containers")
        if isinstance(container.get("image"), str) and isinstance(container.get("name"), str)
    ]
    clues: list[Callable[[Object, Object], object]] = [
        lambda _, item: binary.name in [PurePosixPath(word).name for word in _command_of(item)[:1]],
        lambda _, item: item["name"] == binary.name,
        lambda obj, item: item["name"] == annotations_of(dig(obj, "spec", "template")).get(_DEFAULT_CONTAINER),
        lambda _, item: item["name"] == "manager",
        lambda _, item: re.search("operator|controller|manager", item["name"]),
    ]
    for clue in clues:
        left = [candidate for candidate in left if clue(*candidate)] or left
    if not left:
        raise UnclearContainer("the manifests have no Deployment, StatefulSet or DaemonSet")
    if len({(container["image"], container["name"]) for _, container in left}) > 1:
        choices = ", ".join(f"{container['name']} of {title_of(obj)}" for obj, container in left[:6])
        raise UnclearContainer(f"it could be any of the containers {choices}")
    return left[0]
