"""The cert-manager add-on on a real control plane. All of it holds on kind too."""

import base64
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import deployment, failure, thing, widget_crd
from project import api_of, cluster_of, eventually, final_notes, notes_of

from pytest_opregress import HarnessError
from pytest_opregress.addons.cert_manager.definitions import CERTIFICATES, CLUSTER_ISSUERS, ISSUERS, REQUESTS
from pytest_opregress.addons.tls import bundles as markers
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.bundles import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from pytest_opregress.cluster import addons as running
from pytest_opregress.kube.errors import WebhookUnavailable
from pytest_opregress.kube.objects import condition
from pytest_opregress.kube.resources import (
    API_SERVICES,
    CONFIG_MAPS,
    CRDS,
    NAMESPACES,
    SECRETS,
)

pytestmark = pytest.mark.operator_cluster(addons=["cert-manager"], namespace="certs")
V1 = "cert-manager.io/v1"
FROM_WEB = {"cert-manager.io/inject-ca-from": "certs/web"}
NEVER_CALLED = "https://127.0.0.1:9/"


@pytest.fixture
def cluster(no_addon_thread, operator_cluster):
    return operator_cluster


def issuer(name="own", kind="Issuer", **spec):
    return thing(kind, name, V1, spec=spec or {"selfSigned": {}})


def certificate(name="web", by="own", kind="Issuer", namespace="certs", **spec):
    base = {"secretName": f"{name}-tls", "issuerRef": {"name": by, "kind": kind}, "dnsNames": [f"{name}.certs.svc"]}
    return thing("Certificate", name, V1, namespace=namespace, spec=base | spec)


def webhooks(resource=VALIDATING_WEBHOOKS, name="hooks", annotations=FROM_WEB, config=None, **fields):
    rule = {"apiGroups": ["nothing.test"], "apiVersions": ["v1"], "resources": ["nothings"], "operations": ["CREATE"]}
    hook = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore", "rules": [rule]}
    hook |= {"clientConfig": {"url": NEVER_CALLED, **(config or {})}, **fields}
    hooks = [hook | {"name": f"{word}.example.test"} for word in ("a", "b")]
    return thing(resource.kind, name, resource.api_version, metadata={"annotations": annotations}, webhooks=hooks)


def broken_webhook(plural, **keys):
    """It fails on its caBundle, before anything is dialled."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [plural], "operations": ["CREATE"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": "certs"}}
    config = {"caBundle": "Cg==", "url": NEVER_CALLED} | keys.pop("config", {})
    return webhooks(config=config, failurePolicy="Fail", rules=[rule], namespaceSelector=selector, **keys)


def mounting(secret):
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    return deployment("op", 0, container=mount, volumes=[{"name": "v", "secret": {"secretName": secret}}])


def secret_of(cluster, name="web", namespace="certs"):
    return api_of(cluster).get(SECRETS, namespace, f"{name}-tls")


def files(cluster, name="web", namespace="certs"):
    return pki.files_of(secret_of(cluster, name, namespace))


def ready(cluster, name="web", resource=CERTIFICATES):
    found = condition(api_of(cluster).get(resource, "certs", name), "Ready")
    return found.get("status"), found.get("observedGeneration")


def bundles(cluster, resource=VALIDATING_WEBHOOKS, name="hooks"):
    hooks = api_of(cluster).get(resource, None, name)["webhooks"]
    return [base64.b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks]


def handshake(folder, served, trusted, name):
    (folder / "pair.pem").write_bytes(served["tls.crt"] + served["tls.key"])
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "pair.pem")
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(cadata=trusted.decode())
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:

        def serve():
            with server.wrap_socket(listener.accept()[0], server_side=True) as connection:
                connection.sendall(b"hello")

        pool.submit(serve)
        with client.wrap_socket(socket.create_connection(listener.getsockname()), server_hostname=name) as connection:
            return connection.recv(5)


def test_a_self_signed_certificate_is_there_when_apply_returns(cluster, tmp_path):
    cluster.apply([webhooks(), certificate(), issuer()])
    assert secret_of(cluster)["type"] == "kubernetes.io/tls"
    assert ready(cluster) == ready(cluster, "own", ISSUERS) == ("True", 1)
    assert handshake(tmp_path, files(cluster), bundles(cluster)[0], "web.certs.svc") == b"hello"
    assert cluster.kubectl("get", "cert,iss", "-n", "certs").count("True") == 2
    assert cluster._execution.draft.stand_ins[0].startswith("cert-manager: ")
    assert "warning" not in final_notes(cluster)


def chain(root_name="root"):
    return [
        certificate("a-web", by="middle", ipAddresses=["127.0.0.1"], commonName=f"under {root_name}"),
        issuer("middle", ca={"secretName": "middle-tls"}),
        certificate("middle", "root", "ClusterIssuer", isCA=True, commonName=f"middle under {root_name}"),
        issuer("root", "ClusterIssuer", ca={"secretName": "root-tls"}),
        certificate("root", "own", "ClusterIssuer", "cert-manager", isCA=True, commonName=root_name),
        issuer("own", "ClusterIssuer"),
    ]


def test_a_client_verifies_the_chain_and_the_names(operator_cluster, tmp_path):
    operator_cluster.apply(chain())
    served, root = files(operator_cluster, "a-web"), files(operator_cluster, "root", "cert-manager")["tls.crt"]
    assert served["ca.crt"] == root
    assert ready(operator_cluster, "root", CLUSTER_ISSUERS) == ("True", 1)
    for name in ("a-web.certs.svc", "127.0.0.1"):
        assert handshake(tmp_path, served, root, name) == b"hello"
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        handshake(tmp_path, served, root, "a-web.other.svc")

    operator_cluster.apply(chain("new root"))
    served = files(operator_cluster, "a-web")
    assert served["ca.crt"] == files(operator_cluster, "root", "cert-manager")["tls.crt"]
    with pytest.raises(ssl.SSLCertVerificationError, match="unable to get local issuer"):
        handshake(tmp_path, served, root, "a-web.certs.svc")


def test_it_issues_anew_only_when_it_must(cluster):
    cluster.apply([issuer(), certificate(secretTemplate={"labels": {"old": "x"}}), webhooks()])
    first = files(cluster)
    cluster.apply(certificate(secretTemplate={"annotations": {"new": "y"}}))
    metadata = secret_of(cluster)["metadata"]
    assert (files(cluster), metadata["labels"].get("old"), metadata["annotations"]["new"]) == (first, None, "y")
    cluster.patch("certificate/web", {"spec": {"dnsNames": ["other.test"], "privateKey": {"rotationPolicy": "Never"}}})
    second = files(cluster)
    assert (second["tls.key"], ready(cluster)) == (first["tls.key"], ("True", 3))
    assert second["tls.crt"] != first["tls.crt"]
    cluster.run("kubectl", "delete", "secret/web-tls", "-n", "certs")
    third = files(cluster)
    assert third["tls.key"] != second["tls.key"]
    assert bundles(cluster)[0] == first["ca.crt"] + second["ca.crt"] + third["ca.crt"]
    cluster.delete("secret/web-tls")
    assert api_of(cluster).get(CERTIFICATES, "certs", "web")["status"]["revision"] == 4


def test_every_kind_gets_the_ca_and_again_after_a_new_apply(cluster):
    crd = widget_crd()
    crd["metadata"]["annotations"] = FROM_WEB
    hook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": NEVER_CALLED}}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": hook}
    manifests = [issuer(), certificate(), crd, webhooks(config={"caBundle": "Cg=="}), webhooks(MUTATING_WEBHOOKS)]
    for _ in range(2):
        cluster.apply(manifests)
        assert bundles(cluster) == bundles(cluster, MUTATING_WEBHOOKS) == [files(cluster)["ca.crt"]] * 2
    api, authority = api_of(cluster), secret_of(cluster)["data"]["ca.crt"]
    conversion = api.get(CRDS, None, "widgets.example.test")["spec"]["conversion"]
    assert conversion["webhook"]["clientConfig"]["caBundle"] == authority
    assert len(api.items(VALIDATING_WEBHOOKS)) == len(api.items(MUTATING_WEBHOOKS)) == 1

    spec = {"group": "x.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"name": "absent", "namespace": "certs"}
    service = thing("APIService", "v1.x.test", API_SERVICES.api_version, metadata={"annotations": FROM_WEB}, spec=spec)
    cluster.kubectl("create", "-f", "-", input=json.dumps(service))
    assert api.get(API_SERVICES, None, "v1.x.test")["spec"]["caBundle"] == authority


def test_the_server_uses_the_bundle_as_soon_as_apply_returns(cluster):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = {"url": f"https://127.0.0.1:{closed.getsockname()[1]}/"}
        cluster.apply([issuer(), certificate(), broken_webhook("configmaps", config=config)])
        with pytest.raises(WebhookUnavailable, match=r"(?i)connection refused"):
            api_of(cluster).create(CONFIG_MAPS, thing("ConfigMap", "a", namespace="certs"))


def test_the_markers_come_through_without_the_fallback(cluster, monkeypatch):
    client = cluster_of(cluster).client
    fallbacks = []
    monkeypatch.setattr(client.round_trips, "await_controllers", lambda: fallbacks.append(True))
    for resource in (VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS, CRDS, CRDS):
        markers.await_bundles(client, resource, REQUESTS)
    assert not fallbacks


def test_a_secret_must_allow_injection(cluster):
    hooks = webhooks(annotations={"cert-manager.io/inject-ca-from-secret": "certs/web-tls"})
    cluster.apply([issuer(), certificate(), hooks])
    assert bundles(cluster) == [b"", b""]
    assert "lacks the annotation cert-manager.io/allow-direct-injection" in final_notes(cluster)
    cluster.apply(certificate(secretTemplate={"annotations": {"cert-manager.io/allow-direct-injection": "true"}}))
    assert bundles(cluster) == [files(cluster)["ca.crt"]] * 2


def test_mistakes_are_warnings_and_gaps_are_not_exercised(cluster):
    references = {"elsewhere": "system/web", "bare": "web", "secret": "certs/web-tls"}
    hooks = [webhooks(name=name, annotations=dict.fromkeys(FROM_WEB, to)) for name, to in references.items()]
    hooks.append(webhooks(name="odd", annotations={"cert-manager.io/inject-ca-from-secret": "certs/a/b"}))
    unissued = [certificate("lost", by="absent"), certificate("public", by="acme"), certificate("days", duration="90d")]
    unissued += [certificate("empty", dnsNames=[]), certificate("xerox", secretName="web-tls")]
    cluster.apply([issuer(), issuer("acme", acme={}), certificate(), *unissued, *hooks])
    for name in (obj["metadata"]["name"] for obj in unissued):
        assert (ready(cluster, name), secret_of(cluster, name)) == (("False", 1), None)
    assert not any(bundle for name in (*references, "odd") for bundle in bundles(cluster, name=name))
    notes = final_notes(cluster)
    assert "warning: certificate/lost in certs: not issued, since its Issuer absent does not exist" in notes
    assert "not exercised: certificate/public in certs" in notes
    assert "'90d' is not a Go duration" in notes
    assert "certificate/web has the same secretName" in notes
    assert "elsewhere: no CA was injected, since the Certificate system/web does not exist" in notes


def test_an_incomplete_certificate_is_rejected(cluster):
    for field in ("secretName", "issuerRef", "dnsNames"):
        incomplete = certificate()
        del incomplete["spec"][field]
        assert failure(cluster.apply, [issuer(), incomplete]).findings[0].cause == "Rejected"
    assert secret_of(cluster) is None


def test_a_stub_never_takes_the_place_of_a_certificate(cluster):
    cluster.apply([mounting("web-tls"), certificate(), issuer()], missing_secrets="stub")
    cluster.apply([mounting("lost-tls"), certificate("lost", by="later")], missing_secrets="stub")
    assert (secret_of(cluster, "lost"), notes_of(cluster)) == (None, "")
    cluster.apply(mounting("late-tls"), missing_secrets="stub")
    cluster.apply([certificate("late"), issuer("later")])
    assert files(cluster, "late").keys() == files(cluster, "lost").keys() == {"tls.crt", "tls.key", "ca.crt"}
    assert "warning" not in final_notes(cluster)


def test_a_wait_catches_up_before_it_fails(cluster, monkeypatch):
    cluster.apply(issuer())
    waiter = cluster._execution.context.waiter
    monkeypatch.setattr(waiter, "_pause", lambda **_: api_of(cluster).create_if_absent(CERTIFICATES, certificate()))
    cluster.expect_object("secret/web-tls")
    assert ready(cluster) == ("True", 1)


def test_the_thread_serves_others_and_retries_while_a_webhook_is_down(operator_cluster, monkeypatch):
    api, tries, issue = api_of(operator_cluster), [], pki.issue
    monkeypatch.setattr(running, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(pki, "issue", lambda *arguments: tries.append(True) or issue(*arguments))
    operator_cluster.apply([issuer(), broken_webhook("secrets", annotations={})])
    api.create(CERTIFICATES, certificate())
    eventually(lambda: len(tries) > 20)  # The watches account for only a few.
    assert ready(operator_cluster) == ("False", 1)
    assert "secret/web-tls in certs: an add-on could not write it" in final_notes(operator_cluster)
    api.delete(VALIDATING_WEBHOOKS, webhooks())
    eventually(lambda: ready(operator_cluster) == ("True", 1))


def test_a_failure_in_the_thread_is_a_harness_error(operator_cluster, monkeypatch):
    addons = operator_cluster._execution.context.addons
    operator_cluster.apply(issuer())
    monkeypatch.setattr(pki, "new_key", lambda _: 1 / 0)
    api_of(operator_cluster).create(CERTIFICATES, certificate())
    eventually(lambda: all(thread.name != "opregress-addons" for thread in threading.enumerate()))
    with pytest.raises(HarnessError, match=r"cert-manager.*ZeroDivisionError"):
        operator_cluster._execution.check_health()
    monkeypatch.undo()
    addons._failure = None  # Or this test would end as that error.


def test_a_private_key_reaches_no_failure(cluster):
    cluster.apply([issuer(), certificate()])
    text = str(failure(cluster.expect_object, "secret/web-tls", {"data": {"tls.key": "AAAA"}}))
    line = files(cluster)["tls.key"].decode().splitlines()[3]
    assert secret_of(cluster)["data"]["tls.key"][100:140] not in text
    assert "data.tls.key: expected [hidden], actual [hidden]" in text
    assert line not in cluster_of(cluster).request.redactor.text(f"the key has {line} in it")


@pytest.mark.operator_cluster(addons=[])
def test_without_the_add_on_nothing_is_left_and_the_hint_names_it(operator_cluster):
    assert api_of(operator_cluster).get(NAMESPACES, None, "cert-manager") is None
    assert not {"opregress-addons", "opregress-certificates"} & {thread.name for thread in threading.enumerate()}
    assert "add `addons: [cert-manager]`" in str(failure(operator_cluster.apply, certificate()))
