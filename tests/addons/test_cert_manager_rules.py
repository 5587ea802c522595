"""The parts of the cert-manager add-on that need no cluster."""

import base64
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from builders import thing
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID
from pydantic import ValidationError

from pytest_opregress.addons.cert_manager import addon as injector
from pytest_opregress.addons.cert_manager import certificates as secrets
from pytest_opregress.addons.cert_manager import issuers
from pytest_opregress.addons.cert_manager.certificates import InvalidSpec, ignored_fields, read_spec
from pytest_opregress.addons.cert_manager.issuers import NotReady, NotSimulated
from pytest_opregress.addons.tls import pki
from pytest_opregress.cluster.addons import Addons
from pytest_opregress.scenario.cluster import ClusterSpec

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def certificate(**spec):
    base = {
        "secretName": "tls",
        "issuerRef": {"name": "i"},
        "dnsNames": ["a.test"],
        "privateKey": {"algorithm": "ECDSA"},
    }
    return thing("Certificate", "c", "cert-manager.io/v1", namespace="n", spec=base | spec)


def issued(by=None, **fields):
    spec = read_spec(certificate(**fields))
    return pki.issue(spec, pki.new_key(spec.private_key), by and pki.read_authority(by), NOW)


def leaf_of(files):
    return pki.read_certificates(files["tls.crt"])[0]


def extension(files, kind):
    return leaf_of(files).extensions.get_extension_for_class(kind)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"secretName": ""}, "spec.secretName"),
        ({"secretName": "Not_A_Name"}, "spec.secretName"),
        ({"issuerRef": {"kind": "Issuer"}}, "spec.issuerRef.name"),
        ({"issuerRef": {"name": "i", "kind": "issuer"}}, "Issuer or ClusterIssuer"),
        ({"dnsNames": []}, "needs one of commonName"),
        ({"dnsNames": "a.test"}, "spec.dnsNames"),
        ({"commonName": "x" * 65}, "spec.commonName"),
        ({"ipAddresses": ["a.test"]}, "spec.ipAddresses.0"),
        ({"duration": "90d"}, "not a Go duration"),
        ({"duration": "9" * 400 + "h"}, "too long"),
        ({"duration": "59m"}, "at least 1h"),
        ({"duration": "2h", "renewBefore": "2h"}, "less than duration"),
        ({"usages": ["serverAuth"]}, "unknown usage"),
        ({"isCA": "true"}, "spec.isCA"),
        ({"privateKey": {"size": 1024}}, "from 2048"),
        ({"privateKey": {"algorithm": "ECDSA", "size": 2048}}, "256, 384 or 521"),
        ({"secretTemplate": {"annotations": {"cert-manager.io/x": "y"}}}, "reserved"),
    ],
)
def test_what_cert_manager_refuses_is_invalid(fields, words):
    with pytest.raises(InvalidSpec, match=words):
        read_spec(certificate(**fields))


def test_defaults():
    files = issued(privateKey=None, commonName="")
    assert files["tls.key"].startswith(b"-----BEGIN RSA PRIVATE KEY-----")
    assert leaf_of(files).public_key().key_size == 2048
    assert leaf_of(files).not_valid_after_utc == NOW + timedelta(days=90)
    assert files["ca.crt"] == files["tls.crt"]
    usage = extension(files, x509.KeyUsage).value
    assert (usage.digital_signature, usage.key_encipherment, usage.key_cert_sign) == (True, True, False)
    assert extension(files, x509.SubjectAlternativeName).critical


def test_the_certificate_is_as_the_spec_says():
    subject = {"organizations": ["Org"], "countries": ["DE"]}
    files = issued(commonName="cn", subject=subject, ipAddresses=["::1"], duration="1h30m", usages=["client auth"])
    assert leaf_of(files).subject.rfc4514_string() == "CN=cn,O=Org,C=DE"
    assert [str(name.value) for name in extension(files, x509.SubjectAlternativeName).value] == ["a.test", "::1"]
    assert leaf_of(files).not_valid_after_utc == NOW + timedelta(minutes=90)
    assert list(extension(files, x509.ExtendedKeyUsage).value) == [ExtendedKeyUsageOID.CLIENT_AUTH]


@pytest.mark.parametrize(
    ("key", "header"),
    [
        ({"algorithm": "ECDSA", "size": 384}, b"EC PRIVATE KEY"),
        ({"algorithm": "ECDSA", "encoding": "PKCS8"}, b"PRIVATE KEY"),
        ({"algorithm": "Ed25519"}, b"PRIVATE KEY"),
    ],
)
def test_keys(key, header):
    files = issued(privateKey=key)
    assert files["tls.key"].startswith(b"-----BEGIN " + header)
    assert pki.is_as_asked(pki.read_key(files), read_spec(certificate(privateKey=key)).private_key)


def test_a_chain_holds_the_intermediate_and_ca_crt_the_root():
    root = issued(isCA=True, commonName="root")
    files = issued(issued(root, isCA=True, commonName="middle"), commonName="leaf")
    chain = pki.read_certificates(files["tls.crt"])
    assert [link.subject.rfc4514_string() for link in chain] == ["CN=leaf", "CN=middle"]
    assert files["ca.crt"] == root["tls.crt"]


def test_only_a_ca_with_its_own_key_can_sign():
    with pytest.raises(ValueError, match="not a CA"):
        pki.read_authority(issued())
    with pytest.raises(ValueError, match="does not belong"):
        pki.read_authority(issued(isCA=True) | {"tls.key": issued()["tls.key"]})
    with pytest.raises(ValueError, match=r"no valid tls\.key"):
        pki.read_authority(issued(isCA=True) | {"tls.key": b"dummy"})


def test_a_secret_is_current_until_the_request_or_the_pair_changes():
    spec = read_spec(certificate())
    secret = secrets.secret_manifest(certificate(), spec, issued(), None)
    assert secrets.is_current_secret(
        secret, read_spec(certificate(renewBefore="1h", secretTemplate={"labels": {"a": "b"}}))
    )
    assert not secrets.is_current_secret(secret, read_spec(certificate(dnsNames=["b.test"])))
    assert not secrets.is_current_secret(secret, read_spec(certificate(issuerRef={"name": "other"})))
    assert not secrets.is_current_secret(secret | {"data": secret["data"] | {"tls.key": ""}}, spec)


def test_ignored_fields_are_named():
    asked = certificate(keystores={"jks": {}}, subject={"countries": ["DE", "Germany"]})
    assert ignored_fields(asked, read_spec(asked)) == ["keystores", "the country 'Germany'"]


def test_a_bundle_keeps_earlier_cas_but_no_placeholder_and_none_that_has_expired():
    old, new = issued(duration="1h")["ca.crt"], issued()["ca.crt"]
    assert pki.merge_bundles(old, new, NOW) == old + new
    assert pki.merge_bundles(old + new, new, NOW) == old + new
    assert pki.merge_bundles(b"\n", new, NOW) == new
    assert pki.merge_bundles(old, new, NOW + timedelta(hours=2)) == new


def test_a_bundle_is_patched_only_where_it_is_lacking():
    authority = issued()["ca.crt"]
    crd = thing("CustomResourceDefinition", "a", spec={"conversion": {"strategy": "None"}})
    assert injector.bundle_changes(crd, authority, NOW) == {}
    service = thing("APIService", "a", spec={})
    changes = injector.bundle_changes(service, authority, NOW)
    assert changes == {"spec": {"caBundle": base64.b64encode(authority).decode()}}
    assert injector.bundle_changes(service | changes, authority, NOW) == {}


@pytest.mark.parametrize("spec", [{}, {"selfSigned": None}, {"ca": {}}, {"selfSigned": {}, "vault": {}}])
def test_a_malformed_issuer_is_a_mistake_and_not_a_gap(spec):
    with pytest.raises(NotReady) as caught:
        issuers.signing_secret(thing("Issuer", "i", spec=spec))
    assert not isinstance(caught.value, NotSimulated)


def test_a_mistyped_add_on_gets_a_suggestion():
    with pytest.raises(ValidationError, match="did you mean 'cert-manager'"):
        ClusterSpec.model_validate({"addons": ["certmanager"]})


def test_no_add_on_needs_no_client_and_no_import():
    addons = Addons([], None)
    addons.start()
    assert (addons.catch_up(), addons.notes(), addons.stand_ins) == (False, [], [])
    code = "import sys, pytest_opregress.runner.execution; print([m for m in sys.modules if 'cert_manager' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
