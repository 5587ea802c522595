"""The user IDs, group IDs and SELinux level that a namespace is given, and how they fill an SCC's gaps."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_opregress.kube.objects import Object, annotations_of, dig, name_of

UID_RANGE = "openshift.io/sa.scc.uid-range"
SUPPLEMENTAL_GROUPS = "openshift.io/sa.scc.supplemental-groups"
MCS = "openshift.io/sa.scc.mcs"
BLOCKS = 100_000

_FIRST_UID = 1_000_000_000
_BLOCK_SIZE = 10_000
_LEVELS_PER_BLOCK = 5
_UINT32 = 2**32


class UnusableError(Exception):
    """No pod can be judged by this SCC in this namespace. The text is OpenShift's."""


def allocation(number: int) -> dict[str, str]:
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


def resolved(scc: Object, namespace: Object) -> Object:
    """The SCC with the namespace's values wherever a strategy needs some and names none."""
    annotations = annotations_of(namespace)
    scc = dict(scc)
    user = scc["runAsUser"]
    if user["type"] == "MustRunAsRange" and user.get("uidRangeMin") is None and user.get("uidRangeMax") is None:
        with _reading("uid", scc, namespace):
            block = _parse_block(_filled(annotations, UID_RANGE))
        scc["runAsUser"] = user | {"uidRangeMin": block["min"], "uidRangeMax": block["max"]}
    selinux = scc["seLinuxContext"]
    if selinux["type"] == "MustRunAs" and not dig(selinux, "seLinuxOptions", "level"):
        with _reading("mcs", scc, namespace):
            options = (selinux.get("seLinuxOptions") or {}) | {"level": _filled(annotations, MCS)}
        scc["seLinuxContext"] = selinux | {"seLinuxOptions": options}
    for field in ("fsGroup", "supplementalGroups"):
        if scc[field]["type"] == "MustRunAs" and not scc[field].get("ranges"):
            with _reading("group", scc, namespace):
                blocks = _group_blocks(annotations)
            first = blocks[0]["min"]
            scc[field] = scc[field] | {"ranges": [{"min": first, "max": first}] if field == "fsGroup" else blocks}
    if lack := _lack_of(scc["runAsUser"]):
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


def _lack_of(user: Object) -> str | None:
    needed = {
        "MustRunAs": {"uid": "UID"},
        "MustRunAsRange": {"uidRangeMin": "UIDRangeMin", "uidRangeMax": "UIDRangeMax"},
    }.get(user["type"], {})
    return next((f"{user['type']} requires a {name}" for key, name in needed.items() if user.get(key) is None), None)


def _filled(annotations: dict[str, str], key: str) -> str:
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
