"""The parts of an SCC that both admission and validation read: sysctls, volumes and seccomp profiles."""

import json
from collections.abc import Iterable, Iterator

from pytest_opregress.kube.objects import Object, annotations_of, dig, maps

# OpenShift keeps a list of its own, which lags behind the kubelet's. The value is the first release that has the name.
_SAFE_SINCE = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 9,
    "net.ipv4.tcp_keepalive_time": 16,
    "net.ipv4.tcp_fin_timeout": 16,
    "net.ipv4.tcp_keepalive_intvl": 16,
    "net.ipv4.tcp_keepalive_probes": 16,
    "net.ipv4.ip_local_reserved_ports": 21,
    "net.ipv4.tcp_rmem": 21,
    "net.ipv4.tcp_wmem": 21,
}
# A volume that has several sources is not yet refused as invalid, and counts as the first of them here.
_SOURCES = (
    "hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs persistentVolumeClaim "
    "rbd flexVolume cinder cephfs flocker downwardAPI fc azureFile configMap vsphereVolume quobyte azureDisk "
    "photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image"
)
_SPELLINGS = {"cephfs": "cephFS", "vsphereVolume": "vsphere", "storageos": "storageOS"}
# What an SCC calls each source of a volume.
VOLUME_TYPES = {source: _SPELLINGS.get(source, source) for source in _SOURCES.split()}
_AUTHORITY_FILES = {"kube-root-ca.crt": "ca.crt", "openshift-service-ca.crt": "service-ca.crt"}
POD_SECCOMP_ANNOTATION = "seccomp.security.alpha.kubernetes.io/pod"
_RUNTIME_DEFAULT = {"runtime/default", "docker/default"}
_LOCALHOST = "localhost/"


def invalid(path: str, value: str | int | None, detail: str) -> str:
    return invalid_literal(path, json.dumps(value, ensure_ascii=False), detail)


def invalid_literal(path: str, literal: str, detail: str) -> str:
    """Like `invalid`, for a value that the caller has already formatted as Go would."""
    return f"{path}: Invalid value: {literal}: {detail}"


def forbidden(path: str, detail: str) -> str:
    return f"{path}: Forbidden: {detail}"


def go_slice(element_type: str, items: Iterable[str | int]) -> str:
    return f"[]{element_type}{{{', '.join(json.dumps(item) for item in items)}}}"


def aggregate(errors: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(errors))
    return distinct[0] if len(distinct) == 1 else f"[{', '.join(distinct)}]"


def sysctl_violations(pod: Object, scc: Object, release: int) -> Iterator[str]:
    for index, sysctl in enumerate(maps(pod, "spec", "securityContext", "sysctls")):
        name, path = sysctl.get("name", ""), f"pod.spec.securityContext.sysctls[{index}]"
        is_safe = name in _SAFE_SINCE and release >= _SAFE_SINCE[name]
        is_allowed = any(sysctl_pattern_covers(pattern, name) for pattern in scc.get("allowedUnsafeSysctls") or [])
        if any(sysctl_pattern_covers(pattern, name) for pattern in scc.get("forbiddenSysctls") or []):
            yield forbidden(path, f'sysctl "{name}" is not allowed')
        elif not is_safe and not is_allowed:
            yield forbidden(path, f'unsafe sysctl "{name}" is not allowed')


def sysctl_pattern_covers(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def volume_violations(pod: Object, scc: Object, path: str) -> Iterator[str]:
    volumes, allowed = maps(pod, "spec", "volumes"), scc["volumes"]
    for index, volume in enumerate(volumes):
        kind = next((name for source, name in VOLUME_TYPES.items() if volume.get(source) is not None), "")
        if "*" in allowed or kind in allowed:
            continue
        if kind == "projected" and "secret" in allowed and all(map(_is_token_part, maps(volume, kind, "sources"))):
            continue
        detail = f"{kind} volumes are not allowed to be used" if kind else "unknown volume type for volume"
        yield invalid(f"spec.volumes[{index}]", kind, detail)
    drivers = [entry.get("driver") for entry in maps(scc, "allowedFlexVolumes")]
    if drivers and ("*" in allowed or "flexVolume" in allowed):
        for index, volume in enumerate(volumes):
            if (flex := volume.get("flexVolume")) is not None and (driver := flex.get("driver", "")) not in drivers:
                yield invalid(f"{path}.volumes[{index}].driver", driver, "Flexvolume driver is not allowed to be used")


def _is_token_part(source: Object) -> bool:
    """Whether a projection could be part of the volume that a pod gets for its ServiceAccount."""
    token, config_map, downward = (source.get(key) for key in ("serviceAccountToken", "configMap", "downwardAPI"))
    if token is not None and (token.get("path") != "token" or token.get("audience")):
        return False
    if config_map is not None:
        file = _AUTHORITY_FILES.get(config_map.get("name", ""))
        if not file or [(item.get("key"), item.get("path")) for item in maps(config_map, "items")] != [(file, file)]:
            return False
    return (token, config_map, downward) != (None, None, None) and all(
        (item.get("path"), dig(item, "fieldRef", "apiVersion"), dig(item, "fieldRef", "fieldPath"))
        == ("namespace", "v1", "metadata.namespace")
        for item in maps(downward, "items")
    )


def container_seccomp_annotation(container: Object) -> str:
    return f"container.seccomp.security.alpha.kubernetes.io/{container.get('name', '')}"


def pod_seccomp_profile(pod: Object, scc: Object) -> str:
    """The profile that the pod asks for, or else the SCC's default. It is empty if there is neither."""
    if annotated := annotations_of(pod).get(POD_SECCOMP_ANNOTATION):
        return annotated
    if (field := dig(pod, "spec", "securityContext", "seccompProfile")) is not None:
        return _as_name(field)
    return next(iter(_named_profiles(scc)), "")


def as_seccomp_field(profile: str) -> Object | None:
    if profile == "unconfined":
        return {"type": "Unconfined"}
    if profile in _RUNTIME_DEFAULT:
        return {"type": "RuntimeDefault"}
    if profile.startswith(_LOCALHOST) and profile != _LOCALHOST:
        return {"type": "Localhost", "localhostProfile": profile.removeprefix(_LOCALHOST)}
    return None


def pod_seccomp_violations(pod: Object, scc: Object) -> Iterator[str]:
    return _violations(POD_SECCOMP_ANNOTATION, pod_seccomp_profile(pod, scc), scc)


def container_seccomp_violations(pod: Object, container: Object, scc: Object) -> Iterator[str]:
    key, annotations = container_seccomp_annotation(container), annotations_of(pod)
    if (own := dig(container, "securityContext", "seccompProfile")) is not None:
        profile = _as_name(own)
    elif key in annotations:
        profile = annotations[key]
    elif (inherited := dig(pod, "spec", "securityContext", "seccompProfile")) is not None:
        profile = _as_name(inherited)
    else:
        profile = annotations.get(POD_SECCOMP_ANNOTATION, "")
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
