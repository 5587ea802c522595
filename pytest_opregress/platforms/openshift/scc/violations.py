"""Why an SCC refuses a pod that it has defaulted, in OpenShift's words and order."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_opregress.kube.objects import Object, dig, maps, name_of, security_setting
from pytest_opregress.platforms.openshift.scc.defaulting import CONTAINER_LISTS
from pytest_opregress.platforms.openshift.scc.fields import (
    container_seccomp_violations,
    go_slice,
    invalid,
    invalid_literal,
    pod_seccomp_violations,
    sysctl_violations,
    volume_violations,
)

_HOST_NAMESPACES = {
    "hostNetwork": ("allowHostNetwork", "Host network"),
    "hostPID": ("allowHostPID", "Host PID"),
    "hostIPC": ("allowHostIPC", "Host IPC"),
}
# This release is built on Kubernetes 1.34, which prints the values in field errors as JSON instead of as Go.
_JSON_VALUES_SINCE = 21


def violations(pod: Object, scc: Object, release: int) -> Iterator[str]:
    root = f"provider {name_of(scc)}: "
    yield from _of_pod(pod, scc, f"{root}.spec.securityContext", release)
    for path, container in _containers(pod, root):
        yield from _of_container(pod, container, scc, path)


def _of_pod(pod: Object, scc: Object, path: str, release: int) -> Iterator[str]:
    context = pod["spec"].get("securityContext") or {}
    yield from _groups([context.get("fsGroup")], scc["fsGroup"], f"{path}.fsGroup", release)
    supplemental = context.get("supplementalGroups") or []
    yield from _groups(supplemental, scc["supplementalGroups"], f"{path}.supplementalGroups", release)
    yield from pod_seccomp_violations(pod, scc)
    yield from _selinux(context.get("seLinuxOptions"), scc, path)
    yield from _host_namespaces(pod, scc, path, *_HOST_NAMESPACES)
    host_users = pod["spec"].get("hostUsers")
    if release >= 18 and scc.get("userNamespaceLevel") == "RequirePodLevel" and host_users is not False:
        unset = None if release >= _JSON_VALUES_SINCE else "null"
        yield invalid(f"{path}.hostUsers", host_users or unset, "Host Users must be set to false")
    yield from sysctl_violations(pod, scc, release)
    yield from volume_violations(pod, scc, path)


def _of_container(pod: Object, container: Object, scc: Object, path: str) -> Iterator[str]:
    context = container.get("securityContext") or {}
    yield from _user(pod, container, scc["runAsUser"], path)
    yield from _selinux(security_setting(pod, container, "seLinuxOptions"), scc, path)
    yield from container_seccomp_violations(pod, container, scc)
    if context.get("privileged") and not scc.get("allowPrivilegedContainer"):
        yield invalid(f"{path}.privileged", True, "Privileged containers are not allowed")
    yield from _capabilities(dig(context, "capabilities", "add") or [], scc, path)
    yield from _host_namespaces(pod, scc, path, "hostNetwork")
    if not scc.get("allowHostPorts"):
        yield from _host_ports(pod, path)
    yield from _host_namespaces(pod, scc, path, "hostPID", "hostIPC")
    if scc.get("readOnlyRootFilesystem") and not context["readOnlyRootFilesystem"]:
        yield invalid(f"{path}.readOnlyRootFilesystem", False, "ReadOnlyRootFilesystem must be set to true")
    if scc.get("allowPrivilegeEscalation") is False and context["allowPrivilegeEscalation"]:
        detail = "Allowing privilege escalation for containers is not allowed"
        yield invalid(f"{path}.allowPrivilegeEscalation", True, detail)


def _containers(pod: Object, path: str) -> Iterator[tuple[str, Object]]:
    for key in CONTAINER_LISTS:
        for index, container in enumerate(maps(pod, "spec", key)):
            yield f"{path}.{key}[{index}]", container


def _user(pod: Object, container: Object, strategy: Object, path: str) -> Iterator[str]:
    uid = security_setting(pod, container, "runAsUser")
    match strategy["type"]:
        case "MustRunAs" if uid != strategy["uid"]:
            yield invalid(f"{path}.runAsUser", uid, f"must be: {strategy['uid']}")
        case "MustRunAsRange" if not (low := strategy["uidRangeMin"]) <= uid <= strategy["uidRangeMax"]:
            yield invalid(f"{path}.runAsUser", uid, f"must be in the ranges: [{low}, {strategy['uidRangeMax']}]")
        case "MustRunAsNonRoot" if security_setting(pod, container, "runAsNonRoot") is False:
            yield invalid(f"{path}.runAsNonRoot", False, "must be true")
        case "MustRunAsNonRoot" if uid == 0:
            yield invalid(f"{path}.runAsUser", uid, "running with the root UID is forbidden")


def _groups(groups: list[Any], strategy: Object, path: str, release: int) -> Iterator[str]:
    if strategy["type"] != "MustRunAs":
        return
    for group in groups:
        if not any((block.get("min") or 0) <= group <= (block.get("max") or 0) for block in strategy["ranges"]):
            as_json = release >= _JSON_VALUES_SINCE
            literal = json.dumps(groups, separators=(",", ":")) if as_json else go_slice("int64", groups)
            yield invalid_literal(path, literal, f"{group} is not an allowed group")


def _selinux(options: Object | None, scc: Object, path: str) -> Iterator[str]:
    if scc["seLinuxContext"]["type"] != "MustRunAs":
        return
    for key in ("level", "role", "type", "user"):
        actual, required = dig(options, key) or "", scc["seLinuxContext"]["seLinuxOptions"].get(key) or ""
        is_same = _level_parts(actual) == _level_parts(required) if key == "level" else actual == required
        if not is_same:
            yield invalid(f"{path}.seLinuxOptions.{key}", actual, f"must be {required}")


def _level_parts(level: str) -> tuple[str, list[str]]:
    sensitivity, colon, categories = level.partition(":")
    return sensitivity + colon, sorted(categories.split(","))


def _capabilities(added: list[str], scc: Object, path: str) -> Iterator[str]:
    # Required drops need no check, since defaulting has added them.
    allowed = scc.get("allowedCapabilities") or []
    for name in added:
        if "*" not in allowed and name not in allowed and name not in (scc.get("defaultAddCapabilities") or []):
            yield invalid(f"{path}.capabilities.add", name, "capability may not be added")


def _host_namespaces(pod: Object, scc: Object, path: str, *fields: str) -> Iterator[str]:
    for field in fields:
        permission, title = _HOST_NAMESPACES[field]
        if pod["spec"].get(field) and not scc.get(permission):
            yield invalid(f"{path}.{field}", True, f"{title} is not allowed to be used")


def _host_ports(pod: Object, path: str) -> Iterator[str]:
    # OpenShift lists the ports of every container under the path of each one.
    for inner_path, container in _containers(pod, path):
        for port in maps(container, "ports"):
            if (port.get("hostPort") or 0) > 0:
                yield invalid(f"{inner_path}.hostPort", port["hostPort"], "Host ports are not allowed to be used")
