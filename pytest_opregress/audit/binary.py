"""Works out from the manifests where a local build of the operator goes."""

import os
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.kube.objects import Object, annotations_of, dig, entries, maps, pod_template, title_of
from pytest_opregress.scenario.images import ImageSpec

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_SHELLS = ("sh", "bash", "ash", "dash", "env", "tini", "dumb-init")
_INSTEAD = "use --audit-images=FILE, with `files` and `entrypoint`"
_Candidate = tuple[Object, Object]  # a workload, and one of its containers


def image_for(binary: Path, objects: list[Object]) -> tuple[str, ImageSpec, str]:
    """The image's name, the `images` entry that runs the binary as it, and that choice in words."""
    _require_a_program(binary)
    workload, container = _operator_container(binary, objects)
    words = _command_of(container)
    if words and PurePosixPath(words[0]).name in _SHELLS:
        raise HarnessError(f"--audit-binary: {title_of(workload)} starts its program through {words[0]}: {_INSTEAD}")
    path = PurePosixPath(words[0] if words else "/manager")
    folder = (container.get("workingDir") or "/") if words and "/" in words[0] else "/usr/local/bin"
    target = os.path.normpath(folder / path)
    keys: Object = {"files": {target: str(binary)}, "containers": [container["name"]]}
    keys |= {} if words else {"entrypoint": [target]}
    choice = f"{display_path(binary)} as {target} in container {container['name']} of {title_of(workload)}"
    return container["image"], ImageSpec.model_validate(keys), f"{choice} ({container['image']})"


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
        if obj["kind"] in ("Deployment", "StatefulSet", "DaemonSet")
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
        raise HarnessError(f"--audit-binary: the manifests have no Deployment, StatefulSet or DaemonSet: {_INSTEAD}")
    if len({(container["image"], container["name"]) for _, container in left}) > 1:
        choices = ", ".join(f"{container['name']} of {title_of(obj)}" for obj, container in left[:6])
        raise HarnessError(f"--audit-binary: it could be any of the containers {choices}: {_INSTEAD}")
    return left[0]
