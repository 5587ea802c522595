"""The images on disk, which concurrent runs share."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from pytest_opregress.images.layers import unpack_layers, write_docker_archive
from pytest_opregress.images.manifests import Config, ImageContents, RunSettings, own_architecture
from pytest_opregress.processes.folders import fetching_alone
from pytest_opregress.programs.cache import Programs

RECORD, ROOT, DOCKER_ARCHIVE = "image.json", "root", "docker.tar"
OWN_REGISTRY = "opregress.test"  # resolves nowhere, so these names are never pulled


@dataclass(frozen=True)
class StoredImage:
    """A real image in the cache. Its files are shared, so nothing may write under `root`."""

    digest: str
    """The digest of the index or manifest that the reference names, or of the archive file."""
    platforms: tuple[str, ...]
    root: Path | None
    """The unpacked files for this machine's platform. None if the image has no such variant."""
    user: str
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    env: Mapping[str, str]
    workdir: str
    stop_signal: str


class _Record(BaseModel):
    platforms: tuple[str, ...]
    is_unpacked: bool
    settings: RunSettings


class ImageCache:
    """A folder for each digest, which gets its name only when it is whole. The `ImageStore` holds it."""

    def __init__(self, programs: Programs) -> None:
        self._progress = programs.progress
        self._folder = programs.cache / "images" / own_architecture()

    def find(self, digest: str) -> StoredImage | None:
        entry = self._entry(digest)
        try:
            record = _Record.model_validate_json((entry / RECORD).read_bytes())
        except (OSError, ValueError):
            return None
        if record.is_unpacked and not ((entry / ROOT).is_dir() and (entry / DOCKER_ARCHIVE).is_file()):
            return None
        settings = record.settings
        return StoredImage(
            digest=digest,
            platforms=record.platforms,
            root=entry / ROOT if record.is_unpacked else None,
            user=settings.User,
            entrypoint=settings.Entrypoint,
            cmd=settings.Cmd,
            env=dict(variable.partition("=")[::2] for variable in settings.Env),
            workdir=settings.WorkingDir,
            stop_signal=settings.StopSignal,
        )

    def obtain(self, digest: str, title: str, read: Callable[[Path], ImageContents]) -> StoredImage:
        """Return the cached image. If the cache lacks it, `read` is called with a scratch folder to supply it."""
        if found := self.find(digest):
            return found
        entry = self._entry(digest)
        staging = entry.with_suffix(".partial")
        self._make_folder()
        self._remove_abandoned_staging()
        with fetching_alone(entry.with_suffix(".lock"), title, self._progress), ExitStack() as stack:
            if not self.find(digest):
                shutil.rmtree(staging, ignore_errors=True)
                stack.callback(shutil.rmtree, staging, ignore_errors=True)
                (staging / "entry").mkdir(parents=True)
                self._fill(staging / "entry", digest, title, read(staging))
                with suppress(FileNotFoundError):
                    entry.rename(staging / "damaged")
                (staging / "entry").rename(entry)
        found = self.find(digest)
        assert found
        return found

    def docker_archive(self, digest: str) -> Path:
        return self._entry(digest) / DOCKER_ARCHIVE

    def last_digest(self, reference: str) -> str | None:
        """What the registry last said that this tag stands for."""
        try:
            return self._tag_file(reference).read_text(errors="replace") or None
        except OSError:
            return None

    def remember_digest(self, reference: str, digest: str) -> None:
        if self.last_digest(reference) != digest:
            self._make_folder()
            handle, new = tempfile.mkstemp(dir=self._folder)
            with os.fdopen(handle, "w") as file:
                file.write(digest)
            Path(new).replace(self._tag_file(reference))

    def _fill(self, entry: Path, digest: str, title: str, contents: ImageContents) -> None:
        config = Config.model_validate_json(contents.config)
        if contents.runs_here:
            layers = contents.layers()
            self._progress(f"unpacking {title}")
            unpack_layers(layers, config.rootfs.diff_ids, entry / ROOT)
            tag = f"{OWN_REGISTRY}/stored:{digest.partition(':')[2][:16]}"
            write_docker_archive(contents.config, layers, tag, entry / DOCKER_ARCHIVE)
        platforms = tuple(dict.fromkeys(platform.name for platform in contents.platforms))
        record = _Record(platforms=platforms, is_unpacked=contents.runs_here, settings=config.config)
        (entry / RECORD).write_text(record.model_dump_json(), encoding="utf-8")

    def _make_folder(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # an image can be private

    def _remove_abandoned_staging(self) -> None:
        for staging in self._folder.glob("*.partial"):
            with suppress(Timeout), FileLock(staging.with_suffix(".lock"), timeout=0):
                shutil.rmtree(staging, ignore_errors=True)

    def _entry(self, digest: str) -> Path:
        return self._folder / digest.replace(":", "-")

    def _tag_file(self, reference: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(reference)).hexdigest()}.tag"
