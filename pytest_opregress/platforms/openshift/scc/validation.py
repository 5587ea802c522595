"""What the API server does to an SCC that is written: it fills in defaults, and then validates it."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from pytest_opregress.kube.objects import Object, maps
from pytest_opregress.platforms.openshift.scc.fields import (
    VOLUME_TYPES,
    forbidden,
    go_slice,
    invalid,
    invalid_literal,
    sysctl_pattern_covers,
)

_STRATEGY_TYPES = {
    "runAsUser": ("MustRunAs", "MustRunAsNonRoot", "MustRunAsRange", "RunAsAny"),
    "seLinuxContext": ("MustRunAs", "RunAsAny"),
}
_SYSCTL_PATTERN = r"([a-z0-9]([-_a-z0-9]*[a-z0-9])?\.)*([a-z0-9][-_a-z0-9]*)?[a-z0-9*]"
_SYSCTL_LENGTH = 253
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


def with_defaults(scc: Object) -> Object:
    """A copy of the SCC with its defaults. If a field has the wrong type it gets none, and `scc_faults` refuses it."""
    scc = copy.deepcopy(scc)
    if type_errors(scc):
        return scc
    for key in ("priority", *CAPABILITY_LISTS):
        scc.setdefault(key, None)
    for key in SWITCHES:
        scc[key] = bool(scc.get(key))
    for key in ("users", "groups"):
        scc[key] = scc.get(key) or []
    for key in (*_STRATEGY_TYPES, *GROUP_STRATEGIES):
        scc[key] = scc.get(key) or {}
    for key in GROUP_STRATEGIES:
        scc[key]["type"] = scc[key].get("type") or "RunAsAny"
    scc["allowPrivilegeEscalation"] = scc.get("allowPrivilegeEscalation") is not False
    scc["volumes"] = sorted(_allowed_volumes(scc.get("volumes"), scc["allowHostDirVolumePlugin"]))
    return scc


def scc_faults(scc: Object) -> list[str]:
    """Why the SCC cannot be stored, whether or not it has been through `with_defaults`."""
    if mistyped := type_errors(scc):
        return mistyped
    scc = with_defaults(scc)
    checks = (_priority_faults, _strategy_faults, _group_faults, _privilege_faults, _volume_faults, _sysctl_faults)
    return [fault for check in checks for fault in check(scc)]


def _allowed_volumes(listed: list[str] | None, allows_host_path: bool) -> set[str]:
    """The list is overruled by `allowHostDirVolumePlugin`, which is the older field."""
    allowed = {"*"} if listed is None else set(listed)
    if allows_host_path:
        return allowed if "*" in allowed else allowed | {"hostPath"}
    if "*" in allowed:
        allowed |= set(VOLUME_TYPES.values())
    return allowed - {"*", "hostPath"} if allowed else {"none"}


def _priority_faults(scc: Object) -> Iterator[str]:
    if (scc["priority"] or 0) < 0:
        yield invalid("priority", scc["priority"], "priority cannot be negative")


def _strategy_faults(scc: Object) -> Iterator[str]:
    for key, known in _STRATEGY_TYPES.items():
        if (kind := scc[key].get("type") or "") not in known:
            yield invalid(f"{key}.type", kind, f"invalid strategy type.  Valid values are {', '.join(known)}")
        if key == "runAsUser" and (uid := scc[key].get("uid") or 0) < 0:
            yield invalid("runAsUser.uid", uid, "uid cannot be negative")


def _group_faults(scc: Object) -> Iterator[str]:
    for key in GROUP_STRATEGIES:
        if (kind := scc[key]["type"]) not in ("MustRunAs", "RunAsAny"):
            yield f'{key}.type: Unsupported value: "{kind}": supported values: "MustRunAs", "RunAsAny"'
        for index, block in enumerate(maps(scc, key, "ranges")):
            path, low, high = f"{key}.ranges[{index}]", block.get("min") or 0, block.get("max") or 0
            for end, value in (("min", low), ("max", high)):
                if value < 0:
                    yield invalid(f"{path}.{end}", value, f"{end} cannot be negative")
            if low > high:
                literal = f"v1.IDRange{{Min:{low}, Max:{high}}}"
                yield invalid_literal(f"{path}.min", literal, "min cannot be greater than max")


def _privilege_faults(scc: Object) -> Iterator[str]:
    dropped = scc["requiredDropCapabilities"] or []
    for key in ("defaultAddCapabilities", "allowedCapabilities"):
        for name in scc[key] or []:
            if name in dropped:
                yield invalid(key, name, f"capability is listed in {key} and requiredDropCapabilities")
    if dropped and "*" in (scc["allowedCapabilities"] or []):
        detail = "required capabilities must be empty when all capabilities are allowed by a wildcard"
        yield invalid_literal("requiredDropCapabilities", go_slice("v1.Capability", dropped), detail)
    if scc.get("defaultAllowPrivilegeEscalation") and not scc["allowPrivilegeEscalation"]:
        detail = (
            "Cannot set DefaultAllowPrivilegeEscalation to true without also setting AllowPrivilegeEscalation to true"
        )
        yield invalid("defaultAllowPrivilegeEscalation", True, detail)


def _volume_faults(scc: Object) -> Iterator[str]:
    allowed = scc["volumes"]
    if "none" in allowed and len(allowed) > 1:
        detail = "if 'none' is specified, no other values are allowed"
        yield invalid_literal("volumes", go_slice("v1.FSType", allowed), detail)
    drivers = [entry.get("driver") or "" for entry in maps(scc, "allowedFlexVolumes")]
    if "flexVolume" in allowed or "*" in allowed:
        for index, driver in enumerate(drivers):
            if not driver:
                yield f"allowedFlexVolumes[{index}].driver: Required value: must specify a driver"
    elif drivers:
        entries = ", ".join(f'v1.AllowedFlexVolume{{Driver:"{driver}"}}' for driver in drivers)
        detail = "volumes does not include 'flexVolume' or '*', so no flex volumes are allowed"
        yield invalid_literal("allowedFlexVolumes", f"[]v1.AllowedFlexVolume{{{entries}}}", detail)


def _sysctl_faults(scc: Object) -> Iterator[str]:
    for key in SYSCTL_LISTS:
        patterns = scc.get(key) or []
        for index, pattern in enumerate(patterns):
            if not pattern:
                yield invalid(f"{key}[{index}]", pattern, "empty sysctl not allowed")
            elif len(pattern) > _SYSCTL_LENGTH or not re.fullmatch(_SYSCTL_PATTERN, pattern):
                detail = f"must have at most {_SYSCTL_LENGTH} characters and match regex {_SYSCTL_PATTERN}"
                yield invalid(f"{key}[{index}]", pattern, detail)
        if "*" in patterns and len(patterns) > 1:
            yield forbidden(f"{key}.items", "if '*' is present, must not specify other sysctls")
    for allowed_index, allowed in enumerate(scc.get("allowedUnsafeSysctls") or []):
        for banned_index, banned in enumerate(scc.get("forbiddenSysctls") or []):
            if sysctl_pattern_covers(banned, allowed):
                yield invalid(f"allowedUnsafeSysctls[{allowed_index}]", allowed, f"sysctl overlaps with {banned}")
            elif sysctl_pattern_covers(allowed, banned):
                yield invalid(f"forbiddenSysctls[{banned_index}]", banned, f"sysctl overlaps with {allowed}")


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
