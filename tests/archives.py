"""Layers and image archives, and the means to read what a store makes of them."""

import hashlib
import io
import json
import tarfile

from registry import OWN_PLATFORM

from pytest_opregress.images.store import ImageStore
from pytest_opregress.programs.cache import Programs


def member(name, data=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, io.BytesIO(data)


def symlink(name, target):
    return member(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return member(name, kind=tarfile.LNKTYPE, linkname=str(target))


def tar(*members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for info, data in members:
            archive.addfile(info, data)
    return content.getvalue()


def files(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def config_of(layers):
    system, architecture = OWN_PLATFORM.split("/")
    settings = {"User": "7", "Cmd": None, "StopSignal": "SIGQUIT"}
    rootfs = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
    return json.dumps({"os": system, "architecture": architecture, "config": settings, "rootfs": rootfs}).encode()


def saved(*layers, config=None):
    """As `docker save` wrote before Docker 25, with each layer behind a symlink as it does for a repeated one."""
    listing = [{"Config": "c.json", "RepoTags": None, "Layers": [f"{n}/layer.tar" for n in range(len(layers))]}]
    return tar(
        *(member(f"{n}.tar", layer) for n, layer in enumerate(layers)),
        *(symlink(f"{n}/layer.tar", f"../{n}.tar") for n in range(len(layers))),
        member("c.json", config or config_of(layers)),
        member("manifest.json", json.dumps(listing).encode()),
    )


def saved_by_docker_25(images, has_index=True):
    """`images` maps each name to its one layer."""
    blobs, entries, listing = {}, [], []

    def blob(data):
        blobs[f"blobs/{digest_of(data).replace(':', '/')}"] = data
        return {"digest": digest_of(data), "size": len(data)}

    for name, layer in images.items():
        manifest = {"config": blob(config_of([layer])), "layers": [blob(layer)]}
        entries.append(blob(json.dumps(manifest).encode()) | {"annotations": {"io.containerd.image.name": name}})
        config, path = (f"blobs/{digest_of(data).replace(':', '/')}" for data in (config_of([layer]), layer))
        listing.append({"Config": config, "RepoTags": [name], "Layers": [path]})
    blobs["index.json"] = json.dumps({"manifests": entries if has_index else None}).encode()
    blobs["manifest.json"] = json.dumps(listing).encode()
    return tar(*(member(name, data) for name, data in blobs.items()))


def new_run():
    return ImageStore(Programs())
