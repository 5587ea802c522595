"""The `object` expectation."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from pytest_opregress.checks.deletion import outlook_of_deletion, what_holds
from pytest_opregress.checks.generations import staleness
from pytest_opregress.checks.matching import differences, show_value
from pytest_opregress.checks.missing import missing, near_names
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.errors import suggest
from pytest_opregress.kube.cel import CelExpression
from pytest_opregress.kube.objects import Object, container_statuses, dig, is_terminating, owners_of
from pytest_opregress.kube.resources import is_built_in
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, Outlook
from pytest_opregress.scenario.references import ObjectRef
from pytest_opregress.text import one_line

# Kubernetes makes or fills these some time after their cause.
_FILLED_LATE = ("Endpoints", "EndpointSlice", "PersistentVolume", "PersistentVolumeClaim", "Lease")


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
        message = f"the server serves no kind {reference.kind!r}: {suggest(reference.kind, view.kinds())}"
        # An operator may yet define it; but a mistyped kind must never count as absent.
        yield Finding(Cause.API_NOT_SERVED, title, message, workload=title)
        return
    found = view.get(resource, namespace, reference.name)
    if found is None:
        if not absent:
            where = f" in namespace {namespace}" if resource.namespaced else ""
            yield missing(title, f"never appeared{where}", near_names(view, [resource], reference.name, namespace))
        return
    if absent:
        message = f"expected absent, actual present{what_holds(view, found)}"
        findings = [Finding(Cause.MISMATCH, title, message, outlook=_outlook_of_presence(found))]
    else:
        findings = [*_check_pattern(found, pattern or {}), *check_cel(found, cel)]
        if stale := staleness(resource, found, pattern or {}, cel):
            is_built_in_kind = is_built_in(resource.api_version)
            findings.append(
                Finding(Cause.MISMATCH, "", stale, outlook=Outlook.PENDING if is_built_in_kind else Outlook.STEADY)
            )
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
    yield Finding(
        Cause.MISMATCH, "", message, outlook=_outlook_of_paths(obj, paths.values(), all), expected=(expectation,)
    )


def _check_pattern(obj: Object, pattern: Object) -> Iterator[Finding]:
    if differing := list(differences(pattern, obj)):
        yield Finding(
            Cause.MISMATCH,
            "",
            "\n".join(item.describe(_is_secret(obj, item.path)) for item in differing),
            outlook=_outlook_of_paths(obj, (item.path for item in differing), any),
            expected=tuple(item.expectation(_is_secret(obj, item.path)) for item in differing),
        )


def _is_secret(obj: Object, path: str) -> bool:
    return obj["kind"] == "Secret" and not path.startswith(("metadata.", "type"))


def _outlook_of_presence(obj: Object) -> Outlook:
    if is_terminating(obj):
        return outlook_of_deletion(obj)
    may_be_collected = owners_of(obj) or obj["kind"] in ("Job", *_FILLED_LATE)
    return Outlook.PENDING if may_be_collected else Outlook.STEADY


def _outlook_of_paths(obj: Object, paths: Iterable[str], enough: Callable[[Iterable[bool]], bool]) -> Outlook:
    """`enough` says how many of the paths must be settled for the finding to stay."""
    return Outlook.STEADY if enough(_is_settled_path(obj, path) for path in paths) else Outlook.PENDING


def _is_settled_path(obj: Object, path: str) -> bool:
    """Whether no built-in controller will change this once the workloads have caught up."""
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
