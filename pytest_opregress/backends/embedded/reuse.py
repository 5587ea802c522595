"""Control planes that wait between runs, for --cluster-reuse."""

import fcntl
import hashlib
import logging
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pytest_opregress.backends.audit_log import POLICY
from pytest_opregress.backends.embedded.inventory import touched_keys
from pytest_opregress.backends.embedded.plane import EmbeddedPlane
from pytest_opregress.backends.etcd import Inventory
from pytest_opregress.backends.interface import CannotReset, PlaneSpec
from pytest_opregress.backends.local_servers import (
    api_server_flags,
    controller_manager_flags,
    etcd_flags,
    scheduler_config,
)
from pytest_opregress.errors import HarnessError
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.processes.folders import PREFIX, AdoptedFolder, RunFolder, parent_of_run_folders
from pytest_opregress.processes.guard import IN_USE, TICKET
from pytest_opregress.processes.process import AdoptedProcess, ParkedProcess
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import CONTROL_PLANE_PROGRAMS

log = logging.getLogger(__name__)
IDLE_SECONDS = 15 * 60
MOST_PARKED = 4  # Each parked plane takes about 500 MB.


class Ticket(BaseModel):
    """What the next run must know of a parked plane."""

    fingerprint: str  # of its programs and their settings
    url: str
    token: str
    processes: dict[str, ParkedProcess]
    inventory: Inventory
    removed_uids: set[str]
    has_lost_kinds: bool  # whether its controllers know CRDs that have gone


class ReusablePlane(EmbeddedPlane):
    """A plane for later runs. Each installs the platform anew, since its hooks and controllers live in pytest."""

    _ticket: Ticket | None

    def __init__(self, spec: PlaneSpec, programs: Programs, store: ImageStore) -> None:
        self._fingerprint = _fingerprint(spec, programs)
        self._parking_lock, self._ticket = claim_parked(self._fingerprint) or (ParkingLock(RunFolder()), None)
        self._is_parked = False
        super().__init__(spec, programs, store, self._parking_lock.folder)

    def boot(self) -> None:
        if not (ticket := self._ticket):
            super().boot()
            return
        try:
            self._adopt(ticket)
            self._install_platform()
        except HarnessError as error:
            raise CannotReset(str(error)) from None
        self.uids_of_earlier_tests = ticket.removed_uids
        log.debug("took over the control plane that an earlier run parked in %s", self.folder.path)

    def park(self, clean_up: Callable[[], None]) -> None:
        self.snapshot, self._inventory, self._resources = self._bare
        clean_up()
        self._stop_watches()
        ticket = Ticket(
            fingerprint=self._fingerprint,
            url=self.client.api.endpoint.url,
            token=self.client.api.endpoint.token or "",
            inventory=self.etcd.inventory(),
            processes=self.servers.park(),
            removed_uids=self.uids_of_earlier_tests,
            has_lost_kinds=self._known_crds != set(),
        )
        self._is_parked = True
        super().close()
        self._parking_lock.leave(ticket)
        stop_parked(spared=MOST_PARKED)

    def close(self) -> None:
        super().close()
        self._parking_lock.close()

    def _remove_folder(self) -> None:
        if not self._is_parked:
            super()._remove_folder()

    def _install_platform(self) -> None:
        self._take_baseline()
        self._bare = (self.snapshot, self._inventory, self._resources)
        super()._install_platform()

    def _adopt(self, ticket: Ticket) -> None:
        self.servers.adopt(ticket.processes)
        if touched := touched_keys(ticket.inventory, self.etcd.inventory()):
            raise HarnessError(f"{touched[0]} has changed since it was parked")
        self._known_crds = None if ticket.has_lost_kinds else set()
        self._connect(Endpoint(ticket.url, self.folder.path / "ca.crt", ticket.token))
        self.client.api.send_once("GET", "/healthz")
        self.client.round_trips.await_admission()
        self.client.round_trips.await_controllers()


def _fingerprint(spec: PlaneSpec, programs: Programs) -> str:
    """A hash of the programs and their flags, so that no run takes over a plane that it would start differently."""
    files = [programs.path(name, spec.version) for name in CONTROL_PLANE_PROGRAMS]
    anywhere, version = Path(), spec.version
    settings = (
        spec.key,
        [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        etcd_flags(),
        api_server_flags(anywhere, 0, spec.admission, spec.platform.server_flags(version, can_call_hooks=True)),
        controller_manager_flags(anywhere, version),
        scheduler_config(anywhere, version, 0),
        POLICY,
    )
    return hashlib.sha256(repr(settings).encode()).hexdigest()


class ParkingLock:
    """One run's hold on a plane's folder. If the run ends without parking the plane, the plane ends too."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._lock = (folder.path / IN_USE).open("a")
        fcntl.flock(self._lock, fcntl.LOCK_SH)

    def leave(self, ticket: Ticket) -> None:
        written = self.folder.write(f"{TICKET}.new", ticket.model_dump_json())
        end = time.time() + IDLE_SECONDS
        os.utime(written, (end, end))
        written.rename(self.folder.path / TICKET)
        self.close()
        self.folder.close()

    def close(self) -> None:
        self._lock.close()


def claim_parked(fingerprint: str) -> tuple[ParkingLock, Ticket] | None:
    """Take the most recently parked plane that has this fingerprint."""
    for file in _tickets():
        if (seen := _read(file)) and seen.fingerprint == fingerprint and (taken := _take(file)):
            return taken
    return None


def stop_parked(spared: int = 0) -> int:
    """Stop the parked planes, except the `spared` newest. Returns how many were stopped."""
    taken = [claim for file in _tickets()[spared:] if (claim := _take(file))]
    for lock, ticket in taken:
        for process in ticket.processes.values():
            AdoptedProcess(process).kill()
        lock.folder.remove()
        lock.close()
    return len(taken)


def _tickets() -> list[Path]:
    """This user's tickets, newest first. Another user's could send the test's Secrets to that user's server."""
    found = {}
    for folder in parent_of_run_folders().glob(f"{PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and stat.filemode(status.st_mode) == "drwx------":
                found[folder / TICKET] = (folder / TICKET).stat().st_mtime
    return sorted(found, key=lambda file: found[file], reverse=True)


def _read(file: Path) -> Ticket | None:
    try:
        return Ticket.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):  # Another run has taken it, or another release of the plugin wrote it.
        return None


def _take(file: Path) -> tuple[ParkingLock, Ticket] | None:
    try:
        lock = ParkingLock(AdoptedFolder(file.parent))
    except OSError:
        return None
    with suppress(OSError):
        if ticket := _read(file.rename(file.with_suffix(".taken"))):
            return lock, ticket
    lock.close()
    lock.folder.close()
    return None
