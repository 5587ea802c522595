"""Finds the fields of a custom resource that reach its pods, by name and shape, and gives them values."""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pytest_opregress.kube.diffs import format_path
from pytest_opregress.kube.objects import Object, dig

MARK = "opregress.test"  # Every key that the audit sets starts with this, so that it is known again in an operand.
Path = tuple[str | int, ...]
_AFFINITIES = {"nodeAffinity", "podAffinity", "podAntiAffinity"}
_HOLDS_A_POD = re.compile(r"(?i)statefulset|deployment|daemonset|workload|template|override|pod")
_USUAL_PLACES: tuple[tuple[str, ...], ...] = (
    (),
    ("pod",),
    ("spec",),
    ("template", "spec"),
    ("spec", "template", "spec"),
)


class Kind(StrEnum):
    NODE_SELECTOR = "nodeSelector"
    AFFINITY = "affinity"
    NODE_AFFINITY = "nodeAffinity"
    TOLERATIONS = "tolerations"
    RESOURCES = "resources"
    LABELS = "labels"
    ANNOTATIONS = "annotations"
    PULL_SECRETS = "imagePullSecrets"
    PULL_SECRET_NAMES = "imagePullSecrets, as names"
    REPLICAS = "replicas"


SELECTING = (Kind.NODE_SELECTOR, Kind.AFFINITY, Kind.NODE_AFFINITY)
PLACING = (*SELECTING, Kind.TOLERATIONS)


@dataclass(frozen=True)
class Field:
    path: Path
    kind: Kind
    sample: int = 0  # the place of its custom resource among the samples
    is_guess: bool = False  # The schema is open here, so only an effect shows that the operator reads it.
    required_lists: tuple[Path, ...] = ()  # The schema demands these beside it, such as a pod's `containers`.

    def __str__(self) -> str:
        return format_path(self.path)


def in_schema(schema: Object, sample: Object, number: int) -> list[Field]:
    """The fields under the sample's `spec`. Those in a list or a map are found only for the items that it has."""

    def search(schema: Object, value: Any, path: Path, required: tuple[Path, ...]) -> Iterator[Field]:
        if kind := _kind_of(path, schema):
            yield Field(path, kind, number, required_lists=required)
        elif schema.get("type") == "array":
            for index, item in enumerate(value if isinstance(value, list) else ()):
                yield from search(schema.get("items") or {}, item, (*path, index), required)
        elif properties := schema.get("properties"):
            if "accessModes" in properties:  # The `resources` of a claim are not a container's.
                return
            lists = [key for key in schema.get("required", ()) if dig(properties, key, "type") == "array"]
            required += tuple((*path, key) for key in lists if dig(value, key) is None)
            for key, inner in properties.items():
                yield from search(inner, dig(value, key), (*path, key), required)
        elif isinstance(inner := schema.get("additionalProperties"), dict):
            for key, item in value.items() if isinstance(value, dict) else ():
                yield from search(inner, item, (*path, key), required)
        elif _is_open(schema) and (len(path) == 1 or _HOLDS_A_POD.search(format_path(path))):
            for place, kind in _usual_fields():
                if all(isinstance(dig(value, *place[:depth]), dict | None) for depth in range(len(place))):
                    yield Field((*path, *place), kind, number, True, required)

    spec = dig(schema, "properties", "spec") or (schema if _is_open(schema) and "spec" in sample else {})
    if spec is schema:
        spec = {"x-kubernetes-preserve-unknown-fields": True}
    return list(search(spec, sample.get("spec"), ("spec",), ()))


def _is_open(schema: Object) -> bool:
    return bool(schema.get("x-kubernetes-preserve-unknown-fields")) and not schema.get("properties")


def _kind_of(path: Path, schema: Object) -> Kind | None:
    name, parent = (str(part).lower() for part in (path[-1], path[-2] if len(path) > 1 else ""))
    properties, items = set(schema.get("properties") or ()), schema.get("items") or {}
    is_open = _is_open(schema)
    is_text_map = is_open or dig(schema, "additionalProperties", "type") == "string"
    if name.endswith(("nodeselector", "nodeselectors")) and is_text_map:
        return Kind.NODE_SELECTOR
    if name.endswith("tolerations") and (_is_open(items) or "effect" in (items.get("properties") or ())):
        return Kind.TOLERATIONS
    if name.endswith("nodeaffinity") and (is_open or "requiredDuringSchedulingIgnoredDuringExecution" in properties):
        return Kind.NODE_AFFINITY
    if (name == "affinity" and is_open) or ("nodeAffinity" in properties and properties <= _AFFINITIES):
        return Kind.AFFINITY
    if {"requests", "limits"} <= properties and not re.search("(?i)storage|volume|claim|persist", format_path(path)):
        return Kind.RESOURCES
    is_of_a_pod = parent in ("pod", "podmetadata", "podtemplate") or format_path(path[-3:-1]) == "template.metadata"
    for kind in (Kind.LABELS, Kind.ANNOTATIONS):
        if is_text_map and (name.endswith(f"pod{kind}") or (name == kind and is_of_a_pod)):
            return kind
    if name.endswith("pullsecrets") and items:
        return Kind.PULL_SECRET_NAMES if items.get("type") == "string" else Kind.PULL_SECRETS
    return Kind.REPLICAS if name in ("replicas", "size", "members") and schema.get("type") == "integer" else None


def _usual_fields() -> Iterator[tuple[tuple[str, ...], Kind]]:
    for place in _USUAL_PLACES:
        for kind in (Kind.NODE_SELECTOR, Kind.TOLERATIONS, Kind.AFFINITY, Kind.PULL_SECRETS):
            yield (*place, kind.value), kind
        if "template" in place:
            for kind in (Kind.LABELS, Kind.ANNOTATIONS):
                yield (*place[:-1], "metadata", kind.value), kind


def setting(kind: Kind, key: str, value: str = "yes") -> Any:
    """A value for a field of this kind, which holds the key. What selects nodes asks for that label."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    name = key.replace("/", ".")
    amounts = {"cpu": f"{100 + len(key)}m", "memory": f"{1100 + len(key)}Mi"}
    return {
        Kind.AFFINITY: {"nodeAffinity": affinity},
        Kind.NODE_AFFINITY: affinity,
        Kind.TOLERATIONS: [{"key": key, "operator": "Exists", "effect": "NoSchedule"}],
        Kind.RESOURCES: {"requests": amounts, "limits": dict(amounts)},
        Kind.PULL_SECRETS: [{"name": name}],
        Kind.PULL_SECRET_NAMES: [name],
    }.get(kind, {key: value})


def with_settings(samples: list[Object], settings: Iterable[tuple[Field, Any]]) -> list[Object]:
    """Copies in which each value is added to what its field holds."""
    changed = copy.deepcopy(samples)
    for field, value in settings:
        for path in field.required_lists:
            _add(changed[field.sample], path, [])
        _add(changed[field.sample], field.path, copy.deepcopy(value))
    return changed


def value_of(samples: list[Object], field: Field) -> Any:
    value: Any = samples[field.sample]
    for part in field.path:
        value = value[part] if isinstance(part, int) else dig(value, part)
    return value


def _add(holder: Any, path: Path, value: Any) -> None:
    *parents, last = path
    for part in parents:
        if isinstance(part, str) and not isinstance(holder.get(part), dict | list):
            holder[part] = {}
        holder = holder[part]
    if isinstance(old := holder.get(last), type(value)) and isinstance(value, dict | list):
        value = old | value if isinstance(value, dict) else old + value
    holder[last] = value


def selecting(fields: Iterable[Field], preferred: Iterable[Kind]) -> list[Field]:
    """Of the fields that select nodes, one for each component: that whose kind comes first."""
    by_component: dict[tuple[int, Path, str], Field] = {}
    for kind in preferred:
        for field in fields:
            if field.kind is kind:
                prefix = re.sub(r"(?i)(node)?(selectors?|affinity)$", "", str(field.path[-1]))
                by_component.setdefault((field.sample, field.path[:-1], prefix), field)
    return list(by_component.values())
