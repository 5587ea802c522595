"""What an SCC fills in where a pod leaves a setting open, from the ranges of the pod's namespace."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_opregress.kube.objects import Object, annotations_of, dig, maps, name_of, security_setting
from pytest_opregress.platforms.openshift.scc.fields import (
    POD_SECCOMP_ANNOTATION,
    as_seccomp_field,
    container_seccomp_annotation,
    pod_seccomp_profile,
)

CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")
UID_RANGE = "openshift.io/sa.scc.uid-range"
SUPPLEMENTAL_GROUPS = "openshift.io/sa.scc.supplemental-groups"
MCS = "openshift.io/sa.scc.mcs"
BLOCKS = 100_000
_FIRST_UID = 1_000_000_000
_BLOCK_SIZE = 10_000
_LEVELS_PER_BLOCK = 5
_UINT32 = 2**32


def defaulted(pod: Object, scc: Object, release: int) -> Object:
    """A copy of the pod with the SCC's defaults. The copy shares its unchanged parts with the given pod."""
    context = dict(dig(pod, "spec", "securityContext") or {})
    pod = pod | {"spec": dict(pod.get("spec") or {})}
    if scc["supplementalGroups"]["type"] == "MustRunAs" and not context.get("supplementalGroups"):
        context["supplementalGroups"] = [_first_group(scc["supplementalGroups"])]
    if scc["fsGroup"]["type"] == "MustRunAs":
        _fill(context, "fsGroup", _first_group(scc["fsGroup"]))
    if scc["seLinuxContext"]["type"] == "MustRunAs":
        options = scc["seLinuxContext"]["seLinuxOptions"]
        _fill(context, "seLinuxOptions", {key: value for key, value in options.items() if value})
    if profile := pod_seccomp_profile(pod, scc):
        _set_seccomp(context, profile)
        pod = annotated(pod, {POD_SECCOMP_ANNOTATION: profile})
    pod["spec"] = _with_context(pod["spec"], context)
    for key in CONTAINER_LISTS:
        if containers := maps(pod, "spec", key):
            pod["spec"][key] = [_with_context(each, _container_context(pod, each, scc, release)) for each in containers]
    return pod


def annotated(pod: Object, annotations: dict[str, str]) -> Object:
    return pod | {"metadata": (pod.get("metadata") or {}) | {"annotations": annotations_of(pod) | annotations}}


def _container_context(pod: Object, container: Object, scc: Object, release: int) -> Object:
    context, strategy = dict(container.get("securityContext") or {}), scc["runAsUser"]
    if (uid := security_setting(pod, container, "runAsUser")) is None:
        uid = {"MustRunAs": strategy.get("uid"), "MustRunAsRange": strategy.get("uidRangeMin")}.get(strategy["type"])
        _fill(context, "runAsUser", uid)
    is_non_root = strategy["type"] == "MustRunAsNonRoot" if uid is None else uid > 0 and release >= 11
    if is_non_root and security_setting(pod, container, "runAsNonRoot") is None:
        context["runAsNonRoot"] = True
    if capabilities := _widened_capabilities(context.get("capabilities") or {}, scc):
        context["capabilities"] = capabilities
    if scc.get("readOnlyRootFilesystem"):
        _fill(context, "readOnlyRootFilesystem", True)
    if (profile := annotations_of(pod).get(container_seccomp_annotation(container))) is not None:
        _set_seccomp(context, profile)
    # Kubernetes refuses a container that is privileged or has CAP_SYS_ADMIN, and may not escalate.
    if not context.get("privileged") and "CAP_SYS_ADMIN" not in (dig(context, "capabilities", "add") or []):
        _fill(context, "allowPrivilegeEscalation", scc.get("defaultAllowPrivilegeEscalation"))
    if scc.get("allowPrivilegeEscalation") is False:
        _fill(context, "allowPrivilegeEscalation", False)
    return context


def _widened_capabilities(own: Object, scc: Object) -> Object | None:
    """The container's lists with the SCC's entries, sorted. It is None if the SCC has nothing to add to them."""
    own_added, own_dropped = set(own.get("add") or []), set(own.get("drop") or [])
    added = own_added | (set(scc.get("defaultAddCapabilities") or []) - own_dropped)
    dropped = own_dropped | set(scc.get("requiredDropCapabilities") or [])
    if (added, dropped) == (own_added, own_dropped):
        return None
    return {key: sorted(names) for key, names in (("add", added), ("drop", dropped)) if names}


def _first_group(strategy: Object) -> int:
    return strategy["ranges"][0].get("min") or 0


def _fill(context: Object, key: str, value: Any) -> None:
    if context.get(key) is None and value is not None:
        context[key] = value


def _set_seccomp(context: Object, profile: str) -> None:
    context.pop("seccompProfile", None)
    _fill(context, "seccompProfile", as_seccomp_field(profile))


def _with_context(owner: Object, context: Object) -> Object:
    return owner | {"securityContext": context} if context or owner.get("securityContext") else owner


class UnusableError(Exception):
    """No pod can be judged by this SCC in this namespace. The text is OpenShift's."""


def range_allocation(number: int) -> dict[str, str]:
    """The annotations of the namespace that gets this block. Blocks are numbered from 0."""
    if not 0 <= number < BLOCKS:
        raise ValueError(f"there is no block {number}: they go from 0 to {BLOCKS - 1}")
    block = f"{_FIRST_UID + number * _BLOCK_SIZE}/{_BLOCK_SIZE}"
    # Levels are the pairs of categories in the order (1, 0), (2, 0), (2, 1), (3, 0) and so on.
    level = number * _LEVELS_PER_BLOCK
    higher = (1 + math.isqrt(1 + 8 * level)) // 2
    return {UID_RANGE: block, SUPPLEMENTAL_GROUPS: block, MCS: f"s0:c{higher},c{level - math.comb(higher, 2)}"}


def missing_annotation(namespace: Object) -> str | None:
    """An annotation that admission needs and the namespace lacks."""
    return next((key for key in (UID_RANGE, MCS) if key not in annotations_of(namespace)), None)


def with_ranges(scc: Object, namespace: Object) -> Object:
    """The SCC with the namespace's values wherever a strategy needs some and names none."""
    annotations = annotations_of(namespace)
    scc = dict(scc)
    user = scc["runAsUser"]
    if user["type"] == "MustRunAsRange" and user.get("uidRangeMin") is None and user.get("uidRangeMax") is None:
        with _reading("uid", scc, namespace):
            block = _parse_block(_non_empty(annotations, UID_RANGE))
        scc["runAsUser"] = user | {"uidRangeMin": block["min"], "uidRangeMax": block["max"]}
    selinux = scc["seLinuxContext"]
    if selinux["type"] == "MustRunAs" and not dig(selinux, "seLinuxOptions", "level"):
        with _reading("mcs", scc, namespace):
            options = (selinux.get("seLinuxOptions") or {}) | {"level": _non_empty(annotations, MCS)}
        scc["seLinuxContext"] = selinux | {"seLinuxOptions": options}
    for field in ("fsGroup", "supplementalGroups"):
        if scc[field]["type"] == "MustRunAs" and not scc[field].get("ranges"):
            with _reading("group", scc, namespace):
                blocks = _group_blocks(annotations)
            first = blocks[0]["min"]
            scc[field] = scc[field] | {"ranges": [{"min": first, "max": first}] if field == "fsGroup" else blocks}
    if lack := _missing_user_field(scc["runAsUser"]):
        raise UnusableError(f"error creating provider for SCC {name_of(scc)} in namespace {name_of(namespace)}: {lack}")
    return scc


@contextmanager
def _reading(what: str, scc: Object, namespace: Object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UnusableError(
            f"unable to find pre-allocated {what} annotation for namespace {name_of(namespace)} "
            f"while trying to configure SCC {name_of(scc)}: {error}"
        ) from None


def _missing_user_field(user: Object) -> str | None:
    needed = {
        "MustRunAs": {"uid": "UID"},
        "MustRunAsRange": {"uidRangeMin": "UIDRangeMin", "uidRangeMax": "UIDRangeMax"},
    }.get(user["type"], {})
    return next((f"{user['type']} requires a {name}" for key, name in needed.items() if user.get(key) is None), None)


def _non_empty(annotations: dict[str, str], key: str) -> str:
    if not annotations[key]:
        raise ValueError(f"found annotation {key} but it was empty")
    return annotations[key]


def _group_blocks(annotations: dict[str, str]) -> list[dict[str, int]]:
    if not (text := annotations.get(SUPPLEMENTAL_GROUPS, annotations[UID_RANGE])):
        raise ValueError(f"unable to find groups using {SUPPLEMENTAL_GROUPS} and {UID_RANGE} annotations")
    return [_parse_block(part) for part in text.split(",")]


def _parse_block(text: str) -> dict[str, int]:
    """Reads START/SIZE or START-END. Like Go's Sscanf, whose errors these are, it ignores what follows."""
    separator = "/" if "/" in text else "-"
    start, rest = _scan_number(text)
    if not rest.startswith(separator):
        raise ValueError("input does not match format" if rest else "unexpected EOF")
    second, _ = _scan_number(rest[1:])
    return {"min": start, "max": (start + second - 1) % _UINT32 if separator == "/" else second}


def _scan_number(text: str) -> tuple[int, str]:
    if not (text := text.lstrip(" \t")):
        raise ValueError("EOF")
    if not (digits := re.match("[0-9]+", text)):
        raise ValueError("expected integer")
    if int(digits[0]) >= _UINT32:
        raise ValueError(f"unsigned integer overflow on token {digits[0]}")
    return int(digits[0]), text[digits.end() :]
