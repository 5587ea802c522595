"""Patches an object that is not the test's, and restores it afterwards."""

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.existing.journal import CHANGED_LABEL, Journal
from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.undo import difference, revert
from pytest_opregress.kube.api import MERGE_PATCH, Api
from pytest_opregress.kube.errors import Conflict, NotAllowed
from pytest_opregress.kube.objects import Object, dig, finalizers_of, labels_of, name_of, namespace_of, title_of, uid_of
from pytest_opregress.kube.resources import Resource

_KEPT_BY_THE_SERVER = ("resourceVersion", "generation", "managedFields")
_again_on_conflict = retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(20), reraise=True)


@_again_on_conflict
def patch(
    api: Api, journal: Journal, ownership: Ownership, resource: Resource, obj: Object, changes: Object
) -> Object | None:
    """A dry run shows what will change, so that the journal can have it first."""
    if not (live := api.get(resource, namespace_of(obj), name_of(obj))):
        return None
    ownership.require_free(live)
    metadata = changes.get("metadata") or {}
    mark = {
        "labels": (metadata.get("labels") or {}) | {CHANGED_LABEL: journal.run},
        "resourceVersion": live["metadata"]["resourceVersion"],
    }
    changes, path = changes | {"metadata": metadata | mark}, resource.path(namespace_of(obj), name_of(obj))
    trial = api.json("PATCH", path, changes, query={"dryRun": "All"}, headers={"Content-Type": MERGE_PATCH})
    before, after = difference(_content(live), _content(trial))
    if set(finalizers_of(live)) - set(finalizers_of(trial)) or "ownerReferences" in after.get("metadata", {}):
        raise NotAllowed(f"{title_of(live)} was not created by this test, so its finalizers and owners stay")
    journal.add_change({"path": path, "uid": uid_of(live), "before": before, "after": after})
    return api.patch(resource, live, changes)


@_again_on_conflict
def restore(api: Api, journal: Journal, path: str, needs_label: bool) -> list[str]:
    """Undo all the changes to one object in one write. Returns a line for each field that had to stay as it is.

    With `needs_label` the object must bear the run's label, since others may have been able to write the journal.
    """
    live = api.json_if_there("GET", path)
    if not live or (needs_label and labels_of(live).get(CHANGED_LABEL) != journal.run):
        return []
    wanted, conflicts = _content(live), list[str]()
    for change in reversed(journal.changes):
        if (change["path"], change["uid"]) == (path, uid_of(live)):
            wanted = revert(wanted, change["before"], change["after"], conflicts)
    if undoing := difference(_content(live), wanted)[1]:
        undoing["metadata"] = undoing.get("metadata", {}) | {
            "resourceVersion": dig(live, "metadata", "resourceVersion")
        }
        api.send("PATCH", path, undoing, headers={"Content-Type": MERGE_PATCH})
    return [f"{field} of {title_of(live)} was not restored: something else has changed it since" for field in conflicts]


def _content(obj: Object) -> Object:
    return obj | {"metadata": {key: value for key, value in obj["metadata"].items() if key not in _KEPT_BY_THE_SERVER}}
