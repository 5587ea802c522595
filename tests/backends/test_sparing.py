"""A reset spares the nodes and the namespace only for a test that asks for the same, and only if they are untouched."""

import json

import pytest
from builders import deployment, thing
from charts import chart
from project import api_of, cluster_of

from pytest_opregress.backends.embedded.inventory import Setup
from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.kube.resources import EVENTS, NAMESPACES, NODES
from pytest_opregress.scenario.cluster import ClusterSpec

GIVEN = {
    "/registry/minions/a": "1",
    "/registry/minions/b": "2",
    "/registry/namespaces/shop": "3",
    "/registry/serviceaccounts/shop/default": "4",
    "/registry/configmaps/shop/kube-root-ca.crt": "5",
    "/registry/namespaces/shop-2": "6",
    "/registry/configmaps/shop-2/kube-root-ca.crt": "7",
}
OF_NODES, OF_NAMESPACE = {"1", "2"}, {"3", "4", "5"}


def request(namespace="shop", **group):
    return ClusterRequest(ClusterSpec(nodes=[{"name": "a", **group}]), None, None, None, None, namespace)


@pytest.mark.parametrize(
    ("following", "changes", "spared"),
    [
        (request(), {}, OF_NODES | OF_NAMESPACE),
        (request(), {"/registry/configmaps/shop/new": "9", "/registry/minions/new": "8"}, OF_NODES | OF_NAMESPACE),
        (request(), {"/registry/minions/b": "9"}, OF_NAMESPACE),
        (request(), {"/registry/minions/b": None}, OF_NAMESPACE),
        (request(), {"/registry/serviceaccounts/shop/default": "9"}, OF_NODES),
        (request(taints=["a:NoSchedule"]), {}, OF_NAMESPACE),
        (request(capacity={"cpu": "1"}), {}, OF_NAMESPACE),
        (request("shop-2"), {}, OF_NODES),
        (None, {}, set()),
    ],
)
def test_what_is_spared(following, changes, spared):
    setup = Setup()
    setup.remember(request(), lambda: GIVEN)
    setup.keep_for(following)
    present = {key: revision for key, revision in (GIVEN | changes).items() if revision}
    assert set(setup.untouched(present).values()) == spared


def test_a_spared_part_is_not_read_again_and_one_that_was_made_anew_is():
    setup, later = Setup(), {key: f"1{revision}" for key, revision in GIVEN.items()}
    setup.remember(request(), lambda: GIVEN)
    setup.keep_for(request(count=2))
    setup.remember(request(count=2), lambda: later)
    assert set(setup.untouched(later).values()) == {"11", "12"}


def names_after_a_reset(operator_cluster):
    cluster, api = cluster_of(operator_cluster), api_of(operator_cluster)
    cluster.clean_up(cluster.request)
    return {obj["metadata"]["name"] for resource in (NODES, NAMESPACES) for obj in api.items(resource)}


@pytest.mark.operator_cluster(namespace="shop", nodes=[{"name": "a"}])
@pytest.mark.parametrize(
    ("words", "spared"),
    [
        (["label", "deployment/web", "a=b"], {"shop", "a-0"}),
        (["create", "--filename=-"], {"shop", "a-0"}),
        (["label", "node/a-0", "a=b"], {"shop"}),
        (["patch", "node/a-0", "--subresource=status", '--patch={"status":{"capacity":{"cpu":"1"}}}'], {"shop"}),
        (["label", "namespace/shop", "a=b"], {"a-0"}),
        (["delete", "serviceaccount/default"], {"a-0"}),
    ],
)
def test_a_write_by_anyone_ends_the_sparing(operator_cluster, words, spared):
    operator_cluster.apply(deployment("web"))
    operator_cluster.expect_pods("deployment/web")
    more = [thing(kind, name) for kind in ("ConfigMap", "Node") for name in ("x", "y")]
    operator_cluster.kubectl(*words, "--namespace=shop", input="\n".join(map(json.dumps, more)))
    assert names_after_a_reset(operator_cluster) & {"shop", "a-0"} == spared


@pytest.mark.operator_cluster(namespace="shop")
def test_events_go_even_if_nothing_else_was_written(operator_cluster):
    held = {"finalizers": ["example.test/hold"]}
    operator_cluster.apply(thing("Event", "held", metadata=held, involvedObject={"namespace": "shop"}))
    assert "shop" in names_after_a_reset(operator_cluster)
    assert api_of(operator_cluster).items(EVENTS, "shop") == []


@pytest.mark.slow
def test_a_chart_may_make_a_namespace_that_was_spared(project):
    chart(project.path / "chart", thing("Namespace", "shop"))
    project.scenario("a", {"expect": {"object": "namespace/shop"}}, namespace="shop")
    project.scenario("b", {"install": "../../chart"}, {"expect": {"object": "namespace/shop"}}, namespace="shop")
    outcome = project.run()
    assert set(outcome.verdicts.values()) == {"verified"}, outcome.text
