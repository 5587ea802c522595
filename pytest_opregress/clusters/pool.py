"""Shares clusters between the tests that can share them."""

from contextlib import ExitStack

from pytest_opregress.clusters.baseline import CannotReset
from pytest_opregress.clusters.cluster import Backend, Cluster, Request
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.secrets import Redactor


class Pool:
    """A cluster is reset when the next test wants it, so the last test on each costs no reset."""

    def __init__(self, backend: Backend, keep: bool) -> None:
        self.backend = backend
        self.kept: list[str] = []  # how to reach each cluster that was left running
        self._keep = keep
        self._idle: dict[str, Cluster] = {}
        self._last_test: dict[Cluster, str] = {}

    def acquire(self, request: Request, redactor: Redactor, test: str) -> Cluster:
        cluster = self._reuse(self.backend.key(request.spec, request.version))
        if is_new := cluster is None:
            while len(self._idle) >= self.backend.most_idle:
                self._retire(self._idle.pop(next(iter(self._idle))))
        cluster = cluster or self.backend.new_cluster(request)
        self._last_test[cluster] = test
        try:
            if is_new:
                cluster.boot()
            cluster.begin(request, redactor)
        except BaseException:
            self._discard(cluster)
            raise
        return cluster

    def release(self, cluster: Cluster, has_failed: bool) -> None:
        if cluster not in self._last_test:  # an interrupted run closes the pool before its last test ends
            return
        if cluster.admission.keeps_state or (self._keep and has_failed):
            self._retire(cluster)
            return
        if not self._keep:
            cluster.end()
        self._idle[self.backend.key(cluster.request.spec, cluster.version)] = cluster

    def close(self) -> None:
        self._idle.clear()
        with ExitStack() as stack:
            for cluster in list(self._last_test):
                stack.callback(self._retire, cluster)

    def _reuse(self, key: str) -> Cluster | None:
        cluster = self._idle.pop(key, None)
        if cluster:
            try:
                cluster.reset()
            except (CannotReset, HarnessError):
                self._discard(cluster)
                return None
        return cluster

    def _retire(self, cluster: Cluster) -> None:
        try:
            if self._keep:
                cluster.check_health()
                self.kept.append(f"kept the {cluster.backend} cluster of {self._last_test[cluster]}\n{cluster.keep()}")
        except HarnessError as error:
            self.kept.append(f"could not keep the cluster of {self._last_test[cluster]}: {str(error).splitlines()[0]}")
        finally:
            self._discard(cluster)

    def _discard(self, cluster: Cluster) -> None:
        del self._last_test[cluster]
        cluster.close()
