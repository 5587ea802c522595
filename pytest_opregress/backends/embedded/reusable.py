"""An embedded plane that an earlier run may have parked, and that this run parks in its turn."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from pytest_opregress.backends import audit_log
from pytest_opregress.backends.embedded import parking
from pytest_opregress.backends.embedded.inventory import touched_keys
from pytest_opregress.backends.embedded.plane import EmbeddedPlane
from pytest_opregress.backends.interface import CannotReset, PlaneSpec
from pytest_opregress.backends.local import flags
from pytest_opregress.errors import HarnessError
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import CONTROL_PLANE_PROGRAMS

log = logging.getLogger(__name__)


class ReusablePlane(EmbeddedPlane):
    """It is parked without its platform, whose hooks and controllers live in pytest and must be installed anew."""

    _ticket: parking.Ticket | None

    def __init__(self, spec: PlaneSpec, programs: Programs, store: ImageStore) -> None:
        self._fingerprint = _fingerprint(spec, programs)
        self._tenancy, self._ticket = parking.claim(self._fingerprint) or (parking.Tenancy(RunFolder()), None)
        self._is_parked = False
        super().__init__(spec, programs, store, self._tenancy.folder)

    def boot(self) -> None:
        if not (ticket := self._ticket):
            super().boot()
            return
        try:
            self._adopt(ticket)
            self._install_platform()
        except HarnessError as error:
            raise CannotReset(str(error)) from None
        self.snapshot.removed_uids = ticket.removed_uids
        log.debug("took over the control plane that an earlier run parked in %s", self.folder.path)

    def park(self, clean_up: Callable[[], None]) -> None:
        self.snapshot, self._inventory, self._resources = self._bare
        clean_up()
        self._stop_watches()
        ticket = parking.Ticket(
            fingerprint=self._fingerprint,
            url=self.client.api.endpoint.url,
            token=self.client.api.endpoint.token or "",
            inventory=self._read_inventory(),
            processes=self.servers.park(),
            removed_uids=self.snapshot.removed_uids,
            has_lost_kinds=self._known_crds != set(),
            tests=self._tests,
        )
        self._is_parked = True
        super().close()
        self._tenancy.leave(ticket)
        parking.stop_parked(spared=parking.MOST_PARKED)

    def close(self) -> None:
        super().close()
        self._tenancy.close()

    def _remove_folder(self) -> None:
        if not self._is_parked:
            super()._remove_folder()

    def _install_platform(self) -> None:
        self._note_as_new()
        self._bare = (self.snapshot, self._inventory, self._resources)
        super()._install_platform()

    def _adopt(self, ticket: parking.Ticket) -> None:
        self.servers.adopt(ticket.processes)
        if touched := touched_keys(ticket.inventory, self._read_inventory()):
            raise HarnessError(f"{touched[0]} has changed since it was parked")
        self._tests, self._known_crds = ticket.tests, None if ticket.has_lost_kinds else set()
        self._connect(Endpoint(ticket.url, self.folder.path / "ca.crt", ticket.token))
        self.client.api.send_once("GET", "/healthz")
        self.client.round_trips.await_admission()
        self.client.round_trips.await_controllers()


def _fingerprint(spec: PlaneSpec, programs: Programs) -> str:
    """It also differs between releases of the plugin that start the programs differently."""
    files = [programs.path(name, spec.version) for name in CONTROL_PLANE_PROGRAMS]
    anywhere, version = Path(), spec.version
    settings = (
        spec.key,
        [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        flags.etcd(),
        flags.api_server(anywhere, 0, spec.admission, spec.platform.server_flags(version, can_call_hooks=True)),
        flags.controller_manager(anywhere, version),
        flags.scheduler_config(anywhere, version, 0),
        audit_log.POLICY,
    )
    return hashlib.sha256(repr(settings).encode()).hexdigest()
