"""Reading Events, and the findings about things that never appeared, which Events may explain."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from pytest_opregress.checks.history import past_objects
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS, owner_kind
from pytest_opregress.kube.objects import Object, dig, labels_of, name_of, namespace_of, title_of, uid_of
from pytest_opregress.kube.resources import EVENTS, PODS, Resource
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.scenario.references import Selection


def event_holds(event: Object, text: str) -> bool:
    return text in (event.get("reason") or "") or text in (event.get("message") or "")


def describe_event(event: Object) -> str:
    about = f"{dig(event, 'involvedObject', 'kind') or ''}/{dig(event, 'involvedObject', 'name')}".lower()
    return f"{event.get('type', 'Normal')} {event.get('reason')} on {about}: {event.get('message', '')}"


def events_of(view: View, obj: Object) -> list[Object]:
    events = view.items(EVENTS, namespace_of(obj))
    return [event for event in events if dig(event, "involvedObject", "uid") == uid_of(obj)]


def missing(subject: str, message: str, near: Iterable[str] = ()) -> Finding:
    return Finding(Cause.MISSING, subject, message, tuple(f"near: {name}" for name in near), workload=subject)


def absent_object(
    view: View, subject: str, resource: Resource, name: str, namespace: str | None, near: Iterable[str]
) -> Finding:
    past = past_objects(view, resource, namespace)
    where = f" in namespace {namespace}" if namespace else ""
    finding = missing(subject, f"never appeared{where}", near)
    return as_gone(finding, f"it no longer exists{where}", resource, {name: past[name]}) if name in past else finding


def as_gone(finding: Finding, message: str, resource: Resource, deleters: dict[str, str]) -> Finding:
    """The fault keeps its signature, since a baseline must not depend on how much the record knows."""
    lines = [f"{who} deleted {resource.kind.lower()}/{name}" for name, who in deleters.items() if who]
    return replace(finding, message=message, signature=frozenset([finding.message])).with_context(lines[-3:])


def near_names(view: View, kinds: Iterable[Resource], name: str, namespace: str | None) -> list[str]:
    by_name: dict[str, list[str]] = {}
    for resource in kinds:
        for item in view.items(resource):
            elsewhere = namespace_of(item) not in ("", namespace)
            where = f" in namespace {namespace_of(item)}" if elsewhere else ""
            by_name.setdefault(name_of(item), []).append(title_of(item) + where)
    close = get_close_matches(name, by_name, n=3) or [other for other in by_name if name in other][:3]
    return [title for other in close for title in by_name[other]][:5]


def no_pods(view: View, selection: Selection, namespace: str | None, exists: bool) -> Finding:
    where = f" in namespace {namespace}" if namespace else ""
    if selection.owner and (kind := owner_kind(view, selection)):
        if view.get(kind, namespace, selection.owner.name):
            return missing(str(selection), f"it owns no pod{where}")
        near = near_names(view, [kind], selection.owner.name, namespace)
        return absent_object(view, str(selection), kind, selection.owner.name, namespace, near)
    if selection.name and exists:
        return missing(str(selection), f"it has no pods{where}")
    if selection.name:
        controllers = [resource for kind, resource in CONTROLLERS.items() if kind != "ReplicaSet"]
        kinds = [PODS] if selection.kind == "Pod" else controllers
        near = near_names(view, kinds, selection.name, namespace)
        kind = view.resolve(str(selection.kind))
        assert kind  # Every server has the kinds that pods can be selected by.
        return absent_object(view, str(selection), kind, selection.name, namespace, near)
    keys = {requirement.key for requirement in selection.selector.requirements} if selection.selector else set()
    near = [
        f"pod/{name_of(pod)} in namespace {namespace_of(pod)}, with "
        + ",".join(f"{key}={labels_of(pod)[key]}" for key in sorted(shared))
        for pod in view.items(PODS)
        if (shared := keys & labels_of(pod).keys())
    ]
    return missing(f"pods {selection}", f"no pod is selected{where}", near[:3])
