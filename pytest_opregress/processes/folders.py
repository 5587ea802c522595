"""Private working folders, and the sweeping of those that a killed run left behind."""

import fcntl
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_opregress.errors import HarnessError

PREFIX = "opregress-"
LOCK = "opregress.lock"
LONGEST_PARENT = 60  # a socket's path is limited to about 100 bytes
MEGABYTE = 1024 * 1024


class RunFolder:
    """A 0700 folder, locked for as long as its owner or any process started in it lives."""

    def __init__(self) -> None:
        parent = parent_of_run_folders()
        sweep(parent)
        self._numbers = itertools.count()
        try:
            self.path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            # Locked before it gets its name, so that no other run can take the folder for stale.
            self.lock = os.open(self.path / "new.lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self.lock, fcntl.LOCK_EX)
            (self.path / "new.lock").rename(self.path / LOCK)
        except OSError as error:
            raise unwritable(parent, error, "TMPDIR") from None

    def new_path(self, name: str, suffix: str) -> Path:
        return self.path / f"{next(self._numbers)}-{re.sub(r'[^a-zA-Z0-9.-]', '_', name)[:80]}{suffix}"

    def write(self, name: str | Path, content: str | bytes) -> Path:
        path = self.path / name
        try:
            path.parent.mkdir(exist_ok=True)
            path.touch(0o600)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise unwritable(self.path.parent, error, "TMPDIR") from None
        return path

    def require_space(self, megabytes: int) -> None:
        require_space(self.path.parent, megabytes, "TMPDIR")

    def keep(self) -> None:
        """Spare the folder from sweeping although no process holds it."""
        (self.path / LOCK).unlink()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.close()

    def close(self) -> None:
        if self.lock >= 0:
            os.close(self.lock)
            self.lock = -1


class AdoptedFolder(RunFolder):
    """The folder of an earlier run, whose processes still hold its lock."""

    def __init__(self, path: Path) -> None:
        taken = [int(number[0]) for entry in path.iterdir() if (number := re.match("[0-9]+", entry.name))]
        self._numbers = itertools.count(max(taken, default=0) + 1)
        self.path, self.lock = path, os.open(path / LOCK, os.O_RDWR)


def parent_of_run_folders() -> Path:
    parent = Path(tempfile.gettempdir())
    is_fit = len(bytes(parent)) <= LONGEST_PARENT and re.fullmatch(r"[\w/.-]+", str(parent), re.ASCII)
    return parent if is_fit else Path("/tmp")


def sweep(parent: Path) -> None:
    for lock in parent.glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError), lock.open() as file:
            if lock.parent.lstat().st_uid == os.getuid():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent)


def require_space(folder: Path, megabytes: int, variable: str) -> None:
    free = shutil.disk_usage(folder).free // MEGABYTE
    if free < megabytes:
        raise HarnessError(
            f"the disk that holds {folder} is full: {free} MB free, {megabytes} MB needed. "
            f"Free some space, or set {variable} to a folder on another disk."
        )


def unwritable(folder: Path, error: OSError, variable: str) -> HarnessError:
    return HarnessError(
        f"cannot write in {folder}: {error.strerror}. Set {variable} to a writable folder on a disk with free space."
    )


@contextmanager
def fetching_alone(lock_file: Path, title: str, progress: Callable[[str], None]) -> Iterator[None]:
    """Holds the lock of something in the cache, and says so if another run has it."""
    lock = FileLock(lock_file)
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        progress(f"waiting for another run to fetch {title}")
        held = lock.acquire()
    with held:
        yield
