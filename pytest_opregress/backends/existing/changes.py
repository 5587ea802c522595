"""Patches an object that is not the test's, and restores it afterwards."""

from collections.abc import Iterator

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.existing.hazards import adopters_of
from pytest_opregress.backends.existing.journal import CHANGED_LABEL, RUN_LABEL, Journal
from pytest_opregress.backends.existing.one_way import changed_fields, is_one_way
from pytest_opregress.backends.existing.requests import is_stored
from pytest_opregress.backends.existing.undo import difference, fields_taken, revert, with_fields_returned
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
from pytest_opregress.kube.resources import CLAIMS, Resource, api_root, is_built_in
from pytest_opregress.kube.volumes import STORAGE_CLASSES, awaits_a_default_class, is_default_class

_MANAGER = "pytest-opregress-patch"
_KEPT_BY_THE_SERVER = ("resourceVersion", "generation", "managedFields")
_again_on_conflict = retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(20), reraise=True)


@_again_on_conflict
def patch(api: Api, journal: Journal, resource: Resource, obj: Object, changes: Object) -> Object | None:
    """A dry run shows what will change, so that it can be judged, and the journal can have it first."""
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
    changes, path = changes | {"metadata": metadata | mark}, resource.path(namespace_of(obj), name_of(obj))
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
        undoing["metadata"] = undoing.get("metadata", {}) | {
            "resourceVersion": dig(live, "metadata", "resourceVersion")
        }
        _send(api, path, undoing)
    _hand_back(api, path, uid_of(live), [entry for change in own for entry in change.get("taken", ())])
    return [f"{field} of {title_of(live)} was not restored: something else has changed it since" for field in conflicts]


@_again_on_conflict
def _hand_back(api: Api, path: str, uid: str, taken: list[Object]) -> None:
    """Otherwise the owner's next server-side apply, as Helm's, would conflict over each field that was patched."""
    live = api.json_if_there("GET", path) or {}
    entries = with_fields_returned(_managed_fields(live), taken)
    entries = [entry for entry in entries if entry.get("manager") != _MANAGER]
    if uid_of(live) == uid and entries != _managed_fields(live):
        # The server takes an empty list for no change.
        _send(
            api,
            path,
            {"metadata": {"managedFields": entries or [{}], "resourceVersion": live["metadata"]["resourceVersion"]}},
        )


def _send(api: Api, path: str, changes: Object, **query: str) -> Object | None:
    query["fieldManager"] = _MANAGER
    return api.json_if_there("PATCH", path, changes, query=query, headers={"Content-Type": MERGE_PATCH})


def _managed_fields(obj: Object) -> list[Object]:
    return maps(obj, "metadata", "managedFields")


def _content(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key not in _KEPT_BY_THE_SERVER}}
