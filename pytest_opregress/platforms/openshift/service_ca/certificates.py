"""The CA, and the Secret that it gives a Service. Nothing here does I/O."""

import base64
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509

from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.pki import CertificateContents, KeySpec
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    api_time,
    dig,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from pytest_opregress.platforms.openshift.service_ca import annotations
from pytest_opregress.platforms.openshift.service_ca.annotations import ALPHA, BETA

SIGNER = "openshift-service-serving-signer@opregress"
_LONGEST_COMMON_NAME = 64


@cache
def authority() -> pki.Authority:
    """All tests of a process share one CA, since an RSA key is slow to make. Its key is never written anywhere."""
    contents = CertificateContents.model_validate({"commonName": SIGNER, "isCA": True, "duration": "18960h"})
    return pki.read_authority(_issue(contents, new_key(), None))


def bundle() -> bytes:
    return pki.as_pem(authority().chain)


def new_key() -> pki.Key:
    return pki.new_key(KeySpec())


def host_names(service: Object) -> list[str]:
    own = f"{name_of(service)}.{namespace_of(service)}.svc"
    hosts = [own, f"*.{own}"] if dig(service, "spec", "clusterIP") == "None" else [own]
    return sorted(host + suffix for host in hosts for suffix in ("", ".cluster.local"))


def is_made_for(secret: Object, service: Object) -> bool:
    return annotations.read(secret, annotations.SERVICE_UID) == uid_of(service)


def certifies(secret: Object, service: Object) -> bool:
    """Whether the Secret's certificate was signed by this CA, for exactly the Service's names."""
    found = pki.read_certificates(pki.files_of(secret).get(pki.CERTIFICATE, b""))
    if not found or not pki.has_signed(authority().chain[0], found[0]):
        return False
    names = [item.value for item in found[0].extensions if isinstance(item.value, x509.SubjectAlternativeName)]
    return sorted(host for item in names for host in item.get_values_for_type(x509.DNSName)) == host_names(service)


def is_whole(secret: Object, service: Object) -> bool:
    is_owned = any(owner.get("uid") == uid_of(service) for owner in owners_of(secret))
    return is_owned and pki.KEY in pki.files_of(secret) and certifies(secret, service)


def secret_for(service: Object, key: pki.Key) -> Object:
    """The Service's serving Secret. It has no `ca.crt`: the CA follows the certificate in `tls.crt`."""
    hosts = host_names(service)
    common_name = hosts[0] if len(hosts[0]) <= _LONGEST_COMMON_NAME else ""
    usages = ["digital signature", "key encipherment", "server auth"]
    asked = {"commonName": common_name, "dnsNames": hosts, "usages": usages, "duration": "17520h"}
    issued = _issue(CertificateContents.model_validate(asked), key, authority())
    files = {pki.CERTIFICATE: issued[pki.CERTIFICATE] + bundle(), pki.KEY: issued[pki.KEY]}
    expiry = pki.read_certificates(files[pki.CERTIFICATE])[0].not_valid_after_utc
    prefix = BETA if BETA + annotations.SECRET_NAME in annotations_of(service) else ALPHA
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": annotations.read(service, annotations.SECRET_NAME),
            "namespace": namespace_of(service),
            "annotations": {
                prefix + annotations.SERVICE_NAME: name_of(service),
                prefix + annotations.SERVICE_UID: uid_of(service),
                **annotations.in_both_forms(annotations.EXPIRY, api_time(expiry)),
            },
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Service", "name": name_of(service), "uid": uid_of(service)}
            ],
        },
        "type": "kubernetes.io/tls",
        "data": {name: base64.b64encode(content).decode() for name, content in files.items()},
    }


def _issue(contents: CertificateContents, key: pki.Key, signer: pki.Authority | None) -> pki.Files:
    return pki.issue(contents, key, signer, datetime.now(UTC) - timedelta(minutes=5))  # A node's clock may be behind.
