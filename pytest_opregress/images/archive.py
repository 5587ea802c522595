"""Reading an image from a `docker save` or OCI archive."""

from pathlib import Path

from pydantic import TypeAdapter

from pytest_opregress.images.layers import Tree, unpack
from pytest_opregress.images.manifests import (
    BadImage,
    ImageContents,
    ImagePlatform,
    Manifest,
    OciDocument,
    read_contents,
)

_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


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
