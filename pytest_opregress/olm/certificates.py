"""The certificate that OLM gives a Deployment which serves webhooks or APIs."""

import base64
from datetime import datetime, timedelta

from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.pki import CertificateContents
from pytest_opregress.kube.objects import Object, dig
from pytest_opregress.olm.serving import AUTHORITY

_KEYS = (pki.CERTIFICATE, pki.KEY, AUTHORITY)


def secret_data(service: str, namespace: str, present: Object | None, now: datetime) -> dict[str, str]:
    """An upgrade keeps the certificate in the present Secret."""
    if all(dig(present, "data", key) for key in _KEYS):
        return {key: dig(present, "data", key) for key in _KEYS}
    since = now - timedelta(minutes=5)  # A node's clock may be behind.
    authority = pki.read_authority(_issue(None, since, commonName="olm-selfsigned", isCA=True))
    hosts = [f"{service}.{namespace}{suffix}" for suffix in ("", ".svc", ".svc.cluster.local")]
    files = _issue(authority, since, dnsNames=hosts, usages=["digital signature", "server auth"])
    files[AUTHORITY] = files[pki.CA]
    return {key: base64.b64encode(files[key]).decode() for key in _KEYS}


def _issue(authority: pki.Authority | None, since: datetime, **fields: object) -> dict[str, bytes]:
    spec = CertificateContents.model_validate({"duration": "17520h", "privateKey": {"algorithm": "ECDSA"}, **fields})
    return pki.issue(spec, pki.new_key(spec.private_key), authority, since)
