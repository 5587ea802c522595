"""The Secret that a Certificate yields. Nothing here does I/O."""

import base64
import hashlib

from pytest_opregress.addons.cert_manager.definitions import CERTIFICATE_NAME, GROUP
from pytest_opregress.addons.cert_manager.spec import CertificateSpec
from pytest_opregress.addons.tls import pki
from pytest_opregress.kube.objects import Object, annotations_of, dig, name_of, namespace_of

ISSUED_FOR = "opregress.test/issued-for"  # takes the place of the CertificateRequest that cert-manager compares with


def is_current(secret: Object | None, spec: CertificateSpec) -> bool:
    """Whether it holds the very pair that was issued for this spec."""
    return annotations_of(secret or {}).get(ISSUED_FOR) == _digest(spec, pki.files_of(secret))


def manifest(certificate: Object, spec: CertificateSpec, files: pki.Files, live: Object | None) -> Object:
    """The fields that the add-on owns. A Secret that is there keeps its type, which cannot be changed."""
    issuer, template = spec.issuer_ref, spec.secret_template
    annotations = {
        CERTIFICATE_NAME: name_of(certificate),
        f"{GROUP}/issuer-name": issuer.name,
        f"{GROUP}/issuer-kind": dig(certificate, "spec", "issuerRef", "kind") or "",
        f"{GROUP}/issuer-group": dig(certificate, "spec", "issuerRef", "group") or "",
        f"{GROUP}/common-name": spec.common_name,
        f"{GROUP}/alt-names": ",".join(spec.dns_names),
        f"{GROUP}/ip-sans": ",".join(spec.ip_addresses),
        f"{GROUP}/uri-sans": ",".join(spec.uris),
        ISSUED_FOR: _digest(spec, files),
    }
    own_files = [name for name in (pki.CERTIFICATE, pki.KEY, pki.CA) if name in files]
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": spec.secret_name,
            "namespace": namespace_of(certificate),
            "labels": template.labels | {f"controller.{GROUP}/fao": "true"},
            "annotations": template.annotations | annotations,
        },
        "type": dig(live, "type") or "kubernetes.io/tls",
        "data": {name: base64.b64encode(files[name]).decode() for name in own_files},
    }


def _digest(spec: CertificateSpec, files: pki.Files) -> str:
    parts = [spec.model_dump_json().encode(), files.get(pki.CERTIFICATE, b""), files.get(pki.KEY, b"")]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
