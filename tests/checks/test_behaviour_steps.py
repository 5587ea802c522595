"""`pods` of a custom resource, `object` by labels, `unchanged` and `interrupt`, on a real control plane."""

import pytest
from audits import queue, queue_images, queue_manifests
from builders import SCRIPTED, cron_job, deployment, failure, job, scripted, thing, widget, widget_crd
from project import api_of

from pytest_opregress import HarnessError
from pytest_opregress.kube.resources import CONFIG_MAPS, DEPLOYMENTS, VALIDATING_WEBHOOKS, Resource

WIDGETS = Resource("example.test/v1", "Widget", "widgets")


def owned(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {k: owner["metadata"][k] for k in ("name", "uid")}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


@pytest.fixture
def family(operator_cluster):
    """The widget `top` owns the widget `part`, which owns a Deployment, a ConfigMap and a Secret."""
    api = api_of(operator_cluster)
    operator_cluster.apply([widget_crd(), widget("top"), widget("other"), deployment("stranger")])
    operator_cluster.apply(owned(widget("part"), api.get(WIDGETS, "default", "top")))
    part = api.get(WIDGETS, "default", "part")
    objects = [deployment("web", 2), thing("ConfigMap", "a", data={"k": "1"}), thing("Secret", "a")]
    operator_cluster.apply([owned(obj, part) for obj in objects])
    operator_cluster.expect_pods("all")
    return part


def test_the_pods_of_a_custom_resource_are_all_that_it_owns_at_any_depth(operator_cluster, family):
    operator_cluster.expect_pods("widget/top", count=2)
    operator_cluster.expect_pods("widgets.example.test/part", count=2)
    assert "it owns no pod" in str(failure(operator_cluster.expect_pods, "widget/other"))
    assert "near: widget/top" in str(failure(operator_cluster.expect_pods, "widget/tpo"))
    assert failure(operator_cluster.expect_pods, "wodget/top", count=0).cause == "ApiNotServed"
    for make in (job, cron_job):
        operator_cluster.apply(stray := owned(make("stray", nodeSelector={"a": "b"}), family))
        (finding,) = failure(operator_cluster.expect_pods, "widget/top").findings
        assert (finding.cause, finding.workload) == ("Unschedulable", f"{stray['kind'].lower()}/stray")
        operator_cluster.delete(finding.workload)
    operator_cluster.delete("widget/top")
    operator_cluster.expect_pods("widget/top", count=0)


def test_every_object_with_the_labels_must_comply(operator_cluster):
    def settings(part, region):
        metadata = {"generateName": "s-", "labels": {"part": part}}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"region": region}}

    operator_cluster.apply([settings("a", "north"), settings("b", "north"), settings("b", "south")])
    north = {"data": {"region": "north"}}
    operator_cluster.expect_object("configmap", north, labels="part=a", count=1)
    operator_cluster.expect_object("configmap", labels={"part": "c"}, absent=True)
    assert 'actual "south"' in str(failure(operator_cluster.expect_object, "cm", north, labels="part=b"))
    assert "expected 1, actual 2: s-" in str(failure(operator_cluster.expect_object, "cm", labels="part=b", count=1))
    assert failure(operator_cluster.expect_object, "cm", north, labels="part=c").cause == "Missing"
    assert failure(operator_cluster.expect_object, "cm", labels="part", count=0).cause == "Mismatch"
    assert failure(operator_cluster.expect_object, "configmop", labels="part", absent=True).cause == "ApiNotServed"


def test_unchanged_sees_each_way_in_which_what_is_owned_can_change(operator_cluster, family):
    def changes(since):
        return [
            f.message + "".join(f.details)
            for f in failure(operator_cluster.expect_unchanged, "widget/top", since=since).findings
        ]

    operator_cluster.restart("deployment/stranger", name="elsewhere")
    operator_cluster.expect_unchanged("widget/top", since="elsewhere")

    operator_cluster.patch("deployment/web", {"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}, name="roll")
    (said,) = changes("roll")
    assert "changed since the step 'roll'" in said
    assert 'spec.template.metadata.labels.a  - before: absent  + now:    "b"' in said
    operator_cluster.expect_pods("deployment/web")

    operator_cluster.patch("configmap/a", {"data": {"k": "2"}}, name="flip")
    operator_cluster.patch("configmap/a", {"data": {"k": "1"}})
    assert "changed, and changed back" in changes("flip")[0]

    operator_cluster.patch("secret/a", {"stringData": {"k": "abc"}}, name="rotate")
    assert "YWJj" not in changes("rotate")[0]

    operator_cluster.delete("configmap/a", name="replace")
    assert "deleted" in changes("replace")[0]
    operator_cluster.apply(owned(thing("ConfigMap", "a", data={"k": "1"}), family))
    assert "replaced" in changes("replace")[0]

    operator_cluster.drain("worker", name="evict")
    assert len(changes("evict")) == 2
    assert failure(operator_cluster.expect_unchanged, "widget/tpo", since="evict").cause == "Missing"


# It makes b only in the run that made a. Before that it tries a create that fails, and one that is only a dry run.
FORGETFUL = """
wait_for("go")
make("go")
call("POST", CONFIG_MAPS + "?dryRun=All", {"metadata": {"name": "dry"}})
if make("a"):
    make("b")
    make("c")
"""


@pytest.mark.operator_cluster(images=SCRIPTED)
@pytest.mark.parametrize(("writes", "made"), [(1, "a"), (2, "ab"), (3, "abc")])
def test_an_operator_is_killed_after_exactly_so_many_writes_and_is_not_blamed(operator_cluster, writes, made):
    operator_cluster.apply(scripted(f"print('started', flush=True)\n{FORGETFUL}"))
    operator_cluster.interrupt("deployment/op", after_writes=writes)
    operator_cluster.apply(thing("ConfigMap", "go"), name="go")
    operator_cluster.expect_log("started", of="deployment/op", since="go")
    operator_cluster.expect_pods("deployment/op")
    present = [item["metadata"]["name"] for item in api_of(operator_cluster).items(CONFIG_MAPS, "default")]
    assert "".join(name for name in present if len(name) == 1) == made


@pytest.mark.slow
def test_an_interruption_that_never_came_is_an_error(project):
    steps = [{"apply": {"objects": scripted("pass")}}, {"interrupt": {"pods": "deployment/op", "afterWrites": 2}}]
    project.scenario("early", *steps, {"expect": {"pods": "all"}}, images=SCRIPTED)
    outcome = project.run("--scenario=early")
    assert (outcome.verdicts["early", "default"], "only 0 of 2 writes" in outcome.text) == ("error", True)


def test_a_workload_with_no_program_cannot_be_interrupted(operator_cluster):
    operator_cluster.apply(deployment("idle"))
    with pytest.raises(HarnessError, match="has no program to interrupt"):
        operator_cluster.interrupt("deployment/idle", after_writes=1)


@pytest.mark.operator_cluster(addons=["network-storage"], images=queue_images(), nodes=[{"name": "a"}, {"name": "b"}])
def test_network_storage_serves_any_class_and_lets_the_pod_move(operator_cluster):
    operator_cluster.apply(queue_manifests())
    operator_cluster.apply(queue(nodeSelector={"kubernetes.io/hostname": "a-0"}))
    operator_cluster.expect_pods("queue/mail", nodes="a")
    operator_cluster.patch("queue/mail", {"spec": {"nodeSelector": {"kubernetes.io/hostname": "b-0"}}})
    operator_cluster.expect_pods("queue/mail", nodes="b")
    operator_cluster.expect_object("pvc", {"spec": {"storageClassName": "fast"}}, count=1)


@pytest.mark.operator_cluster(addons=["mutating-policy"])
def test_the_mutating_policy_fills_in_resources_and_adds_to_webhooks_selectors(operator_cluster):
    hook = {"name": "a.example.test", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook |= {"clientConfig": {"url": "https://127.0.0.1:1/"}}
    configuration = thing(VALIDATING_WEBHOOKS.kind, "mine", VALIDATING_WEBHOOKS.api_version, webhooks=[hook])
    operator_cluster.apply([deployment("web", container={"resources": {"limits": {"cpu": "10m"}}}), configuration])
    (container,) = api_of(operator_cluster).get(DEPLOYMENTS, "default", "web")["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"] == {"cpu": "10m", "memory": "52Mi", "ephemeral-storage": "100Mi"}
    exempting = {"namespaceSelector": {"matchExpressions": [{"key": "kubernetes.azure.com/managedby"}]}}
    operator_cluster.expect_object("validatingwebhookconfiguration/mine", {"webhooks": [exempting]})
    operator_cluster.expect_pods("deployment/web")
