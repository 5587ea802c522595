"""The `images` block."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pytest_opregress.scenario.cluster import ARCHITECTURES
from pytest_opregress.scenario.fields import (
    ONE_OR_MORE,
    Command,
    FilePath,
    Flag,
    Model,
    Text,
    Texts,
    empty_if_none,
    matching,
    short_for,
)

ImagePlatform = Annotated[
    Text,
    matching(rf"(linux|windows)(/({'|'.join(ARCHITECTURES)})(/v[0-9]+)?)?", "write OS or OS/ARCH, like linux/amd64"),
]
ImageName = Annotated[Text, matching(r"[^\s-]\S*", "write an image name, like example.com/operator:1.2")]
ImagePath = Annotated[
    Text, matching(r"(?!.*/\.\.(/|$))/[^\x00]*", "write an absolute path in the image, like /manager")
]
ImageUser = Annotated[Text, matching(r"[\w.-]+(:[\w.-]+)?", "write USER or USER:GROUP, like 65532:65532")]


class Build(Model):
    context: FilePath
    dockerfile: FilePath | None = None
    """Default: the context's Dockerfile."""
    args: dict[str, Text] = Field(default_factory=dict)


class ImageSpec(Model):
    use: ImageName | None = None
    """Put this image in its place in what `apply` installs."""
    platforms: Annotated[list[ImagePlatform], ONE_OR_MORE, Field(min_length=1)] = Field(
        default_factory=lambda: ["linux"]
    )
    """What the image is built for."""
    run: Command | None = None
    """Embedded backend: a command that stands for the container."""
    containers: Annotated[Texts, Field(min_length=1)] | None = None
    """With `run` or `files`: the names of the containers that it stands for. Default: all."""
    files: Annotated[dict[ImagePath, FilePath], Field(min_length=1)] | None = None
    """Embedded backend: each path in the image, and the local file or folder that is there. It runs in a sandbox."""
    pull: Flag = False
    """Run the real image, from its registry."""
    archive: FilePath | None = None
    """Run the real image, from a `docker save` or OCI archive."""
    entrypoint: Command | None = None
    """As in a Dockerfile. A real image brings its own."""
    workdir: ImagePath | None = None
    """As in a Dockerfile. A real image brings its own."""
    user: ImageUser | None = None
    """As in a Dockerfile. A real image brings its own."""
    build: Annotated[Build, short_for("context", Build)] | None = None
    """kind backend: a folder to build the image from."""
    stand_in: Text | None = None
    """Set where the image only simulates the real product, to say so in every result."""

    @model_validator(mode="after")
    def _keys_belong_together(self) -> Self:
        ways = [key for key in ("run", "files", "pull", "archive") if getattr(self, key)]
        if len(ways) > 1:
            raise ValueError(f"`{ways[0]}` and `{ways[1]}` are two ways to run the image: keep one")
        if self.containers and not (self.run or self.files):
            raise ValueError("`containers` goes only with `run` or `files`: remove it")
        for key in ("entrypoint", "workdir"):
            if getattr(self, key) and not self.is_sandboxed:
                raise ValueError(f"`{key}` goes only with `files`, `pull` or `archive`: add one, or remove it")
        return self

    @property
    def is_real(self) -> bool:
        return self.pull or self.archive is not None

    @property
    def is_sandboxed(self) -> bool:
        return self.is_real or bool(self.files)

    @property
    def has_program(self) -> bool:
        return self.is_sandboxed or bool(self.run)

    def stands_for(self, container: str) -> bool:
        return not self.containers or container in self.containers

    def supports(self, os: str, arch: str) -> bool:
        return any(re.fullmatch(rf"{re.escape(os)}(/{re.escape(arch)}(/.*)?)?", p) for p in self.platforms)


Images = dict[ImageName, Annotated[ImageSpec, BeforeValidator(empty_if_none, json_schema_input_type=ImageSpec | None)]]
