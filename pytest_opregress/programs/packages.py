"""Which release of each program a version of Kubernetes needs, and where that is published."""

import platform
import re
from dataclasses import dataclass

from pytest_opregress.errors import HarnessError
from pytest_opregress.programs.versions import NEWEST_TESTED, TESTED_PATCHES, Version

SERVER_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
CONTROL_PLANE_PROGRAMS = (*SERVER_PROGRAMS, "etcd")
KUBERNETES_RELEASES = "dl.k8s.io/release"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CONDA_PLATFORM = ("linux", "amd64")  # conda-forge has a control plane for no other.
_CONDA_KUBERNETES = {f"1.{minor}.{patch}" for minor, patch in TESTED_PATCHES.items()}
_CONDA_KUBERNETES |= {"1.21.0", "1.23.5", "1.32.2", "1.33.2", "1.34.0"}
_CONDA_ETCD, _OFFICIAL_ETCD = "3.4.16", "3.6.6"
TESTED_KIND, NEWEST_KIND = "0.31.0", "0.33.0"
# By minor version, the newest patch release that had a node image when each of these releases of kind came out.
_TESTED_KINDS_IMAGES = {20: 15, 21: 14, 22: 17, 23: 17, 24: 17, 25: 16, 26: 15, 27: 16, 28: 15, 29: 14}
_TESTED_KINDS_IMAGES |= {30: 13, 31: 14, 32: 11, 33: 7, 34: 3}
_NEWEST_KINDS_IMAGES = {35: 8, 36: 4, 37: 0}


def host_platform() -> tuple[str, str]:
    """The operating system and the architecture, as Go names them."""
    return platform.system().lower(), ARCHITECTURES.get(platform.machine(), platform.machine())


def _can_use_conda() -> bool:
    """conda-forge's programs need glibc, whereas the projects' own releases are static."""
    return host_platform() == _CONDA_PLATFORM and platform.libc_ver()[0] == "glibc"


def can_run_control_plane() -> bool:
    return host_platform()[0] == "linux"


@dataclass(frozen=True)
class ReleaseFile:
    """Where a project publishes a program. Each field is a template, and the addresses lack their `https://`."""

    address: str
    checksums: str
    member: str = ""  # the program's path, if the file is an archive


def _with_checksum(address: str, suffix: str, member: str = "") -> ReleaseFile:
    return ReleaseFile(address, address + suffix, member)


_KUBERNETES = _with_checksum(KUBERNETES_RELEASES + "/v{release}/bin/{os}/{arch}/{program}", ".sha256")
_KIND = _with_checksum("github.com/kubernetes-sigs/kind/releases/download/v{release}/kind-{os}-{arch}", ".sha256sum")
_HELM = _with_checksum("get.helm.sh/helm-v{release}-{os}-{arch}.tar.gz", ".sha256sum", "{os}-{arch}/helm")
_ETCD = ReleaseFile(
    "github.com/etcd-io/etcd/releases/download/v{release}/etcd-v{release}-{os}-{arch}.tar.gz",
    "github.com/etcd-io/etcd/releases/download/v{release}/SHA256SUMS",
    "etcd-v{release}-{os}-{arch}/etcd",
)


@dataclass(frozen=True)
class Package:
    """Programs that are fetched together, into one folder of the cache."""

    name: str
    release: str
    programs: tuple[str, ...]
    megabytes: int  # the disk space that unpacking takes
    official: ReleaseFile | None = None  # None if it comes from conda-forge

    @classmethod
    def holding(cls, program: str, version: Version) -> "Package":
        def unless_in_conda(is_there: bool, official: ReleaseFile) -> ReleaseFile | None:
            return None if is_there and _can_use_conda() else official

        kubernetes = unless_in_conda(version.release in _CONDA_KUBERNETES, _KUBERNETES)
        etcd = unless_in_conda(version.minor <= NEWEST_TESTED, _ETCD)
        kind = kind_release(version)
        packages = (
            cls("kubernetes-server", version.release, SERVER_PROGRAMS, 800, kubernetes),
            cls("kubernetes-client", version.release, ("kubectl",), 200, kubernetes),
            cls("etcd", _OFFICIAL_ETCD if etcd else _CONDA_ETCD, ("etcd",), 100, etcd),
            cls("kubernetes-helm", "4.2.0", ("helm",), 100, unless_in_conda(True, _HELM)),
            cls("kubernetes-kind", kind, ("kind",), 30, unless_in_conda(kind == TESTED_KIND, _KIND)),
            cls("bubblewrap", "0.11.1", ("bwrap",), 30),
            cls("crane", "0.21.6", ("crane",), 30),
        )
        return next(package for package in packages if program in package.programs)

    def require_platform(self) -> None:
        if self.programs[0] in CONTROL_PLANE_PROGRAMS and not can_run_control_plane():
            raise HarnessError(
                "the embedded backend needs Linux, since Kubernetes publishes its control plane for no other system: "
                "use --cluster-backend kind or existing"
            )

    def __str__(self) -> str:
        return f"{self.name} {self.release.replace('*', 'x')}"


def official_image(version: Version) -> str:
    """For a version that is newer than the tables, the first release of it is the best guess."""
    usual = (_TESTED_KINDS_IMAGES | _NEWEST_KINDS_IMAGES).get(version.minor, 0)
    return f"kindest/node:v1.{version.minor}.{usual if version.patch is None else version.patch}"


def kind_release(version: Version) -> str:
    """kind cannot load anything into a node image that was built for a later kind, whatever its Kubernetes."""
    return TESTED_KIND if (version.patch or 0) <= _TESTED_KINDS_IMAGES.get(version.minor, -1) else NEWEST_KIND


def version_in_tag(image: str | None) -> Version | None:
    """The Kubernetes version in an image's tag. Raises ValueError if that version is too old."""
    found = re.search(r":v?(1\.\d+(\.\d{1,3}\b)?)", image or "")
    return Version.parse(found[1]) if found else None
