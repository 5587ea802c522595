"""When the pool boots, resets, replaces and keeps a cluster."""

import logging

import pytest
from project import eventually

from pytest_opregress import HarnessError, leaves
from pytest_opregress.backends.embedded.backend import EmbeddedBackend
from pytest_opregress.backends.interface import AdmissionRefused, CannotReset, ClusterRequest
from pytest_opregress.backends.pool import Pool
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.scenario.cluster import ClusterSpec


class Backend(EmbeddedBackend):
    """Logs each call, as in "boot 0". A call that is in `failing` raises."""

    def __init__(self):
        self.calls, self.failing, self.planes, self.parks = [], {}, 0, False

    def prepare(self, spec, images):
        pass

    def can_boot_ahead(self, spec):
        return spec.version.minor != 20

    def new_plane(self, spec):
        self.planes += 1
        return Plane(self, spec, self.planes - 1)


class Plane:
    def __init__(self, backend, spec, number):
        self.backend, self.spec, self.number = backend, spec, number

    def call(self, name):
        self.backend.calls.append(call := f"{name} {self.number}")
        if call in self.backend.failing:
            raise self.backend.failing[call]

    def boot(self):
        self.call("boot")

    def new_cluster(self, request):
        self.call("lease")
        return Cluster(self, request)

    def close(self):
        self.call("close")


class Cluster:
    def __init__(self, plane, request):
        self.plane, self.request, self.is_released = plane, request, False

    def release(self):
        self.is_released = True

    def clean_up(self, following):
        self.plane.call("reset")

    def check_health(self):
        self.plane.call("check")

    def park(self):
        if self.plane.backend.parks:
            self.plane.call("park")

    def keep(self):
        self.plane.call("keep")
        return "how to reach it"


@pytest.fixture
def backend():
    return Backend()


def acquire(pool, minor=34, **cluster):
    spec = ClusterSpec.model_validate(cluster)
    return pool.acquire(
        ClusterRequest(spec, leaves.platforms()[spec.profile], Version(minor), None, Redactor()), "test_a"
    )


def use(pool, has_failed=False, **cluster):
    pool.release(lease := acquire(pool, **cluster), has_failed)
    return lease


def test_tests_that_differ_only_in_nodes_share_a_plane_and_the_last_costs_no_reset(backend):
    pool = Pool(backend, keep=False)
    assert use(pool).is_released
    use(pool, nodes=[{"name": "a"}])
    pool.close()
    assert backend.calls == ["boot 0", "lease 0", "reset 0", "lease 0", "close 0"]


def test_the_longest_idle_plane_makes_room(backend):
    pool = Pool(backend, keep=False)
    for cluster in ({}, {"profile": "openshift"}, {}, {"minor": 33}):
        use(pool, **cluster)
    assert backend.calls[-3:] == ["close 1", "boot 2", "lease 2"]


def test_a_plane_that_cannot_be_reset_is_replaced_and_the_log_says_why(backend, caplog):
    caplog.set_level(logging.DEBUG)
    pool, backend.failing = Pool(backend, keep=False), {"reset 0": CannotReset("ns/default is gone")}
    use(pool)
    use(pool)
    assert backend.calls[2:] == ["reset 0", "close 0", "boot 1", "lease 1"]
    assert "could not be reset after test_a: ns/default is gone" in caplog.text
    assert caplog.text.count("booted the embedded cluster (1.34, kubernetes)") == 2


def test_a_plane_that_remembers_is_never_shared(backend):
    use(Pool(backend, keep=False), admission={"EventRateLimit": None})
    assert backend.calls[-1] == "close 0"


@pytest.mark.parametrize("call", ["boot 0", "lease 0"])
@pytest.mark.parametrize("error", [HarnessError, KeyboardInterrupt])
def test_a_half_made_cluster_is_removed(backend, call, error):
    backend.failing = {call: error()}
    with pytest.raises(error):
        acquire(Pool(backend, keep=True))
    assert backend.calls[-2:] == [call, "close 0"]


def test_a_failed_tests_cluster_is_kept_as_it_was_and_a_dead_one_is_not(backend):
    pool, backend.failing = Pool(backend, keep=True), {"check 1": HarnessError("etcd died\nits log")}
    use(pool, has_failed=True)
    assert not use(pool).is_released
    pool.close()
    assert "reset 0" not in backend.calls
    assert pool.kept == [
        "kept the embedded cluster of test_a\nhow to reach it",
        "could not keep the cluster of test_a: etcd died",
    ]


def test_an_interrupted_run_closes_the_plane_once(backend):
    pool = Pool(backend, keep=False)
    lease = acquire(pool)
    pool.close()
    pool.release(lease, has_failed=False)
    assert (backend.calls.count("close 0"), lease.is_released) == (1, True)


def coming(pool, *clusters, minor=34):
    specs = map(ClusterSpec.model_validate, clusters)
    pool.upcoming = [pool.backend.plane_spec(spec, leaves.platforms()[spec.profile], Version(minor)) for spec in specs]


def test_the_next_two_other_planes_boot_during_a_test_and_only_once(backend):
    pool = Pool(backend, keep=False)
    coming(pool, {}, {"profile": "openshift"}, {"podSecurity": "baseline"}, {"podSecurity": "restricted"})
    acquired = acquire(pool)
    eventually(lambda: "boot 2" in backend.calls)
    pool.release(acquired, has_failed=False)
    use(pool)
    coming(pool)
    assert use(pool, profile="openshift").plane.number == 1
    assert backend.planes == 3


def test_a_plane_that_remembers_has_its_successor_booted_ahead(backend):
    pool, cluster = Pool(backend, keep=False), {"admission": {"EventRateLimit": None}}
    coming(pool, cluster)
    acquire(pool, **cluster)
    assert eventually(lambda: "boot 1" in backend.calls)


def test_nothing_boots_ahead_that_the_backend_would_have_to_fetch(backend):
    pool = Pool(backend, keep=False)
    coming(pool, {}, minor=20)
    use(pool)
    pool.close()
    assert backend.planes == 1


def test_a_plane_that_was_booted_in_vain_is_closed(backend):
    pool = Pool(backend, keep=True)
    coming(pool, {"profile": "openshift"})
    use(pool)
    eventually(lambda: "boot 1" in backend.calls)
    coming(pool, {"podSecurity": "baseline"})
    use(pool)
    eventually(lambda: "boot 2" in backend.calls)
    pool.close()
    assert {"close 1", "close 2"} <= set(backend.calls)
    assert len(pool.kept) == 1


@pytest.mark.parametrize("error", [AdmissionRefused("bad", "its log"), HarnessError("died")])
def test_the_failure_of_a_boot_ahead_belongs_to_the_test_that_needs_the_plane(backend, error):
    pool, backend.failing = Pool(backend, keep=False), {"boot 1": error}
    coming(pool, {"profile": "openshift"})
    use(pool)
    use(pool)
    with pytest.raises(type(error)):
        acquire(pool, profile="openshift")
    assert backend.calls.count("close 1") == 1


def test_an_unfit_plane_of_an_earlier_run_is_replaced(backend):
    backend.failing = {"boot 0": CannotReset("etcd died")}
    use(Pool(backend, keep=False))
    assert backend.calls == ["boot 0", "close 0", "boot 1", "lease 1"]


def test_only_the_planes_of_tests_that_ended_are_parked_and_a_failure_there_is_silent(backend):
    pool, backend.parks, backend.failing = Pool(backend, keep=False), True, {"park 0": CannotReset("it changes")}
    use(pool)
    acquire(pool, profile="openshift")
    pool.close()
    assert backend.calls[4:] == ["park 0", "close 1", "close 0"]
    assert pool.kept == []
