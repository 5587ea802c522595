"""Reads a Certificate's spec, and finds in it what cert-manager's webhook would refuse."""

from datetime import timedelta
from typing import Self

from pydantic import Field, ValidationError, model_validator

from pytest_opregress.addons.cert_manager.definitions import ALLOW_INJECTION, GROUP, NAME_FIELDS
from pytest_opregress.addons.tls.contents import Contents, Duration, Part, is_country_code
from pytest_opregress.kube.objects import Object, dig

_IGNORED = (
    *("keystores", "additionalOutputFormats", "literalSubject"),
    *("otherNames", "nameConstraints", "signatureAlgorithm"),
)
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class InvalidSpec(ValueError):
    """cert-manager would not accept this Certificate."""


class IssuerRef(Part):
    name: str
    kind: str = "Issuer"
    group: str = GROUP

    @model_validator(mode="after")
    def _is_known_kind(self) -> Self:
        if self.group == GROUP and self.kind not in ("Issuer", "ClusterIssuer"):
            raise ValueError(f"the kind must be Issuer or ClusterIssuer, not {self.kind!r}")
        return self


class SecretTemplate(Part):
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_no_reserved_key(self) -> Self:
        for key in self.annotations:
            if key.startswith(f"{GROUP}/") and key != ALLOW_INJECTION:
                raise ValueError(f"the annotation {key} is reserved")
        return self


class CertificateSpec(Contents):
    """What a Certificate asks for. Its dump leaves out the fields whose change needs no new certificate."""

    secret_name: str = Field(pattern=rf"^{_LABEL}(\.{_LABEL})*$", max_length=253)
    issuer_ref: IssuerRef
    renew_before: Duration | None = Field(None, exclude=True)
    secret_template: SecretTemplate = Field(SecretTemplate(), exclude=True)

    @model_validator(mode="after")
    def _lasts_long_enough(self) -> Self:
        if self.duration < timedelta(hours=1):
            raise ValueError("duration must be at least 1h")
        if self.renew_before is not None and not timedelta(minutes=5) <= self.renew_before < self.duration:
            raise ValueError("renewBefore must be at least 5m, and less than duration")
        return self


def read_spec(certificate: Object) -> CertificateSpec:
    """Raises InvalidSpec."""
    try:
        spec = CertificateSpec.model_validate(certificate.get("spec"))
    except ValidationError as error:
        faults = [(".".join(map(str, ("spec", *item["loc"]))), item["msg"]) for item in error.errors()]
        raise InvalidSpec("; ".join(f"{at}: {text.removeprefix('Value error, ')}" for at, text in faults)) from None
    if not any(certificate["spec"].get(name) for name in NAME_FIELDS):
        raise InvalidSpec(f"spec: it needs one of {', '.join(NAME_FIELDS)}")
    return spec


def ignored_fields(certificate: Object, spec: CertificateSpec) -> list[str]:
    """What it asks for that has no effect here."""
    ignored = [name for name in _IGNORED if dig(certificate, "spec", name)]
    return ignored + [f"the country {name!r}" for name in spec.subject.countries if not is_country_code(name)]
