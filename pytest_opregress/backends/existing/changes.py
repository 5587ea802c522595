"""Patches an object that is not the test's, and restores it afterwards."""

import re
from collections.abc import Iterator
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.existing.hazards import adopters_of
from pytest_opregress.backends.existing.journal import CHANGED_LABEL, RUN_LABEL, Journal
from pytest_opregress.backends.existing.requests import is_stored
from pytest_opregress.kube.api import MERGE_PATCH, Api
from pytest_opregress.kube.errors import Conflict, NotAllowed
from pytest_opregress.kube.objects import (
    Object,
    dig,
    finalizers_of,
    labels_of,
    maps,
    name_of,
    namespace_of,
    owners_of,
    placed_title_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CLAIMS, Resource, api_root, group_of, is_built_in, version_of
from pytest_opregress.kube.volumes import STORAGE_CLASSES, awaits_a_default_class, claim_templates, is_default_class

_MANAGER = "pytest-opregress-patch"
_KEPT_BY_THE_SERVER = ("resourceVersion", "generation", "managedFields")
_again_on_conflict = retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(20), reraise=True)
Field = tuple[str, ...]
_OLD_VALUE = re.compile(r"\boldSelf((?:\.\??\w+\b(?!\())*)")  # The group has the fields that are selected from it.
_METADATA = "metadata.labels metadata.annotations metadata.finalizers"
_ROLLOUT = f"{_METADATA} spec.template spec.minReadySeconds"
# Other fields of these kinds can only be set once or grow, or make a controller delete or release something.
# Every field of any other built-in kind can be set back, if it can be changed at all.
_REVERSIBLE = {
    "ConfigMap": f"{_METADATA} data binaryData",
    "CronJob": f"{_METADATA} spec.schedule spec.timeZone spec.suspend spec.jobTemplate spec.startingDeadlineSeconds",
    "CustomResourceDefinition": _METADATA,
    "DaemonSet": f"{_ROLLOUT} spec.updateStrategy",
    "Deployment": f"{_ROLLOUT} spec.replicas spec.strategy spec.paused spec.progressDeadlineSeconds",
    "Ingress": f"{_METADATA} spec.rules spec.tls spec.defaultBackend",
    "Job": _METADATA,
    "Node": f"{_METADATA} spec.taints spec.unschedulable",
    "PersistentVolume": "metadata.labels",
    "PersistentVolumeClaim": "metadata.labels",
    "Pod": _METADATA,
    "ReplicaSet": f"{_ROLLOUT} spec.replicas",
    "ReplicationController": f"{_ROLLOUT} spec.replicas",
    "Service": f"{_METADATA} spec.selector spec.ports spec.sessionAffinity spec.sessionAffinityConfig "
    "spec.publishNotReadyAddresses spec.internalTrafficPolicy spec.trafficDistribution",
    "StatefulSet": f"{_ROLLOUT} spec.replicas spec.updateStrategy",
}


@_again_on_conflict
def patch(api: Api, journal: Journal, resource: Resource, obj: Object, changes: Object) -> Object | None:
    """Patch the object, after a dry run has shown that the change can be undone and the journal has recorded it."""
    if not (live := api.get(resource, namespace_of(obj), name_of(obj))):
        return None
    journal.require_no_other_run(live)
    if resource.verbs and not is_stored(resource):
        raise NotAllowed(f"a patch of {placed_title_of(live)} would change another object: patch that one itself")
    metadata = changes.get("metadata") or {}
    mark = {
        "labels": (metadata.get("labels") or {}) | {CHANGED_LABEL: journal.run},
        "resourceVersion": live["metadata"]["resourceVersion"],
    }
    changes = changes | {"metadata": metadata | mark}
    path = resource.path(namespace_of(obj), name_of(obj))
    if not (trial := _send(api, path, changes, dryRun="All")):
        return None
    before, after = difference(_content(live), _content(trial))
    for reason in _why_irreversible(api, live, trial):
        raise NotAllowed(
            f"{placed_title_of(live)} was not created by this test, and {reason}: patch an object of the test's own"
        )
    taken = fields_taken(_managed_fields(live), _managed_fields(trial))
    journal.add_change({"path": path, "uid": uid_of(live), "before": before, "after": after, "taken": taken})
    return _send(api, path, changes)


def _why_irreversible(api: Api, live: Object, patched: Object) -> Iterator[str]:
    if set(finalizers_of(live)) - set(finalizers_of(patched)) or owners_of(live) != owners_of(patched):
        yield "its finalizers and owners must stay"
    if labels_of(live).get(RUN_LABEL) != labels_of(patched).get(RUN_LABEL):
        yield f"the label {RUN_LABEL} is the plugin's to set"
    is_custom = not is_built_in(live["apiVersion"])
    openapi = api.json_if_there("GET", f"/openapi/v3{api_root(live['apiVersion'])}") if is_custom else None
    for field in changed_fields(_content(live), _content(patched)):
        if is_one_way(live, patched, field, openapi or {}):
            yield f"a change to {'.'.join(field)} could not be undone"
    if STORAGE_CLASSES.is_kind_of(live) and is_default_class(patched) and not is_default_class(live):
        for claim in filter(awaits_a_default_class, api.items(CLAIMS)):
            yield f"{placed_title_of(claim)} would get it as its class for good"
    before, after = ({title_of(item) for item in adopters_of(api, obj)} for obj in (live, patched))
    for controller in sorted(before ^ after):
        yield f"with those labels {controller} would adopt or replace it"


@_again_on_conflict
def restore(api: Api, journal: Journal, path: str) -> list[str]:
    """Undo all the changes to one object in one write. Returns a line for each field that had to stay as it is.

    After a kill the object must bear the run's label, since others may have been able to write the journal.
    """
    live = api.json_if_there("GET", path)
    if not live or (not journal.is_alive and labels_of(live).get(CHANGED_LABEL) != journal.run):
        return []
    wanted, conflicts = _content(live), list[str]()
    own = [change for change in journal.changes if (change["path"], change["uid"]) == (path, uid_of(live))]
    for change in reversed(own):
        wanted = revert(wanted, change["before"], change["after"], conflicts)
    if undoing := difference(_content(live), wanted)[1]:
        unchanged = {"resourceVersion": dig(live, "metadata", "resourceVersion")}
        undoing["metadata"] = undoing.get("metadata", {}) | unchanged
        _send(api, path, undoing)
    _hand_back(api, path, uid_of(live), [entry for change in own for entry in change.get("taken", ())])
    return [f"{field} of {title_of(live)} was not restored: something else has changed it since" for field in conflicts]


@_again_on_conflict
def _hand_back(api: Api, path: str, uid: str, taken: list[Object]) -> None:
    """Return the patched fields to their managers, or the owner's next server-side apply, as Helm's, would conflict."""
    live = api.json_if_there("GET", path) or {}
    entries = with_fields_returned(_managed_fields(live), taken)
    entries = [entry for entry in entries if entry.get("manager") != _MANAGER]
    if uid_of(live) == uid and entries != _managed_fields(live):
        # The server takes an empty list for no change.
        metadata = {"managedFields": entries or [{}], "resourceVersion": live["metadata"]["resourceVersion"]}
        _send(api, path, {"metadata": metadata})


def _send(api: Api, path: str, changes: Object, **query: str) -> Object | None:
    query["fieldManager"] = _MANAGER
    return api.json_if_there("PATCH", path, changes, query=query, headers={"Content-Type": MERGE_PATCH})


def _managed_fields(obj: Object) -> list[Object]:
    return maps(obj, "metadata", "managedFields")


def _content(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key not in _KEPT_BY_THE_SERVER}}


def changed_fields(before: object, after: object, path: Field = ()) -> Iterator[Field]:
    """The path of each field that differs. A list counts as one field."""
    if isinstance(before, dict | None) and isinstance(after, dict | None) and (before or after):
        old, new = before or {}, after or {}
        for key in old | new:
            yield from changed_fields(old.get(key), new.get(key), (*path, key))
    elif before != after:
        yield path


def is_one_way(obj: Object, patched: Object, field: Field, openapi: Object) -> bool:
    """Whether a change to the field might not be undone. `openapi` is the document of a custom kind's API version."""
    if not is_built_in(obj["apiVersion"]):
        return any(_transition_rules(_schema_of(obj, openapi), field))
    if field == ("spec", "replicas") and claim_templates(obj):  # Scaling up makes claims, and down may delete them.
        loses_claims = dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete"
        return loses_claims or bool(patched["spec"]["replicas"] > obj["spec"]["replicas"])
    if obj["kind"] not in _REVERSIBLE:
        return False
    return {field[0], ".".join(field[:2])}.isdisjoint(_REVERSIBLE[obj["kind"]].split())


def _schema_of(obj: Object, openapi: Object) -> Object:
    wanted = {"group": group_of(obj["apiVersion"]), "version": version_of(obj["apiVersion"]), "kind": obj["kind"]}
    schemas: list[Object] = list((dig(openapi, "components", "schemas") or {}).values())
    return next((schema for schema in schemas if wanted in maps(schema, "x-kubernetes-group-version-kind")), {})


def _transition_rules(schema: Object, field: Field) -> Iterator[str]:
    """The rules that compare the field with its old value. Such a rule may allow a change and refuse its reverse."""
    for rule in (item.get("rule", "") for item in maps(schema, "x-kubernetes-validations")):
        for selection in _OLD_VALUE.findall(rule):
            if all(read == changed for read, changed in zip(re.findall(r"\w+", selection), field, strict=False)):
                yield rule
    properties = schema.get("properties") or {}
    inner = [properties.get(field[0])] if field else list(properties.values())
    for child in (*inner, schema.get("additionalProperties"), schema.get("items")):
        if isinstance(child, dict):
            yield from _transition_rules(child, field[1:])


def difference(before: Any, after: Any) -> tuple[Any, Any]:
    """Both values, less the keys on which they agree. The second is then a merge patch from `before` to `after`."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before, after
    pairs = {
        key: difference(before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    }
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}


def revert(current: Any, before: Any, after: Any, conflicts: list[str], path: str = "") -> Any:
    """Undo a `difference` in `current`. A value that cannot be taken back stays, and its path joins `conflicts`."""
    values = (current, before, after)
    if before is not None and after is not None and all(isinstance(value, dict | None) for value in values):
        reverted = _revert_keys(current or {}, before, after, conflicts, path)
        return None if current is None and not reverted else reverted
    if current in (before, after):
        return before
    if all(isinstance(value, dict | None) for value in values):
        return _revert_keys(current or {}, before or {}, after or {}, conflicts, path) or None
    if all(isinstance(value, list | None) for value in values):
        now, old, new = (value or [] for value in values)
        added = [item for item in new if item not in old]
        if all(item in now for item in added):
            removed = [item for item in old if item not in new and item not in now]
            return [item for item in now if item not in added] + removed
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
