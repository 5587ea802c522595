"""Issues Certificates into their Secrets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pytest_opregress.addons.cert_manager import issuers, secrets
from pytest_opregress.addons.cert_manager.definitions import CERTIFICATE_NAME, CERTIFICATES, GROUP
from pytest_opregress.addons.cert_manager.spec import CertificateSpec, InvalidSpec, ignored_fields, read_spec
from pytest_opregress.addons.cert_manager.status import NotImitated, NotReady, set_ready
from pytest_opregress.addons.tls import pki
from pytest_opregress.cluster.addon import Round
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
from pytest_opregress.results.notes import NoteKind

FIELD_MANAGER = "cert-manager-certificates-issuing"
_READY = True, "Ready", "Certificate is up to date and has not expired"


@dataclass
class Memory:
    """What is known of one Certificate from round to round. `CertManager` holds one for each."""

    revision: int = 0
    next_key: pki.Key | None = None  # It is kept until it is written, since a new one for each try would be slow.
    applied: Object = field(default_factory=dict)  # the metadata that its Secret was last given


class Issuance:
    """One round over the Certificates. `CertManager` makes one for each round."""

    def __init__(
        self,
        api: Api,
        redactor: Redactor,
        this_round: Round,
        all_issuers: Mapping[Identity, Object],
        memories: dict[str, Memory],
    ) -> None:
        self._api, self._redactor, self._round = api, redactor, this_round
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
            if isinstance(why, NotImitated):
                self._round.note(NoteKind.NOT_EXERCISED, certificate, f"not issued, since {why}")
            else:
                self._round.note(NoteKind.WARNING, certificate, f"not issued, since {why}")
                self._round.owed.add((SECRETS.kind, *_secret_place(certificate)))
        set_ready(self._api, self._round, CERTIFICATES, certificate, ready, **fields)

    def _provide_secret(self, certificate: Object, memory: Memory) -> Object:
        """The fields for its status. Raises NotReady."""
        try:
            spec = read_spec(certificate)
        except InvalidSpec as error:
            raise NotReady("InvalidSpec", f"cert-manager would refuse it: {error}") from None
        if ignored := ignored_fields(certificate, spec):
            self._round.note(
                NoteKind.NOT_EXERCISED, certificate, f"the cert-manager add-on ignores {', '.join(ignored)}"
            )
        live = self._api.get(SECRETS, *_secret_place(certificate))
        self._require_ownership(certificate, live)
        is_current = secrets.is_current(live, spec)
        files = pki.files_of(live) if is_current else self._issue(certificate, spec, live, memory)
        wanted = secrets.manifest(certificate, spec, files, live)
        if not (is_current and _has_metadata(live or {}, wanted) and memory.applied == wanted["metadata"]):
            if self._write(wanted, live):
                memory.applied, memory.next_key = wanted["metadata"], None
                memory.revision += not is_current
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
            raise NotImitated(reason, f"the cert-manager add-on has no issuers of {reference.group}")
        namespace = namespace_of(certificate) if reference.kind == "Issuer" else ""
        title = f"its {reference.kind} {reference.name}"
        if not (issuer := self._issuers.get((reference.kind, namespace, reference.name))):
            raise NotReady(reason, f"{title} does not exist")
        try:
            # A CA that is due for a new certificate gets it first, or this one would be signed by the old.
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
