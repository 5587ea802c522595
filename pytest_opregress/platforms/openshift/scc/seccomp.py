"""Seccomp profiles. An SCC names them as the old annotations do, and a pod may use those or the fields."""

from collections.abc import Iterator

from pytest_opregress.kube.objects import Object, annotations_of, dig
from pytest_opregress.platforms.openshift.scc.wording import forbidden

POD_ANNOTATION = "seccomp.security.alpha.kubernetes.io/pod"
_RUNTIME_DEFAULT = {"runtime/default", "docker/default"}
_LOCALHOST = "localhost/"


def container_annotation(container: Object) -> str:
    return f"container.seccomp.security.alpha.kubernetes.io/{container.get('name', '')}"


def pod_profile(pod: Object, scc: Object) -> str:
    """The profile that the pod asks for, or else the SCC's default. It is empty if there is neither."""
    if annotated := annotations_of(pod).get(POD_ANNOTATION):
        return annotated
    if (field := dig(pod, "spec", "securityContext", "seccompProfile")) is not None:
        return _as_name(field)
    return next(iter(_named_profiles(scc)), "")


def as_field(profile: str) -> Object | None:
    if profile == "unconfined":
        return {"type": "Unconfined"}
    if profile in _RUNTIME_DEFAULT:
        return {"type": "RuntimeDefault"}
    if profile.startswith(_LOCALHOST) and profile != _LOCALHOST:
        return {"type": "Localhost", "localhostProfile": profile.removeprefix(_LOCALHOST)}
    return None


def pod_violations(pod: Object, scc: Object) -> Iterator[str]:
    return _violations(POD_ANNOTATION, pod_profile(pod, scc), scc)


def container_violations(pod: Object, container: Object, scc: Object) -> Iterator[str]:
    key, annotations = container_annotation(container), annotations_of(pod)
    if (own := dig(container, "securityContext", "seccompProfile")) is not None:
        profile = _as_name(own)
    elif key in annotations:
        profile = annotations[key]
    elif (inherited := dig(pod, "spec", "securityContext", "seccompProfile")) is not None:
        profile = _as_name(inherited)
    else:
        profile = annotations.get(POD_ANNOTATION, "")
    return _violations(key, profile, scc)


def _violations(annotation: str, profile: str, scc: Object) -> Iterator[str]:
    if "*" in (scc.get("seccompProfiles") or []):
        return
    path, allowed = f"pod.metadata.annotations[{annotation}]", _named_profiles(scc)
    if not allowed:
        if profile:
            yield forbidden(path, "seccomp may not be set")
    elif (_RUNTIME_DEFAULT if profile in _RUNTIME_DEFAULT else {profile}).isdisjoint(allowed):
        yield forbidden(path, f"{profile} is not an allowed seccomp profile. Valid values are [{' '.join(allowed)}]")


def _named_profiles(scc: Object) -> list[str]:
    return [profile for profile in scc.get("seccompProfiles") or [] if profile != "*"]


def _as_name(field: Object) -> str:
    if field.get("type") == "Localhost" and field.get("localhostProfile") is not None:
        return f"{_LOCALHOST}{field['localhostProfile']}"
    return {"Unconfined": "unconfined", "RuntimeDefault": "runtime/default"}.get(field.get("type", ""), "")
