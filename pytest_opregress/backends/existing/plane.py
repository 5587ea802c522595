"""The existing backend: someone's cluster, as a control plane that is neither booted nor reset."""

import copy
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from pytest_opregress.backends.existing import requirements
from pytest_opregress.backends.existing.cleanup import Cleanup
from pytest_opregress.backends.existing.cluster import ExistingCluster
from pytest_opregress.backends.existing.connection import PAGE_SIZE, Connection
from pytest_opregress.backends.existing.gateway import Gateway
from pytest_opregress.backends.existing.inventory import Inventory
from pytest_opregress.backends.existing.journal import Journal
from pytest_opregress.backends.existing.requirements import GroupMatch, groups_by_role, match_groups
from pytest_opregress.backends.interface import Cluster, ClusterRequest, ControlPlane, PlaneSpec
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import Discovery, KubeClient
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.resources import NAMESPACES, NODES
from pytest_opregress.kube.round_trips import RoundTrips
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.cache import Progress
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.verdict.timing import ON_REAL_NODES, Timing

PAUSE_SECONDS = 1  # Admission and the controllers usually take less than a tenth of it.


class _Pauses(RoundTrips):
    """Pauses instead of sending marker pods, which would need a namespace and show to the owner as unschedulable."""

    def await_controllers(self) -> None:
        time.sleep(PAUSE_SECONDS)

    def await_admission(self) -> None:
        time.sleep(PAUSE_SECONDS)


class ExistingPlane:
    """The existing backend's `ControlPlane`. Its `client` goes through the gateway, as all that a test sends does."""

    def __init__(self, spec: PlaneSpec, connection: Connection, allows_disruption: bool, progress: Progress) -> None:
        self.spec, self.connection, self.allows_disruption = spec, connection, allows_disruption
        self._progress, self._cleanup = progress, ExitStack()

    def boot(self) -> None:
        self.folder = RunFolder()
        self._cleanup.callback(self.folder.remove)
        self.gateway = Gateway(self.connection, self.folder)
        self._cleanup.callback(self.gateway.stop)
        self.client = KubeClient(self.gateway.endpoint, self.spec.version, (), lambda: None)
        self._cleanup.callback(self.client.api.close)
        self.client.api.page_size = PAGE_SIZE
        self.client.round_trips = _Pauses(self.client.api, self.spec.version, False, lambda: None)

    def new_cluster(self, request: ClusterRequest) -> Cluster:
        notes = self._clear_away_dead_runs()
        nodes = self._match_nodes(request)
        self._require_fit(request, nodes)
        request.add_notes(notes)
        return ExistingCluster(self, request, nodes.groups if nodes else None)

    def close(self) -> None:
        self._cleanup.close()

    def _clear_away_dead_runs(self) -> list[Note]:
        """What cannot be removed is only a warning, since a test that meets it is stopped then."""
        api, notes = self.connection.api, []
        for journal in Journal.abandoned(self.connection):
            self._progress(f"cleaning up after an earlier run, as {journal.name} says")
            cleanup = Cleanup(api, journal, Inventory(api, journal))
            try:
                cleanup.perform()
            except HarnessError as error:
                cleanup.warnings.append(str(error))
            if cleanup.removed:
                names = ", ".join(cleanup.removed)
                cleanup.warnings.insert(0, f"removed what a run that began at {journal.started} had left: {names}")
            for text in cleanup.warnings:
                self._progress(text)  # A test that is then skipped has no notes.
                notes.append(Note(NoteKind.WARNING, text))
        return notes

    def _match_nodes(self, request: ClusterRequest) -> GroupMatch | None:
        is_asked = "nodes" in request.cluster.model_fields_set
        try:
            nodes = self.connection.api.items(NODES)
        except NotAllowed:
            if is_asked:
                raise
            return None
        if is_asked:
            return match_groups(request.cluster.nodes, nodes, request.platform)
        return groups_by_role(nodes, request.platform)

    def _require_fit(self, request: ClusterRequest, nodes: GroupMatch | None) -> None:
        """A test that does not fit gets no namespace, so its admission is tried in one that is already there."""
        direct = copy.copy(self.client)
        direct.api, direct.discovery = self.connection.api, Discovery(self.connection.api)
        found = [*requirements.of_steps(request, self.allows_disruption), *requirements.of_components(direct, request)]
        if nodes:
            found += nodes.differences
        if found:
            with suppress(HarnessError):
                is_there = direct.api.get(NAMESPACES, None, request.namespace)
                namespace = request.namespace if is_there else self.connection.home
                found += requirements.of_admission(direct, request, namespace)
        requirements.require(found)


class ExistingBackend:
    """The `Backend` whose every plane is the same cluster."""

    name = "existing"
    most_idle = 1
    most_at_once = 1
    can_run_trials = False

    def __init__(self, connection: Connection, allows_disruption: bool, progress: Progress) -> None:
        self._connection, self._allows_disruption, self._progress = connection, allows_disruption, progress

    def timing(self, version: Version) -> Timing:
        return replace(ON_REAL_NODES, longest_pause=0.5)  # Other people need the server too.

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec:
        return PlaneSpec(version, platform, Admission({}, False, {}))

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        """No image can be built or loaded for this cluster."""

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        return False

    def new_plane(self, spec: PlaneSpec) -> ControlPlane:
        return ExistingPlane(spec, self._connection, self._allows_disruption, self._progress)
