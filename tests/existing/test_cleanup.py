"""What the guard and the cleanup do on someone's cluster, one story at a time."""

import pytest
from builders import pod, thing
from fake_api import FakeCluster, Refusal, reference_to
from fake_runs import FakeRun, definition, no_waiting  # noqa: F401

from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import finalizers_of, labels_of, name_of, owners_of, title_of, uid_of

pytestmark = pytest.mark.usefixtures("no_waiting")

LABELLED = {"metadata": {"labels": {"tier": "a"}}}


@pytest.fixture
def cluster():
    made = FakeCluster()
    made.create(thing("Namespace", "shop"), "kubectl-create")
    made.create(definition("Thing", "theirs.test"), "helm")
    return made


@pytest.fixture
def run(cluster):
    return FakeRun(cluster, "shop")


def settings(name, namespace="shop", **metadata):
    return thing("ConfigMap", name, namespace=namespace, metadata=metadata, data={"a": "1"})


def widget(name, namespace="shop", **metadata):
    return thing("Widget", name, "ours.test/v1", namespace=namespace, metadata=metadata, spec={"a": 1})


def live(cluster, obj):
    return cluster.objects.get(uid_of(obj))


def performed(cleanup):
    cleanup.perform()
    return cleanup


@pytest.mark.parametrize(
    ("manager", "change", "is_killed", "stays"),
    [
        ("kubectl", {"data": {"a": "2"}}, True, True),
        ("kubectl-edit", {"data": {"a": "2"}}, False, True),
        ("kubectl-patch", {"metadata": {"finalizers": ["a.test/keep"]}}, True, True),
        ("gitops", LABELLED, True, True),
        ("some-controller", LABELLED, False, False),
        ("kube-controller-manager", LABELLED, True, False),
        ("some-controller", {"status": {"ready": True}}, True, False),
        ("injector", {"spec": {"caBundle": "a"}}, True, False),
    ],
)
def test_an_object_is_theirs_once_someone_else_has_written_to_it(cluster, run, manager, change, is_killed, stays):
    ours = run.create(settings("a"))
    run.patch(ours, {"data": {"b": "1"}})
    dependent = cluster.create(settings("b", ownerReferences=[reference_to(ours)]), "manager")
    cluster.tick()
    cluster.patch(ours, change, manager)
    cleanup = performed(run.cleanup_by_the_next_run() if is_killed else run.cleanup())
    assert [bool(live(cluster, obj)) for obj in (ours, dependent)] == [stays, stays]
    assert RUN_LABEL not in labels_of(live(cluster, ours) or {})
    assert [f"{manager} has written to it" in text for text in cleanup.warnings] == [True] * stays
    assert cleanup.removed == ([] if stays else [f"configmap/{name} in namespace shop" for name in "ab"])


def test_a_dependent_is_the_tests_only_if_it_is_younger_than_its_owner(cluster, run):
    older = cluster.create(settings("older"), "manager")
    cluster.tick()
    ours = run.create(settings("ours"))
    cluster.patch(older, {"metadata": {"ownerReferences": [reference_to(ours)]}}, "manager")
    younger = cluster.create(settings("younger", ownerReferences=[reference_to(ours)]), "manager")
    with pytest.raises(NotAllowed, match="configmap/older in namespace shop would go with it"):
        run.delete(ours)
    run.cleanup().perform()
    assert (live(cluster, ours), live(cluster, younger), owners_of(live(cluster, older))) == (None, None, [])


def test_a_deletion_looks_for_dependents_where_the_test_has_never_been(cluster, run):
    cluster.create(thing("Namespace", "far"), "oc")
    theirs = cluster.create(settings("theirs", "far"), "oc")
    cluster.tick()
    top = run.create(definition("Widget", "ours.test"))
    operand = cluster.create(settings("operand", "far", ownerReferences=[reference_to(top)]), "manager")
    cluster.patch(theirs, {"metadata": {"ownerReferences": [reference_to(operand)]}}, "manager")
    with pytest.raises(NotAllowed, match="configmap/theirs in namespace far would go with it"):
        run.delete(operand)


@pytest.mark.parametrize(
    ("inside", "manager", "stays"),
    [
        (settings("a", "fresh"), "gitops", True),
        (settings("everywhere", "fresh"), "kubectl-create", True),
        (thing("ServiceAccount", "empty", namespace="fresh"), "kubectl-create", True),
        (settings("everywhere", "fresh"), "mesh", False),
        (settings("a", "fresh"), "manager", False),
        (settings("a", "fresh"), "certgen", False),
        (thing("Lease", "a", "coordination.k8s.io/v1", namespace="fresh", spec={"holderIdentity": "a"}), "b", False),
    ],
)
def test_a_namespace_goes_only_with_what_controllers_put_there(cluster, run, inside, manager, stays):
    cluster.create(settings("everywhere", cluster.home), "mesh")
    namespace = run.create(thing("Namespace", "fresh"))
    ours = run.create(settings("ours", "fresh"))
    cluster.patch(ours, {"status": {"seen": True}}, "manager")
    run.create(pod("hook", None, "fresh", image="example.test:5000/tools/certgen:1"))
    inside = cluster.create(inside, manager)
    cleanup = performed(run.cleanup())
    assert [bool(live(cluster, obj)) for obj in (ours, namespace, inside)] == [False, stays, stays]
    assert any(f"namespace/fresh stays, since {title_of(inside)}" in text for text in cleanup.warnings) == stays


def test_what_the_pods_of_a_workload_that_was_taken_over_need_stays(cluster, run):
    account = run.create(thing("ServiceAccount", "op", namespace="shop"))
    needed, unused = run.create(settings("needed")), run.create(settings("unused"))
    reading = {"envFrom": [{"configMapRef": {"name": "needed"}}]}
    operator = run.create(pod("op", None, "shop", container=reading, serviceAccountName="op"))
    cluster.tick()
    cluster.patch(operator, LABELLED, "kubectl-label")
    run.cleanup_by_the_next_run().perform()
    assert [bool(live(cluster, obj)) for obj in (operator, account, needed, unused)] == [True, True, True, False]


def test_a_claim_stays_if_someone_elses_pod_or_volume_is_tied_to_it(cluster, run):
    used, bound, free = (
        run.create(thing("PersistentVolumeClaim", name, namespace="shop", spec={}))
        for name in ("used", "bound", "free")
    )
    cluster.create(pod("a", None, "shop", volumes=[{"persistentVolumeClaim": {"claimName": "used"}}]), "gitops")
    cluster.create(thing("PersistentVolume", "a", spec={"claimRef": {"uid": uid_of(bound)}}), "gitops")
    run.cleanup().perform()
    assert [bool(live(cluster, claim)) for claim in (used, bound, free)] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "finalizer", "writer", "is_stripped"),
    [
        (widget, "ours.test/cleanup", "manager", True),
        (widget, "finalizer.widgets.ours.test", "manager", True),
        (settings, "ours.test/cleanup", "manager", True),
        (widget, "framework.test/marker", "manager", True),
        (widget, "backup.test/keep", "backup", False),
        (widget, "theirs.test/keep", "manager", False),
        (widget, "notours.test/keep", "backup", False),
        (settings, "framework.test/marker", "manager", False),
        (settings, "theirs.test/cleanup", "manager", False),
        *[
            (settings, name, "controller", False)
            for name in (
                *("service.k8s.aws/resources", "ingress.k8s.aws/resources", "kubernetes.io/pvc-protection"),
                *("networking.gke.io/ingress-finalizer-V2", "operators.coreos.com/csv-cleanup"),
            )
        ],
    ],
)
def test_only_the_finalizers_of_the_tests_own_operator_are_taken_off(
    cluster, run, kind, finalizer, writer, is_stripped
):
    run.create(definition("Widget", "ours.test"))
    operator, other, held = run.create(pod("op", None, "shop")), run.create(settings("other")), run.create(kind("held"))
    cluster.patch(held, {"status": {"seen": True}}, "manager")
    cluster.patch(held, {"metadata": {"finalizers": [finalizer]}}, writer)

    def check(method, path):
        assert not (method == "PATCH" and path.endswith("/held") and live(cluster, operator))

    cluster.before, problems = check, ""
    try:
        run.cleanup().perform()
    except HarnessError as error:
        problems = str(error)
    assert live(cluster, other) is None
    assert finalizers_of(live(cluster, held) or {}) == ([] if is_stripped else [finalizer])
    named = f"{title_of(held)} in namespace shop is still being deleted, and waits for the controller of {finalizer}"
    assert (named in problems) != is_stripped


@pytest.mark.parametrize("why", ["taken over", "never had one", "shared group", "shared name"])
def test_a_finalizer_stays_while_an_operator_could_still_be_there(cluster, run, why):
    run.create(definition("Widget", "ours.test"))
    held = run.create(widget("held"))
    finalizer = "framework.test/marker" if why == "shared name" else "ours.test/cleanup"
    cluster.patch(held, {"metadata": {"finalizers": [finalizer]}, "status": {"seen": True}}, "manager")
    if why == "shared name":
        cluster.create(settings("of-their-operator"), "manager")
    operator = run.create(pod("op", None, "shop")) if why != "never had one" else None
    cluster.tick()
    if why == "taken over":
        cluster.patch(operator, {"metadata": {"labels": {RUN_LABEL: None}}}, "kubectl")
    if why == "shared group":
        cluster.create(definition("Gadget", "ours.test"), "helm")
    with pytest.raises(HarnessError, match=f"waits for the controller of {finalizer}"):
        run.cleanup().perform()
    assert finalizers_of(live(cluster, held)) == [finalizer]


@pytest.mark.parametrize(
    ("failing", "left"),
    [
        ("/apis/theirs.test/v1", ["fresh"]),
        ("/apis/theirs.test/v1/namespaces/shop/things", ["fresh"]),
        ("/apis", ["fresh"]),
        ("/api/v1/namespaces/shop/configmaps/a", ["a"]),
    ],
)
def test_a_request_that_keeps_failing_holds_back_only_what_hangs_on_it(cluster, run, failing, left):
    theirs = cluster.create(thing("Thing", "theirs", "theirs.test/v1", namespace="shop", spec={"a": 1}), "gitops")
    cluster.tick()
    ours = [
        run.create(obj) for obj in (settings("a"), settings("b"), pod("c", None, "shop"), thing("Namespace", "fresh"))
    ]
    cluster.patch(theirs, {"metadata": {"ownerReferences": [reference_to(ours[1])]}}, "manager")

    def refuse(method, path):
        if path == failing:
            raise Refusal(429, "TooManyRequests")

    cluster.before = refuse
    with pytest.raises(HarnessError, match="429"):
        run.cleanup().perform()
    assert [name_of(obj) for obj in ours if live(cluster, obj)] == left
    cluster.before = lambda *_: None
    run.cleanup_by_the_next_run().perform()
    assert [name_of(obj) for obj in (*ours, theirs) if live(cluster, obj)] == ["theirs"]


class WithImageStreams(FakeCluster):
    """Like OpenShift, it writes a tag or an import into the stream, and answers with the stream's metadata."""

    def __init__(self, verbs_of_tags):
        super().__init__()
        self._views = {"imagestreamtags": verbs_of_tags, "imagestreamimports": ["create"]}
        self.create(definition("ImageStream", "image.test"), "helm")

    def _discovery(self, path):
        found = super()._discovery(path)
        for name, verbs in self._views.items() if path == "/apis/image.test/v1" else ():
            found["resources"].append({"name": name, "kind": name[:-1], "namespaced": True, "verbs": verbs})
        return found

    def _answer(self, method, path, query, headers, body):
        if method != "POST" or not path.endswith(tuple(self._views)):
            return super()._answer(method, path, query, headers, body)
        name = name_of(body).partition(":")[0]
        stream = next(obj for obj in self.objects.values() if name_of(obj) == name)
        return 201, body | {"metadata": self.patch(stream, {"spec": {"tag": "new"}}, "kubectl")["metadata"]}


@pytest.mark.parametrize("verbs", [["create", "get", "list", "delete"], ["create", "get", "list", "delete", "watch"]])
@pytest.mark.parametrize(("plural", "suffix"), [("imagestreamtags", ":v2"), ("imagestreamimports", "")])
@pytest.mark.parametrize("query", ["", "?dryRun=All"])
def test_a_write_through_another_kind_reaches_only_the_tests_own(verbs, plural, suffix, query):
    cluster = WithImageStreams(verbs)
    theirs = cluster.create(thing("ImageStream", "theirs", "image.test/v1", namespace="default", spec={}), "oc")
    run = FakeRun(cluster, "default")
    ours = run.create(thing("ImageStream", "ours", "image.test/v1", namespace="default", spec={}))
    cluster.tick()

    def write(name):
        return run.send("POST", f"/apis/image.test/v1/namespaces/default/{plural}{query}", {"metadata": {"name": name}})

    with pytest.raises(NotAllowed, match="imagestream/theirs in namespace default was not created by this test"):
        write(f"theirs{suffix}")
    with pytest.raises(NotAllowed, match="could not be tracked"):
        write(f"absent{suffix}")
    assert write(f"ours{suffix}")
    run.cleanup().perform()
    assert (live(cluster, theirs), live(cluster, ours)) == (theirs, None)
