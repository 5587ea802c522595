"""The per-user cache of Kubernetes programs."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pytest_opregress.errors import HarnessError
from pytest_opregress.text import last_lines
from pytest_opregress.tools.folders import RunFolder, require_space, unwritable
from pytest_opregress.tools.process import Process, capture
from pytest_opregress.tools.versions import DEFAULT, Version

Progress = Callable[[str], None]
SERVER_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
INVENTORY = "programs.json"


@dataclass(frozen=True)
class Package:
    name: str
    release: str
    programs: tuple[str, ...]
    megabytes: int  # while it is being unpacked

    @classmethod
    def holding(cls, program: str, version: Version) -> "Package":
        packages = (
            cls("kubernetes-server", version.release, SERVER_PROGRAMS, 800),
            cls("kubernetes-client", version.release, ("kubectl",), 200),
            cls("etcd", "3.4.16", ("etcd",), 100),
            cls("kubernetes-helm", "3.19.0", ("helm",), 100),
            cls("kubernetes-kind", "0.31.0", ("kind",), 30),
        )
        return next(package for package in packages if program in package.programs)

    def __str__(self) -> str:
        return f"{self.name} {self.release}"


def cache_folder() -> Path:
    chosen = os.environ.get("OPREGRESS_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pytest-opregress")


class Programs:
    """Finds a program, fetching it from conda-forge on first use."""

    def __init__(self, progress: Progress = lambda _: None) -> None:
        self.progress = progress
        self.cache = cache_folder()
        supplied = os.environ.get("OPREGRESS_BIN_DIR")
        self.supplied = Path(supplied).expanduser().absolute() if supplied else None
        self._failures: dict[Package, str] = {}

    def path(self, program: str, version: Version = DEFAULT) -> Path:
        if found := self.at_hand(program, version):
            return found
        if self.supplied:
            raise HarnessError(
                f"OPREGRESS_BIN_DIR ({self.supplied}) holds no executable {program}. "
                "Put it there, or unset the variable to have it downloaded."
            )
        package = Package.holding(program, version)
        if package not in self._failures:  # one slow failure is enough for a run
            try:
                self._fetch(package)
                return self._folder(package) / "bin" / program
            except OSError as error:
                self._failures[package] = str(unwritable(self.cache, error, "OPREGRESS_CACHE_DIR"))
            except HarnessError as error:
                self._failures[package] = str(error)
        raise HarnessError(self._failures[package])

    def at_hand(self, program: str, version: Version = DEFAULT) -> Path | None:
        """The program, if it takes no download."""
        if self.supplied:
            return self.supplied / program if shutil.which(self.supplied / program) else None
        package = Package.holding(program, version)
        return self._folder(package) / "bin" / program if self._is_intact(package) else None

    def supplied_version(self) -> Version | None:
        """The version of the API server in OPREGRESS_BIN_DIR, if there is a usable one."""
        if not self.supplied:
            return None
        try:
            found = re.search(r"v(1\.\d+)", capture([self.path("kube-apiserver"), "--version"]))
            return Version.parse(found[1]) if found else None
        except (HarnessError, ValueError):
            return None  # the test that needs it reports the trouble

    def _folder(self, package: Package) -> Path:
        return self.cache / f"{package.name}-{package.release.replace('*', 'x')}"

    def _is_intact(self, package: Package) -> bool:
        folder = self._folder(package)
        try:
            inventory = json.loads((folder / INVENTORY).read_text())
            return all(_matches(folder / "bin" / name, inventory[name]) for name in package.programs)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def _fetch(self, package: Package) -> None:
        folder = self._folder(package)
        staging = Path(f"{folder}.partial")
        self.cache.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            lock = FileLock(f"{folder}.lock")
            try:
                stack.enter_context(lock.acquire(timeout=1))
            except Timeout:
                self.progress(f"waiting for another run to fetch {package}")
                stack.enter_context(lock.acquire())
            if self._is_intact(package):
                return
            shutil.rmtree(staging, ignore_errors=True)
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            require_space(self.cache, package.megabytes, "OPREGRESS_CACHE_DIR")
            self._download(package, staging / "prefix")
            _take_inventory(package, staging / "prefix")
            shutil.rmtree(folder, ignore_errors=True)
            (staging / "prefix").rename(folder)

    def _download(self, package: Package, prefix: Path) -> None:
        self.progress(f"fetching {package} from conda-forge into {self.cache} (first use only)")
        spec = f"{package.name}{'=' if '*' in package.release else '=='}{package.release}"
        command = [sys.executable, "-m", "pytest_opregress.tools.conda_install", str(prefix), spec]
        with ExitStack() as stack:
            scratch = RunFolder()
            stack.callback(scratch.remove)
            installer = Process(command, scratch, "download", env=os.environ, cwd=Path.cwd())
            stack.callback(installer.kill)
            shown = ""
            while (code := installer.wait(0.5)) is None:
                if (line := last_lines(installer.output(), 1)) != shown and line.endswith(" MB"):
                    self.progress(f"fetching {package}: {(shown := line)}")
            if code:
                raise HarnessError(
                    f"could not download {package}:\n{last_lines(installer.output(), 8)}\n"
                    "Check the network and that conda-forge has this version, set OPREGRESS_CHANNEL to a mirror, "
                    "or put the programs in a folder and set OPREGRESS_BIN_DIR."
                )


def _take_inventory(package: Package, prefix: Path) -> None:
    for file in (prefix / "bin").glob("*"):
        if file.name not in package.programs:
            file.unlink()
    inventory = {}
    for name in package.programs:
        file = prefix / "bin" / name
        if not file.is_file():
            raise HarnessError(f"the package {package} holds no {name}: supply it through OPREGRESS_BIN_DIR")
        inventory[name] = {
            "size": file.stat().st_size,
            "mtime": file.stat().st_mtime_ns,
            "sha256": _digest(file),
        }
    (prefix / INVENTORY).write_text(json.dumps(inventory))


def _matches(file: Path, recorded: dict[str, object]) -> bool:
    stat = file.stat()
    if stat.st_size != recorded["size"] or not os.access(file, os.X_OK):
        return False
    return stat.st_mtime_ns == recorded["mtime"] or _digest(file) == recorded["sha256"]


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
