"""Reading an image from its registry."""

import re
import time
from contextlib import suppress
from pathlib import Path

from pytest_opregress.images.crane import run_crane
from pytest_opregress.images.manifests import Contents, Manifest, read_contents
from pytest_opregress.processes.folders import MEGABYTE, require_space
from pytest_opregress.programs.cache import Programs

ROOM_FACTOR = 4  # the download, its copy for `docker load`, and the unpacked files


class Repository:
    """The `Source` for one pull. It asks only by digest, so a tag that moves meanwhile does no harm."""

    def __init__(self, programs: Programs, reference: str, scratch: Path) -> None:
        self._programs, self._reference, self._scratch = programs, reference, scratch
        self._name = re.sub(r":[^:/]*$", "", reference.partition("@")[0])
        self._answers: dict[str, bytes] = {}

    def contents(self, digest: str) -> Contents:
        self._programs.progress(f"pulling the image {self._reference}")
        return read_contents(self, self.manifest(digest), digest)

    def manifest(self, digest: str) -> Manifest:
        return Manifest.model_validate_json(self._read("manifest", digest))

    def blob(self, digest: str) -> bytes:
        return self._read("blob", digest)

    def layers(self, digest: str, manifest: Manifest) -> list[Path]:
        total = sum(layer.size for layer in manifest.layers) // MEGABYTE + 1
        require_space(self._programs.cache, total * ROOM_FACTOR, "OPREGRESS_CACHE_DIR")
        layout, received, shown_at = self._scratch / "layout", 0, time.monotonic()

        def advanced() -> bool:
            nonlocal received, shown_at
            before = received
            with suppress(FileNotFoundError):  # crane renames each finished file
                received = sum(file.stat().st_size for file in layout.glob("blobs/*/*"))
            if received != before and time.monotonic() > shown_at + 2:
                self._programs.progress(f"pulling {self._reference}: {received // MEGABYTE} of {total} MB")
                shown_at = time.monotonic()
            return received != before

        run_crane(
            self._programs, "pull", "--format=oci", "--", f"{self._name}@{digest}", str(layout), advanced=advanced
        )
        return [layout.joinpath("blobs", *layer.digest.split(":")) for layer in manifest.layers]

    def _read(self, command: str, digest: str) -> bytes:
        if digest not in self._answers:
            self._answers[digest] = run_crane(self._programs, command, "--", f"{self._name}@{digest}")
        return self._answers[digest]
