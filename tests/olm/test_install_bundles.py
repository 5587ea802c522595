"""`install` and `uninstall` of OLM bundles."""

import base64
import json
from dataclasses import replace

import pytest
from builders import failure, thing, widget, widget_crd
from bundles import OWNS_WIDGETS, conversion, csv, may, operator, webhook, widgets_with, write_bundle
from charts import write_objects
from project import FIXTURES, api_of, notes_of

from pytest_opregress import HarnessError
from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of
from pytest_opregress.kube.resources import SERVICE_VERSIONS

IMAGE = "example.test/python"
RBAC = "rbac.authorization.k8s.io/v1"


def can(cluster, verb, resource, namespace="", home="default"):
    attributes = {"verb": verb, "resource": resource, "namespace": namespace}
    spec = {"user": f"system:serviceaccount:{home}:op", "resourceAttributes": attributes}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return api_of(cluster).json("POST", path, {"spec": spec})["status"]["allowed"]


def names(cluster, kinds):
    return set(cluster.kubectl("get", kinds, "-o=name").split()) - {"configmap/kube-root-ca.crt"}


def test_an_upgrade_and_an_uninstall_take_away_what_the_csv_owned(operator_cluster, tmp_path):
    cluster, owns = operator_cluster, {"customresourcedefinitions": OWNS_WIDGETS}
    first = csv(install={"deployments": [operator(), operator("extra")]}, **owns)
    shipped = [widget_crd(), thing("ConfigMap", "old"), thing("Role", "shipped", RBAC)]
    cluster.install(write_bundle(tmp_path, first, *shipped), install_mode="SingleNamespace")
    assert [can(cluster, "get", "configmaps", place) for place in ("default", "watched", "")] == [True, True, False]
    cluster.apply(widget("w"))
    uid = cluster.kubectl("get", "deploy/op", "-o=jsonpath={.metadata.uid}")
    second = csv("2.0.0", install={"permissions": may("get", "secrets")}, **owns)
    second = write_bundle(tmp_path, second, widget_crd(), thing("ConfigMap", "new"))

    hold = {"type": "Upgradeable", "status": "False", "message": "migrating"}
    patch = f"--patch={json.dumps({'spec': {'conditions': [hold]}})}"
    cluster.kubectl(
        "patch", "operatorcondition/op.v1.0.0", "--type=merge", patch, "--as=system:serviceaccount:default:op"
    )
    cluster.install(second, refused="not upgradeable: migrating")
    cluster.patch("operatorcondition/op.v1.0.0", {"spec": {"overrides": [hold | {"status": "True"}]}})
    cluster.install(second)

    assert cluster.kubectl("get", "deploy/op", "-o=jsonpath={.metadata.uid}") == uid
    assert [can(cluster, "get", resource, "watched") for resource in ("configmaps", "secrets")] == [False, True]
    assert names(cluster, "deploy,cm,operatorcondition") == {
        "deployment.apps/op",
        "configmap/new",
        "operatorcondition.operators.coreos.com/op.v2.0.0",
    }
    cluster.uninstall("op")
    assert names(cluster, "deploy,pods,cm,sa,roles,operatorcondition,widgets") == {
        "serviceaccount/default",
        "role.rbac.authorization.k8s.io/shipped",
        "widget.example.test/w",
    }
    assert [text[:4] for text in cluster._execution.draft.stand_ins] == ["OLM:"]


def test_a_refused_upgrade_leaves_the_old_release_its_rights(operator_cluster, tmp_path):
    def release(version, crd, **install):
        return write_bundle(tmp_path, csv(version, install=install, customresourcedefinitions=OWNS_WIDGETS), crd)

    cluster, sized = operator_cluster, {"type": "object", "properties": {"size": {"type": "integer"}}}
    cluster.install(release("1.0.0", widgets_with(sized)))
    cluster.apply(widget("w", spec={"size": 9}))
    stricter = widgets_with({"type": "object", "properties": {"size": {"type": "integer", "maximum": 5}}})
    cluster.install(release("2.0.0", stricter), refused='"default/w": updated validation is too restrictive: spec.size')
    renamed = widgets_with(sized)
    renamed["spec"]["versions"][0]["name"] = "v2"
    cluster.install(release("2.0.0", renamed), refused="removes version v1")
    moved = release("2.0.0", widgets_with(sized), deployments=[operator("b") | {"name": "op"}], permissions=[])
    cluster.install(moved, refused="field is immutable")
    cluster.install(moved, release="rival", refused="OwnerConflict")
    assert can(cluster, "get", "configmaps")
    assert "trial" not in cluster.kubectl("get", "crds")


def test_requirements_and_accounts_are_not_made_up(operator_cluster, tmp_path):
    required = {"required": [{"name": "geese.example.test", "version": "v1", "kind": "Goose"}]}
    needy = csv(install={"permissions": []}, customresourcedefinitions=required)
    bundle = write_bundle(tmp_path, needy, thing("Pod", "p"))
    operator_cluster.install(bundle, refused="a bundle cannot hold a Pod")
    operator_cluster.install(bundle, skip=["Pod"], refused="geese.example.test v1: CRD is not present")
    operator_cluster.install(bundle, skip=["Pod"], missing_crds="stub")
    error = failure(operator_cluster.expect_pods, "deploy/op")
    assert (error.cause, 'serviceaccount "op" not found' in str(error)) == ("Rejected", True)


@pytest.mark.usefixtures("sandbox")
@pytest.mark.operator_cluster(images={IMAGE: {"files": {"/server.py": FIXTURES / "server.py"}}})
def test_webhooks_answer_with_olms_certificate(operator_cluster, tmp_path):
    cluster, folder = operator_cluster, "/tmp/k8s-webhook-server/serving-certs"
    container = {
        "command": ["python", "/server.py", "9443", folder],
        "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
        "volumeMounts": [{"name": "cert", "mountPath": folder}],
    }
    server = operator(image=IMAGE, container=container, volumes=[{"name": "cert", "secret": {"secretName": "absent"}}])
    crd = widget_crd()
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v1beta1", "storage": False})
    api = {"name": "extras", "group": "extra.test", "version": "v1", "kind": "Extra"}
    api |= {"deploymentName": "op", "containerPort": 9443}
    serving = csv(
        modes=["AllNamespaces"],
        install={"deployments": [server]},
        customresourcedefinitions=OWNS_WIDGETS,
        apiservicedefinitions={"owned": [api]},
        webhookdefinitions=[webhook(), conversion()],
    )
    cluster.install(write_bundle(tmp_path, serving, crd))
    cluster.expect_pods("deploy/op")
    cluster.apply(thing("ConfigMap", "bad"), refused="no bad names")
    cluster.apply(widget("w") | {"apiVersion": "example.test/v1beta1"})
    cluster.expect_object("widget/w", {"convertedTo": "example.test/v1"})
    available = {"status": {"conditions": [{"type": "Available", "status": "True"}]}}
    cluster.expect_object("apiservice/v1.extra.test", available)
    key = api_of(cluster).json("GET", "/api/v1/namespaces/default/secrets/op-service-cert")["data"]["tls.key"]
    assert cluster._execution.draft.clean(base64.b64decode(key).decode().splitlines()[1]) == "[hidden]"
    assert "sandbox" not in notes_of(cluster)

    cluster.uninstall("op")
    cluster.apply(thing("ConfigMap", "bad"))
    assert names(cluster, "widgets.v1beta1.example.test") == {"widget.example.test/w"}


def phase(name, reason=None):
    return {"status": {"phase": name} | ({"reason": reason} if reason else {})}


def test_the_phase_follows_the_operator_and_deleting_the_csv_uninstalls(operator_cluster, tmp_path):
    cluster, everywhere = operator_cluster, {"clusterPermissions": may("list", "nodes")}
    bundle = write_bundle(tmp_path, csv(install=everywhere | {"deployments": [operator(nodeSelector={"a": "b"})]}))
    cluster.install(bundle)
    cluster.expect_object("csv/op.v1.0.0", phase("Installing", "InstallWaiting"), holds="1s")
    cluster.nodes("kubernetes.io/hostname=worker-0", labels={"a": "b"})
    cluster.expect_object("csv/op.v1.0.0", phase("Succeeded", "InstallSucceeded"))
    assert cluster.kubectl("get", "csv").split()[5:] == ["op.v1.0.0", "Op", "1.0.0", "Succeeded"]
    cluster.delete("csv/op.v1.0.0")
    cluster.expect_object("deploy/op", absent=True)
    assert not can(cluster, "list", "nodes")
    cluster.install(bundle)
    cluster.expect_object("csv/op.v1.0.0", {"spec": {"replaces": None}, **phase("Succeeded")})


def test_a_namespace_has_one_operator_group(operator_cluster, tmp_path):
    cluster, other = operator_cluster, csv(install={"deployments": [operator("other")]})
    other["metadata"]["name"] = "other.v1.0.0"
    cluster.install(write_bundle(tmp_path, csv()), install_mode="OwnNamespace")
    with pytest.raises(HarnessError, match="the OperatorGroup of namespace default is that of op"):
        cluster.install(write_bundle(tmp_path, other), install_mode="AllNamespaces")
    cluster.install(write_bundle(tmp_path, other))
    cluster.expect_object("csv/other.v1.0.0", {"metadata": {"annotations": {"olm.targetNamespaces": "default"}}})
    cluster.apply(thing("OperatorGroup", "second", "operators.coreos.com/v1"))
    cluster.install(write_bundle(tmp_path, csv("2.0.0")), refused="TooManyOperatorGroups")


@pytest.mark.parametrize(
    ("objects", "text"),
    [
        ([csv(displayName=None)], "spec.displayName: Required value"),
        ([csv(webhookdefinitions=[webhook("Validating")])], 'Unsupported value: "Validating"'),
        ([csv(), thing("PodMonitor", "a", "monitoring.coreos.com/v1")], "a bundle cannot hold a PodMonitor"),
    ],
)
def test_what_no_install_plan_gets_through(operator_cluster, tmp_path, objects, text):
    operator_cluster.apply(write_bundle(tmp_path, *objects), refused=text)
    operator_cluster.expect_object("deploy/op", absent=True)


def test_a_file_with_a_csv_is_a_bundle_unless_the_cluster_knows_the_kind(operator_cluster, tmp_path):
    for version in ("1.0.0", "2.0.0"):
        operator_cluster.install(write_objects(tmp_path / f"{version}.yaml", csv(version)))
    operator_cluster.expect_object("csv/op.v2.0.0", {"spec": {"replaces": "op.v1.0.0"}, **phase("Succeeded")})


def test_where_the_cluster_knows_the_kind_only_a_bundles_folder_is_a_bundle(operator_cluster, tmp_path):
    cluster, file = operator_cluster, write_objects(tmp_path / "csv.yaml", csv("0.1.0"))
    cluster.apply(crd_of(replace(SERVICE_VERSIONS, has_status=False), OPEN_SCHEMA))
    cluster.apply(file)
    cluster.install(file)
    cluster.expect_object("csv/op.v0.1.0", {"status": None})
    cluster.expect_object("deploy/op", absent=True)
    with pytest.raises(HarnessError, match="counts as manifests"):
        cluster.install(file, install_mode="OwnNamespace")
    cluster.install(write_bundle(tmp_path, csv()), release="op")
    cluster.expect_object("csv/op.v1.0.0", phase("Succeeded"))


@pytest.mark.operator_cluster(profile="openshift-4")
def test_an_operator_follows_the_clusters_proxy(operator_cluster, tmp_path):
    def variables(*names):
        return f"self.spec.containers[0].env.map(e, e.name) == {['OPERATOR_CONDITION_NAME', *names]}"

    operator_cluster.install(write_bundle(tmp_path, csv()))
    operator_cluster.patch("proxy/cluster", {"spec": {"httpProxy": "http://proxy.example.test"}})
    operator_cluster.expect_pods("deploy/op", cel=variables("HTTP_PROXY", "NO_PROXY"))
    operator_cluster.patch("proxy/cluster", {"spec": {"httpProxy": None}})
    operator_cluster.expect_pods("deploy/op", cel=variables())


def test_a_patch_of_the_csv_reaches_its_deployment_until_an_upgrade_replaces_it(operator_cluster, tmp_path):
    def patch(**strategy):
        operator_cluster.patch("csv/op.v1.0.0", {"spec": {"install": {"spec": strategy}}})

    cluster = operator_cluster
    cluster.install(write_bundle(tmp_path, csv()))
    patch(deployments=[operator("b") | {"name": "op"}])
    cluster.expect_object("csv/op.v1.0.0", phase("Failed", "InstallComponentFailed"))
    patch(deployments=[operator(nodeSelector={"zone": "nowhere"})])
    assert failure(cluster.expect_pods, "deploy/op").cause == "Unschedulable"
    cluster.install(write_bundle(tmp_path, csv("2.0.0")))
    cluster.expect_pods("deploy/op", cel="!has(self.spec.nodeSelector)")
    cluster.patch("csv/op.v2.0.0", {"metadata": {"annotations": {"added": "1"}}})
    cluster.expect_pods("deploy/op", cel="has(self.metadata.annotations.added)")
    cluster.install(write_bundle(tmp_path, csv("2.0.0", install={"permissions": may("get", "secrets")})))
    assert can(cluster, "get", "secrets")


def test_a_patch_of_the_csv_that_the_imitation_cannot_follow_is_an_error(project):
    patch = {"object": "csv/op.v1.0.0", "merge": {"spec": {"install": {"spec": {"permissions": []}}}}}
    project.scenario("a", {"install": str(write_bundle(project.path, csv()))}, {"patch": patch})
    (result,) = project.run().results.values()
    assert (result["verdict"], "follows a change to" in result["explanation"]) == ("error", True)


def test_deleting_a_refused_csv_takes_away_only_its_own_rights(operator_cluster, tmp_path):
    def release(version, resource, deployment):
        return write_bundle(
            tmp_path, csv(version, install={"clusterPermissions": may("list", resource), "deployments": [deployment]})
        )

    cluster = operator_cluster
    cluster.install(release("1.0.0", "nodes", operator()))
    cluster.install(release("2.0.0", "pods", operator("b") | {"name": "op"}), refused="field is immutable")
    for version, left in (("2.0.0", [True, False]), ("1.0.0", [False, False])):
        cluster.expect_object("serviceaccount/op")
        cluster.delete(f"csv/op.v{version}")
        assert [can(cluster, "list", resource) for resource in ("nodes", "pods")] == left


def test_a_group_that_the_plugin_made_binds_no_later_release_and_the_tests_own_does(operator_cluster, tmp_path):
    def expect_targets(targets):
        cluster.expect_object("csv/op.v1.0.0", {"metadata": {"annotations": {"olm.targetNamespaces": targets}}})
        cluster.uninstall("op")

    cluster, own_only = operator_cluster, write_bundle(tmp_path, csv(modes=["OwnNamespace"]))
    with pytest.raises(HarnessError, match="a bundle needs an OperatorGroup"):
        cluster.install(own_only, skip=["OperatorGroup"])
    cluster.install(own_only, install_mode="AllNamespaces", refused="UnsupportedOperatorGroup")
    cluster.install(own_only)
    expect_targets("default")
    cluster.install(any_mode := write_bundle(tmp_path, csv()))
    expect_targets("")
    cluster.patch("operatorgroup/default", {"spec": {"targetNamespaces": ["default"]}})
    cluster.install(any_mode)
    expect_targets("default")
    cluster.patch(
        "operatorgroup/default", {"spec": {"targetNamespaces": None, "selector": {"matchLabels": {"a": "b"}}}}
    )
    cluster.install(any_mode, refused="NoTargetNamespaces")


def test_a_partial_manifest_adds_to_what_a_bundle_made(operator_cluster, tmp_path):
    cluster = operator_cluster
    cluster.install(write_bundle(tmp_path, csv(), thing("ConfigMap", "shipped", data={"a": "1", "old": "1"})))
    for key in ("b", "c"):
        labelled = thing("Deployment", "op", "apps/v1", metadata={"labels": {key: "1"}})
        cluster.apply([labelled, thing("ConfigMap", "shipped", data={key: "1"})])
    cluster.expect_object("configmap/shipped", {"data": {"a": "1", "b": None, "c": "1"}})
    cluster.expect_pods("deploy/op")
    cluster.install(write_bundle(tmp_path, csv("2.0.0"), thing("ConfigMap", "shipped", data={"a": "2"})))
    cluster.expect_object("configmap/shipped", {"data": {"a": "2", "old": None}})


def test_a_bundle_as_catalogs_take_it(operator_cluster, tmp_path):
    owned = [OWNS_WIDGETS["owned"][0] | {"resources": [{"kind": "Pod"}]}]
    loose = csv(customresourcedefinitions={"owned": owned}, icon=[{"base64data": None, "mediatype": None}])
    loose["apiVersion"] = "binding.operators.coreos.com/v1alpha1"
    operator_cluster.install(write_bundle(tmp_path, loose, widget_crd()))
    operator_cluster.expect_object("csv/op.v1.0.0", phase("Succeeded"))
    odd = thing("Role", "odd", RBAC, metadata={"ownerReferences": [{"name": "a"}]})
    operator_cluster.install(write_bundle(tmp_path, csv("2.0.0"), odd), refused="ownerReferences")


def test_the_phase_still_follows_after_the_same_csv_was_refused(operator_cluster, tmp_path):
    operator_cluster.install(write_bundle(tmp_path, csv()))
    changed = csv(install={"permissions": may("get", "secrets")})
    operator_cluster.install(write_bundle(tmp_path, changed, thing("ConfigMap", "Bad")), refused="Invalid value")
    operator_cluster.delete("deploy/op")
    operator_cluster.expect_object("csv/op.v1.0.0", phase("Installing"))


def test_a_deleted_csv_owns_no_crd(operator_cluster, tmp_path):
    bundle = write_bundle(tmp_path, csv(customresourcedefinitions=OWNS_WIDGETS), widget_crd())
    operator_cluster.install(bundle, namespace="one")
    operator_cluster.delete("csv/op.v1.0.0", namespace="one")
    operator_cluster.install(bundle, namespace="two")
    operator_cluster.expect_pods("deploy/op", namespace="two")


@pytest.mark.usefixtures("sandbox")
@pytest.mark.operator_cluster(images={IMAGE: {"files": {"/server.py": FIXTURES / "server.py"}}})
def test_a_refused_bundle_leaves_no_conversion_webhook(operator_cluster, tmp_path):
    too_new = csv(
        modes=["AllNamespaces"],
        install={"deployments": [operator(image=IMAGE)]},
        customresourcedefinitions=OWNS_WIDGETS,
        webhookdefinitions=[conversion()],
        minKubeVersion="9.0.0",
    )
    operator_cluster.install(write_bundle(tmp_path, too_new, widget_crd()), refused="minKubeVersion")
    operator_cluster.expect_object("crd/widgets.example.test", {"spec": {"conversion": {"strategy": "None"}}})


@pytest.mark.operator_cluster(images={"ko://example.test/cmd/op": {}})
def test_a_ko_image_is_named_in_the_csv_too(operator_cluster, tmp_path):
    described = csv(install={"deployments": [operator(image="ko://example.test/cmd/op")]})
    operator_cluster.install(write_bundle(tmp_path, described))
    operator_cluster.patch("csv/op.v1.0.0", {"metadata": {"annotations": {"added": "1"}}})
    operator_cluster.expect_pods("deploy/op", cel="has(self.metadata.annotations.added)")
