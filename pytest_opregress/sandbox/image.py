"""What a sandboxed container runs: its image's settings, overruled by the scenario's and then by the pod's."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pytest_opregress.errors import HarnessError, absence
from pytest_opregress.images.cache import StoredImage
from pytest_opregress.kube.objects import Object, security_setting
from pytest_opregress.kubelet.environment import expand
from pytest_opregress.sandbox.filesystem import ROOT, Mount, on_host, over_host, over_image
from pytest_opregress.scenario.images import ImageSpec

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A `files` image does not say who it runs as, so a container with runAsNonRoot gets this user.
_ANY_USER = "65532:65532"


@dataclass(frozen=True)
class RunnableImage:
    """An `images` entry with its real image, if it has one. The `Sandbox` makes one for each start."""

    name: str
    spec: ImageSpec
    stored: StoredImage | None

    @property
    def described(self) -> ImageSpec:
        if self.stored is None:
            return self.spec
        own = {"platforms": list(self.stored.platforms), "user": self.stored.user or "0"}
        return self.spec.model_copy(update={key: own[key] for key in own.keys() - self.spec.model_fields_set})

    def file_options(self, mounts: Sequence[Mount]) -> list[str]:
        if self.stored is None:
            return over_host([*self._files(), *mounts])
        if self.stored.root is None:
            raise HarnessError(
                f"the image {self.name} is built for {', '.join(self.stored.platforms)}, which cannot run here: "
                "give it `platforms` in place of `pull` or `archive`, and its pods will only appear to run"
            )
        return over_image(self.stored.root, mounts)

    def environment(self) -> dict[str, str]:
        if self.stored:
            return {"PATH": DEFAULT_PATH, "HOME": "/", **self.stored.env}
        return {"PATH": f"{Path(sys.executable).parent}:{DEFAULT_PATH}", "HOME": "/", "PYTHONUNBUFFERED": "1"}

    def command(self, container: Object, env: Mapping[str, str]) -> list[str]:
        own, arguments = ([expand(word, env) for word in container.get(key) or ()] for key in ("command", "args"))
        if program := own or self.spec.entrypoint:
            return [*program, *arguments]
        words = [*self.stored.entrypoint, *(arguments or self.stored.cmd)] if self.stored else arguments
        if not words or (not self.stored and words[0].startswith("-")):
            raise HarnessError(
                f"the container {container['name']} has no command: give the image {self.name} an `entrypoint`"
            )
        return words

    def workdir(self, container: Object) -> PurePosixPath:
        return ROOT / (container.get("workingDir") or self.spec.workdir or (self.stored.workdir if self.stored else ""))

    def identity(self, pod: Object, container: Object) -> tuple[int, int]:
        """The user's and the group's id."""
        default = _ANY_USER if security_setting(pod, container, "runAsNonRoot") else "0"
        user, _, group = (self.described.user or default).partition(":")
        if (own := security_setting(pod, container, "runAsUser")) is not None:
            user, group = str(own), ""
        if (own := security_setting(pod, container, "runAsGroup")) is not None:
            group = str(own)
        account = self._look_up("passwd", user)
        if group and not group.isdigit():
            return int(account[2]), int(self._look_up("group", group)[2])
        return int(account[2]), int(group or account[3])

    def _look_up(self, database: str, name: str) -> list[str]:
        root = self.stored.root if self.stored and self.stored.root else Path("/")
        file = on_host(root, f"etc/{database}")
        lines = file.read_text(errors="replace").splitlines() if file.is_file() else []
        for entry in (line.split(":") for line in lines):
            if len(entry) > 3 and name in (entry[0], entry[2]):
                return entry
        if name.isdigit() or name == "root":
            return [name, "", name if name.isdigit() else "0", "0"]
        raise HarnessError(f"the image {self.name} has no {name!r} in /etc/{database}: give its `user` as numbers")

    def _files(self) -> Iterator[Mount]:
        for target, source in (self.spec.files or {}).items():
            if reason := absence(source):
                raise HarnessError(f"`files` of the image {self.name}: {reason}")
            if PurePosixPath(target) == ROOT:  # Nothing can be mounted on the root, so each entry is mounted below it.
                yield from (Mount(path, ROOT / path.name) for path in source.iterdir())
            else:
                yield Mount(source, ROOT / target)
