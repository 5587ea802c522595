"""Issues Certificates into their Secrets."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field, ValidationError, model_validator

from pytest_opregress.addons.cert_manager import issuers
from pytest_opregress.addons.cert_manager.definitions import (
    ALLOW_INJECTION,
    CERTIFICATE_NAME,
    CERTIFICATES,
    GROUP,
    NAME_FIELDS,
)
from pytest_opregress.addons.cert_manager.issuers import NotReady, NotSimulated, set_ready
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.pki import CertificateContents, Duration, Part, is_country_code
from pytest_opregress.cluster.addons import Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    Identity,
    Object,
    annotations_of,
    api_time,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import SECRETS
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import NoteKind

FIELD_MANAGER = "cert-manager-certificates-issuing"
_READY = True, "Ready", "Certificate is up to date and has not expired"
ISSUED_FOR = "opregress.test/issued-for"  # takes the place of the CertificateRequest that cert-manager compares with
_IGNORED = (
    *("keystores", "additionalOutputFormats", "literalSubject"),
    *("otherNames", "nameConstraints", "signatureAlgorithm"),
)
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


@dataclass
class Memory:
    """What is known of one Certificate from round to round. `CertManager` holds one for each."""

    revision: int = 0
    next_key: pki.Key | None = None  # The key is kept until written, since a new key for each try would be slow.
    applied: Object = field(default_factory=dict)  # the metadata that its Secret was last given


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


class CertificateSpec(CertificateContents):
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


class Issuance:
    """One round over the Certificates. `CertManager` makes one for each round."""

    def __init__(
        self,
        api: Api,
        redactor: Redactor,
        reconciliation: Reconciliation,
        all_issuers: Mapping[Identity, Object],
        memories: dict[str, Memory],
    ) -> None:
        self._api, self._redactor, self._round = api, redactor, reconciliation
        self._issuers, self._memories = all_issuers, memories
        self.certificates = api.items(CERTIFICATES)
        self._visited: set[str] = set()

    def reconcile(self) -> None:
        for certificate in self.certificates:
            self._reconcile(certificate)

    def _reconcile(self, certificate: Object) -> None:
        if uid_of(certificate) in self._visited or is_terminating(certificate):
            return
        self._visited.add(uid_of(certificate))
        memory = self._memories.setdefault(uid_of(certificate), Memory())
        try:
            fields, ready = self._provide_secret(certificate, memory), _READY
        except NotReady as why:
            fields, ready = {}, (False, why.reason, str(why))
            self._round.note(why.note_kind, certificate, f"not issued, since {why}")
            if not isinstance(why, NotSimulated):
                self._round.owed.add((SECRETS.kind, *_secret_place(certificate)))
        set_ready(self._api, self._round, CERTIFICATES, certificate, ready, **fields)

    def _provide_secret(self, certificate: Object, memory: Memory) -> Object:
        """Bring the Certificate's Secret up to date, and return the fields for its status. Raises NotReady."""
        try:
            spec = read_spec(certificate)
        except InvalidSpec as error:
            raise NotReady("InvalidSpec", f"cert-manager would refuse it: {error}") from None
        if ignored := ignored_fields(certificate, spec):
            text = f"the cert-manager add-on ignores {', '.join(ignored)}"
            self._round.note(NoteKind.NOT_EXERCISED, certificate, text)
        live = self._api.get(SECRETS, *_secret_place(certificate))
        self._require_ownership(certificate, live)
        is_current = is_current_secret(live, spec)
        files = pki.files_of(live) if is_current else self._issue(certificate, spec, live, memory)
        wanted = secret_manifest(certificate, spec, files, live)
        if not (is_current and _has_metadata(live or {}, wanted) and memory.applied == wanted["metadata"]):
            if self._write(wanted, live):
                memory.applied, memory.next_key = wanted["metadata"], None
                if not is_current:
                    memory.revision += 1
            elif not is_current:
                raise NotReady("SecretNotWritten", f"its Secret {spec.secret_name} could not be written")
        issued = pki.read_certificates(files[pki.CERTIFICATE])[0]
        return {
            "notBefore": api_time(issued.not_valid_before_utc),
            "notAfter": api_time(issued.not_valid_after_utc),
            "renewalTime": api_time(issued.not_valid_after_utc - (spec.renew_before or spec.duration / 3)),
            "revision": memory.revision or None,
        }

    def _claimants(self, place: tuple[str, str] | None) -> list[Object]:
        return [item for item in self.certificates if _secret_place(item) == place and not is_terminating(item)]

    def _require_ownership(self, certificate: Object, secret: Object | None) -> None:
        """Two Certificates with one Secret would replace each other's work without end."""
        holder = annotations_of(secret or {}).get(CERTIFICATE_NAME)
        owner = min(
            self._claimants(_secret_place(certificate)),
            key=lambda item: (name_of(item) != holder, item["metadata"]["creationTimestamp"], name_of(item)),
        )
        if owner is not certificate:
            raise NotReady("IncorrectCertificate", f"{title_of(owner)} has the same secretName")

    def _issue(self, certificate: Object, spec: CertificateSpec, live: Object | None, memory: Memory) -> pki.Files:
        authority = self._authority(certificate, spec, "SecretMismatch" if live else "DoesNotExist")
        key = pki.read_key(pki.files_of(live)) if spec.private_key.rotation_policy == "Never" else None
        if key and not pki.is_as_asked(key, spec.private_key):
            raise NotReady("SecretMismatch", "its Secret has another kind of key, and rotationPolicy is Never")
        if not key:
            if not (memory.next_key and pki.is_as_asked(memory.next_key, spec.private_key)):
                memory.next_key = pki.new_key(spec.private_key)
            key = memory.next_key
        try:
            files = pki.issue(spec, key, authority, datetime.now(UTC))
        except ValueError as error:
            raise NotReady("Failed", f"it cannot be encoded: {error}") from None
        self._redactor.learn_value(files[pki.KEY].decode())  # A refusal may quote a Secret that no watch will see.
        return files

    def _authority(self, certificate: Object, spec: CertificateSpec, reason: str) -> pki.Authority | None:
        reference = spec.issuer_ref
        if reference.group != GROUP:
            raise NotSimulated(reason, f"the cert-manager add-on has no issuers of {reference.group}")
        namespace = namespace_of(certificate) if reference.kind == "Issuer" else ""
        title = f"its {reference.kind} {reference.name}"
        if not (issuer := self._issuers.get((reference.kind, namespace, reference.name))):
            raise NotReady(reason, f"{title} does not exist")
        try:
            # A CA that is due for a new certificate gets it first, or the old CA would sign this Certificate.
            for parent in self._claimants(issuers.signing_secret(issuer)):
                self._reconcile(parent)
            return issuers.authority_of(self._api, issuer)
        except NotReady as why:
            raise type(why)(reason, f"{title} is not Ready: {why}") from None

    def _write(self, secret: Object, live: Object | None) -> bool:
        """Server-side apply leaves the keys of others, and drops what has gone from the secretTemplate."""
        version = {"resourceVersion": live["metadata"]["resourceVersion"]} if live else {}
        with self._round.writing(secret):
            body = secret | {"metadata": secret["metadata"] | version}
            self._round.note_write(live, self._api.apply(SECRETS, body, FIELD_MANAGER, force="true").json())
            return True
        return False


def _secret_place(certificate: Object) -> tuple[str, str]:
    return namespace_of(certificate), str(dig(certificate, "spec", "secretName"))


def _has_metadata(live: Object, wanted: Object) -> bool:
    return all(read(wanted).items() <= read(live).items() for read in (labels_of, annotations_of))


def is_current_secret(secret: Object | None, spec: CertificateSpec) -> bool:
    """Whether the Secret holds the certificate and key that were issued for this spec."""
    return annotations_of(secret or {}).get(ISSUED_FOR) == _digest(spec, pki.files_of(secret))


def secret_manifest(certificate: Object, spec: CertificateSpec, files: pki.Files, live: Object | None) -> Object:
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


class InvalidSpec(ValueError):
    """cert-manager would not accept this Certificate."""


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
    """The parts of the Certificate's spec that the add-on ignores."""
    ignored = [name for name in _IGNORED if dig(certificate, "spec", name)]
    return ignored + [f"the country {name!r}" for name in spec.subject.countries if not is_country_code(name)]
