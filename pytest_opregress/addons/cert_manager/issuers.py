"""Issuers and ClusterIssuers, and the Ready condition that they share with Certificates."""

from pytest_opregress.addons.cert_manager.definitions import CLUSTER_ISSUERS, ISSUERS, NAMESPACE
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.bundles import find_secret
from pytest_opregress.cluster.addons import Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, condition, dig, maps, namespace_of, timestamp
from pytest_opregress.kube.resources import Resource
from pytest_opregress.results.result import NoteKind

_TYPES = ("selfSigned", "ca", "acme", "vault", "venafi")


def signing_secret(issuer: Object) -> tuple[str, str] | None:
    """The namespace and name of a CA issuer's Secret, or None for a self-signed one. Raises NotReady."""
    types = [name for name in _TYPES if isinstance(dig(issuer, "spec", name), dict)]
    if len(types) != 1:
        raise NotReady("InvalidSpec", f"its spec needs exactly one of {', '.join(_TYPES)}")
    if types == ["selfSigned"]:
        return None
    if types != ["ca"]:
        raise NotSimulated("NotSimulated", f"the cert-manager add-on has no {types[0]} issuer")
    if not (name := dig(issuer, "spec", "ca", "secretName")):
        raise NotReady("InvalidSpec", "it has no spec.ca.secretName")
    return namespace_of(issuer) or NAMESPACE, str(name)


def authority_of(api: Api, issuer: Object) -> pki.Authority | None:
    """None for a self-signed issuer. Raises NotReady."""
    if not (place := signing_secret(issuer)):
        return None
    title = f"the Secret {'/'.join(place)}"
    if not (secret := find_secret(api, *place)):
        raise NotReady("ErrGetKeyPair", f"{title} does not exist")
    try:
        return pki.read_authority(pki.files_of(secret))
    except ValueError as error:
        raise NotReady("ErrInvalidKeyPair", f"{title} {error}") from None


def reconcile(api: Api, reconciliation: Reconciliation, issuer: Object) -> None:
    try:
        ready = (True, "KeyPairVerified", "Signing CA verified") if authority_of(api, issuer) else (True, "IsReady", "")
    except NotReady as why:
        reconciliation.note(why.note_kind, issuer, f"not Ready, since {why}")
        ready = False, why.reason, str(why)
    set_ready(api, reconciliation, ISSUERS if namespace_of(issuer) else CLUSTER_ISSUERS, issuer, ready)


class NotReady(Exception):
    """Why a Certificate or an issuer is not Ready. `reason` goes into its Ready condition."""

    note_kind = NoteKind.WARNING

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotSimulated(NotReady):
    """The object needs a part of cert-manager that the add-on lacks, so nothing is known to be wrong with it."""

    note_kind = NoteKind.NOT_EXERCISED


def set_ready(
    api: Api,
    reconciliation: Reconciliation,
    resource: Resource,
    obj: Object,
    ready: tuple[bool, str, str],
    **fields: object,
) -> None:
    """`ready` is the condition's status, reason and message, and `fields` go into the status beside it."""
    is_ready, reason, message = ready
    present = condition(obj, "Ready")
    since = present.get("lastTransitionTime") if present.get("status") == str(is_ready) else None
    wanted = {
        "type": "Ready",
        "status": str(is_ready),
        "reason": reason,
        "message": message,
        "observedGeneration": obj["metadata"]["generation"],
        "lastTransitionTime": since or timestamp(),
    }
    if wanted == present and all(dig(obj, "status", name) == value for name, value in fields.items()):
        return
    others = [item for item in maps(obj, "status", "conditions") if item is not present]
    changes = {
        "metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]},
        "status": {"conditions": [*others, wanted], **fields},
    }
    with reconciliation.writing(obj):
        reconciliation.note_write(obj, api.patch(resource, obj, changes, "status") or obj)
