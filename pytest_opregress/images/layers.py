"""An image's layers, as a folder of files and as a file for `docker load`."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.images.errors import BadImage
from pytest_opregress.images.tree import Tree
from pytest_opregress.processes.commands import capture

CHUNK = 64 * 1024


class _HashingReader(io.RawIOBase):
    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source, self.hash = source, hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        data = self._source.read(size)
        self.hash.update(data)
        return data


def unpack(file: Path, tree: Tree) -> str:
    """Put a tar file on the tree. Returns the digest of its uncompressed content."""
    with _decompressed(file, tree.root.with_name("decompressed.tar")) as content:
        reader = _HashingReader(content)
        with tarfile.open(fileobj=reader, mode="r|", encoding="utf-8") as layer:
            tree.apply(layer)
        while reader.read(CHUNK):
            pass
    return f"sha256:{reader.hash.hexdigest()}"


def unpack_layers(layers: Sequence[Path], digests: Sequence[str], root: Path) -> None:
    if len(layers) != len(digests):
        raise BadImage(f"it has {len(layers)} layers, but its config lists {len(digests)}")
    tree = Tree(root)
    for number, (layer, digest) in enumerate(zip(layers, digests, strict=True), 1):
        # `tarfile` takes a damaged header for the end of the file, so only the digest tells.
        if unpack(layer, tree) != digest:
            raise BadImage(f"layer {number} does not have the digest that its config gives")


def write_docker_archive(config: bytes, layers: Sequence[Path], tag: str, target: Path) -> None:
    names = {layer: f"layer-{number}.tar" for number, layer in enumerate(layers)}
    config_name = f"{hashlib.sha256(config).hexdigest()}.json"
    manifest = [{"Config": config_name, "RepoTags": [tag], "Layers": [names[layer] for layer in layers]}]
    with tarfile.open(target, "w", dereference=True) as archive:
        for name, data in {"manifest.json": json.dumps(manifest).encode(), config_name: config}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for layer, name in names.items():
            archive.add(layer, name)


def _decompressed(file: Path, scratch: Path) -> io.BufferedIOBase:
    with file.open("rb") as content:
        magic = content.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        return bz2.open(file)
    if not magic.startswith(b"\x28\xb5\x2f\xfd"):
        return file.open("rb")
    if not (zstd := shutil.which("zstd")):
        raise HarnessError("it is compressed with zstd. Install the `zstd` program, or compress the image with gzip.")
    capture([zstd, "--decompress", "--force", "-o", scratch, "--", file])
    plain = scratch.open("rb")
    scratch.unlink()
    return plain
