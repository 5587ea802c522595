"""What OLM makes of a bundle, and what it refuses."""

import base64
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from builders import thing, widget_crd
from bundles import OWNS_WIDGETS, conversion, csv, may, operator, webhook, widgets_with
from cryptography import x509

from pytest_opregress.kube.objects import name_of
from pytest_opregress.kube.pod_rules import required_references
from pytest_opregress.olm import refusals
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.certificates import secret_data
from pytest_opregress.olm.controller import status_of
from pytest_opregress.olm.crd_upgrades import changed_schemas
from pytest_opregress.olm.groups import Group, choose_group, contradiction
from pytest_opregress.olm.plan import csv_of, install_plan, with_olms_objects
from pytest_opregress.olm.real import findings_of
from pytest_opregress.results.findings import FindingState
from pytest_opregress.scenario.source_steps import Install

EVERYWHERE = Group("home")
CERTS = "/tmp/k8s-webhook-server/serving-certs"


def bundle(*shipped, **keys):
    return Bundle.of([csv(**keys), *shipped], Path("bundle"))


def planned(content, group=EVERYWHERE, secret=None):
    def certificate_of(deployment):
        return secret_data(f"{deployment}-service", group.namespace, secret, datetime.now(UTC))

    return with_olms_objects(install_plan(content, group.namespace), content, group, certificate_of)


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def step(mode=None, *targets):
    return Install.model_construct(install_mode=mode, target_namespaces=list(targets))


@pytest.mark.parametrize("name", ["k8s-op.v1.2.3", "k8s-op.1.2.3-rc.1", "k8s-op-v1.2.3", "k8s-op.v4", "k8s-op"])
def test_the_package_is_the_csvs_name_less_its_version(name):
    assert Bundle(Path("bundle"), thing("ClusterServiceVersion", name), []).package() == "k8s-op"


def test_the_metadata_names_the_package(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/annotations.yaml").write_text(
        "annotations: {operators.operatorframework.io.bundle.package.v1: stated}"
    )
    assert Bundle.of([csv()], tmp_path / "manifests").package() == "stated"


def test_the_namespace_template_counts_only_for_its_own_name():
    template = {"metadata": {"name": "own", "labels": {"a": "b"}}}
    content = bundle(annotations={"operatorframework.io/suggested-namespace-template": json.dumps(template)})
    assert content.namespace(None, "default")["metadata"] == template["metadata"]
    assert content.namespace("asked", "default")["metadata"] == {"name": "asked"}


@pytest.mark.parametrize(
    ("modes", "asked", "present", "targets"),
    [
        (["OwnNamespace", "AllNamespaces"], step(), None, ()),
        (["OwnNamespace", "SingleNamespace"], step(), None, ("home",)),
        (["SingleNamespace"], step(), None, ("default",)),
        ([], step("MultiNamespace"), None, ("default", "watched")),
        ([], step(None, "b", "a"), None, ("a", "b")),
        (["AllNamespaces"], step(), Group("home", ("a",)), ("a",)),
        ([], step("AllNamespaces"), Group("home", ("a",)), ()),
    ],
)
def test_the_targets(modes, asked, present, targets):
    assert choose_group(bundle(modes=modes), asked, "home", "default", present).targets == targets


def test_a_mode_must_fit_its_targets():
    wrong = [("AllNamespaces", "a"), ("OwnNamespace", "a"), ("SingleNamespace", "a", "b"), ("MultiNamespace", "a", "a")]
    assert all(contradiction(step(*asked)) for asked in wrong)
    assert not contradiction(step("SingleNamespace", "a"))


@pytest.mark.parametrize(
    ("modes", "targets", "text"),
    [
        (["OwnNamespace"], (), "AllNamespaces InstallModeType not supported, cannot configure to watch all namespaces"),
        (["SingleNamespace"], ("home",), "watch own namespace"),
        (["OwnNamespace"], ("a",), "watch one namespace"),
        (["OwnNamespace"], ("a", "b"), "watch 2 namespaces"),
        (["MultiNamespace"], ("a", "home"), "watch own namespace"),
    ],
)
def test_an_unsupported_mode(modes, targets, text):
    (refusal,) = refusals.of_modes(bundle(modes=modes), Group("home", targets))
    assert text in refusal.message


@pytest.mark.parametrize(
    ("everywhere", "is_promoted"),
    [([], True), (may("list", "configmaps"), True), (may("*", "*", "other"), True), (may("*", "configmaps"), False)],
)
def test_permissions_are_promoted_unless_they_are_held_everywhere(everywhere, is_promoted):
    roles = of_kind(planned(bundle(install={"clusterPermissions": everywhere})), "ClusterRole")
    resources = [[rule["resources"] for rule in role["rules"]] for role in roles]
    assert ([["configmaps"], ["namespaces"]] in resources) is is_promoted


def test_the_pods_learn_their_group_and_their_condition():
    content = bundle(annotations={"olm.targetNamespaces": "stale", "a": "b"})
    template = of_kind(planned(content, Group("home", ("a", "b"))), "Deployment")[0]["spec"]["template"]
    assert template["metadata"]["annotations"] == {
        "a": "b",
        "olm.targetNamespaces": "a,b",
        "olm.operatorNamespace": "home",
        "olm.operatorGroup": "home",
    }
    assert template["spec"]["containers"][0]["env"] == [{"name": "OPERATOR_CONDITION_NAME", "value": "op.v1.0.0"}]


def test_what_outlasts_the_csv():
    accounts = [thing("ServiceAccount", name, imagePullSecrets=[]) for name in ("op", "spare")]
    objects = planned(bundle(widget_crd(), thing("Secret", "s"), *accounts, customresourcedefinitions=OWNS_WIDGETS))
    roles = {f"widgets.example.test-v1-{name}" for name in ("admin", "edit", "view", "crdview")}
    assert {name_of(obj) for obj in objects if not csv_of(obj)} == {"widgets.example.test", "spare", *roles}
    assert ["imagePullSecrets" in obj for obj in of_kind(objects, "ServiceAccount")] == [True, True]


def mounting(name, path):
    volumes = [{"name": name, "secret": {"secretName": "absent"}}]
    pod = operator(container={"volumeMounts": [{"name": name, "mountPath": path}]}, volumes=volumes)
    return {"install": {"deployments": [pod]}, "webhookdefinitions": [webhook()]}


@pytest.mark.parametrize(("name", "path"), [("webhook-cert", "/certs"), ("cert", CERTS)])
def test_olms_certificate_takes_the_place_of_the_bundles(name, path):
    template = of_kind(planned(bundle(**mounting(name, path))), "Deployment")[0]["spec"]["template"]
    assert template["spec"]["containers"][0]["volumeMounts"] == [
        {"name": "webhook-cert", "mountPath": path},
        {"name": "apiservice-cert", "mountPath": "/apiserver.local.config/certificates"},
    ]
    assert {reference.name for reference in required_references(template)} == {"op-service-cert"}


def test_a_webhook_selects_the_targets_and_keeps_its_certificate():
    content, group = bundle(webhookdefinitions=[webhook()]), Group("home", ("a",))
    objects = planned(content, group)
    (hook,), (secret,) = of_kind(objects, "ValidatingWebhookConfiguration")[0]["webhooks"], of_kind(objects, "Secret")
    assert hook["namespaceSelector"] == {"matchLabels": group.target_labels}
    assert of_kind(objects, "Service")[0]["spec"]["ports"] == [{"name": "443", "port": 443, "targetPort": 9443}]
    certificate = x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"]))
    certificate.verify_directly_issued_by(
        x509.load_pem_x509_certificate(base64.b64decode(hook["clientConfig"]["caBundle"]))
    )
    assert planned(content, group, secret) == objects


@pytest.mark.parametrize(
    ("hooks", "text"),
    [
        ([webhook(group="*")], "cannot include all groups"),
        ([webhook(group="operators.coreos.com")], "the OLM group"),
        ([webhook(group="admissionregistration.k8s.io", resource="*")], "cannot include MutatingWebhookConfiguration"),
        ([webhook(), webhook()], "repeated"),
        ([webhook(deploymentName="typo")], "DeploymentNotFound"),
        ([conversion()], "must support only AllNamespaces"),
        ([conversion()], "does not own CRD widgets.example.test"),
        ([webhook("ConversionWebhook")], "at least one CRD"),
    ],
)
def test_a_refused_webhook(hooks, text):
    content = bundle(webhookdefinitions=hooks)
    assert any(
        text in f"{refusal.reason}: {refusal.message}"
        for refusal in (*refusals.of_webhooks(content), *refusals.of_strategy(content))
    )


@pytest.mark.parametrize(
    ("least", "is_refused"), [("1.9.0", False), ("v1.30.3-0", False), ("1.30.4", True), ("1.20", True), (1.2, True)]
)
def test_the_least_version(least, is_refused):
    assert any(refusals.of_version(bundle(minKubeVersion=least), "v1.30.3+k3s1")) is is_refused


@pytest.mark.parametrize(
    ("override", "asked", "is_held"),
    [(None, "False", True), (None, "Unknown", False), ("True", "False", False), ("Unknown", "True", True)],
)
def test_what_holds_an_upgrade(override, asked, is_held):
    states = {"overrides": override, "conditions": asked}
    spec = {key: [{"type": "Upgradeable", "status": status}] for key, status in states.items() if status}
    assert bool(refusals.upgrade_hold({"spec": spec})) is is_held


def test_existing_objects_are_judged_with_no_defaults_and_no_cel():
    before = widgets_with({"type": "object", "properties": {"default": {"type": "string"}}})
    spec = {"type": "object", "properties": {"default": {"type": "string", "default": "x"}}}
    assert not changed_schemas(before, widgets_with(spec | {"x-kubernetes-validations": [{"rule": "false"}]}))
    changed = changed_schemas(before, widgets_with(spec | {"required": ["default"]}))
    assert changed["v1"]["properties"]["spec"]["properties"] == {"default": {"type": "string"}}


@pytest.mark.parametrize(
    ("version", "is_refused"), [("1.2.0-rc.1+a", False), ("1.2", True), ("v1.2.0", True), ("", True)]
)
def test_a_version_that_olm_could_not_read(version, is_refused):
    assert any(refusals.of_own_version(bundle(version=version))) is is_refused


def test_a_csv_replaces_only_what_is_installed():
    content = bundle(replaces="someone-elses.v0.9.0", relatedImages=[{"image": "a"}])
    first, upgrade = (install_plan(content, "home", replaces)[0]["spec"] for replaces in ("", "op.v0.1.0"))
    assert ("replaces" in first, upgrade["replaces"]) == (False, "op.v0.1.0")
    assert first["relatedImages"] == [{"image": "a", "name": ""}]


def rolled_out(replicas=1, observed=1, **conditions):
    listed = [{"type": kind, "status": "True", "reason": reason} for kind, reason in conditions.items()]
    status = {"observedGeneration": observed, "replicas": replicas, "updatedReplicas": 1, "conditions": listed}
    return {"metadata": {"generation": 1}, "status": status}


@pytest.mark.parametrize(
    ("deployment", "has_its_apis", "phase"),
    [
        (rolled_out(Available=""), True, "Succeeded"),
        (rolled_out(Available=""), False, "Installing"),
        (rolled_out(), True, "Installing"),
        (rolled_out(replicas=2, Available=""), True, "Installing"),
        (rolled_out(observed=0, Available=""), True, "Installing"),
        (None, True, "Installing"),
        (rolled_out(Available="", Progressing="ProgressDeadlineExceeded"), True, "Failed"),
    ],
)
def test_a_csv_succeeds_only_once_all_that_it_runs_is_up(deployment, has_its_apis, phase):
    assert status_of({"ready": rolled_out(Available=""), "op": deployment}, has_its_apis)["phase"] == phase


@pytest.mark.parametrize(
    ("failed_at", "state"),
    [([], "PROGRESSING"), (["2"], "PROGRESSING"), (["1", "1", "2"], "PROGRESSING"), (["2", "3"], "FINAL")],
)
def test_the_real_olms_answer_is_a_failure_that_has_come_twice_in_this_step(failed_at, state):
    history = [{"phase": "Failed", "reason": "Bad", "message": "no", "lastUpdateTime": time} for time in failed_at]
    status = {"phase": "InstallReady", "reason": "AllRequirementsMet", "conditions": history}
    assert [finding.state for finding in findings_of(status, "1", bundle())] == [FindingState[state]]
    assert not findings_of(status | {"phase": "Installing"}, "1", bundle())
