"""The per-user cache of Kubernetes programs."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from platformdirs import user_cache_path

from pytest_opregress.errors import HarnessError
from pytest_opregress.processes.commands import capture
from pytest_opregress.processes.folders import RunFolder, fetching_alone, require_space, unwritable
from pytest_opregress.processes.process import Process
from pytest_opregress.programs import release_files
from pytest_opregress.programs.packages import Package, host_platform
from pytest_opregress.programs.versions import DEFAULT, Version
from pytest_opregress.text import last_lines

Progress = Callable[[str], None]
INVENTORY = "programs.json"
NOT_IN_CHANNEL = 3  # the exit status of `conda_install`


def cache_folder() -> Path:
    chosen = os.environ.get("OPREGRESS_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pytest-opregress")


class Programs:
    """Finds a program, fetching it from conda-forge or from its own project on first use."""

    def __init__(self, progress: Progress = lambda _: None) -> None:
        self.progress = progress
        self.cache = cache_folder()
        supplied = os.environ.get("OPREGRESS_BIN_DIR")
        self.supplied = Path(supplied).expanduser().absolute() if supplied else None
        self._failures: dict[Package, str] = {}
        self._hashed: dict[tuple[Path, int], str] = {}  # each file's digest, by its time

    def path(self, program: str, version: Version = DEFAULT) -> Path:
        if found := self.at_hand(program, version):
            return found
        if self.supplied:
            raise HarnessError(
                f"OPREGRESS_BIN_DIR ({self.supplied}) holds no executable {program}. "
                "Put it there, or unset the variable to have it downloaded."
            )
        package = Package.holding(program, version)
        package.require_platform()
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
        """The program's path; None unless the program is there without a download."""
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
            return all(self._matches(folder / "bin" / name, inventory[name]) for name in package.programs)
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def _matches(self, file: Path, recorded: dict[str, int | str]) -> bool:
        stat = file.stat()
        if stat.st_size != recorded["size"] or not os.access(file, os.X_OK):
            return False
        if stat.st_mtime_ns == recorded["mtime"]:
            return True
        # A cache that was copied or restored has other times.
        if (key := (file, stat.st_mtime_ns)) not in self._hashed:
            self._hashed[key] = _digest(file)
        if self._hashed[key] != recorded["sha256"]:
            return False
        with suppress(OSError):  # This spares later runs the hashing, unless the cache is read-only.
            os.utime(file, ns=(stat.st_atime_ns, int(recorded["mtime"])))
        return True

    def _fetch(self, package: Package) -> None:
        folder = self._folder(package)
        staging = Path(f"{folder}.partial")
        self.cache.mkdir(parents=True, exist_ok=True)
        with fetching_alone(Path(f"{folder}.lock"), str(package), self.progress), ExitStack() as stack:
            if self._is_intact(package):
                return
            shutil.rmtree(staging, ignore_errors=True)
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            require_space(self.cache, package.megabytes, "OPREGRESS_CACHE_DIR")
            download = self._download_official if package.official else self._download_from_conda
            download(package, staging / "prefix")
            _take_inventory(package, staging / "prefix")
            shutil.rmtree(folder, ignore_errors=True)
            (staging / "prefix").rename(folder)

    def _download_official(self, package: Package, prefix: Path) -> None:
        try:
            release_files.download(package, prefix / "bin", self.progress)
        except HarnessError as error:
            raise HarnessError(
                f"could not download {package}: {error}\n"
                "You can also put the programs in a folder and set OPREGRESS_BIN_DIR."
            ) from None

    def _download_from_conda(self, package: Package, prefix: Path) -> None:
        self.progress(f"fetching {package} from conda-forge into {self.cache} (first use only)")
        spec = f"{package.name}=={package.release}"
        command = [sys.executable, "-m", "pytest_opregress.programs.conda_install", str(prefix), spec]
        with ExitStack() as stack:
            scratch = RunFolder()
            stack.callback(scratch.remove)
            installer = Process(command, scratch, "download", env=os.environ, cwd=Path.cwd())
            stack.callback(installer.kill)
            shown = ""
            while (code := installer.wait(0.5)) is None:
                line = last_lines(installer.output(), 1)
                if line != shown and line.endswith(" MB"):
                    shown = line
                    self.progress(f"fetching {package}: {line}")
            if code:
                remedy = _conda_remedy(code, installer.output())
                raise HarnessError(
                    f"could not download {package}:\n{last_lines(installer.output(), 8)}\n"
                    f"{remedy}, or put the programs in a folder and set OPREGRESS_BIN_DIR."
                )


def _conda_remedy(exit_code: int, output: str) -> str:
    if exit_code == NOT_IN_CHANNEL:
        platform = "/".join(host_platform())
        return f"The channel has no usable build of it for {platform}: set OPREGRESS_CHANNEL to one that has"
    if "invalid peer certificate" in output:
        return "The server's certificate is not trusted: add its authority to the system's or name it in SSL_CERT_FILE"
    return "Check the network, set OPREGRESS_CHANNEL to a mirror"


def _take_inventory(package: Package, prefix: Path) -> None:
    for file in (prefix / "bin").glob("*"):
        if file.name not in package.programs:
            file.unlink()
    inventory = {}
    for name in package.programs:
        file = prefix / "bin" / name
        if not file.is_file():
            raise HarnessError(f"the package {package} holds no {name}: supply it through OPREGRESS_BIN_DIR")
        inventory[name] = {"size": file.stat().st_size, "mtime": file.stat().st_mtime_ns, "sha256": _digest(file)}
    (prefix / INVENTORY).write_text(json.dumps(inventory))


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
