"""OpenShift's service CA on a real control plane. All of it holds on kind too."""

import base64
import json
import socket

import pytest
from builders import deployment, failure, thing, widget_crd
from charts import write_objects
from project import api_of, cluster_of, eventually, final_notes

from pytest_opregress.addons.tls import bundles as markers
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.bundles import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from pytest_opregress.kube.errors import WebhookUnavailable
from pytest_opregress.kube.objects import annotations_of, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import (
    API_SERVICES,
    CONFIG_MAPS,
    CRDS,
    NAMESPACES,
    SECRETS,
    SERVICES,
)
from pytest_opregress.platforms.openshift.configuration.objects import IMAGES
from pytest_opregress.platforms.openshift.service_ca import certificates

pytestmark = pytest.mark.operator_cluster(profile="openshift-4", namespace="shop")
BETA, ALPHA = "service.beta.openshift.io/", "service.alpha.openshift.io/"
INJECT = {"annotations": {f"{BETA}inject-cabundle": "true"}}
PUBLISHED = "openshift-service-ca.crt"
NEVER_CALLED = "https://127.0.0.1:9/"


@pytest.fixture
def cluster(no_addon_thread, operator_cluster):
    return operator_cluster


def service(name="web", secret=None, key=f"{BETA}serving-cert-secret-name", **keys):
    spec = {"selector": {"app": name}, "ports": [{"port": 443}]}
    return thing("Service", name, metadata={"annotations": {key: secret or f"{name}-tls"}}, spec=spec, **keys)


def mounting(secret, name="web", replicas=0, **source):
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    volumes = [{"name": "v", "secret": {"secretName": secret, **source}}]
    return deployment(name, replicas, container=mount, volumes=volumes)


def webhooks(resource=VALIDATING_WEBHOOKS, metadata=INJECT, url=NEVER_CALLED, **fields):
    hook = {"name": "a.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", **fields}
    hook["clientConfig"] = {"url": url, "caBundle": "Cg=="}
    return thing(resource.kind, "hooks", resource.api_version, metadata=metadata, webhooks=[hook])


def bundle_of(cluster, resource=VALIDATING_WEBHOOKS):
    return base64.b64decode(api_of(cluster).get(resource, None, "hooks")["webhooks"][0]["clientConfig"]["caBundle"])


def secret_of(cluster, name="web-tls"):
    return api_of(cluster).get(SECRETS, "shop", name)


def test_a_service_gets_its_secret_and_gets_it_again(cluster):
    cluster.apply([service(), service("old", key=f"{ALPHA}serving-cert-secret-name")])
    first, live = secret_of(cluster), api_of(cluster).get(SERVICES, "shop", "web")
    assert (first["type"], sorted(first["data"])) == ("kubernetes.io/tls", ["tls.crt", "tls.key"])
    assert annotations_of(first)[f"{BETA}originating-service-uid"] == uid_of(live)
    assert f"{BETA}serving-cert-signed-by" in annotations_of(live)
    assert annotations_of(secret_of(cluster, "old-tls"))[f"{ALPHA}originating-service-name"] == "old"

    cluster.patch("secret/web-tls", {"stringData": {"ca.crt": "more"}})
    assert secret_of(cluster)["data"] == first["data"]
    cluster.patch("secret/web-tls", {"stringData": {"tls.crt": "no certificate"}})
    assert certificates.certifies(secret_of(cluster), live)
    cluster.delete("secret/web-tls")
    assert secret_of(cluster)["data"]["tls.key"] != first["data"]["tls.key"]
    assert "warning" not in final_notes(cluster)
    cluster.delete("service/web")
    cluster.expect_object("secret/web-tls", absent=True)


def test_a_secret_of_anothers_is_left_alone(cluster):
    cluster.apply([thing("Secret", "web-tls"), service(), service("bad", "no/name")])
    assert "data" not in secret_of(cluster)
    error = annotations_of(api_of(cluster).get(SERVICES, "shop", "web"))[f"{BETA}serving-cert-generation-error"]
    assert "does not have corresponding service UID" in error
    notes = final_notes(cluster)
    assert "warning: service/web in shop: the service CA gave it no certificate" in notes
    assert "warning: secret/no/name in shop: an add-on could not write it" in notes


def test_a_key_that_the_server_never_stored_is_hidden_too(cluster, monkeypatch):
    key = certificates.new_key()
    monkeypatch.setattr(certificates, "new_key", lambda: key)
    cluster.apply([thing("ResourceQuota", "none", spec={"hard": {"secrets": "0"}}), service()])
    line = pki.files_of(certificates.secret_for(service(), key))["tls.key"].decode().splitlines()[3]
    assert (secret_of(cluster), cluster._execution.draft.redactor.text(line)) == (None, "[hidden]")


def test_every_kind_of_target_gets_the_ca_alone(cluster):
    crd = widget_crd()
    crd["metadata"] |= INJECT
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": NEVER_CALLED}}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
    api, authority = api_of(cluster), certificates.bundle()
    for _ in range(2):
        cluster.apply(
            [crd, webhooks(), webhooks(MUTATING_WEBHOOKS), thing("ConfigMap", "ca", metadata=INJECT, data={"a": "b"})]
        )
        assert bundle_of(cluster) == bundle_of(cluster, MUTATING_WEBHOOKS) == authority
        assert api.get(CONFIG_MAPS, "shop", "ca")["data"] == {"service-ca.crt": authority.decode()}
    spec = {"group": "x.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"name": "absent", "namespace": "shop"}
    aggregated = thing("APIService", "v1.x.test", API_SERVICES.api_version, metadata=INJECT, spec=spec)
    cluster.kubectl("create", "-f", "-", input=json.dumps(aggregated))
    conversion = api.get(CRDS, None, name_of(crd))["spec"]["conversion"]["webhook"]["clientConfig"]
    for holder in (conversion, api.get(API_SERVICES, None, "v1.x.test")["spec"]):
        assert base64.b64decode(holder["caBundle"]) == authority


def test_the_server_uses_the_bundle_as_soon_as_apply_returns(cluster, monkeypatch):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}
    client, fallbacks = cluster_of(cluster).client, []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster.apply(webhooks(url=f"https://127.0.0.1:{closed.getsockname()[1]}/", rules=[rule]))
        with pytest.raises(WebhookUnavailable, match=r"(?i)connection refused"):
            client.api.create(SECRETS, thing("Secret", "a", namespace="shop"))
    with monkeypatch.context() as patched:
        patched.setattr(client.round_trips, "await_controllers", lambda: fallbacks.append(True))
        markers.await_bundles(client, CRDS, IMAGES)
    assert not fallbacks


def test_an_annotation_that_openshift_ignores_is_named(cluster):
    cluster.apply(webhooks(metadata={"annotations": {f"{ALPHA}inject-cabundle": "true"}}))
    assert bundle_of(cluster) == b"\n"
    assert f"ignores {ALPHA}inject-cabundle here: did you mean {BETA}inject-cabundle?" in final_notes(cluster)


@pytest.mark.operator_cluster(profile="openshift-4", namespace="shop", addons=["cert-manager"])
def test_two_injectors_do_not_fight(cluster):
    own = thing("Issuer", "own", "cert-manager.io/v1", spec={"selfSigned": {}})
    spec = {"secretName": "web-tls", "commonName": "web", "issuerRef": {"name": "own"}}
    both = {"annotations": INJECT["annotations"] | {"cert-manager.io/inject-ca-from": "shop/web"}}
    cluster.apply([own, thing("Certificate", "web", "cert-manager.io/v1", spec=spec), webhooks(metadata=both)])
    assert bundle_of(cluster) == pki.files_of(secret_of(cluster))["ca.crt"]
    assert "would keep replacing each other's caBundle" in final_notes(cluster)


def test_each_namespace_has_the_ca_and_can_still_be_deleted(cluster):
    api = api_of(cluster)
    cluster.apply(thing("Namespace", "other"))
    cluster.delete(f"configmap/{PUBLISHED}")
    spoilt = {"metadata": {"annotations": None}, "data": {"service-ca.crt": ""}}
    cluster.patch(f"configmap/{PUBLISHED}", spoilt, namespace="other")
    found = {namespace_of(item): item["data"] for item in api.items(CONFIG_MAPS) if name_of(item) == PUBLISHED}
    wanted = {"service-ca.crt": certificates.bundle().decode()}
    assert found == dict.fromkeys(("default", "kube-public", "kube-node-lease", "shop", "other"), wanted)
    api.delete(NAMESPACES, thing("Namespace", "other"))
    api.delete(CONFIG_MAPS, thing("ConfigMap", PUBLISHED, namespace="other"))
    assert "warning" not in final_notes(cluster)
    cluster.expect_object("namespace/other", absent=True)


def test_what_an_operator_makes_is_served_with_no_step(operator_cluster):
    api = api_of(operator_cluster)
    api.create(NAMESPACES, thing("Namespace", "operand"))
    eventually(lambda: api.get(CONFIG_MAPS, "operand", PUBLISHED))
    api.create(SERVICES, service(namespace="operand"))
    assert eventually(lambda: api.get(SECRETS, "operand", "web-tls"))["type"] == "kubernetes.io/tls"


@pytest.mark.parametrize("step", ["apply", "install"])
def test_a_stub_takes_nothing_from_the_service_ca_and_hides_no_mistake(cluster, tmp_path, step):
    objects = [
        *(mounting("web-tls", items=[{"key": "ca.crt", "path": "ca.crt"}]), service()),
        *(mounting("name-tsl", "name"), service("name")),
        *(mounting("key-tls", "key"), service("key", key=f"{BETA}serving-cert-secretname")),
        *(mounting("password", "other"), service("other")),
    ]
    getattr(cluster, step)(write_objects(tmp_path / "all.yaml", *objects), missing_secrets="stub")
    notes = final_notes(cluster)
    assert [line for line in notes.splitlines() if line.startswith("stubbed")] == ["stubbed secret/password"]
    assert sorted(secret_of(cluster)["data"]) == ["tls.crt", "tls.key"]
    assert (
        "secret/name-tsl in shop: not stubbed, since the Service of its pod asks the service CA for name-tls" in notes
    )
    assert f"service/key in shop: the service CA ignores {BETA}serving-cert-secretname" in notes


def test_a_stub_gives_way_to_a_later_service_unless_a_manifest_has_filled_it(cluster):
    cluster.apply([mounting("web-tls"), mounting("own-tls", "own")], missing_secrets="stub")
    cluster.apply([thing("Secret", "own-tls", stringData={"mine": "a value"}), service(), service("own")])
    assert secret_of(cluster)["type"] == "kubernetes.io/tls"
    assert list(secret_of(cluster, "own-tls")["data"]) == ["mine"]


def test_a_pod_that_wants_a_ca_file_cannot_start(cluster):
    cluster.apply([service(), mounting("web-tls", replicas=1, items=[{"key": "ca.crt", "path": "ca.crt"}])])
    assert "ca.crt" in str(failure(cluster.expect_pods, "deploy/web"))
