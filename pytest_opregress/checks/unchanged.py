"""The `unchanged` expectation."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_opregress.checks.events import missing, near_names
from pytest_opregress.checks.objects import describe_changes, unserved
from pytest_opregress.checks.owners import with_dependents
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.diffs import content_of, field_changes
from pytest_opregress.kube.errors import NotAllowed, WebhookUnavailable
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    dig,
    is_finished,
    maps,
    name_of,
    namespace_of,
    title_of,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.resources import Resource, is_built_in, is_derived
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.results.record import ObjectKey
from pytest_opregress.scenario.references import ObjectRef

# Objects of these kinds are many or large, and keep changing by themselves or belong to no workload.
_ONLY_IF_NAMED = ("Event", "Lease", "ComponentStatus", "CustomResourceDefinition", "APIService")


def remember_objects(view: View, step: str, named: Iterable[ObjectRef]) -> None:
    """Keep the objects as they are now in the record, for the expectations that will look back on this step."""
    asked = [view.resolve(reference.kind) for reference in named]
    objects = []
    for resource in view.listable():
        if resource.kind not in _ONLY_IF_NAMED or resource in asked:
            # The result lists the reads that were not allowed. Another kind's broken conversion is no matter here.
            with suppress(NotAllowed) if resource in asked else suppress(NotAllowed, WebhookUnavailable):
                objects += view.items(resource)
    view.record.objects_before[step] = objects


def check_unchanged(view: View, reference: ObjectRef, namespace: str, step: str) -> Iterator[Finding]:
    since, resource = view.record.time_of_step(step), view.resolve(reference.kind)
    if not resource:
        yield unserved(view, reference)
        return
    before = view.record.objects_before.get(step, [])
    place = (namespace if resource.namespaced else "", reference.name)
    roots = [obj for obj in before if resource.is_kind_of(obj) and (namespace_of(obj), name_of(obj)) == place]
    if not roots and resource.kind in _ONLY_IF_NAMED and not any(map(resource.is_kind_of, before)):
        raise HarnessError(f"no {resource.kind} was kept from before the step {step!r}: use `object` with `matches`")
    if not roots:
        near = near_names(view, [resource], reference.name, namespace)
        yield missing(str(reference), f"it was not there before the step {step!r}", near)
    found = {}
    for old in with_dependents(roots, before):
        is_judged = old in roots or not (is_derived(old) or _ends_by_itself(old))
        if is_judged and (finding := changed_since(view, old, since, f"since the step {step!r}")):
            found[title_of(old)] = (old, finding)
    # A workload that has changed explains what happened to its pods.
    yield from (item for old, item in found.values() if old["kind"] != "Pod" or workload_title_of(old) not in found)


def _ends_by_itself(obj: Object) -> bool:
    """Kubernetes changes the pods of a Job that ends, and may delete the Job."""
    is_of_a_job = obj["kind"] == "Pod" and dig(controller_of(obj), "kind") == "Job"
    return is_finished(obj) or is_of_a_job or dig(obj, "spec", "ttlSecondsAfterFinished") is not None


def changed_since(view: View, old: Object, since: float, when: str) -> Finding | None:
    """A finding if the object is no longer as it was at that time, its status aside."""
    resource = view.find(old["apiVersion"], old["kind"])
    new = view.get(resource, namespace_of(old), name_of(old)) if resource else None
    changes = list(field_changes(content_of(old), content_of(new))) if new else []
    if old["kind"] == "Pod" and not dig(old, "spec", "nodeName"):
        changes = [change for change in changes if change.path != ("spec", "nodeName")]
    if not (new and resource):
        what = "deleted"
    elif uid_of(new) != uid_of(old):
        what = "replaced"
    elif changes:
        what = "changed"
    elif _has_changed_back(resource, old, new):
        what = "changed, and changed back"
    else:
        return None
    writer = resource and next(view.record.writers(ObjectKey.of(resource, namespace_of(old), name_of(old)), since), "")
    return Finding(
        Cause.MISMATCH,
        title_of(old),
        f"it was {what} {when}" + (f", by {writer}" if writer else ""),
        describe_changes(old, changes, "before", "now"),
        workload=title_of(old),
        state=FindingState.FINAL,
        signature=frozenset([what]),
        brief=f"it was {what} {when}",
        objects=(new or old,),
    )


def _has_changed_back(resource: Resource, old: Object, new: Object) -> bool:
    """Where an object's status does not move its counters, they show a change that the content no longer does."""
    if resource.has_status:
        return bool(dig(old, "metadata", "generation") != dig(new, "metadata", "generation"))
    # A server-side apply that changes nothing can still make its sender a manager.
    has_new_applier = not _appliers(new) <= _appliers(old)
    is_rewritten = dig(old, "metadata", "resourceVersion") != dig(new, "metadata", "resourceVersion")
    return is_built_in(resource.api_version) and is_rewritten and not has_new_applier


def _appliers(obj: Object) -> set[str]:
    return {item["manager"] for item in maps(obj, "metadata", "managedFields") if item.get("operation") == "Apply"}
