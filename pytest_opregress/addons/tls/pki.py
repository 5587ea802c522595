"""Keys, certificates and bundles. Nothing here does I/O."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import NameOID
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from pytest_opregress.kube.objects import Object, dig

Key = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
Files = Mapping[str, bytes]  # a Secret's data, decoded
CERTIFICATE, KEY, CA = "tls.crt", "tls.key", "ca.crt"
_CURVES = {256: ec.SECP256R1(), 384: ec.SECP384R1(), 521: ec.SECP521R1()}
# Each usage with its flag in the KeyUsage extension, or with its OID in ExtendedKeyUsage.
KEY_USAGES = {
    "signing": "digital_signature",
    "digital signature": "digital_signature",
    "content commitment": "content_commitment",
    "key encipherment": "key_encipherment",
    "key agreement": "key_agreement",
    "data encipherment": "data_encipherment",
    "cert sign": "key_cert_sign",
    "crl sign": "crl_sign",
    "encipher only": "encipher_only",
    "decipher only": "decipher_only",
}
EXTENDED_USAGES = {
    "any": "2.5.29.37.0",
    "server auth": "1.3.6.1.5.5.7.3.1",
    "client auth": "1.3.6.1.5.5.7.3.2",
    "code signing": "1.3.6.1.5.5.7.3.3",
    "email protection": "1.3.6.1.5.5.7.3.4",
    "s/mime": "1.3.6.1.5.5.7.3.4",
    "ipsec end system": "1.3.6.1.5.5.7.3.5",
    "ipsec tunnel": "1.3.6.1.5.5.7.3.6",
    "ipsec user": "1.3.6.1.5.5.7.3.7",
    "timestamping": "1.3.6.1.5.5.7.3.8",
    "ocsp signing": "1.3.6.1.5.5.7.3.9",
    "microsoft sgc": "1.3.6.1.4.1.311.10.3.3",
    "netscape sgc": "2.16.840.1.113730.4.1",
}
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)"


@dataclass(frozen=True)
class Authority:
    """What a CA signs with."""

    key: Key
    chain: list[x509.Certificate]  # from its own certificate up to the highest that is known


def files_of(secret: Object | None) -> dict[str, bytes]:
    return {name: base64.b64decode(value or "") for name, value in (dig(secret, "data") or {}).items()}


class Part(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, data: Any) -> Any:
        """Charts often render an unset field as null or as an empty string."""
        return {key: item for key, item in data.items() if item not in (None, "")} if isinstance(data, dict) else data


class KeySpec(Part):
    algorithm: Literal["RSA", "ECDSA", "Ed25519"] = "RSA"
    size: int = 0
    encoding: Literal["PKCS1", "PKCS8"] = "PKCS1"
    rotation_policy: Literal["Always", "Never"] = Field(default="Always", exclude=True)

    @property
    def bits(self) -> int:
        return self.size or (2048 if self.algorithm == "RSA" else 256)

    @model_validator(mode="after")
    def _has_known_size(self) -> Self:
        if self.algorithm == "RSA" and not 2048 <= self.bits <= 8192:
            raise ValueError("the size of an RSA key must be from 2048 to 8192")
        if self.algorithm == "ECDSA" and self.bits not in (256, 384, 521):
            raise ValueError("the size of an ECDSA key must be 256, 384 or 521")
        return self


def new_key(spec: KeySpec) -> Key:
    if spec.algorithm == "RSA":
        return rsa.generate_private_key(65537, spec.bits)
    if spec.algorithm == "ECDSA":
        return ec.generate_private_key(_CURVES[spec.bits])
    return ed25519.Ed25519PrivateKey.generate()


def read_key(files: Files) -> Key | None:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        # Checking an RSA key takes longer than all the rest of a round.
        key = load_pem_private_key(files.get(KEY, b""), None, unsafe_skip_rsa_key_validation=True)
        if isinstance(key, Key):
            return key
    return None


def is_as_asked(key: Key, spec: KeySpec) -> bool:
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return spec.algorithm == "Ed25519"
    return ("RSA" if isinstance(key, rsa.RSAPrivateKey) else "ECDSA", key.key_size) == (spec.algorithm, spec.bits)


def read_certificates(pem: bytes) -> list[x509.Certificate]:
    """Empty for anything that is not PEM, such as a manifest's placeholder."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        return []


def read_authority(files: Files) -> Authority:
    """Raises ValueError."""
    key, certificates = read_key(files), read_certificates(files.get(CERTIFICATE, b""))
    if not key or not certificates:
        raise ValueError(f"has no valid {KEY if certificates else CERTIFICATE}")
    own, *others = certificates
    if not any(isinstance(item.value, x509.BasicConstraints) and item.value.ca for item in own.extensions):
        raise ValueError("holds a certificate that is not a CA: set `isCA: true`")
    if own.public_key() != key.public_key():
        raise ValueError(f"has a {KEY} that does not belong to its {CERTIFICATE}")
    chain, others = [own], others + read_certificates(files.get(CA, b""))
    while parent := next((other for other in others if other not in chain and has_signed(other, chain[-1])), None):
        chain.append(parent)
    return Authority(key, chain)


def _usage(usage: str) -> str:
    if usage not in KEY_USAGES and usage not in EXTENDED_USAGES:
        raise ValueError(f"unknown usage {usage!r}")
    return usage


def _duration(value: Any) -> timedelta:
    if not isinstance(value, str) or not re.fullmatch(f"({_DURATION_PART})+", value):
        raise ValueError(f"{value!r} is not a Go duration, like 2160h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, value))
    if seconds >= 2**63 / 1e9:
        raise ValueError(f"{value!r} is too long for a Go duration")
    return timedelta(seconds=seconds)


Duration = Annotated[timedelta, BeforeValidator(_duration)]


class CertificateSubject(Part):
    countries: list[str] = []
    provinces: list[str] = []
    localities: list[str] = []
    street_addresses: list[str] = []
    postal_codes: list[str] = []
    organizations: list[str] = []
    organizational_units: list[str] = []
    serial_number: str = ""


class CertificateContents(Part):
    """All that `pki.issue` needs to know, besides the keys."""

    common_name: str = Field("", max_length=64)
    subject: CertificateSubject = CertificateSubject()
    dns_names: Annotated[list[str], AfterValidator(sorted)] = []
    ip_addresses: list[Annotated[str, AfterValidator(lambda text: str(ip_address(text)))]] = []
    uris: list[str] = []
    email_addresses: list[str] = []
    is_ca: bool = Field(False, alias="isCA")
    usages: list[Annotated[str, AfterValidator(_usage)]] = []
    duration: Duration = timedelta(days=90)
    private_key: KeySpec = KeySpec()


def issue(spec: CertificateContents, key: Key, authority: Authority | None, now: datetime) -> dict[str, bytes]:
    """The files of the Secret. With no authority it is self-signed. Raises ValueError for what X.509 cannot hold."""
    subject, chain = _subject(spec), authority.chain if authority else []
    builder = x509.CertificateBuilder(
        issuer_name=chain[0].subject if chain else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now).not_valid_after(now + spec.duration)
    for extension, is_critical in _extensions(spec, key, chain, has_subject=bool(subject.rdns)):
        builder = builder.add_extension(extension, is_critical)
    signer = authority.key if authority else key
    is_edwards = isinstance(signer, ed25519.Ed25519PrivateKey)
    certificate = builder.sign(signer, None if is_edwards else hashes.SHA256())
    is_pkcs8 = spec.private_key.encoding == "PKCS8" or isinstance(key, ed25519.Ed25519PrivateKey)
    key_format = PrivateFormat.PKCS8 if is_pkcs8 else PrivateFormat.TraditionalOpenSSL
    return {
        CERTIFICATE: as_pem([certificate, *(link for link in chain if not has_signed(link, link))]),
        KEY: key.private_bytes(Encoding.PEM, key_format, NoEncryption()),
        CA: as_pem(chain[-1:] or [certificate]),
    }


def merge_bundles(present: bytes, added: bytes, now: datetime) -> bytes:
    """An earlier CA stays until it expires, so that a server is still trusted while it has its old certificate."""
    if not (certificates := read_certificates(added)):
        return added
    merged = dict.fromkeys([*read_certificates(present), *certificates])
    return as_pem(certificate for certificate in merged if certificate.not_valid_after_utc >= now)


def as_pem(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def has_signed(parent: x509.Certificate, child: x509.Certificate) -> bool:
    try:
        child.verify_directly_issued_by(parent)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _subject(spec: CertificateContents) -> x509.Name:
    subject = spec.subject
    parts = {
        NameOID.COUNTRY_NAME: list(filter(is_country_code, subject.countries)),
        NameOID.STATE_OR_PROVINCE_NAME: subject.provinces,
        NameOID.LOCALITY_NAME: subject.localities,
        NameOID.STREET_ADDRESS: subject.street_addresses,
        NameOID.POSTAL_CODE: subject.postal_codes,
        NameOID.ORGANIZATION_NAME: subject.organizations,
        NameOID.ORGANIZATIONAL_UNIT_NAME: subject.organizational_units,
        NameOID.COMMON_NAME: [spec.common_name],
        NameOID.SERIAL_NUMBER: [subject.serial_number],
    }
    return x509.Name([x509.NameAttribute(oid, value) for oid, values in parts.items() for value in values if value])


def _extensions(
    spec: CertificateContents, key: Key, chain: list[x509.Certificate], has_subject: bool
) -> Iterator[tuple[x509.ExtensionType, bool]]:
    """Each extension, and whether it is critical."""
    yield x509.BasicConstraints(spec.is_ca, None), True
    usages = spec.usages or ["digital signature", "key encipherment"]
    if spec.is_ca:
        usages = [*usages, "cert sign"]
    if flags := {KEY_USAGES[usage] for usage in usages if usage in KEY_USAGES}:
        yield x509.KeyUsage(**{flag: flag in flags for flag in KEY_USAGES.values()}), True
    if oids := dict.fromkeys(EXTENDED_USAGES[usage] for usage in usages if usage in EXTENDED_USAGES):
        yield x509.ExtendedKeyUsage(map(x509.ObjectIdentifier, oids)), False
    # The common name is no alternative name, so a client that dials it fails here as it would on a real cluster.
    names: list[x509.GeneralName] = [
        *map(x509.DNSName, spec.dns_names),
        *map(x509.RFC822Name, spec.email_addresses),
        *(x509.IPAddress(ip_address(address)) for address in spec.ip_addresses),
        *map(x509.UniformResourceIdentifier, spec.uris),
    ]
    if names:
        yield x509.SubjectAlternativeName(names), not has_subject
    if spec.is_ca:
        yield x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
    if not chain:
        return
    for extension in chain[0].extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            yield x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value), False


def is_country_code(name: str) -> bool:
    """Go takes any text for a country, but `cryptography` takes only a two-letter code."""
    return bool(re.fullmatch("[A-Za-z]{2}", name))
