"""The types of an SCC's fields. Admission sees an SCC before any schema has checked it."""

from collections.abc import Iterator
from typing import Any

from pytest_opregress.kube.objects import Object

SWITCHES = (
    "allowPrivilegedContainer",
    "allowHostDirVolumePlugin",
    "allowHostNetwork",
    "allowHostPorts",
    "allowHostPID",
    "allowHostIPC",
    "readOnlyRootFilesystem",
)
CAPABILITY_LISTS = ("defaultAddCapabilities", "requiredDropCapabilities", "allowedCapabilities")
SYSCTL_LISTS = ("allowedUnsafeSysctls", "forbiddenSysctls")
GROUP_STRATEGIES = ("fsGroup", "supplementalGroups")

_SHAPE: Object = {
    **dict.fromkeys((*SWITCHES, "allowPrivilegeEscalation", "defaultAllowPrivilegeEscalation"), bool),
    **{key: [str] for key in (*CAPABILITY_LISTS, *SYSCTL_LISTS, "volumes", "users", "groups", "seccompProfiles")},
    **{key: {"type": str, "ranges": [{"min": int, "max": int}]} for key in GROUP_STRATEGIES},
    "priority": int,
    "userNamespaceLevel": str,
    "allowedFlexVolumes": [{"driver": str}],
    "runAsUser": {"type": str, "uid": int, "uidRangeMin": int, "uidRangeMax": int},
    "seLinuxContext": {"type": str, "seLinuxOptions": dict.fromkeys(("user", "role", "type", "level"), str)},
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def type_errors(scc: Object) -> list[str]:
    return list(_mismatches(scc, _SHAPE, ""))


def _mismatches(value: Any, shape: Any, path: str) -> Iterator[str]:
    expected = shape if isinstance(shape, type) else type(shape)
    if type(value) is not expected:
        found = _JSON_TYPES.get(type(value), "null")
        yield f'{path}: Invalid value: "{found}": {path} in body must be of type {_JSON_TYPES[expected]}: "{found}"'
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _mismatches(item, shape[0], f"{path}[{index}]")
    elif isinstance(value, dict):
        for key in shape:
            if value.get(key) is not None:
                yield from _mismatches(value[key], shape[key], f"{path}.{key}".removeprefix("."))
