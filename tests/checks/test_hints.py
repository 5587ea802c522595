"""A hint is given only where the facts that it claims are so."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import CONTROL_PLANE, TOLERATE_ALL, apart_from_itself, cron_job, deployment, pod, thing, widget_crd
from bundles import csv
from fakes import FakeView, node, placed, rolled_out, stored, unschedulable

from pytest_opregress.audit.judging import _with_remedy
from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.unserved import move_hint, unserved_hint
from pytest_opregress.kube.resources import DEPLOYMENTS, SERVICES, Resource
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.refusals import of_requirements

ANNOTATE = 'annotate namespace default with scheduler.alpha.kubernetes.io/node-selector: ""'
WRONG_PLATFORM = "no match for platform in manifest"
ARM, AMD = {"kubernetes.io/arch": "arm64"}, {"kubernetes.io/arch": "amd64"}


def tainted(name, key, labels=None):
    return node(name, labels, [{"key": key, "effect": "NoSchedule"}])


def hint_of(view, **expect):
    (finding,) = view.check(**expect)
    return finding.hint


@pytest.mark.parametrize(
    ("api_version", "kind", "hint"),
    [
        ("extensions/v1beta1", "Deployment", "move it to apps/v1"),
        ("app/v1", "Deployment", "move it to apps/v1"),
        ("b.test/v1alpha1", "Cluster", "move it to b.test/v2"),
        ("c.test/v1", "Cluster", ""),
        ("serving.knative.dev/v1", "Service", ""),
        ("apps/v1", "Cluster", ""),
    ],
)
def test_an_object_is_not_sent_to_another_products_kind(api_version, kind, hint):
    custom = [Resource(version, "Cluster", "clusters") for version in ("a.test/v1", "b.test/v2")]
    assert move_hint([DEPLOYMENTS, SERVICES, *custom], api_version, kind) == hint


def test_a_kind_with_no_successor_is_not_sent_to_another_version():
    assert unserved_hint([DEPLOYMENTS], "policy/v1beta1", "PodSecurityPolicy").startswith("drop it")


@pytest.mark.parametrize(
    ("why", "others", "builds", "moves"),
    [
        (WRONG_PLATFORM, [node("other-0", AMD)], True, True),
        (WRONG_PLATFORM, [], True, False),
        (WRONG_PLATFORM, [node("other-0", ARM), tainted("other-1", CONTROL_PLANE, AMD)], True, False),
        ("not found", [node("other-0", AMD)], False, False),
    ],
)
def test_a_pod_is_kept_off_its_node_only_if_another_could_run_it(why, others, builds, moves):
    waiting = placed(pod("a"), phase="Pending", state={"waiting": {"reason": "ErrImagePull", "message": why}})
    hint = hint_of(FakeView(waiting, nodes=[node("worker-0", ARM), *others]), pods="pod/a")
    assert ("build the image" in hint, "keep the pod off this node" in hint) == (builds, moves)


@pytest.mark.parametrize(
    ("selector", "tolerations", "hint"),
    [
        ({CONTROL_PLANE: ""}, TOLERATE_ALL, ANNOTATE),
        ({CONTROL_PLANE: ""}, [], f"tolerate {CONTROL_PLANE}:NoSchedule, and {ANNOTATE}"),
        ({"zone": "none"}, [], "change the node selector or affinity to labels that these nodes have"),
    ],
)
def test_the_default_selector_is_blamed_only_for_its_share(selector, tolerations, hint):
    nodes = [tainted("control-plane-0", CONTROL_PLANE, {CONTROL_PLANE: ""}), node("worker-0", {"role": "worker"})]
    stuck = unschedulable(pod("a", nodeSelector=selector | {"role": "worker"}, tolerations=tolerations))
    assert hint_of(FakeView(stuck, nodes=nodes, injected={"role": "worker"}), pods="all") == hint


def test_one_taint_will_do_for_a_pod_and_all_are_needed_for_every_node():
    nodes = [tainted("pool-0", "a"), tainted("pool-1", "b")]
    assert hint_of(FakeView(unschedulable(pod("a")), nodes=nodes), pods="all").count(", or ") == 1
    view = FakeView(*rolled_out(deployment("web"), "worker-0"), nodes=[*nodes, node("worker-0")])
    assert hint_of(view, pods="deploy/web", everyNode="pool") == "tolerate a:NoSchedule and b:NoSchedule"


@pytest.mark.parametrize(
    ("spec", "words"),
    [({}, "add the node selector"), ({"nodeName": "b-0"}, "nodeName"), ({"nodeSelector": ARM}, "replace the pod")],
)
def test_a_selector_is_not_asked_of_a_pod_that_has_it_or_names_its_node(spec, words):
    view = FakeView(*rolled_out(deployment("web", **spec), "b-0"), nodes=[node("a-0", ARM), node("b-0")])
    assert words in hint_of(view, pods="deploy/web", nodes="a")


def crowded(is_rolling):
    def web(image):
        made = deployment("web", image=image, affinity=apart_from_itself("web"))
        made["spec"]["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}
        return made

    top, replica_set, new = rolled_out(web("new"), "")
    old = rolled_out(web("old"), "worker-0", revision="b")[1:] if is_rolling else []
    new = unschedulable(new, "0/3 nodes are available: 2 didn't match pod anti-affinity rules", replica_set)
    (finding,) = FakeView(top, replica_set, new, *old).check(pods="deploy/web")
    return finding


@pytest.mark.parametrize("is_rolling", [True, False])
def test_the_strategy_is_blamed_only_during_a_rollout(is_rolling):
    assert ("maxSurge" in crowded(is_rolling).hint) is is_rolling


def test_a_shapes_remedy_is_not_given_for_want_of_room():
    shape = SimpleNamespace(remedy="tolerate it", trial=None)
    (repelled,) = FakeView(unschedulable(pod("a")), nodes=[tainted("pool-0", "a")]).check(pods="all")
    assert [_with_remedy(shape, item).hint == shape.remedy for item in (repelled, crowded(False))] == [True, False]


@pytest.mark.parametrize(("resources", "is_raised"), [({"limits": {"memory": "1Mi"}}, True), ({}, False)])
def test_only_a_memory_limit_that_exists_can_be_raised(resources, is_raised):
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    view = FakeView(placed(pod("a", container={"resources": resources}), restartCount=1, lastState=killed))
    assert ("raise its memory limit" in hint_of(view, pods="pod/a")) is is_raised


def test_a_missing_reference_is_not_blamed_for_another_refusal():
    container = {"envFrom": [{"secretRef": {"name": "absent"}}]}
    waiting = {"waiting": {"reason": "CreateContainerError", "message": "no command specified"}}
    assert hint_of(FakeView(placed(pod("a", container=container), phase="Pending", state=waiting)), pods="pod/a") == ""


def test_a_run_is_started_in_the_cron_jobs_namespace():
    elsewhere = cron_job("backup") | {"metadata": {"name": "backup", "namespace": "other"}}
    assert "--namespace=other" in hint_of(
        FakeView(stored(elsewhere)), pods="cronjob/backup", namespace="other", count=1
    )


@pytest.mark.parametrize(
    ("port", "hint"), [(8443, "call one of its ports"), (443, "match the Service to its pods' labels")]
)
def test_a_webhooks_service_that_exists_is_not_called_misnamed(port, hint):
    hook = {"name": "a", "clientConfig": {"service": {"namespace": "default", "name": "s", "port": port}}}
    service = stored(thing("Service", "s", spec={"selector": {"app": "a"}, "ports": [{"port": 443}]}))
    view = FakeView(service, thing("ValidatingWebhookConfiguration", "w", webhooks=[hook]))
    assert hint_of(view, wiring="webhooks") == hint


def test_olm_offers_a_stub_only_for_a_crd_that_is_absent():
    required = [{"name": name, "version": "v2"} for name in ("absent.example.test", "widgets.example.test")]
    bundle = Bundle.of([csv(customresourcedefinitions={"required": required})], Path())
    client = SimpleNamespace(api=FakeView(widget_crd()))
    assert ["stub" in refusal.hint for refusal in of_requirements(client, bundle)] == [True, False]


def test_leaving_the_class_out_is_not_enough_with_no_default():
    claim = stored(thing("PersistentVolumeClaim", "c", spec={"storageClassName": "fast"}))
    stuck = unschedulable(pod("a", volumes=[{"name": "c", "persistentVolumeClaim": {"claimName": "c"}}]))
    view = FakeView(stuck, claim, thing("StorageClass", "slow"))
    assert hint_of(view, pods="all").startswith("leave storageClassName out and add `addons: [storage]`")


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("failed quota: q: must specify limits.memory for: main", "set requests and limits"),
        ("spec.volumes[0]: Required value: must specify a volume type", ""),
        ("exceeded quota: q, requested: pods=1,requests.cpu=2, used: pods=1", "ask for less"),
        ("exceeded quota: q, requested: count/secrets=1, used: count/secrets=1", "make fewer"),
        ("x509: certificate is valid for a, not op.default.svc", "Service's name"),
        ("x509: certificate is valid for a, not example.test", ""),
        ("x509: certificate signed by unknown authority", "if that was renewed, have the pod load the new one"),
        ('conversion webhook for a failed: Post "https://b": service "op" not found', "spec.conversion"),
        ("conversion webhook for a failed: cannot convert the size", ""),
        ("cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on", "let"),
        ("cannot set blockOwnerDeletion in this case because cannot find RESTMapping", ""),
        ('metadata.labels: Invalid value: "“”"', "curly"),
        ('admission webhook "a" denied the request: the size can’t shrink', ""),
    ],
)
def test_a_refusal_gets_only_the_remedy_that_fits_it(message, words):
    hint = rejected("a", "a", message, {}).hint
    assert words in hint if words else hint == ""
