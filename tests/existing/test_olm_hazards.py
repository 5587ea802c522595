"""OLM acts on a ClusterServiceVersion with its own rights, so the guard judges what it would do."""

import pytest
from builders import deployment, thing, widget, widget_crd
from bundles import OWNS_WIDGETS, csv, operator, webhook
from fake_api import FakeCluster, reference_to
from fake_runs import FakeRun, no_waiting  # noqa: F401

from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.resources import OPERATOR_GROUPS, SERVICE_VERSIONS

pytestmark = pytest.mark.usefixtures("no_waiting")
KINDS = [crd_of(resource, OPEN_SCHEMA) for resource in (SERVICE_VERSIONS, OPERATOR_GROUPS)]


def at_home(obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": "default"}}


def group(name):
    return at_home(thing("OperatorGroup", name, OPERATOR_GROUPS.api_version))


def run_beside(*theirs):
    cluster = FakeCluster()
    for obj in theirs:
        cluster.create(obj, "kubectl")
    return FakeRun(cluster, "default")


THEIR_CSV = at_home(csv("0.9.0", install={"deployments": [operator("theirs")]}))
SELECTS_OP = thing("Service", "theirs", spec={"selector": {"app": "op"}})


@pytest.mark.parametrize(
    ("theirs", "ours", "words"),
    [
        (THEIR_CSV, csv(replaces="op.v0.9.0"), "change or delete clusterserviceversion/op.v0.9.0"),
        (at_home(deployment("op")), csv(), "change or delete deployment/op"),
        (widget_crd(), csv(customresourcedefinitions=OWNS_WIDGETS), "change or delete customresourcedefinition/"),
        (at_home(thing("Service", "op-service")), csv(webhookdefinitions=[webhook()]), "delete service/op-service"),
        (at_home(thing("Secret", "op-service-cert")), csv(webhookdefinitions=[webhook()]), "secret/op-service-cert"),
        (at_home(SELECTS_OP), csv(), "would get the traffic of service/theirs"),
        (group("theirs"), group("ours"), "a second beside operatorgroup/theirs"),
        (THEIR_CSV, group("ours"), "would decide what clusterserviceversion/op.v0.9.0"),
    ],
)
def test_olm_is_not_set_on_what_is_the_owners(theirs, ours, words):
    assert run_beside(*KINDS).create(at_home(ours))
    with pytest.raises(NotAllowed, match=words):
        run_beside(*KINDS, theirs).create(at_home(ours))


def test_a_csv_is_harmless_where_the_test_brought_its_kind():
    run = run_beside(widget_crd())
    run.create(KINDS[0])
    assert run.create(at_home(csv(customresourcedefinitions=OWNS_WIDGETS)))


def test_the_operator_outlives_its_custom_objects_and_the_group_outlives_the_operator():
    run = run_beside(*KINDS)
    made = [run.create(obj) for obj in (group("ours"), at_home(csv()), widget_crd(), at_home(widget("w")))]
    run.cluster.create(
        at_home(deployment("op"))
        | {"metadata": {"name": "op", "namespace": "default", "ownerReferences": [reference_to(made[1])]}},
        "olm",
    )
    run.cleanup().perform()
    deleted = [path.split("/")[-2] for method, path in run.cluster.requests if method == "DELETE"]
    assert deleted[:4] == ["widgets", "clusterserviceversions", "deployments", "operatorgroups"]
