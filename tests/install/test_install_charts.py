"""Charts, installed by the real Helm."""

import pytest
from archives import member, symlink, tar
from builders import deployment, failure, python, thing, widget, widget_crd
from charts import as_hook, chart, hook_job, told, write_objects
from project import FIXTURES, notes_of
from served import served, webhook_on

from pytest_opregress import HarnessError
from pytest_opregress.install.post_renderer import _unpack

FAILING = {"example.test/failing": {"run": python("exit('cannot migrate')")}}


def test_helm_sees_the_cluster_its_revisions_and_each_values_file(operator_cluster, tmp_path):
    facts = told(
        found='(lookup "v1" "Namespace" "" "kube-system").metadata.name',
        removed='.Capabilities.APIVersions.Has "policy/v1beta1"',
        defined='.Capabilities.APIVersions.Has "example.test/v1"',
        revision=".Release.Revision",
        values='printf "%s %s %s" .Values.a .Values.b .Values.c',
    )
    folder = chart(tmp_path / "demo", facts, crds=[widget_crd()], values=dict.fromkeys("abc", "chart"))
    file = tmp_path / "with, a comma.yaml"
    file.write_text("b: file\r\nc: file\r\n", encoding="utf-16")
    operator_cluster.install(folder)
    operator_cluster.install(folder, values=[file, {"c": "map"}])
    data = {"found": "kube-system", "removed": "false", "defined": "true", "revision": "2", "values": "chart file map"}
    operator_cluster.expect_object("cm/told", {"data": data})


@pytest.mark.parametrize(
    ("hook", "cause", "words"),
    [
        (hook_job("h", "pre-install", nodeSelector={"a": "b"}), "Unschedulable", "lacks label a"),
        (hook_job("h", "post-install", serviceAccountName="absent"), "Rejected", 'serviceaccount "absent" not found'),
        (
            hook_job("h", "pre-install", container={"envFrom": [{"configMapRef": {"name": "later"}}]}),
            "CannotStart",
            "later",
        ),
    ],
    ids=["node", "account", "reference"],
)
def test_a_hook_that_cannot_run_fails_with_its_own_cause(operator_cluster, tmp_path, hook, cause, words):
    error = failure(operator_cluster.install, chart(tmp_path / "a", hook, thing("ConfigMap", "later")), timeout=600)
    assert (error.cause, words in str(error), "Helm waits for this" in str(error)) == (cause, True, True)
    operator_cluster.install(chart(tmp_path / "b", thing("ConfigMap", "mended")))
    operator_cluster.expect_object("cm/mended")


@pytest.mark.operator_cluster(images=FAILING)
@pytest.mark.parametrize("policy", ["before-hook-creation", "hook-failed"])
def test_a_hook_that_fails_has_crashed(operator_cluster, tmp_path, policy):
    hook = as_hook(hook_job("h", "", image="example.test/failing"), "pre-install", delete_policy=policy)
    hook["spec"]["backoffLimit"] = 0
    error = failure(operator_cluster.install, chart(tmp_path, hook))
    assert (error.cause, error.findings[0].workload) == ("Crashed", "job/h")
    assert "cannot migrate" in str(error) or policy == "hook-failed"


def test_a_hook_may_pass_on_its_second_try(project):
    code = "import pathlib; p = pathlib.Path('tried'); p.exists() or (p.touch(), exit(1))"
    hook = hook_job("h", "pre-install", image="example.test/flaky")
    hook["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    chart(project.path / "scenarios/a/chart", hook)
    project.scenario("a", {"install": "chart"}, images={"example.test/flaky": {"run": python(code)}})
    assert project.run().verdicts == {("a", "default"): "verified"}


def test_what_a_chart_refuses_is_rejected(operator_cluster, tmp_path):
    operator_cluster.install(FIXTURES / "chart", values={"replicas": None}, refused="replicas is required")
    operator_cluster.install(chart(tmp_path / "old", told(a=1), kubeVersion="<1.10"), refused="kubeVersion")
    error = failure(operator_cluster.install, chart(tmp_path / "custom", widget("a")))
    assert (error.cause, "missingCRDs" in error.findings[0].hint) == ("Rejected", True)
    assert failure(operator_cluster.install, FIXTURES / "chart", refused="anything").cause == "Mismatch"


@pytest.mark.operator_cluster(namespace="own", images={"example.test/app": {"use": "example.test/other:2"}})
def test_skip_the_stubs_and_images_apply_and_change_nothing_else(operator_cluster, tmp_path):
    needs = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]}
    odd = "{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {a: 'y', b: '1e3', c: '0o7', d: \"é\\n\"}}"
    common = [thing("Namespace", "own"), odd, deployment("web", container=needs)]
    others = [widget("a"), thing("ConfigMap", "far", namespace="far"), thing("ConfigMap", "unwanted")]
    stubs = dict.fromkeys(("missing_crds", "missing_secrets", "missing_namespaces"), "stub")
    operator_cluster.install(chart(tmp_path / "a", *common, *others), skip="ConfigMap/unwanted", **stubs)
    operator_cluster.expect_pods("deploy/web", cel="self.spec.containers[0].image == 'example.test/other:2'")
    operator_cluster.expect_object("cm/odd", {"data": {"a": "y", "b": "1e3", "c": "0o7", "d": "é\n"}})
    operator_cluster.expect_object("widget/a")
    assert "unwanted" not in operator_cluster.kubectl("get", "cm", "-A")
    assert "stubbed secret/login (password)" in notes_of(operator_cluster)

    operator_cluster.install(chart(tmp_path / "b", *common, thing("Secret", "login", data={"password": "b3du"})))
    operator_cluster.expect_object("secret/login", {"data": {"password": "b3du"}})


def test_the_crds_of_a_chart_and_its_subcharts_are_adapted_in_a_copy(operator_cluster, tmp_path):
    converted, skipped = widget_crd(), thing("CustomResourceDefinition", "old", "apiextensions.k8s.io/v1beta1")
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "a", "namespace": "default"}}}
    converted["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
    chart(tmp_path / "sub", crds=[converted], name="sub")
    needs = [{"name": "sub", "version": "1.0.0", "repository": "file://../sub"}]
    service = thing("Service", "a", spec={"selector": {"app": "a"}, "ports": [{"port": 443}]})
    folder = chart(tmp_path / "top", service, deployment("a"), crds=[skipped], dependencies=needs)
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}
    operator_cluster.install(folder, skip="CustomResourceDefinition/old")
    operator_cluster.expect_object("crd/widgets.example.test", {"spec": {"conversion": {"strategy": "None"}}})
    assert "not exercised: the conversion webhook of widgets" in notes_of(operator_cluster)
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")} == before


def test_a_packed_chart_writes_nothing_outside_its_copy(tmp_path):
    escapes = [member("../up"), member(f"{tmp_path}/absolute"), symlink("a/link", tmp_path), member("a/link/through")]
    (packed := tmp_path / "a.tgz").write_bytes(tar(member("a/Chart.yaml", b"name: a"), *escapes))
    assert (_unpack(packed, tmp_path / "copy") / "Chart.yaml").read_text() == "name: a"
    assert {path.name for path in tmp_path.iterdir()} == {"a.tgz", "copy"}


def test_a_release_must_be_named_exactly(operator_cluster, tmp_path):
    for namespace in ("a", "b"):
        operator_cluster.install(chart(tmp_path, told(a=1)), namespace=namespace)
    for name, words in {"dmeo": "did you mean 'demo'", "demo": "installed in a and b: add `namespace`"}.items():
        with pytest.raises(HarnessError, match=words):
            operator_cluster.uninstall(name)
    operator_cluster.uninstall("demo", namespace="b")
    assert (
        operator_cluster.kubectl("get", "cm", "-A", "--field-selector=metadata.name=told", "-o=name")
        == "configmap/told\n"
    )


def test_apply_installs_a_chart_as_install_does(operator_cluster, tmp_path):
    facts = told(revision=".Release.Revision", found='(lookup "v1" "Namespace" "" "default").kind')
    folder = chart(tmp_path / "chart", facts)
    operator_cluster.apply(folder)
    operator_cluster.apply(folder)
    operator_cluster.expect_object("cm/told", {"data": {"revision": "2", "found": "Namespace"}})
    operator_cluster.uninstall("demo")
    operator_cluster.expect_object("cm/told", absent=True)


def test_apply_says_only_where_kubectl_would_refuse_a_big_object(operator_cluster, tmp_path):
    big = thing("ConfigMap", "big", data={"a": "x" * 300_000})
    operator_cluster.apply(write_objects(tmp_path / "all.yaml", widget_crd(), widget("a"), big))
    (note,) = [line for line in notes_of(operator_cluster).splitlines() if "use `install`" in line]
    assert "configmap/big" in note


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("data:\n  a: >\n    run \\\n      --all\n", {"data": {"a": "run \\\n  --all\n"}}),
        ("  labels: &common {a: b}\n  annotations: *common\n", {"metadata": {"annotations": {"a": "b"}}}),
    ],
    ids=["folded", "alias"],
)
def test_yaml_that_a_post_renderer_would_alter_arrives_as_written(operator_cluster, tmp_path, text, expected):
    written = f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: written\n{text}"
    folder = chart(tmp_path, written, told(revision=".Release.Revision"), crds=[widget_crd()])
    for revision in "12":
        operator_cluster.install(folder)
        operator_cluster.expect_object("cm/written", expected)
        operator_cluster.expect_object("cm/told", {"data": {"revision": revision}})


def test_a_chart_that_no_cluster_could_take_is_an_error_and_not_a_refusal(operator_cluster, tmp_path):
    with pytest.raises(HarnessError, match="parse error"):
        operator_cluster.install(chart(tmp_path, "{{ if }}"))


def test_an_upgrade_that_forgot_its_namespace_is_pointed_out(operator_cluster, tmp_path):
    operator_cluster.install(chart(tmp_path, told(a=1)), namespace="own")
    operator_cluster.install(tmp_path)
    assert "to upgrade the first, add `namespace: own`" in notes_of(operator_cluster)


def test_a_webhook_that_an_uninstall_leaves_behind_refuses_as_on_a_cluster(operator_cluster, tmp_path):
    objects = [*served("example.test/no-program"), as_hook(webhook_on("serviceaccounts"), "post-install")]
    objects[0]["data"] = {"server.py": ""}
    operator_cluster.install(chart(tmp_path, *objects))
    operator_cluster.expect_pods("deploy/hook")
    operator_cluster.uninstall("demo")
    error = failure(operator_cluster.apply, thing("ServiceAccount", "a"), timeout=1)
    assert (error.cause, "failed calling webhook" in str(error)) == ("Rejected", True)
