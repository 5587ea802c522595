"""Downloads programs from their projects' own releases, and checks each against its published SHA-256."""

import hashlib
import os
import re
import shutil
import ssl
import tarfile
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import truststore

from pytest_opregress.errors import HarnessError
from pytest_opregress.processes.folders import MEGABYTE
from pytest_opregress.programs.packages import KUBERNETES_RELEASES, Package, host_platform

MIRROR = "OPREGRESS_RELEASE_MIRROR"
SILENT_SECONDS = 60


def download(package: Package, folder: Path, progress: Callable[[str], None]) -> None:
    """Put the package's programs in the folder. Trouble with the disk is an OSError, and any other a HarnessError."""
    assert package.official
    system, arch = host_platform()
    release = _exact_release(package.release)
    folder.mkdir(parents=True)
    for program in package.programs:
        values = {"os": system, "arch": arch, "release": release, "program": program}
        url = _url(package.official.address.format(**values))
        checksums = _url(package.official.checksums.format(**values))
        progress(f"fetching {url} (first use only)")
        received = folder / "download"
        _save(url, _published_digest(checksums, url.rpartition("/")[2]), received)
        if package.official.member:
            _extract(received, package.official.member.format(**values), folder / program, url)
        else:
            received.rename(folder / program)
        (folder / program).chmod(0o755)


def _url(address: str) -> str:
    """A mirror has a folder for each host."""
    if not (mirror := os.environ.get(MIRROR)):
        return f"https://{address}"
    if not re.fullmatch(r"(https?://[^\s/@]+|file://)(/\S*)?", mirror):
        raise HarnessError(
            f"{MIRROR} is not a mirror's address: give an https://, http:// or file:// URL with no login."
        )
    return f"{mirror.rstrip('/')}/{address}"


def _exact_release(release: str) -> str:
    if not release.endswith(".*"):
        return release
    minor = release.removesuffix(".*")
    url = _url(f"{KUBERNETES_RELEASES}/stable-{minor}.txt")
    if not (found := re.fullmatch(rf"v({re.escape(minor)}\.\d+)", _text(url).strip())):
        raise HarnessError(f"{url} names no release of Kubernetes {minor}. Check the mirror or proxy that served it.")
    return found[1]


def _published_digest(url: str, name: str) -> str:
    """The file holds either a lone digest, or a digest and a name on each line."""
    if found := re.search(rf"^([0-9a-f]{{64}})(?: +\*?{re.escape(name)})?\s*$", _text(url), re.MULTILINE):
        return found[1]
    raise HarnessError(f"{url} holds no SHA-256 of {name}. Check that it is published for this platform.")


def _save(url: str, expected: str, file: Path) -> None:
    digest = hashlib.sha256()
    with file.open("wb") as output:
        for chunk in _chunks(url):
            digest.update(chunk)
            output.write(chunk)
    if digest.hexdigest() != expected:
        raise HarnessError(
            f"{url} has the SHA-256 {digest.hexdigest()}, but the published one is {expected}. "
            "Check the mirror or proxy that served it."
        )


def _extract(archive: Path, member: str, target: Path, url: str) -> None:
    try:
        with tarfile.open(archive) as tar, target.open("wb") as output:
            if not (content := tar.extractfile(member)):
                raise KeyError(member)
            shutil.copyfileobj(content, output)
    except (KeyError, EOFError, tarfile.TarError):
        raise HarnessError(f"{url} is not an archive that holds {member}.") from None
    archive.unlink()


def _text(url: str) -> str:
    return b"".join(_chunks(url)).decode(errors="replace")


def _tls_context() -> ssl.SSLContext:
    """The operating system's authorities are trusted, since python.org's Python for macOS comes with none."""
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()  # On macOS, SSL_CERT_FILE would otherwise be ignored.
    return context


def _chunks(url: str) -> Iterator[bytes]:
    try:
        with urlopen(url, timeout=SILENT_SECONDS, context=_tls_context()) as response:
            size = 0
            while chunk := response.read(MEGABYTE):
                size += len(chunk)
                yield chunk
            if size < int(response.headers.get("Content-Length", 0)):
                raise HarnessError(f"the download of {url} broke off after {size:,} bytes. Run again.")
    except HTTPError as error:
        error.close()
        if error.code != 404:
            raise HarnessError(f"{url} answered {error.code} {error.reason}. Try later, or set {MIRROR}.") from None
        lacking = f", or {MIRROR} lacks it" if os.environ.get(MIRROR) else ""
        raise HarnessError(
            f"{url} does not exist: there is no such release for {'/'.join(host_platform())}{lacking}. "
            "Check the version."
        ) from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, ssl.SSLCertVerificationError):
            raise HarnessError(
                f"the certificate of {url} is not trusted: {reason.verify_message}. If a proxy or a mirror has "
                "its own authority, add that to the system's certificates, or name its file in SSL_CERT_FILE."
            ) from None
        raise HarnessError(f"cannot read {url}: {reason}. Check the network, or set {MIRROR} to a mirror.") from None
