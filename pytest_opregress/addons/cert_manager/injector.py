"""Copies a CA into the caBundle of whatever asks for one."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from pytest_opregress.addons.cert_manager.definitions import ALLOW_INJECTION, CERTIFICATE_NAME, GROUP
from pytest_opregress.addons.tls import bundles, pki
from pytest_opregress.addons.tls.secrets import find_secret
from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, annotations_of, dig, is_terminating, name_of, namespace_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.results.notes import NoteKind

FROM_CERTIFICATE = f"{GROUP}/inject-ca-from"
FROM_SECRET = f"{GROUP}/inject-ca-from-secret"
FROM_API_SERVER = f"{GROUP}/inject-apiserver-ca"


class _NoSource(Exception):
    """Why an annotation leads to no CA."""


def inject(api: Api, this_round: Round, certificates: list[Object], writer: bundles.BundleWriter) -> None:
    for resource, target in _annotated(api, this_round):
        try:
            authority = _read_ca(api, annotations_of(target), certificates)
        except _NoSource as why:
            this_round.note(NoteKind.WARNING, target, f"no CA was injected, since {why}")
            continue
        if changes := bundle_changes(target, authority, datetime.now(UTC)):
            writer.write(this_round, resource, target, changes)


def bundle_changes(target: Object, authority: bytes, now: datetime) -> Object:
    """The merge patch that gives it this CA; empty if it needs none."""
    return bundles.bundle_changes(target, lambda present: pki.merge_bundles(present, authority, now))


def _annotated(api: Api, this_round: Round) -> Iterator[tuple[Resource, Object]]:
    for resource in bundles.TARGETS:
        for item in api.items(resource, metadata_only=True):  # Whole CRDs can run to megabytes.
            if asks_for_ca(item):
                if (target := api.get(resource, None, name_of(item))) and asks_for_ca(target):
                    yield resource, target
            elif annotations_of(item).get(FROM_API_SERVER) == "true":
                this_round.note(NoteKind.NOT_EXERCISED, item, f"the cert-manager add-on ignores {FROM_API_SERVER}")


def asks_for_ca(obj: Object) -> bool:
    return bool({FROM_CERTIFICATE, FROM_SECRET} & annotations_of(obj).keys()) and not is_terminating(obj)


def _read_ca(api: Api, annotations: dict[str, str], certificates: Iterable[Object]) -> bytes:
    key = FROM_SECRET if FROM_SECRET in annotations else FROM_CERTIFICATE
    namespace, _, name = annotations[key].partition("/")
    if not (namespace and name):
        raise _NoSource(f"{key} is {annotations[key]!r}, and not NAMESPACE/NAME")
    needed = ALLOW_INJECTION, "true"
    if key == FROM_CERTIFICATE:
        found = next((item for item in certificates if (namespace_of(item), name_of(item)) == (namespace, name)), None)
        if not found:
            raise _NoSource(f"the Certificate {namespace}/{name} does not exist")
        needed, name = (CERTIFICATE_NAME, name), str(dig(found, "spec", "secretName"))
    if not (secret := find_secret(api, namespace, name)):
        raise _NoSource(f"the Secret {namespace}/{name} does not exist")
    if needed not in annotations_of(secret).items():
        raise _NoSource(f'the Secret {namespace}/{name} lacks the annotation {needed[0]}: "{needed[1]}"')
    if not (authority := pki.files_of(secret).get(pki.CA)):
        raise _NoSource(f"the Secret {namespace}/{name} has no {pki.CA}")
    return authority
