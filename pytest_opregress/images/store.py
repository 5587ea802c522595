"""The store of real images, for the `images` keys `pull` and `archive`."""

import errno
import hashlib
import lzma
import re
import tarfile
import threading
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.images.cache import ImageCache, StoredImage
from pytest_opregress.images.layers import Tree, unpack
from pytest_opregress.images.manifests import (
    BadImage,
    CraneFailed,
    ImageContents,
    ImagePlatform,
    Manifest,
    OciDocument,
    RegistryUnreachable,
    own_architecture,
    read_contents,
)
from pytest_opregress.images.registry import PATIENCE_SECONDS, Repository, run_crane
from pytest_opregress.kube.image_names import registry_of
from pytest_opregress.processes.folders import MEGABYTE, require_space, unwritable
from pytest_opregress.programs.cache import Programs
from pytest_opregress.text import one_line, printable

__all__ = ["ImageStore", "StoredImage"]
TAG_CHECK_SECONDS = 10.0  # when there is a cached image to fall back on
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
_ARCHIVE_REMEDY = "Make it with `docker save IMAGE`, for one image, or as an OCI archive."
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


class ImageStore:
    """Gets real images into the cache, each once in a run. A backend holds it, and threads may share it."""

    def __init__(self, programs: Programs) -> None:
        self.stale: dict[str, str] = {}
        """Each tag whose registry could not be reached, and the cached digest that was used for it."""
        self._programs, self._cache = programs, ImageCache(programs)
        self._locks: dict[Hashable, threading.Lock] = {}
        self._outcomes: dict[Hashable, StoredImage | str] = {}
        self._unreachable: set[str] = set()

    def pull(self, reference: str) -> StoredImage:
        def fetch() -> StoredImage:
            failure = f"cannot pull {printable(reference)}"
            with self._as_harness_error(failure, "Check the name, or push the image again."):
                digest = self._digest_of(reference)
                return self._cache.obtain(
                    digest, reference, lambda scratch: Repository(self._programs, reference, scratch).contents(digest)
                )

        return self._once(reference, fetch)

    def open_archive(self, archive: Path) -> StoredImage:
        title = display_path(archive)
        failure = f"cannot use the image archive {title}"
        try:
            if not archive.is_file():
                raise HarnessError(f"{failure}: there is no such file. {_ARCHIVE_REMEDY}")
            archive.open("rb").close()
            version = _version_of(archive)
        except OSError as error:
            raise HarnessError(f"{failure}: {error.strerror}. Make it readable.") from None

        def read(scratch: Path) -> ImageContents:
            self._programs.progress(f"reading the image archive {title}")
            require_space(self._programs.cache, 3 * archive.stat().st_size // MEGABYTE + 1, "OPREGRESS_CACHE_DIR")
            unpacked = Archive(archive, scratch)
            if _version_of(archive) != version:
                raise HarnessError("it changed while it was being read. Run again once it is written.")
            return unpacked.contents()

        def fetch() -> StoredImage:
            with self._as_harness_error(failure, _ARCHIVE_REMEDY), archive.open("rb") as file:
                return self._cache.obtain(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}", title, read)

        return self._once(version, fetch)

    def docker_archive(self, image: StoredImage) -> Path:
        """A file that `docker load` takes. It holds this machine's variant, under a tag of the plugin's own."""
        if image.root is None:
            raise HarnessError(
                f"the image {image.digest} is built for {', '.join(image.platforms)} only. "
                f"Build it for linux/{own_architecture()} too."
            )
        return self._cache.docker_archive(image.digest)

    def _digest_of(self, reference: str) -> str:
        if "@" in reference:
            if not _DIGEST.fullmatch(digest := reference.partition("@")[2]):
                raise HarnessError("its digest is malformed. Write sha256: and 64 hexadecimal digits after the @.")
            return digest
        last = self._cache.last_digest(reference)
        if last and self._cache.find(last):
            # One wait for a registry is enough, however many of its tags the run uses.
            if (registry := registry_of(reference)) not in self._unreachable:
                try:
                    return self._ask_registry(reference, patience=TAG_CHECK_SECONDS)
                except RegistryUnreachable:
                    self._unreachable.add(registry)
            self._programs.progress(f"the registry of {reference} cannot be reached: using the cached {last}")
            self.stale[reference] = last
            return last
        return self._ask_registry(reference, patience=PATIENCE_SECONDS)

    def _ask_registry(self, reference: str, patience: float) -> str:
        answer = run_crane(self._programs, "digest", "--", reference, patience=patience)
        if not _DIGEST.fullmatch(digest := answer.decode(errors="replace").strip()):
            raise BadImage(f"the registry gives {digest[:80]!r} as its digest")
        # Recorded before the pull, so that a failed one cannot bring back an image that is known to be old.
        self._cache.remember_digest(reference, digest)
        return digest

    def _once(self, key: Hashable, fetch: Callable[[], StoredImage]) -> StoredImage:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._outcomes:
                try:
                    self._outcomes[key] = fetch()
                except HarnessError as error:  # one slow failure is enough for a run
                    self._outcomes[key] = str(error)
        if isinstance(outcome := self._outcomes[key], str):
            raise HarnessError(outcome)
        return outcome

    @contextmanager
    def _as_harness_error(self, failure: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except (CraneFailed, HarnessError) as error:
            raise HarnessError(f"{failure}: {error}") from None
        except BadImage as error:
            raise HarnessError(f"{failure}: {one_line(str(error))}. {remedy}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            what = one_line(f"{'.'.join(map(str, problem['loc']))} {problem['msg']}")
            raise HarnessError(f"{failure}: its manifest or config is malformed ({what}). {remedy}") from None
        except (OSError, EOFError, ValueError, RecursionError, tarfile.TarError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno in _DISK_TROUBLE:
                trouble = unwritable(self._programs.cache, error, "OPREGRESS_CACHE_DIR")
                raise HarnessError(f"{failure}: {trouble}") from None
            raise HarnessError(f"{failure}: it cannot be unpacked ({one_line(str(error))[:300]}). {remedy}") from None


def _version_of(file: Path) -> Hashable:
    stat = file.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class _SavedImage(OciDocument):
    Config: str
    RepoTags: tuple[str, ...] = ()
    Layers: tuple[str, ...] = ()


class Archive:
    """The `ImageSource` for one archive, which it unpacks into a scratch folder."""

    def __init__(self, file: Path, scratch: Path) -> None:
        self._tree = Tree(scratch / "archive")
        unpack(file, self._tree)

    def contents(self) -> ImageContents:
        # Docker 25 and later write both lists. Only the index has all platforms, but it can be empty.
        if (file := self._tree.resolve("index.json")).is_file():
            index = Manifest.model_validate_json(file.read_bytes())
            if index.manifests:
                _require_one_image(index)
                return read_contents(self, index, "")
        if not (file := self._tree.resolve("manifest.json")).is_file():
            raise BadImage("it lists no image in an index.json or manifest.json")
        saved = {image.Config: image for image in TypeAdapter(list[_SavedImage]).validate_json(file.read_bytes())}
        if len(saved) != 1:
            raise _not_one([(image.RepoTags or [image.Config])[0] for image in saved.values()])
        (image,) = saved.values()
        config = self._file(image.Config).read_bytes()
        platform = ImagePlatform.model_validate_json(config)
        return ImageContents([platform], config, lambda: [self._file(layer) for layer in image.Layers])

    def manifest(self, digest: str) -> Manifest:
        return Manifest.model_validate_json(self.blob(digest))

    def blob(self, digest: str) -> bytes:
        return self._blob_file(digest).read_bytes()

    def layers(self, digest: str, manifest: Manifest) -> list[Path]:
        return [self._blob_file(layer.digest) for layer in manifest.layers]

    def _blob_file(self, digest: str) -> Path:
        return self._file(f"blobs/{digest.replace(':', '/')}")

    def _file(self, name: str) -> Path:
        if not (file := self._tree.resolve(name)).is_file():
            raise BadImage(f"it lacks {name!r}, which it lists; it may have been saved for another platform")
        return file


def _require_one_image(index: Manifest) -> None:
    """Several entries are one image if they are its tags, or its platforms under one name."""
    entries = {entry.digest: entry for entry in index.manifests if not entry.is_attestation}
    names = {
        digest: next((entry.annotations[key] for key in _NAME_ANNOTATIONS if key in entry.annotations), "")
        for digest, entry in entries.items()
    }
    platforms = {entry.platform.name for entry in entries.values() if entry.platform}
    if len(entries) > 1 and (len(platforms) < len(entries) or len(set(names.values())) > 1):
        raise _not_one([name or digest for digest, name in names.items()])


def _not_one(names: list[str]) -> BadImage:
    return BadImage(f"it holds {len(names)} images" + (f" ({', '.join(names[:10])})" if names else ""))
