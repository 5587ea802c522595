"""Indexes, manifests and configs, and the choice of this machine's variant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, Field, model_validator

from pytest_opregress.programs.packages import host_platform

_ATTESTATION_MARKS = ("vnd.docker.reference.type", "io.containerd.manifest.subject")


def own_architecture() -> str:
    return host_platform()[1]


class OciDocument(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        """Go writes an empty list or map as null."""
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


class ImagePlatform(OciDocument):
    os: str = "unknown"
    architecture: str = "unknown"
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.os}/{self.architecture}/{self.variant}".rstrip("/")

    @property
    def is_own(self) -> bool:
        return (self.os, self.architecture) == ("linux", own_architecture())


class Descriptor(OciDocument):
    digest: Annotated[str, Field(pattern=r"^sha(256|512):[0-9a-f]+$")]
    size: int = 0
    platform: ImagePlatform | None = None
    annotations: dict[str, str] = {}

    @property
    def is_attestation(self) -> bool:
        is_marked = any(mark in self.annotations for mark in _ATTESTATION_MARKS)
        return is_marked or (self.platform is not None and self.platform.os == "unknown")


class Manifest(OciDocument):
    """An index has `manifests`. An image's own manifest has the rest."""

    manifests: list[Descriptor] = []
    config: Descriptor | None = None
    layers: list[Descriptor] = []


class RunSettings(OciDocument):
    User: str = ""
    Entrypoint: tuple[str, ...] = ()
    Cmd: tuple[str, ...] = ()
    Env: tuple[str, ...] = ()
    WorkingDir: str = ""
    StopSignal: str = ""


class RootFilesystem(OciDocument):
    diff_ids: list[str] = []


class Config(ImagePlatform):
    config: RunSettings = RunSettings()
    rootfs: RootFilesystem = RootFilesystem()


class ImageSource(Protocol):
    """A repository in a registry, or an OCI archive."""

    def manifest(self, digest: str) -> Manifest: ...

    def blob(self, digest: str) -> bytes: ...

    def layers(self, digest: str, manifest: Manifest) -> list[Path]: ...


@dataclass(frozen=True)
class ImageContents:
    """An image's platforms, with the variant for this machine, or else its first. Layers are fetched on demand."""

    platforms: Sequence[ImagePlatform]
    config: bytes
    layers: Callable[[], list[Path]]

    @property
    def runs_here(self) -> bool:
        return any(platform.is_own for platform in self.platforms)


def read_contents(source: ImageSource, top: Manifest, digest: str) -> ImageContents:
    variants = _variants(source, top, digest)
    if not variants:
        raise BadImage("it is not a container image in the OCI or Docker v2 format")
    # The lowest variant of an architecture runs on every processor of that architecture.
    own = [(platform, found) for platform, found in variants if platform.is_own]
    _, chosen = min(own, key=lambda pair: pair[0].variant, default=variants[0])
    platforms = [platform for platform, _ in variants]
    manifest = source.manifest(chosen)
    if not manifest.config:
        raise BadImage(f"its manifest {chosen} names no config")
    return ImageContents(platforms, source.blob(manifest.config.digest), lambda: source.layers(chosen, manifest))


def _variants(source: ImageSource, manifest: Manifest, digest: str) -> list[tuple[ImagePlatform, str]]:
    """Each platform, with the digest of its manifest."""
    if manifest.config:
        platform = ImagePlatform.model_validate_json(source.blob(manifest.config.digest))
        return [] if platform.os == "unknown" else [(platform, digest)]
    found = []
    for entry in manifest.manifests:
        if entry.is_attestation:
            continue
        if entry.platform:
            found.append((entry.platform, entry.digest))
        else:
            found += _variants(source, source.manifest(entry.digest), entry.digest)
    return found


class BadImage(Exception):
    """The content is not that of one whole container image."""


class CraneFailed(Exception):
    """crane's own reason, and what the user can do about it."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(f"{reason}\n{remedy}")


class RegistryUnreachable(CraneFailed):
    """The registry gave no answer, as opposed to a refusal."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Check the network and the registry's name, or give the image as an `archive`.")
