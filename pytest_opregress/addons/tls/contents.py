"""What a certificate is to say, in the terms of cert-manager's Certificate."""

import re
from datetime import timedelta
from ipaddress import ip_address
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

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


def _duration(value: Any) -> timedelta:
    if not isinstance(value, str) or not re.fullmatch(f"({_DURATION_PART})+", value):
        raise ValueError(f"{value!r} is not a Go duration, like 2160h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, value))
    if seconds >= 2**63 / 1e9:
        raise ValueError(f"{value!r} is too long for a Go duration")
    return timedelta(seconds=seconds)


def _usage(usage: str) -> str:
    if usage not in KEY_USAGES and usage not in EXTENDED_USAGES:
        raise ValueError(f"unknown usage {usage!r}")
    return usage


Duration = Annotated[timedelta, BeforeValidator(_duration)]


class Part(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, data: Any) -> Any:
        """Charts often render an unset field as null or as an empty string."""
        return {key: item for key, item in data.items() if item not in (None, "")} if isinstance(data, dict) else data


class Subject(Part):
    countries: list[str] = []
    provinces: list[str] = []
    localities: list[str] = []
    street_addresses: list[str] = []
    postal_codes: list[str] = []
    organizations: list[str] = []
    organizational_units: list[str] = []
    serial_number: str = ""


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


class Contents(Part):
    """All that `pki.issue` needs to know, besides the keys."""

    common_name: str = Field("", max_length=64)
    subject: Subject = Subject()
    dns_names: Annotated[list[str], AfterValidator(sorted)] = []
    ip_addresses: list[Annotated[str, AfterValidator(lambda text: str(ip_address(text)))]] = []
    uris: list[str] = []
    email_addresses: list[str] = []
    is_ca: bool = Field(False, alias="isCA")
    usages: list[Annotated[str, AfterValidator(_usage)]] = []
    duration: Duration = timedelta(days=90)
    private_key: KeySpec = KeySpec()


def is_country_code(name: str) -> bool:
    """Go takes any text for a country, but `cryptography` takes only these."""
    return bool(re.fullmatch("[A-Za-z]{2}", name))
