"""An image's layers, as a folder of files and as a file for `docker load`."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.images.manifests import BadImage
from pytest_opregress.processes.commands import capture

CHUNK = 64 * 1024
WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
MOST_LINKS = 40  # as in Linux
DEEPEST = 200  # `shutil.rmtree` recurses


class _HashingReader(io.RawIOBase):
    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source, self.hash = source, hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        data = self._source.read(size)
        self.hash.update(data)
        return data


class Tree:
    """The folder that one image's layers are unpacked into. Unpacking follows no path or link out of it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir()
        self._fresh: set[Path] = set()  # what the current layer made, which its own whiteouts spare
        self._left_out: set[Path] = set()
        self._folders: dict[str, Path] = {}

    def resolve(self, name: str) -> Path:
        """Where a path leads for a process whose root is this folder. No part of the result is a symlink."""
        path, pending, links = self.root, name.split("/")[::-1], 0
        while pending:
            part = pending.pop()
            if part == "..":
                path = path if path == self.root else path.parent
            elif (path / part).is_symlink():
                if (links := links + 1) > MOST_LINKS:
                    raise BadImage(f"{name!r} leads through a loop of symlinks")
                target = str((path / part).readlink())
                pending += target.split("/")[::-1]
                path = self.root if target.startswith("/") else path
            else:
                path /= part
        if len(path.parts) > DEEPEST:
            raise BadImage(f"{name[:80]!r} is more than {DEEPEST} folders deep")
        return path

    def apply(self, layer: tarfile.TarFile) -> None:
        self._fresh, self._folders = {self.root}, {}
        for member in layer:
            parent, _, name = member.name.rstrip("/").rpartition("/")
            if name == OPAQUE:
                folder = self._make_folder(parent)
                for child in list(folder.iterdir()):
                    self._white_out(child)
            elif name.removeprefix(WHITEOUT) in ("", ".", ".."):
                continue
            elif name.startswith(WHITEOUT):
                self._white_out(self.resolve(parent) / name.removeprefix(WHITEOUT))
            else:
                self._add(layer, member, self._make_folder(parent) / name)

    def _add(self, layer: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
        self._fresh.add(path)
        if member.isdir():
            self._ensure_folder(path)
            path.chmod(member.mode & 0o755 | 0o700)
        elif member.islnk():
            self._link(member, path)
        else:
            self._remove(path)
            if member.issym():
                path.symlink_to(member.linkname)
            elif member.isreg():
                _write(layer, member, path)
            else:
                self._left_out.add(path)

    def _link(self, member: tarfile.TarInfo, path: Path) -> None:
        parent, _, name = member.linkname.rpartition("/")
        source = self.resolve(parent) / name
        if source != path:
            self._remove(path)
            if name != ".." and (source.is_symlink() or source.is_file()):
                os.link(source, path, follow_symlinks=False)
            elif source not in self._left_out:
                raise BadImage(f"{member.name!r} is a hard link to {member.linkname!r}, which is no file in it")

    def _make_folder(self, name: str) -> Path:
        if name not in self._folders:
            path = self.root
            for part in self.resolve(name).relative_to(self.root).parts:
                path /= part
                self._ensure_folder(path)
                self._fresh.add(path)
            self._folders[name] = path
        return self._folders[name]

    def _ensure_folder(self, path: Path) -> None:
        if not _is_folder(path):
            self._remove(path)
            path.mkdir()
            path.chmod(0o755)

    def _white_out(self, path: Path) -> None:
        if path not in self._fresh:
            self._remove(path)
        elif _is_folder(path):
            for child in list(path.iterdir()):
                self._white_out(child)

    def _remove(self, path: Path) -> None:
        if _is_folder(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()
        else:
            return
        self._folders.clear()  # a symlink may take the place of a remembered folder


def unpack(file: Path, tree: Tree) -> str:
    """Unpack a tar file into the tree. Returns the digest of its uncompressed content."""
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


def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _write(layer: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = layer.extractfile(member)
    assert content
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    # A sandbox's one user owns every file, so the owner may run whatever anyone could.
    path.chmod(member.mode & 0o755 | (0o500 if member.mode & 0o111 else 0o400))
    with suppress(OverflowError, ValueError):
        os.utime(path, (member.mtime, member.mtime))  # Python's compiled files are valid only with this time
