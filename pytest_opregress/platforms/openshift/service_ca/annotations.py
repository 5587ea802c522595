"""The annotations and the ConfigMap of the service CA. Admission imports this without any X.509 code."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache

from pytest_opregress.kube.objects import Object, annotations_of

BETA, ALPHA = "service.beta.openshift.io/", "service.alpha.openshift.io/"
SECRET_NAME = "serving-cert-secret-name"
SIGNED_BY = "serving-cert-signed-by"
ERROR = "serving-cert-generation-error"
SERVICE_NAME = "originating-service-name"
SERVICE_UID = "originating-service-uid"
EXPIRY = "expiry"
INJECT = "inject-cabundle"
_INJECTED_UNDER_ALPHA = ("ConfigMap", "APIService")
CONFIG_MAP = "openshift-service-ca.crt"
KEY = "service-ca.crt"


def in_both_forms(name: str, value: str | None) -> dict[str, str | None]:
    return {BETA + name: value, ALPHA + name: value}


def read(obj: Object, name: str) -> str:
    """The value of the beta annotation, or else of the alpha one, or else an empty string."""
    annotations = annotations_of(obj)
    return str(annotations.get(BETA + name) or annotations.get(ALPHA + name) or "")


def asks_for_ca(obj: Object) -> bool:
    return any(annotations_of(obj).get(key, "").lower() == "true" for key in _honoured_on(obj["kind"]))


def mistaken(obj: Object) -> Iterator[tuple[str, str]]:
    """Each annotation key that looks like a mistyped request to the service CA, paired with the right key."""
    honoured = _honoured_on(obj["kind"])
    if not any(key in annotations_of(obj) for key in honoured):
        yield from ((key, honoured[0]) for key in annotations_of(obj) if _resembles(key, honoured[0]))


def _honoured_on(kind: str) -> tuple[str, ...]:
    if kind == "Service":
        return BETA + SECRET_NAME, ALPHA + SECRET_NAME
    return (BETA + INJECT, ALPHA + INJECT) if kind in _INJECTED_UNDER_ALPHA else (BETA + INJECT,)


@cache
def _resembles(key: str, right: str) -> bool:
    """Prefix and name are compared separately, since all of OpenShift's keys have most of their letters in common."""
    prefix, _, name = key.rpartition("/")
    right_prefix, _, right_name = right.rpartition("/")
    pairs = [(prefix, right_prefix), (name, right_name)]
    return all(get_close_matches(part, [wanted], cutoff=0.8) for part, wanted in pairs)
