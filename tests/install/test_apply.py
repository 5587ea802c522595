import json
import shutil

import pytest
from builders import deployment, failure, job, pod, thing, widget, widget_crd, workload
from charts import write_objects
from project import FIXTURES, notes_of

from pytest_opregress import HarnessError

SERVICE = {"name": "hook", "namespace": "default"}
OLD_BUDGET = thing("PodDisruptionBudget", "old", "policy/v1beta1", spec={})


def test_objects_are_sent_in_an_order_that_works(operator_cluster):
    operator_cluster.apply(
        [
            widget("w", namespace="late", spec={"mood": "😀"}),
            pod("a", namespace="late", serviceAccountName="robot"),
            thing("ServiceAccount", "robot", namespace="late"),
            widget_crd(),
            thing("Namespace", "late", namespace="ignored"),
        ]
    )
    operator_cluster.expect_pods("pod/a", namespace="late")
    operator_cluster.expect_object("wd/w", {"spec": {"mood": "😀"}}, namespace="late")


def test_a_quota_binds_the_very_next_pod(operator_cluster):
    for number in range(8):
        quota = thing("ResourceQuota", "q", spec={"hard": {"requests.cpu": "1"}})
        error = failure(operator_cluster.apply, [pod("a"), quota], namespace=f"n{number}")
        assert (error.cause, "must specify" in str(error)) == ("Rejected", True)


def test_applying_again_drops_what_the_manifest_dropped(operator_cluster):
    operator_cluster.apply(deployment("web", nodeSelector={"a": "b"}))
    operator_cluster.apply(workload("Deployment", "web", extra={"strategy": {"type": "Recreate"}}))
    operator_cluster.expect_pods("deploy/web")


def test_an_unknown_field_is_a_warning_and_an_invalid_one_a_refusal(operator_cluster):
    operator_cluster.apply(pod("a", colour="red"))
    assert 'warning: pod/a: unknown field "spec.colour"' in notes_of(operator_cluster)
    assert failure(operator_cluster.apply, pod("b", restartPolicy="Sometimes")).cause == "Rejected"


def test_unserved_kinds_fail_unless_skipped_or_stubbed(operator_cluster):
    error = failure(operator_cluster.apply, [OLD_BUDGET, widget("w"), thing("Service", "s", "other.test/v1")])
    assert [(f.cause, f.hint.split()[0]) for f in error.findings] == [
        ("ApiNotServed", "move"),
        ("ApiNotServed", "apply"),
        ("ApiNotServed", "apply"),
    ]
    assert "policy/v1beta1 PodDisruptionBudget" in str(error)
    operator_cluster.apply(
        [OLD_BUDGET, widget("w"), pod("a")], unserved_apis="skip", missing_crds="stub", skip=["pod/a"]
    )
    operator_cluster.expect_object("widget/w")
    operator_cluster.expect_object("pod/a", absent=True)
    for note in (
        "skipped poddisruptionbudget/old",
        "stubbed customresourcedefinition/widgets.example.test",
        "skipped pod/a",
    ):
        assert note in notes_of(operator_cluster)


def test_secrets_namespaces_and_volumes_can_be_stubbed(operator_cluster):
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    container = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]}
    database = workload("StatefulSet", "db", "absent", {"volumeClaimTemplates": [claim]}, container=container)
    assert failure(operator_cluster.apply, database).cause == "Rejected"
    operator_cluster.apply(database, missing_secrets="stub", missing_namespaces="stub", missing_volumes="stub")
    operator_cluster.expect_pods("sts/db", namespace="absent")
    for stub in ("namespace/absent", "secret/login", "persistentvolume/absent.data-db-0"):
        assert f"stubbed {stub}" in notes_of(operator_cluster)


def test_what_cannot_answer_is_left_out_and_listed(operator_cluster):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}
    hook = {"name": "a.example.test", "clientConfig": {"service": SERVICE}, "rules": [rule], "sideEffects": "None"}
    hooks = thing("ValidatingWebhookConfiguration", "all", "admissionregistration.k8s.io/v1", webhooks=[hook])
    crd = widget_crd()
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": {"clientConfig": {"service": SERVICE}}}
    api = thing("APIService", "v1.a.test", "apiregistration.k8s.io/v1", spec={"service": SERVICE})
    service = thing("Service", SERVICE["name"], spec={"selector": {"app": "op"}, "ports": [{"port": 443}]})
    operator_cluster.apply([hooks, crd, api, service, deployment("op")], namespace=SERVICE["namespace"])
    operator_cluster.apply([widget("w"), pod("a")])
    assert notes_of(operator_cluster).count("not exercised") == 3


def test_refused_passes_only_on_that_refusal(operator_cluster):
    operator_cluster.apply(thing("ResourceQuota", "q", spec={"hard": {"secrets": "3"}}))
    secret = thing("Secret", "s")
    assert failure(operator_cluster.apply, secret, repeat=2, refused="exceeded quota").cause == "Mismatch"
    assert failure(operator_cluster.apply, secret, repeat=5, refused="something else").cause == "Rejected"
    operator_cluster.apply(secret, repeat=5, refused="exceeded quota")


def test_objects_exported_by_kubectl(operator_cluster, tmp_path):
    service = thing("Service", "web", spec={"ports": [{"port": 80}]})
    operator_cluster.apply([deployment("web"), service, job("once"), pod("alone")])
    operator_cluster.expect_pods("all", state=["Running", "Succeeded"])
    names = ["deploy/web", "svc/web", "job/once", "pod/alone"]
    (tmp_path / "saved.yaml").write_text(operator_cluster.kubectl("get", *names, "-o=yaml"))
    for name in names:
        operator_cluster.delete(name)
    operator_cluster.apply(tmp_path / "saved.yaml")
    operator_cluster.expect_pods("all", state=["Running", "Succeeded"], count=3)
    assert (
        failure(operator_cluster.expect_pods, "pod/alone", nodes="kubernetes.io/hostname=worker-0").cause == "WrongNode"
    )


def test_a_kustomization(operator_cluster):
    operator_cluster.apply(FIXTURES / "kustomization" / "overlay")
    operator_cluster.expect_pods("deploy/demo-manager", state="Scheduled", count=2)
    assert "warning: deployment/demo-manager holds the unreplaced placeholder ${IMG}" in notes_of(operator_cluster)


def test_a_chart(operator_cluster, tmp_path):
    operator_cluster.apply(FIXTURES / "chart", values={"replicas": 2}, namespace="charts")
    operator_cluster.expect_pods("deploy/demo", count=2, namespace="charts")
    minor = json.loads(operator_cluster.kubectl("version", "-o=json"))["serverVersion"]["minor"]
    told = {"metadata": {"annotations": {"minor": minor, "budgets": "true"}}}
    operator_cluster.expect_object("deploy/demo", told, namespace="charts")
    operator_cluster.expect_object("crd/gadgets.example.test")
    assert operator_cluster.kubectl("get", "cm", "-n=charts", "-o=name").split() == [
        "configmap/kube-root-ca.crt",
        "configmap/post-install-hook",
    ]
    (tmp_path / "values.yaml").write_text("replicas: 3\n", encoding="utf-16")
    operator_cluster.apply(FIXTURES / "chart", values=tmp_path / "values.yaml", release="second")
    operator_cluster.expect_pods("deploy/second", count=3)


def test_a_renderers_failure_shows_its_own_message(operator_cluster, tmp_path):
    error = failure(operator_cluster.apply, FIXTURES / "chart", values={"replicas": None})
    assert (error.cause, "replicas is required" in str(error)) == ("Rejected", True)
    shutil.copytree(FIXTURES / "kustomization" / "overlay", tmp_path / "overlay")
    with pytest.raises(HarnessError, match=r"accumulating resources from '\.\./base'"):
        operator_cluster.apply(tmp_path / "overlay")


@pytest.mark.operator_cluster(profile="openshift", default_node_selector="region=nowhere")
def test_an_olm_bundle(operator_cluster):
    operator_cluster.apply(FIXTURES / "bundle")
    operator_cluster.expect_pods("deploy/demo", namespace="demo-system")
    operator_cluster.expect_object("cm/settings", namespace="demo-system")
    annotations = {"flavour": "plain", "olm.targetNamespaces": "demo-system", "olm.operatorNamespace": "demo-system"}
    template = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
    operator_cluster.expect_object("deploy/demo", template, namespace="demo-system")
    rights = operator_cluster.kubectl(
        "auth", "can-i", "--list", "-n=demo-system", "--as=system:serviceaccount:demo-system:demo"
    )
    assert {"configmaps", "nodes"} <= set(rights.split())
    assert "(vdemo.example.test)" in notes_of(operator_cluster)
    operator_cluster.expect_object("csv/demo.v1", {"status": {"phase": "Succeeded"}}, namespace="demo-system")
    operator_cluster.apply(FIXTURES / "bundle", namespace="elsewhere")
    assert failure(operator_cluster.expect_pods, "deploy/demo", namespace="elsewhere").cause == "Unschedulable"
    waiting = {"status": {"phase": "Installing", "reason": "InstallWaiting"}}
    operator_cluster.expect_object("csv/demo.v1", waiting, namespace="elsewhere")


def test_a_partial_manifest_adds_to_an_object_that_an_installer_made(operator_cluster, tmp_path):
    operator_cluster.install(write_objects(tmp_path / "web.yaml", deployment("web")))
    for labels in ({"a": "1", "b": "1"}, {"a": "2"}):
        operator_cluster.apply(thing("Deployment", "web", "apps/v1", metadata={"labels": labels}))
    operator_cluster.expect_object("deploy/web", {"metadata": {"labels": {"a": "2", "b": None}}})
    operator_cluster.expect_pods("deploy/web")
    assert failure(operator_cluster.apply, thing("Deployment", "absent", "apps/v1")).cause == "Rejected"


def with_env(*names, **spec):
    return deployment("web", container={"env": [{"name": name, "value": "1"} for name in names]}, **spec)


def test_applying_again_merges_a_selector_and_drops_what_was_patched_since(operator_cluster):
    operator_cluster.apply(deployment("web", nodeSelector={"kept": "1", "dropped": "1"}))
    operator_cluster.patch(
        "deploy/web", {"spec": {"template": {"spec": {"nodeSelector": {"dropped": "2", "added": "1"}}}}}
    )
    operator_cluster.apply(deployment("web", nodeSelector={"kept": "1"}))
    operator_cluster.expect_object(
        "deploy/web", cel="self.spec.template.spec.nodeSelector == {'kept': '1', 'added': '1'}"
    )


def test_a_manifest_with_an_unknown_field_can_be_applied_again(operator_cluster):
    operator_cluster.apply(deployment("web", colour="red", nodeSelector={"a": "b"}))
    operator_cluster.apply(deployment("web", colour="red"))
    operator_cluster.expect_pods("deploy/web")


def test_applying_again_keeps_what_others_added(operator_cluster):
    operator_cluster.apply(with_env("KEPT", "DROPPED"))
    operator_cluster.kubectl("set", "env", "deploy/web", "INJECTED=1")
    operator_cluster.patch("deploy/web", {"metadata": {"labels": {"patched": "yes"}}})
    operator_cluster.apply(with_env("KEPT", "NEW"))
    names = operator_cluster.kubectl("get", "deploy/web", "-o=jsonpath={.spec.template.spec.containers[0].env[*].name}")
    assert set(names.split()) == {"KEPT", "INJECTED", "NEW"}
    operator_cluster.expect_object("deploy/web", {"metadata": {"labels": {"patched": "yes"}}})
    assert failure(operator_cluster.apply, with_env(restartPolicy="Never")).cause == "Rejected"


def test_a_strategy_can_change_back_and_forth_and_nothing_else_minds_being_applied_again(operator_cluster):
    service = thing("Service", "web", spec={"type": "NodePort", "ports": [{"port": 80}]})
    for strategy in ("Recreate", "RollingUpdate", "Recreate"):
        web = workload("Deployment", "web", extra={"strategy": {"type": strategy}})
        alone = pod("alone", tolerations=[{"key": "a", "operator": "Exists"}])
        operator_cluster.apply([web, service, job("once"), alone, widget_crd(), widget("w", spec={strategy: 1})])
    operator_cluster.expect_object("deploy/web", {"spec": {"strategy": {"type": "Recreate"}}})
    operator_cluster.expect_object("widget/w", {"spec": {"Recreate": 1, "RollingUpdate": None}})


def test_a_stub_and_a_bundle_add_and_never_remove(operator_cluster):
    keys = [{"name": key, "valueFrom": {"secretKeyRef": {"name": "login", "key": key}}} for key in ("user", "password")]
    login = thing("Secret", "login", data={"user": "c29tZW9uZQ=="})
    operator_cluster.apply([login, deployment("web", container={"env": keys})], missing_secrets="stub")
    operator_cluster.expect_object("secret/login", {"data": login["data"]}, cel="has(self.data.password)")

    labelled = {"labels": {"ours": "yes"}}
    operator_cluster.apply(
        [thing("Namespace", "a", metadata=labelled), thing("ServiceAccount", "demo", metadata=labelled)], namespace="a"
    )
    operator_cluster.apply(FIXTURES / "bundle", namespace="a")
    for name in ("ns/a", "sa/demo"):
        operator_cluster.expect_object(name, {"metadata": labelled}, namespace="a")
