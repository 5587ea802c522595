"""The `object` expectation."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_opregress.checks.deletion import state_of_deletion, what_holds
from pytest_opregress.checks.events import absent_object, as_gone, missing, near_names
from pytest_opregress.checks.history import past_objects
from pytest_opregress.checks.unserved import dead_api_services
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.errors import suggest
from pytest_opregress.kube.cel import CelExpression
from pytest_opregress.kube.diffs import FieldChange
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    dig,
    is_observed,
    is_terminating,
    labels_of,
    name_of,
    owners_of,
    title_of,
    walk,
)
from pytest_opregress.kube.resources import Resource, is_built_in
from pytest_opregress.redaction.redactor import HIDDEN
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.text import clip, one_line

# Kubernetes makes or fills these some time after their cause.
_FILLED_LATE = ("Endpoints", "EndpointSlice", "PersistentVolume", "PersistentVolumeClaim", "Lease")
_MOST_CHANGES = 5
_KEY = "observedGeneration"
_STALE = "its status is older than its latest change"


def check_object(
    view: View,
    reference: ObjectRef,
    namespace: str,
    pattern: Object | None = None,
    absent: bool = False,
    cel: CelExpression | None = None,
) -> Iterator[Finding]:
    title = str(reference)
    resource = view.resolve(reference.kind)
    if resource is None:
        yield unserved(view, reference)
        return
    found = view.get(resource, namespace, reference.name)
    if found is None:
        if not absent:
            near = near_names(view, [resource], reference.name, namespace)
            yield absent_object(view, title, resource, reference.name, namespace if resource.namespaced else None, near)
        return
    yield from _judge(view, resource, found, title, pattern, absent, cel)


def check_objects(view: View, expect: Expect, namespace: str) -> Iterator[Finding]:
    """The `object` expectation with a kind, and no name."""
    assert expect.object
    subject, resource = expect.selected_objects, view.resolve(expect.object.kind)
    if resource is None:
        yield unserved(view, expect.object)
        return
    present = view.items(resource, namespace if resource.namespaced else None)
    found = [obj for obj in present if not expect.labels or expect.labels.matches(labels_of(obj))]
    for obj in found:
        yield from _judge(view, resource, obj, title_of(obj), expect.matches, expect.is_negative, expect.cel)
    if expect.is_negative:
        return
    if not found and not (expect.count and expect.count.allows(0)):
        where = f" in namespace {namespace}" if resource.namespaced else ""
        near = [f"{title_of(obj)}, with {format_pairs(labels_of(obj))}" for obj in present if labels_of(obj)]
        finding, names = missing(subject, f"none appeared{where}", near[:3]), set(map(name_of, present))
        gone = {name: who for name, who in past_objects(view, resource, namespace).items() if name not in names}
        yield as_gone(finding, f"there is none{where}", resource, gone) if gone else finding
    elif expect.count and not expect.count.allows(len(found)):
        expectation = f"expected {expect.count}"
        message = f"count: {expectation}, actual {len(found)}: {', '.join(map(name_of, found[:10]))}"
        state = FindingState.PENDING if any(map(is_terminating, found)) else FindingState.STEADY
        yield Finding(Cause.MISMATCH, subject, message, workload=subject, state=state, expected=(expectation,))


def unserved(view: View, reference: ObjectRef) -> Finding:
    """An operator may yet define the kind; but a mistyped one must never count as absent."""
    message = f"the server serves no kind {reference.kind!r}: {suggest(reference.kind, view.kinds())}"
    return Finding(
        Cause.API_NOT_SERVED, str(reference), message, tuple(dead_api_services(view)), workload=str(reference)
    )


def _judge(
    view: View,
    resource: Resource,
    found: Object,
    title: str,
    pattern: Object | None,
    absent: bool,
    cel: CelExpression | None,
) -> Iterator[Finding]:
    if absent:
        message = f"expected absent, actual present{what_holds(view, found)}"
        findings = [Finding(Cause.MISMATCH, title, message, state=_state_of_presence(found))]
    else:
        findings = [*_check_pattern(found, pattern or {}), *check_cel(found, cel)]
        if stale := staleness(resource, found, pattern or {}, cel):
            state = FindingState.PENDING if is_built_in(resource.api_version) else FindingState.STEADY
            findings.append(Finding(Cause.MISMATCH, "", stale, state=state))
    yield from (replace(finding, subject=title, workload=title, objects=(found,)) for finding in findings)


def check_cel(obj: Object, cel: CelExpression | None) -> Iterator[Finding]:
    """The caller fills in the subject."""
    if cel is None or (outcome := cel.evaluate(obj)).holds:
        return
    expectation = f"expected {one_line(cel.text)}"
    paths = {path: path.removeprefix("self").lstrip(".") for path in outcome.values}
    values = [f"{path} = {show_value(outcome.values[path], _is_secret(obj, inner))}" for path, inner in paths.items()]
    actual = f"an error: {outcome.error}" if outcome.error else "false"
    message = "\n".join([f"cel: {expectation}, actual {actual}", *values])
    state = _state_of_paths(obj, paths.values(), all)
    finding = Finding(Cause.MISMATCH, "", message, state=state, expected=(expectation,))
    yield finding.with_context(reasons_beside(obj, paths.values()))


def _check_pattern(obj: Object, pattern: Object) -> Iterator[Finding]:
    if differing := list(differences(pattern, obj)):
        yield Finding(
            Cause.MISMATCH,
            "",
            "\n".join(item.describe(_is_secret(obj, item.path)) for item in differing),
            state=_state_of_paths(obj, (item.path for item in differing), any),
            expected=tuple(item.expectation(_is_secret(obj, item.path)) for item in differing),
        ).with_context(reasons_beside(obj, [item.path for item in differing]))


def reasons_beside(obj: Object, paths: Collection[str]) -> Iterator[str]:
    """The `reason` and `message` that stand beside these fields of the status, unless they are among them."""
    for parent in dict.fromkeys(path.rpartition(".")[0] for path in paths if path.startswith("status.")):
        part: Any = obj
        for key, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", parent):
            part = dict(enumerate(part)).get(int(index)) if index and isinstance(part, list) else dig(part, key)
        for key in ("reason", "message"):
            if (value := dig(part, key)) and f"{parent}.{key}" not in paths:
                yield f"{parent}.{key} is {show_value(value, hide=False)}"


def _is_secret(obj: Object, path: str) -> bool:
    return obj["kind"] == "Secret" and not path.startswith(("metadata.", "type"))


def _state_of_presence(obj: Object) -> FindingState:
    if is_terminating(obj):
        return state_of_deletion(obj)
    may_be_collected = owners_of(obj) or obj["kind"] in ("Job", *_FILLED_LATE)
    return FindingState.PENDING if may_be_collected else FindingState.STEADY


def _state_of_paths(obj: Object, paths: Iterable[str], enough: Callable[[Iterable[bool]], bool]) -> FindingState:
    """`enough` is `any` or `all`: how many of the paths must be settled for the finding to be steady."""
    return FindingState.STEADY if enough(_is_settled_path(obj, path) for path in paths) else FindingState.PENDING


def _is_settled_path(obj: Object, path: str) -> bool:
    """Whether no built-in controller will change this field once the workloads have caught up."""
    if not is_built_in(obj["apiVersion"]):
        return True
    if obj["kind"] in _FILLED_LATE or obj.get("aggregationRule"):
        return False
    if not path.startswith("status"):
        return True
    is_timed = "conditions" in path or dig(obj, "spec", "minReadySeconds")
    if obj["kind"] == "Pod":  # A kubelet sets the last phase a moment after the containers have ended.
        is_timed = is_timed or any(dig(status, "state", "terminated") for status in container_statuses(obj))
    return obj["kind"] in (*CONTROLLERS, "Pod", "Node") and not is_timed


def staleness(resource: Resource, obj: Object, pattern: Object, cel: CelExpression | None) -> str | None:
    """Why the part of the status that an expectation reads is out of date.

    An expectation that names `observedGeneration` is left to judge that by itself.
    """
    expression = cel.text if cel else ""
    if "status" not in pattern and not re.search(r"\bstatus\b", expression):
        return None
    if resource.kind in ("Job", "Pod") and is_built_in(resource.api_version):  # Their generations are not tracked.
        return None
    generation = dig(obj, "metadata", "generation") or 0
    if resource.kind in CONTROLLERS and is_built_in(resource.api_version) and not is_observed(obj):
        return f"{_STALE}: status.{_KEY} is behind generation {generation}"
    if _KEY in expression or any(_KEY in mapping for mapping in walk(pattern)):
        return None
    # Without the subresource, writing the status is itself a new generation.
    oldest = generation if resource.has_status else generation - 1
    for path, part in _parts_read(obj, pattern, expression):
        if type(observed := part.get(_KEY)) is int and 0 < observed < oldest:
            return f"{_STALE}: {path}.{_KEY} is {observed}, of generation {generation}"
    return None


def _parts_read(obj: Object, pattern: Object, expression: str) -> Iterator[tuple[str, Object]]:
    """The status, and each part of it that the expectation picks out, such as a condition."""
    status = obj.get("status")
    if isinstance(status, dict):
        yield from _matched_parts(pattern.get("status") or {}, status, "status")
        typed = [item for item in walk(status) if isinstance(item.get("type"), str)]
        named = [item for item in typed if re.search(rf"""["']{re.escape(item["type"])}["']""", expression)]
        if not named and "conditions" in expression:
            named = typed
        for item in named:
            yield f"status.conditions[{item['type']}]", item


def _matched_parts(pattern: Any, actual: Any, path: str) -> Iterator[tuple[str, Object]]:
    if isinstance(pattern, dict) and isinstance(actual, dict):
        yield path, actual
        for key, wanted in pattern.items():
            yield from _matched_parts(wanted, actual.get(key), f"{path}.{key}")
    elif isinstance(pattern, list) and isinstance(actual, list):
        for wanted in pattern:
            matching = [(index, item) for index, item in enumerate(actual) if not any(differences(wanted, item))]
            if matching:  # A list that keeps a history is judged by its newest match.
                index, item = sorted(matching, key=lambda entry: _observed_by(entry[1]))[-1]
                yield from _matched_parts(wanted, item, f"{path}[{index}]")


def _observed_by(item: Any) -> int:
    observed = dig(item, _KEY)
    return observed if isinstance(observed, int) else 0


@dataclass(frozen=True)
class Difference:
    path: str
    expected: Any
    actual: Any
    is_list_item: bool = False

    def describe(self, hide_values: bool = False) -> str:
        return f"{self.path}: {self.expectation(hide_values)}, actual {show_value(self.actual, hide_values)}"

    def expectation(self, hide_values: bool = False) -> str:
        return f"expected {'an item like ' if self.is_list_item else ''}{show_value(self.expected, hide_values)}"


def differences(pattern: Any, actual: Any, path: str = "") -> Iterator[Difference]:
    """Maps match as subsets, each listed item must match some item, and None means absent."""
    if isinstance(pattern, dict) and (isinstance(actual, dict) or (actual is None and pattern)):
        for key, wanted in pattern.items():
            yield from differences(wanted, (actual or {}).get(key), f"{path}.{key}" if path else key)
    elif isinstance(pattern, list) and pattern and isinstance(actual, list):
        for wanted in pattern:
            attempts = [list(differences(wanted, item, f"{path}[{index}]")) for index, item in enumerate(actual)]
            if all(attempts):
                # An item of the same name or type is the one that was meant, so its differences say the most.
                meant = (found for found, item in zip(attempts, actual, strict=True) if _has_same_key(wanted, item))
                yield from next(meant, None) or [Difference(path, wanted, actual, is_list_item=True)]
    elif pattern == []:  # An empty list must mean "no items", or it would check nothing.
        if actual not in (None, []):
            yield Difference(path, pattern, actual)
    elif pattern != actual or isinstance(pattern, bool) != isinstance(actual, bool):
        yield Difference(path, pattern, actual)


def _has_same_key(wanted: Any, item: Any) -> bool:
    both_maps = isinstance(wanted, dict) and isinstance(item, dict)
    return both_maps and any(key in wanted and wanted[key] == item.get(key) for key in ("name", "type"))


def show_value(value: Any, hide: bool) -> str:
    if value is None:
        return "absent"
    return HIDDEN if hide else clip(json.dumps(value, ensure_ascii=False), 2000)


def describe_changes(obj: Object, changes: Sequence[FieldChange], old_side: str, new_side: str) -> tuple[str, ...]:
    """A short diff, in which the two sides have these names."""
    lines: list[str] = []
    width = max(len(old_side), len(new_side)) + 1
    for change in changes[:_MOST_CHANGES]:
        is_secret = _is_secret(obj, change.place) or (obj["kind"] == "Secret" and "annotations" in change.path)
        old, new = (clip(show_value(value, is_secret), 300) for value in _differing_lines(change.old, change.new))
        lines += [change.place, f"  - {old_side + ':':{width}} {old}", f"  + {new_side + ':':{width}} {new}"]
    more = len(changes) - _MOST_CHANGES
    return (*lines, f"and {more} more fields") if more > 0 else tuple(lines)


def _differing_lines(old: Any, new: Any) -> tuple[Any, Any]:
    """Of two texts, such as configuration files, only the lines that the other lacks."""
    if not (isinstance(old, str) and isinstance(new, str)) or set(old.splitlines()) == set(new.splitlines()):
        return old, new
    before, after = old.splitlines(), new.splitlines()
    removed, added = [line for line in before if line not in after], [line for line in after if line not in before]
    return "\n".join(removed), "\n".join(added)
