"""The kinds of cert-manager.io/v1, and loose CRDs for them."""

from dataclasses import replace

from pytest_opregress.kube.crds import OPEN_SCHEMA, crd_of, schema_with
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource

GROUP = "cert-manager.io"
NAMESPACE = "cert-manager"  # A ClusterIssuer's Secret is here.
CERTIFICATE_NAME = f"{GROUP}/certificate-name"
ALLOW_INJECTION = f"{GROUP}/allow-direct-injection"
NAME_FIELDS = ("commonName", "dnsNames", "ipAddresses", "uris", "emailAddresses", "otherNames", "literalSubject")

ISSUERS = Resource(f"{GROUP}/v1", "Issuer", "issuers", short_names=("iss",))
CLUSTER_ISSUERS = Resource(f"{GROUP}/v1", "ClusterIssuer", "clusterissuers", namespaced=False, short_names=("ciss",))
CERTIFICATES = Resource(f"{GROUP}/v1", "Certificate", "certificates", short_names=("cert", "certs"))
REQUESTS = Resource(f"{GROUP}/v1", "CertificateRequest", "certificaterequests", short_names=("cr", "crs"))
KINDS = (ISSUERS, CLUSTER_ISSUERS, CERTIFICATES, REQUESTS)

_NAME = {"type": "string", "minLength": 1}
# An install with such a Certificate fails on a real cluster, so it must not succeed here.
_CERTIFICATE_SPEC = OPEN_SCHEMA | {
    "required": ["secretName", "issuerRef"],
    "anyOf": [{"required": [name]} for name in NAME_FIELDS],
    "properties": {
        "secretName": _NAME,
        "issuerRef": OPEN_SCHEMA | {"required": ["name"], "properties": {"name": _NAME}},
    },
}


def definition_of(resource: Resource) -> Object:
    schema = schema_with(_CERTIFICATE_SPEC if resource is CERTIFICATES else OPEN_SCHEMA)
    crd = crd_of(replace(resource, has_status=True), schema)
    ready = {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'}
    crd["spec"]["names"]["categories"] = ["cert-manager"]
    crd["spec"]["versions"][0]["additionalPrinterColumns"] = [ready]
    return crd
