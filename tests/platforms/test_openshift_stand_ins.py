"""The parts of the service CA and of the configuration APIs that need no cluster."""

from datetime import UTC, datetime

import pytest
from builders import deployment, thing
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from pytest_opregress.addons.tls import pki
from pytest_opregress.platforms.openshift.configuration import objects as singletons
from pytest_opregress.platforms.openshift.service_ca import addon as stubbing
from pytest_opregress.platforms.openshift.service_ca import annotations, certificates
from pytest_opregress.scenario.cluster import ClusterSpec

BETA, ALPHA = "service.beta.openshift.io/", "service.alpha.openshift.io/"


@pytest.fixture(scope="module")
def key():
    return certificates.new_key()


def service(name="web", **spec):
    metadata = {"uid": "1", "annotations": {f"{BETA}serving-cert-secret-name": "web-tls"}}
    return thing("Service", name, namespace="shop", metadata=metadata, spec=spec)


def is_trusted_as(secret, host):
    leaf, authority = pki.read_certificates(pki.files_of(secret)["tls.crt"])
    assert [authority] == pki.read_certificates(certificates.bundle())
    try:
        return bool(
            PolicyBuilder().store(Store([authority])).build_server_verifier(x509.DNSName(host)).verify(leaf, [])
        )
    except VerificationError:
        return False


def test_a_certificate_has_the_names_of_its_service_and_no_others(key):
    hosts = ["web.shop.svc", "web.shop.svc.cluster.local", "web-0.web.shop.svc", "web.shop", "web"]
    plain, headless = (certificates.secret_for(service(clusterIP=address), key) for address in ("10.0.0.1", "None"))
    assert [host for host in hosts if is_trusted_as(plain, host)] == hosts[:2]
    assert [host for host in hosts if is_trusted_as(headless, host)] == hosts[:3]
    assert certificates.certifies(plain, service())
    assert not certificates.certifies(headless, service())


def test_a_name_too_long_for_a_common_name_is_certified(key):
    assert is_trusted_as(certificates.secret_for(service("w" * 63), key), f"{'w' * 63}.shop.svc")


@pytest.mark.parametrize(
    ("kind", "name", "value", "asks", "is_mistake"),
    [
        ("ConfigMap", f"{BETA}inject-cabundle", "True", True, False),
        ("ConfigMap", f"{BETA}inject-cabundle", "false", False, False),
        ("ConfigMap", f"{ALPHA}inject-cabundle", "true", True, False),
        ("APIService", f"{ALPHA}inject-cabundle", "true", True, False),
        ("CustomResourceDefinition", f"{ALPHA}inject-cabundle", "true", False, True),
        ("ConfigMap", f"{BETA}inject-ca-bundle", "true", False, True),
        ("ConfigMap", "service.openshift.io/inject-cabundle", "true", False, True),
        ("ConfigMap", "config.openshift.io/inject-trusted-cabundle", "true", False, False),
        ("Service", f"{BETA}serving-cert-secret", "a", False, True),
        ("Service", f"{BETA}serving-cert-signed-by", "a", False, False),
        ("Service", f"{BETA}serving-cert-generation-error", "a", False, False),
        ("Service", "plain", "a", False, False),
    ],
)
def test_which_annotations_count(kind, name, value, asks, is_mistake):
    obj = thing(kind, "a", metadata={"annotations": {name: value}})
    assert (annotations.asks_for_ca(obj), any(annotations.mistaken(obj))) == (asks, is_mistake)


@pytest.mark.parametrize(
    ("workload", "mounted", "meant"),
    [
        ("web", ["web-tsl"], "web-tls"),
        ("web", ["web-tls2", "web-tls"], None),
        ("web", ["password"], None),
        ("other", ["web-tsl"], None),
    ],
)
def test_a_name_is_taken_for_mistyped_only_if_the_services_pod_lacks_the_right_one(workload, mounted, meant):
    objects = [deployment(workload, volumes=[{"name": name, "secret": {"secretName": name}} for name in mounted])]
    assert stubbing.probably_meant(mounted[0], service(selector={"app": "web"}), objects) == meant


def cluster(masters, workers, taints=None, **keys):
    master = {"name": "m", "role": "control-plane", "count": masters} | ({} if taints is None else {"taints": taints})
    return ClusterSpec.model_validate({"nodes": [master, {"name": "w", "count": workers}], **keys})


@pytest.mark.parametrize(
    ("masters", "workers", "control_plane", "infrastructure"),
    [
        (3, 2, "HighlyAvailable", "HighlyAvailable"),
        (3, 0, "HighlyAvailable", "HighlyAvailable"),
        (3, 1, "HighlyAvailable", "SingleReplica"),
        (1, 0, "SingleReplica", "SingleReplica"),
        (0, 2, "External", "HighlyAvailable"),
    ],
)
def test_the_topology_follows_the_nodes(masters, workers, control_plane, infrastructure):
    found = singletons.topologies(cluster(masters, workers))
    assert found == {"controlPlaneTopology": control_plane, "infrastructureTopology": infrastructure}


def test_the_scheduler_shows_the_clusters_settings():
    assert singletons.scheduler_spec(cluster(3, 2)) == {"mastersSchedulable": False}
    compact = cluster(3, 0, taints=[], defaultNodeSelector="b=,a=1")
    assert singletons.scheduler_spec(compact) == {"mastersSchedulable": True, "defaultNodeSelector": "a=1,b="}


def test_the_version_is_the_same_wherever_it_shows():
    made = {resource.kind: obj for resource, obj in singletons.singletons(cluster(1, 1), 19, datetime.now(UTC)).items()}
    status = made["ClusterVersion"]["status"]
    shown = (status["desired"], status["history"][0], made["FeatureGate"]["status"]["featureGates"][0])
    assert {part["version"] for part in shown} == {"4.19.0"}
