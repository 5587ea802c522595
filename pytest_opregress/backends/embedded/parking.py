"""Control planes that wait between runs, for --cluster-reuse.

A parked plane's folder holds a ticket. Whoever removes the ticket has the plane, and holds the folder's IN_USE lock
meanwhile. The guards of its programs end them once there is neither: see `tools.guard`.
"""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_opregress.backends.embedded.inventory import Inventory
from pytest_opregress.processes.folders import PREFIX, AdoptedFolder, RunFolder, parent_of_run_folders
from pytest_opregress.processes.guard import IN_USE, TICKET
from pytest_opregress.processes.process import AdoptedProcess, ParkedProcess

IDLE_SECONDS = 15 * 60
MOST_PARKED = 4  # Each takes about 500 MB.


class Ticket(BaseModel):
    """What the next run must know of a parked plane."""

    fingerprint: str  # of its programs and their settings
    url: str
    token: str
    processes: dict[str, ParkedProcess]
    inventory: Inventory
    removed_uids: set[str]
    has_lost_kinds: bool  # whether its controllers know CRDs that have gone
    tests: int


class Tenancy:
    """One run's hold on a plane's folder. If the run ends without parking the plane, the plane ends too."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._lock = (folder.path / IN_USE).open("a")
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def leave(self, ticket: Ticket) -> None:
        written, end = self.folder.write(f"{TICKET}.new", ticket.model_dump_json()), time.time() + IDLE_SECONDS
        os.utime(written, (end, end))
        written.rename(self.folder.path / TICKET)
        self.close()
        self.folder.close()

    def close(self) -> None:
        self._lock.close()


def claim(fingerprint: str) -> tuple[Tenancy, Ticket] | None:
    """Take the plane of that kind that was parked last."""
    for file in _tickets():
        if (seen := _read(file)) and seen.fingerprint == fingerprint and (taken := _take(file)):
            return taken
    return None


def stop_parked(spared: int = 0) -> int:
    """End all but those that were parked last. Returns how many it ended."""
    taken = list(filter(None, map(_take, list(_tickets())[spared:])))
    for tenancy, ticket in taken:
        for process in ticket.processes.values():
            AdoptedProcess(process).kill()
        tenancy.folder.remove()
        tenancy.close()
    return len(taken)


def _tickets() -> Iterator[Path]:
    """Newest first. Another user could have made a folder, so that their own server is given the test's Secrets."""
    found = {}
    for folder in parent_of_run_folders().glob(f"{PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and stat.filemode(status.st_mode) == "drwx------":
                found[folder / TICKET] = (folder / TICKET).stat().st_mtime
    return iter(sorted(found, key=found.__getitem__, reverse=True))


def _read(file: Path) -> Ticket | None:
    try:
        return Ticket.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):  # Another run has taken it, or another release of the plugin wrote it.
        return None


def _take(file: Path) -> tuple[Tenancy, Ticket] | None:
    try:
        tenancy = Tenancy(AdoptedFolder(file.parent))
    except OSError:
        return None
    with suppress(OSError):
        if ticket := _read(file.rename(file.with_suffix(".taken"))):
            return tenancy, ticket
    tenancy.close()
    tenancy.folder.close()
    return None
