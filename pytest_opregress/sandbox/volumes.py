"""A sandboxed pod's volumes, as folders of the run."""

import base64
import itertools
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, namespace_of
from pytest_opregress.kube.resources import CLAIMS, CONFIG_MAPS, SECRETS, Resource
from pytest_opregress.kubelet.environment import downward_value, expand, request_token
from pytest_opregress.kubelet.runtime import PROJECTED_VOLUMES
from pytest_opregress.sandbox.filesystem import ROOT, Mount, on_host

_DEFAULT_MODE = 0o644
_CURRENT = "..data"
Files = dict[str, tuple[bytes, int]]  # each path's content and mode


class Volumes:
    """Fills one pod's volumes and keeps them current. The `Sandbox` holds one for each pod."""

    def __init__(self, api: Api, node: PlannedNode, own_folder: Path, shared_folder: Path) -> None:
        self._api, self._node, self._own, self._shared = api, node, own_folder, shared_folder
        self._written: dict[str, Files] = {}
        self._tokens: dict[str, bytes] = {}
        self.revision = 0  # the number of writes so far

    def refresh(self, pod: Object) -> None:
        mounted = {mount["name"] for container in containers_of(pod) for mount in maps(container, "volumeMounts")}
        for volume in maps(pod, "spec", "volumes"):
            if volume["name"] in mounted and any(kind in volume for kind in PROJECTED_VOLUMES):
                files = self._files(pod, volume)
                if files is not None and files != self._written.get(volume["name"]):
                    self.revision += 1
                    _write_atomically(self._folder(pod, volume), files, f"..{self.revision}")
                    self._written[volume["name"]] = files

    def mounts(self, pod: Object, container: Object, env: Mapping[str, str]) -> list[Mount]:
        volumes, mounts = {volume["name"]: volume for volume in maps(pod, "spec", "volumes")}, []
        for mount in maps(container, "volumeMounts"):
            volume = volumes[mount["name"]]
            source = self._folder(pod, volume)
            if part := mount.get("subPath") or expand(mount.get("subPathExpr", ""), env):
                # An earlier container may have left a link there, which must not lead to the host's files.
                source = on_host(source, part)
                if not source.exists():
                    source.mkdir(parents=True)
            is_read_only = mount.get("readOnly") or dig(volume, "persistentVolumeClaim", "readOnly")
            is_read_only = is_read_only or any(kind in volume for kind in PROJECTED_VOLUMES)
            mounts.append(Mount(source, ROOT / mount["mountPath"], bool(is_read_only)))
        for outer, inner in itertools.permutations(mounts, 2):
            _make_mount_point(outer, inner)
        return mounts

    def _folder(self, pod: Object, volume: Object) -> Path:
        folder: Path = self._own / "volumes" / volume["name"]
        if claim := dig(volume, "persistentVolumeClaim", "claimName"):
            found = self._api.get(CLAIMS, namespace_of(pod), claim) or {}
            folder = self._shared / f"volume-{dig(found, 'spec', 'volumeName')}"
        elif path := dig(volume, "hostPath", "path"):  # A simulated node has an empty disk, and never the host's.
            folder = on_host(self._shared / f"node-{self._node.name}", path)
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _files(self, pod: Object, volume: Object) -> Files | None:
        """None while a required Secret, ConfigMap or key is missing. A kubelet then keeps the files as they are."""
        kind = next(kind for kind in PROJECTED_VOLUMES if kind in volume)
        mode, files = volume[kind].get("defaultMode", _DEFAULT_MODE), {}
        sources = maps(volume, "projected", "sources") if kind == "projected" else [volume]
        for source in sources:
            if token := source.get("serviceAccountToken"):
                files[token["path"]] = (self._token(pod, token), mode)
            for item in maps(source, "downwardAPI", "items"):
                files[item["path"]] = (self._field(pod, item).encode(), item.get("mode", mode))
            for resource, key in ((SECRETS, "secret"), (CONFIG_MAPS, "configMap")):
                if key in source:
                    if (found := self._keys(pod, resource, source[key], mode)) is None:
                        return None
                    files |= found
        return files

    def _keys(self, pod: Object, resource: Resource, source: Object, mode: int) -> Files | None:
        obj = self._api.get(resource, namespace_of(pod), source.get("secretName") or source.get("name", ""))
        encoded = dig(obj, "data" if resource is SECRETS else "binaryData") or {}
        data = {key: base64.b64decode(value or "") for key, value in encoded.items()}
        if resource is CONFIG_MAPS:
            data |= {key: value.encode() for key, value in (dig(obj, "data") or {}).items()}
        items = maps(source, "items") or [{"key": key, "path": key} for key in data]
        if not source.get("optional") and (obj is None or any(item["key"] not in data for item in items)):
            return None
        return {item["path"]: (data[item["key"]], item.get("mode", mode)) for item in items if item["key"] in data}

    def _field(self, pod: Object, item: Object) -> str:
        if (path := dig(item, "fieldRef", "fieldPath")) in ("metadata.labels", "metadata.annotations"):
            entries = dig(pod, *path.split(".")) or {}
            return "\n".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in sorted(entries.items()))
        return downward_value(item, pod, {}, self._node.capacity) or ""

    def _token(self, pod: Object, source: Object) -> bytes:
        audience = source.get("audience", "")
        if audience not in self._tokens:
            self._tokens[audience] = request_token(self._api, pod, audience).encode()
        return self._tokens[audience]


def _write_atomically(folder: Path, files: Files, version: str) -> None:
    """Swap the `..data` link as a kubelet does, since programs that watch these files expect that."""
    (folder / version).mkdir()
    for name, (content, mode) in files.items():
        (file := folder / version / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode | 0o400)  # With one user id, the owner's right stands for the group's too.
    previous = (folder / _CURRENT).resolve() if (folder / _CURRENT).exists() else None
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").replace(folder / _CURRENT)
    names = {PurePosixPath(name).parts[0] for name in files}
    present = {entry.name for entry in folder.iterdir() if entry.is_symlink() and entry.name != _CURRENT}
    for name in present - names:
        (folder / name).unlink()
    for name in names - present:
        with suppress(FileExistsError):  # Another mount covers that name.
            (folder / name).symlink_to(f"{_CURRENT}/{name}")
    if previous:
        shutil.rmtree(previous)


def _make_mount_point(outer: Mount, inner: Mount) -> None:
    """bubblewrap cannot make a mount point within a volume that is read-only."""
    if inner.target != outer.target and inner.target.is_relative_to(outer.target) and outer.source.is_dir():
        point = on_host(outer.source, inner.target.relative_to(outer.target))
        if not point.exists():
            point.parent.mkdir(parents=True, exist_ok=True)
            if inner.source.is_dir():
                point.mkdir()
            else:
                point.touch()
