"""Which Secrets `missingSecrets: stub` must leave to the service CA. Nothing here does I/O."""

from collections.abc import Iterator
from difflib import get_close_matches

from pytest_opregress.kube.objects import Object, annotations_of, dig, labels_of, pod_template, walk
from pytest_opregress.platforms.openshift.service_ca import annotations


def requested_names(service: Object) -> set[str]:
    """Also under a mistyped annotation, which a stub would hide."""
    mistyped = {str(annotations_of(service)[key]) for key, _ in annotations.mistaken(service)}
    return {annotations.read(service, annotations.SECRET_NAME), *mistyped} - {""}


def probably_meant(name: str, service: Object, workloads: list[Object]) -> str | None:
    """The Service's Secret, if a pod behind the Service does without it and wants this similar name instead."""
    selector = dig(service, "spec", "selector")
    for pod in filter(None, map(pod_template, workloads)) if selector and isinstance(selector, dict) else ():
        used = set(_secrets_named_by(pod))
        is_behind = selector.items() <= labels_of(pod).items()
        if is_behind and name in used and (near := get_close_matches(name, requested_names(service) - used, 1, 0.8)):
            return near[0]
    return None


def _secrets_named_by(pod: Object) -> Iterator[str]:
    for part in walk(pod.get("spec")):
        names = (part.get("secretName"), *(dig(part, key, "name") for key in ("secret", "secretRef", "secretKeyRef")))
        yield from map(str, filter(None, names))
