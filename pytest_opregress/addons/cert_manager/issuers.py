"""Issuers and ClusterIssuers."""

from pytest_opregress.addons.cert_manager.definitions import CLUSTER_ISSUERS, ISSUERS, NAMESPACE
from pytest_opregress.addons.cert_manager.status import NotImitated, NotReady, set_ready
from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.secrets import find_secret
from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, namespace_of
from pytest_opregress.results.notes import NoteKind

_TYPES = ("selfSigned", "ca", "acme", "vault", "venafi")


def signing_secret(issuer: Object) -> tuple[str, str] | None:
    """The namespace and name of a CA issuer's Secret, or None for a self-signed one. Raises NotReady."""
    types = [name for name in _TYPES if isinstance(dig(issuer, "spec", name), dict)]
    if len(types) != 1:
        raise NotReady("InvalidSpec", f"its spec needs exactly one of {', '.join(_TYPES)}")
    if types == ["selfSigned"]:
        return None
    if types != ["ca"]:
        raise NotImitated("NotImitated", f"the cert-manager add-on has no {types[0]} issuer")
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


def reconcile(api: Api, this_round: Round, issuer: Object) -> None:
    try:
        ready = (True, "KeyPairVerified", "Signing CA verified") if authority_of(api, issuer) else (True, "IsReady", "")
    except NotReady as why:
        kind = NoteKind.NOT_EXERCISED if isinstance(why, NotImitated) else NoteKind.WARNING
        this_round.note(kind, issuer, f"not Ready, since {why}")
        ready = False, why.reason, str(why)
    set_ready(api, this_round, ISSUERS if namespace_of(issuer) else CLUSTER_ISSUERS, issuer, ready)
