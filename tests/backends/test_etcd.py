"""What the embedded backend learns from etcd, and what it puts there."""

import math
import os
import threading
from contextlib import closing
from unittest.mock import Mock

import pytest
from builders import thing
from project import cluster_of, eventually

from pytest_opregress.backends.embedded.backend import EmbeddedBackend
from pytest_opregress.backends.etcd import DefaultRoles
from pytest_opregress.backends.local_servers import API_SERVER, LocalServers
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import name_of, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS, EVENTS
from pytest_opregress.platforms.kubernetes import Kubernetes
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import DEFAULT
from pytest_opregress.scenario.cluster import ClusterSpec


def test_every_write_shows_in_the_activity_but_a_marker(operator_cluster):
    cluster = cluster_of(operator_cluster)
    api, settings = cluster.client.api, thing("ConfigMap", "a", namespace="default")

    def changes_it(action, *arguments):
        before = cluster.pods.activity(None).revisions
        action(*arguments)
        return cluster.pods.activity(None).revisions != before

    assert changes_it(api.create, CONFIG_MAPS, settings)
    assert changes_it(api.patch, CONFIG_MAPS, settings, {"data": {"a": "b"}})
    assert changes_it(api.delete, CONFIG_MAPS, settings)
    assert changes_it(api.create, EVENTS, thing("Event", "a", namespace="default", involvedObject={}))
    # The cluster's own components write now and then.
    assert eventually(lambda: not changes_it(cluster.client.round_trips.await_controllers), seconds=20)


def test_a_silence_counts_only_while_each_look_checks_it_and_the_controllers_run_on(operator_cluster):
    waiter, stop = operator_cluster._execution.context.waiter, threading.Event()
    thread = threading.Thread(target=stop.wait, daemon=True)
    thread.start()

    def is_known_after_a_look():
        operator_cluster.expect_object("namespace/default", transient=True)
        return waiter._work.unwritten_since < math.inf

    assert is_known_after_a_look()
    waiter.hurry_controllers()
    assert waiter._work.unwritten_since == math.inf
    assert is_known_after_a_look()
    stop.set()
    thread.join()
    assert not is_known_after_a_look()


@pytest.mark.slow
def test_a_server_that_is_given_the_default_roles_has_those_that_it_would_have_made(tmp_path, request):
    programs = Programs()
    binaries = {name: programs.path(name) for name in ("etcd", API_SERVER)}
    programs.cache, programs.path = tmp_path, lambda name, _: binaries[name]
    spec = EmbeddedBackend(programs).plane_spec(ClusterSpec(), Kubernetes(), DEFAULT)

    def roles_and_uids():
        request.addfinalizer((folder := RunFolder()).remove)
        request.addfinalizer((servers := LocalServers(folder, programs, spec, {})).stop)
        with closing(Api(servers.start_api_server())) as api:
            kinds = ("clusterroles", "clusterrolebindings", "roles", "rolebindings")
            lists = [api.json("GET", f"/apis/rbac.authorization.k8s.io/v1/{kind}") for kind in kinds]
        items = [item for found in lists for item in found["items"]]
        return [item | {"metadata": name_of(item)} for item in items], set(map(uid_of, items))

    made, uids = roles_and_uids()
    assert len(made) > 100
    assert roles_and_uids() == (made, uids)
    (file,) = tmp_path.glob("default-roles-*")
    file.write_text(file.read_text()[:1000])
    again, other_uids = roles_and_uids()
    assert (again, uids & other_uids) == (made, set())


ETCD = Mock(read=lambda prefix: {prefix: "a role"})


def test_the_default_roles_serve_only_the_same_binary_with_the_same_features(tmp_path):
    (binary := tmp_path / API_SERVER).write_text("a")
    DefaultRoles(tmp_path, binary, {}).take_from(ETCD)
    assert DefaultRoles(tmp_path, binary, {}).put_into(ETCD)
    assert not DefaultRoles(tmp_path, binary, {"feature-gates": "A=true"}).put_into(ETCD)
    os.utime(binary, (1, 1))
    assert not DefaultRoles(tmp_path, binary, {}).put_into(ETCD)


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (binary := tmp_path / API_SERVER).write_text("a")
    roles = DefaultRoles(binary / "not-a-folder", binary, {})
    roles.take_from(ETCD)
    assert not roles.put_into(ETCD)
