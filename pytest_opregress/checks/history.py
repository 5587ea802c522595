"""What the record tells of the objects that a test has had."""

import math
from contextlib import suppress

from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import PODS, Resource, is_built_in
from pytest_opregress.results.record import Entry, ObjectChange, PodChange, Request

_MOST_CUSTOM_RESOURCES = 20


def past_objects(view: View, resource: Resource, namespace: str | None) -> dict[str, str]:
    """The name of each object of this kind that is known to have existed, and who deleted it, if that is known."""
    deleters: dict[str, str] = {}
    for entry in view.record.since(-math.inf):
        if not (name := _name_in(entry, resource, namespace if resource.namespaced else "")):
            continue
        match entry:
            case Request(verb="delete") | Request(subresource="eviction"):
                deleters[name] = view.record.writer_of(entry)
            case Request(code=201):  # The name is now a new object's.
                deleters[name] = ""
            case _:
                deleters.setdefault(name, "")
    return deleters


def _name_in(entry: Entry, resource: Resource, namespace: str | None) -> str:
    """The object of this kind whose existence the entry proves; empty if there is none."""
    match entry:
        case PodChange(pod=pod) if pod.namespace == namespace and is_built_in(resource.api_version):
            kind, _, name = (f"pod/{pod.name}" if resource == PODS else pod.workload).partition("/")
            return name if kind == resource.kind.lower() else ""
        case Request(key=key, is_accepted_write=True) | ObjectChange(key=key):
            return key.name if key.is_of(resource) and key.namespace == namespace else ""
    return ""


def custom_resources(view: View) -> list[Object]:
    """The custom objects that the test wrote last, as they are now. Their status may say why nothing came."""
    requests = [entry for entry in reversed(view.record.since(-math.inf)) if isinstance(entry, Request)]
    written = dict.fromkeys(item.key for item in requests if item.is_by_the_test and item.is_accepted_write)
    custom = [key for key in written if key.name and not is_built_in(key.resource.api_version)]
    found = []
    for key in custom[:_MOST_CUSTOM_RESOURCES]:
        with suppress(HarnessError):  # The object's conversion webhook may be down.
            found.append(view.get(key.resource, key.namespace, key.name))
    return list(filter(None, found))
