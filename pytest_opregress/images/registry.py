"""Reading an image from its registry, through crane."""

import errno
import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_opregress.images.manifests import CraneFailed, ImageContents, Manifest, RegistryUnreachable, read_contents
from pytest_opregress.kube.image_names import split_version
from pytest_opregress.processes.folders import MEGABYTE, RunFolder, require_space
from pytest_opregress.processes.process import Process
from pytest_opregress.programs.cache import Programs
from pytest_opregress.text import last_lines, printable

ROOM_FACTOR = 4  # the download, its copy for `docker load`, and the unpacked files
PATIENCE_SECONDS = 120.0
# A `Process` has one log for both streams, and crane's warnings must stay out of its answer.
_REDIRECT = ("/bin/sh", "-c", 'exec "$@" > "$0"')
_CHECK_NAME = "Check the image's name and tag, and that it has been pushed."
_REMEDIES = {
    r"UNAUTHORIZED|DENIED|status code 40[13]": "Check the image's name, and log in with `docker login`.",
    r"TOOMANYREQUESTS|status code 429": "Log in with `docker login` for a higher rate limit, or try again later.",
    r"_UNKNOWN|NOT_FOUND|status code 404|parsing reference": _CHECK_NAME,
    r"x509: ": "Set SSL_CERT_FILE to a file that holds the certificate of the registry's authority.",
    r"status code 5\d\d": "Try again later, or give the image as an `archive`.",
}
_NO_ANSWER = re.compile(r"\b(dial|read|write) tcp|TLS handshake timeout|deadline exceeded|\": EOF")


class Repository:
    """The `ImageSource` for one pull. It asks only by digest, so a tag that moves meanwhile does no harm."""

    def __init__(self, programs: Programs, reference: str, scratch: Path) -> None:
        self._programs, self._reference, self._scratch = programs, reference, scratch
        self._name = split_version(reference)[0]
        self._answers: dict[str, bytes] = {}

    def contents(self, digest: str) -> ImageContents:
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

        pinned = f"{self._name}@{digest}"
        run_crane(self._programs, "pull", "--format=oci", "--", pinned, str(layout), advanced=advanced)
        return [layout.joinpath("blobs", *layer.digest.split(":")) for layer in manifest.layers]

    def _read(self, command: str, digest: str) -> bytes:
        if digest not in self._answers:
            self._answers[digest] = run_crane(self._programs, command, "--", f"{self._name}@{digest}")
        return self._answers[digest]


def run_crane(
    programs: Programs, *words: str, patience: float = PATIENCE_SECONDS, advanced: Callable[[], bool] = lambda: False
) -> bytes:
    """Return crane's output. crane is killed once `advanced` has been false for `patience` seconds."""
    crane = programs.path("crane")
    with ExitStack() as stack:
        scratch = RunFolder()
        stack.callback(scratch.remove)
        scratch.require_space(5)
        answer = scratch.path / "answer"
        process = Process([*_REDIRECT, answer, crane, *words], scratch, "crane", env=os.environ)
        stack.callback(process.kill)
        deadline = time.monotonic() + patience
        while (code := process.wait(0.5)) is None:
            if advanced():
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                raise RegistryUnreachable(f"the registry sent nothing for {patience:g} s")
        if code:
            raise _failure(process.output() or f"crane exited with {code}")
        return answer.read_bytes()


def _failure(output: str) -> Exception:
    # What comes before the last error tells of earlier tries.
    reason = printable(last_lines(re.split(r"(?m)^Error: ", output)[-1], 8))
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number).lower() in reason:
            return OSError(number, os.strerror(number))
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, reason):
            return CraneFailed(reason, remedy)
    if _NO_ANSWER.search(reason):
        return RegistryUnreachable(reason)
    return CraneFailed(reason, "Check the image's name and your Docker credentials, or give it as an `archive`.")
