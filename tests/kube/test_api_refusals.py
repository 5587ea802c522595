"""The real server's answers with status 500 get the types that the unit tests give to their text."""

import pytest
from builders import deployment, pod
from project import cluster_of

from pytest_opregress.kube import errors
from pytest_opregress.kube.api import APPLY_PATCH
from pytest_opregress.kube.resources import PODS


@pytest.mark.parametrize(
    "container",
    [
        {"timeout": 1},
        {"env": [{"name": "A"}, {"name": "A"}]},
        {"env": [{"name": "A", "value": 1}]},
        {"resources": {"limits": {"cpu": "plenty"}}},
    ],
)
def test_server_side_apply_of_what_does_not_fit_the_schema(operator_cluster, container):
    api, path = cluster_of(operator_cluster).client.api, "/apis/apps/v1/namespaces/default/deployments/a"
    options = {"query": {"fieldManager": "test"}, "headers": {"Content-Type": APPLY_PATCH}}
    with pytest.raises(errors.UnfitForServerSideApply):
        api.send("PATCH", path, deployment("a", container=container), **options)


def test_a_refusal_that_comes_as_500(operator_cluster):
    obj = pod("a", namespace="default")
    obj["metadata"]["resourceVersion"] = "5"
    with pytest.raises(errors.Refused) as caught:
        cluster_of(operator_cluster).client.api.create(PODS, obj)
    assert caught.value.status == 500
