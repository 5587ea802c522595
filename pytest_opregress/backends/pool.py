"""Shares control planes between the tests that can share them."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

from pytest_opregress.backends.interface import (
    AdmissionRefused,
    Backend,
    CannotReset,
    Cluster,
    ClusterRequest,
    ControlPlane,
    PlaneSpec,
)
from pytest_opregress.errors import HarnessError
from pytest_opregress.processes.threads import THREAD_PREFIX

log = logging.getLogger(__name__)

MOST_AHEAD = 2


class Pool:
    """Holds the control planes of one pytest process.

    A test's cluster is cleaned up only when the next test wants its plane, so the last test on each costs no reset.
    While a test runs, the planes that the `upcoming` tests will need boot in the background, one after the other.
    """

    def __init__(self, backend: Backend, keep: bool) -> None:
        self.backend, self._most_idle = backend, backend.most_idle
        self.kept: list[str] = []  # how to reach each cluster that was left running
        self.upcoming: Sequence[PlaneSpec] = ()  # the planes that the tests after the present one need
        self.keeps_clusters = keep
        self._ahead: dict[str, Future[ControlPlane]] = {}  # the planes that boot in the background, by key
        self._booter = ThreadPoolExecutor(1, THREAD_PREFIX)
        self._tests: dict[Cluster, str] = {}  # the latest cluster on each live plane, and its test
        self._idle: dict[str, Cluster] = {}  # the clusters whose test has ended, by their plane's key

    @property
    def most_at_once(self) -> int:
        """Each pool keeps its last cluster for --keep-cluster, and the user asks for one."""
        return 1 if self.keeps_clusters else self.backend.most_at_once

    def for_one_lane(self) -> "Pool":
        """A pool for another thread. It holds one plane at a time, since each takes half a gigabyte."""
        pool = Pool(self.backend, self.keeps_clusters)
        pool.kept, pool._most_idle = self.kept, 1
        return pool

    def acquire(self, request: ClusterRequest, test: str) -> Cluster:
        spec = self.backend.plane_spec(request.cluster, request.platform, request.version)
        self.backend.prepare(spec, request.images)
        if not (plane := self._reuse(spec, request)):
            self._make_room()
            plane = self._booted_ahead(spec) or self._boot(spec)
        with _closed_on_failure(plane):
            cluster = plane.new_cluster(request)
        self._tests[cluster] = test
        self._boot_ahead(spec)
        return cluster

    def release(self, cluster: Cluster, has_failed: bool) -> None:
        if cluster not in self._tests:  # An interrupted run closes the pool before its last test ends.
            return
        if cluster.plane.spec.admission.keeps_state:
            self._retire(cluster, "its admission plugins remember what the test did")
        elif self.keeps_clusters and has_failed:
            self._retire(cluster, "its test failed, and --keep-cluster was given")
        else:
            if not self.keeps_clusters:
                cluster.release()
            self._idle[cluster.plane.spec.key] = cluster

    def close(self) -> None:
        idle, self._idle = list(self._idle.values()), {}
        with ExitStack() as stack:
            stack.callback(self._drop_ahead)
            for cluster in list(self._tests):
                stack.callback(self._retire_at_end, cluster)
            for cluster in idle:
                self._park(cluster)

    def _park(self, cluster: Cluster) -> None:
        try:
            cluster.park()
        except HarnessError as error:
            reason = cluster.request.redactor.text(str(error))
            log.debug("%s cannot serve another run: %s", self._describe(cluster.plane.spec), reason)

    def _retire_at_end(self, cluster: Cluster) -> None:
        try:
            self._retire(cluster, "the run has ended")
        except HarnessError as error:  # No test is left that could report it.
            self.kept.append(cluster.request.redactor.text(str(error)))

    def _make_room(self) -> None:
        while len(self._idle) >= self._most_idle:
            oldest = self._idle.pop(next(iter(self._idle)))
            self._park(oldest)
            self._retire(oldest, "another kind of cluster needs its room")

    def _boot(self, spec: PlaneSpec) -> ControlPlane:
        started, plane = time.monotonic(), self.backend.new_plane(spec)
        try:
            with _closed_on_failure(plane):
                plane.boot()
        except CannotReset as error:
            log.debug("replacing %s of an earlier run: %s", self._describe(spec), error)
            return self._boot(spec)
        log.debug("booted %s in %.2fs", self._describe(spec), time.monotonic() - started)
        return plane

    def _boot_ahead(self, present: PlaneSpec) -> None:
        at_hand = set(self._idle)
        if not present.admission.keeps_state:
            at_hand.add(present.key)
        lacking = {spec.key: spec for spec in self.upcoming if spec.key not in at_hand}
        self._drop_ahead(but=lacking)  # The tests that needed any other plane were skipped.
        for key, spec in lacking.items():
            if key not in self._ahead and len(self._ahead) < MOST_AHEAD and self.backend.can_boot_ahead(spec):
                self._ahead[key] = self._booter.submit(self._boot, spec)

    def _booted_ahead(self, spec: PlaneSpec) -> ControlPlane | None:
        """The plane that has booted in the background for this spec, if any. Raises the error of a failed boot."""
        if booting := self._ahead.get(spec.key):
            booting.exception()  # Wait before the pop, so that an interrupted run still finds the plane to close.
            return self._ahead.pop(spec.key).result()
        return None

    def _drop_ahead(self, but: Collection[str] = ()) -> None:
        unwanted = [self._ahead.pop(key) for key in list(self._ahead) if key not in but]
        for booting in [booting for booting in unwanted if not booting.cancel()]:
            with suppress(HarnessError, AdmissionRefused):
                booting.result().close()

    def _reuse(self, spec: PlaneSpec, request: ClusterRequest) -> ControlPlane | None:
        cluster = self._idle.pop(spec.key, None)
        if cluster is None:
            return None
        started, test = time.monotonic(), self._tests.pop(cluster)
        try:
            with _closed_on_failure(cluster.plane):
                cluster.clean_up(request)
        except HarnessError as error:
            reason = cluster.request.redactor.text(str(error))
            log.debug("replacing %s, which could not be reset after %s: %s", self._describe(spec), test, reason)
            return None
        log.debug("reset %s after %s in %.2fs", self._describe(spec), test, time.monotonic() - started)
        return cluster.plane

    def _retire(self, cluster: Cluster, reason: str) -> None:
        test = self._tests.pop(cluster)
        log.debug("giving up %s after %s: %s", self._describe(cluster.plane.spec), test, reason)
        with closing(cluster.plane):
            try:
                if self.keeps_clusters:
                    cluster.check_health()
                    self.kept.append(f"kept the {self.backend.name} cluster of {test}\n{cluster.keep()}")
            except HarnessError as error:
                self.kept.append(f"could not keep the cluster of {test}: {str(error).splitlines()[0]}")
            finally:
                cluster.release()

    def _describe(self, spec: PlaneSpec) -> str:
        plugins = "".join(f", {name}" for name in spec.admission.plugins)
        return f"the {self.backend.name} cluster ({spec.version}, {spec.platform.name}{plugins})"


@contextmanager
def _closed_on_failure(plane: ControlPlane) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(plane.close)
        yield
        stack.pop_all()
