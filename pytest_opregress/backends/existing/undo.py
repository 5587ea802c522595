"""Takes one change back out of an object, and keeps what others have changed since. None stands for absent."""

from typing import Any

from pytest_opregress.kube.objects import Object


def difference(before: Any, after: Any) -> tuple[Any, Any]:
    """Both, less the keys on which they agree. The second is then a merge patch that leads from one to the other."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before, after
    pairs = {
        key: difference(before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    }
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}


def revert(current: Any, before: Any, after: Any, conflicts: list[str], path: str = "") -> Any:
    """`before` and `after` come from `difference`. What cannot be taken back stays, and its path is a conflict."""
    values = (current, before, after)
    if before is not None and after is not None and all(isinstance(value, dict | None) for value in values):
        return _revert_keys(current or {}, before, after, conflicts, path) or (current and {})
    if current in (before, after):
        return before
    if all(isinstance(value, dict | None) for value in values):
        return _revert_keys(current or {}, before or {}, after or {}, conflicts, path) or None
    if all(isinstance(value, list | None) for value in values):
        now, old, new = (value or [] for value in values)
        added = [item for item in new if item not in old]
        if all(item in now for item in added):
            return [*(item for item in now if item not in added), *(item for item in old if item not in [*new, *now])]
    conflicts.append(path.lstrip("."))
    return current


def _revert_keys(
    current: dict[str, Any], before: dict[str, Any], after: dict[str, Any], conflicts: list[str], path: str
) -> dict[str, Any]:
    reverted = {
        key: revert(current.get(key), before.get(key), after.get(key), conflicts, f"{path}.{key}")
        for key in before | after
    }
    return {key: value for key, value in (current | reverted).items() if value is not None or key not in reverted}


def fields_taken(before: list[Object], after: list[Object]) -> list[Object]:
    """The entries of `managedFields`, each with only the fields that a write has taken from its manager."""
    left = {_holder(entry): entry.get("fieldsV1") or {} for entry in after}
    lost = [
        entry | {"fieldsV1": _without(entry.get("fieldsV1") or {}, left.get(_holder(entry), {}))} for entry in before
    ]
    return [entry for entry in lost if entry["fieldsV1"]]


def with_fields_returned(entries: list[Object], taken: list[Object]) -> list[Object]:
    found = {_holder(entry): entry for entry in entries}
    for entry in taken:
        present = found.get(_holder(entry), entry)
        found[_holder(entry)] = present | {"fieldsV1": _joined(present.get("fieldsV1") or {}, entry["fieldsV1"])}
    return list(found.values())


def _holder(entry: Object) -> tuple[object, ...]:
    return tuple(entry.get(key) for key in ("manager", "operation", "apiVersion", "subresource"))


def _without(fields: Object, kept: Object) -> Object:
    rest = {key: _without(inner, kept[key]) if key in kept else inner for key, inner in fields.items()}
    return {key: inner for key, inner in rest.items() if inner or key not in kept}


def _joined(fields: Object, more: Object) -> Object:
    return fields | {key: _joined(fields.get(key, {}), inner) for key, inner in more.items()}
