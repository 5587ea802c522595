"""OLM acts on a ClusterServiceVersion with its own rights, so the guard judges what it would do."""

import pytest
from builders import deployment, thing, widget, widget_crd
from bundles import OWNS_WIDGETS, conversion, csv, operator, webhook
from fake_api import FakeCluster, reference_to
from fake_runs import FakeRun, no_waiting  # noqa: F401

from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import name_of
from pytest_opregress.kube.resources import DEPLOYMENTS, OPERATOR_GROUPS, ROLE_BINDINGS, SERVICE_VERSIONS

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
        (widget_crd(), csv(webhookdefinitions=[conversion()]), "change or delete customresourcedefinition/"),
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


def by_olm(run, obj, *owners, labels=()):
    metadata = {"ownerReferences": list(map(reference_to, owners)), "labels": {"olm.managed": "true", **dict(labels)}}
    return run.cluster.create(obj | {"metadata": obj["metadata"] | metadata}, "olm.install")


def reader(name="op", home="default"):
    subjects = [{"kind": "ServiceAccount", "name": "op", "namespace": home}]
    version = ROLE_BINDINGS.api_version
    return thing("RoleBinding", f"{name}-service-auth-reader", version, namespace="kube-system", subjects=subjects)


def test_what_olm_hands_to_the_next_csv_or_leaves_unowned_is_removed():
    run = run_beside(*KINDS, thing("Namespace", "kube-system"))
    first = run.create(at_home(csv(webhookdefinitions=[webhook()])))
    made = by_olm(run, at_home(deployment("op")), first)
    by_olm(run, reader())
    by_olm(run, reader("theirs"))
    run.cluster.tick(5)
    second = run.create(at_home(csv("2.0.0", webhookdefinitions=[webhook()], replaces="op.v1.0.0")))
    run.cluster.patch(made, {"metadata": {"ownerReferences": [reference_to(second)]}}, "olm.install")
    run.cleanup().perform()
    assert not run.cluster.find(DEPLOYMENTS, "default", "op")
    found = [run.cluster.find(ROLE_BINDINGS, "kube-system", name_of(obj)) for obj in (reader(), reader("theirs"))]
    assert list(map(bool, found)) == [False, True]


def test_a_binding_that_olm_rewrote_after_a_kill_stays():
    run = run_beside(*KINDS, thing("Namespace", "kube-system"))
    run.create(at_home(csv(webhookdefinitions=[webhook()])))
    binding = by_olm(run, reader())
    run.cluster.tick(60)
    run.cluster.patch(binding, {"subjects": [reader()["subjects"][0] | {"name": "new"}]}, "olm.install")
    run.cleanup_by_the_next_run().perform()
    assert run.cluster.find(ROLE_BINDINGS, "kube-system", name_of(binding))


@pytest.mark.parametrize(("home", "theirs"), [("elsewhere", []), ("default", [at_home(thing("ServiceAccount", "op"))])])
def test_a_binding_for_someone_elses_account_stays(home, theirs):
    run = run_beside(*KINDS, thing("Namespace", "kube-system"), *theirs)
    run.create(at_home(csv(webhookdefinitions=[webhook()])))
    binding = by_olm(run, reader(home=home))
    run.cleanup().perform()
    assert run.cluster.find(ROLE_BINDINGS, "kube-system", name_of(binding))


def test_a_name_that_olm_was_to_use_gives_no_right_to_what_the_owner_has_made_since():
    run = run_beside(*KINDS)
    run.delete(run.create(at_home(csv())))
    run.cluster.create(at_home(deployment("op")), "argocd-controller")
    with pytest.raises(NotAllowed, match="change or delete deployment/op"):
        run.create(at_home(csv("2.0.0")))
