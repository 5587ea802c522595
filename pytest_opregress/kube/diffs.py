"""The fields in which two versions of an object differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pytest_opregress.kube.objects import Object, annotations_of

_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_REVISION = "deployment.kubernetes.io/revision"


@dataclass(frozen=True)
class Named:
    """The item of a list that has this `name`."""

    name: str


FieldPath = tuple[str | int | Named, ...]


@dataclass(frozen=True)
class FieldChange:
    """None stands for a field that is absent."""

    path: FieldPath
    old: Any
    new: Any

    @property
    def place(self) -> str:
        return format_path(self.path)

    def overlaps(self, path: FieldPath) -> bool:
        """Whether one of the two fields holds the other."""
        return all(one == other for one, other in zip(self.path, path, strict=False))


def format_path(path: FieldPath) -> str:
    parts = [f".{part}" if isinstance(part, str) else f"[{getattr(part, 'name', part)}]" for part in path]
    return "".join(parts).removeprefix(".")


def field_changes(old: Any, new: Any, path: FieldPath = ()) -> Iterator[FieldChange]:
    """An empty map or list counts as absent."""
    if old == new or (old in (None, {}, []) and new in (None, {}, [])):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from field_changes(old.get(key), new.get(key), (*path, key))
    elif (before := _by_name(old)) and (after := _by_name(new)) and before != after:
        for name in before | after:
            yield from field_changes(before.get(name), after.get(name), (*path, Named(name)))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and not _by_name(old):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from field_changes(old_item, new_item, (*path, index))
    else:
        yield FieldChange(path, old, new)


def _by_name(value: Any) -> dict[str, Object]:
    """Empty unless the value is a list in which each item has a name of its own."""
    items = value if isinstance(value, list) else []
    named = {item["name"]: item for item in items if isinstance(item, dict) and isinstance(item.get("name"), str)}
    return named if len(named) == len(items) else {}


def content_of(obj: Object) -> Object:
    """The object without its status, and without what Kubernetes notes in order to keep track of it."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    metadata["annotations"] = {key: value for key, value in annotations_of(obj).items() if key != _REVISION}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def merge_patch(old: Object, new: Object) -> Object:
    """The JSON merge patch that turns `old` into `new`."""
    patch: Object = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            are_maps = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = merge_patch(old[key], value) if are_maps else value
    return patch
