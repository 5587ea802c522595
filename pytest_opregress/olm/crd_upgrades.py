"""What OLM checks before it updates a CRD. The API server judges existing objects by the new schema, on a trial CRD."""

from collections.abc import Iterator
from typing import Any

from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.crds import crd_of
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import Object, dig, entries, maps, name_of, namespace_of
from pytest_opregress.kube.resources import CRDS, Resource, version_of
from pytest_opregress.live.barriers import await_effect
from pytest_opregress.live.context import StepContext
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.results.result import NoteKind

_MOST_INVALID = 5
TRIAL_GROUP = "trial.opregress.test"
# OLM validates by OpenAPI alone: it fills in no default, and minds neither CEL rules nor the keys of lists.
_IGNORED = ("default", "x-kubernetes-validations", "x-kubernetes-list-type", "x-kubernetes-list-map-keys")


def unsafe_changes(context: StepContext, crd: Object, has_conversion: bool) -> Iterator[OlmRefusal]:
    """`has_conversion` is whether the bundle's file of this CRD names a conversion webhook."""
    if not (present := context.client.api.get(CRDS, None, name_of(crd))):
        return
    yield from _of_stored_versions(present, crd)
    for refusal in _invalidated(context, present, crd):
        if has_conversion:
            context.draft.note(NoteKind.WARNING, f"{refusal.message}; OLM trusts the conversion webhook to mend that")
        else:
            yield refusal


def _of_stored_versions(present: Object, crd: Object) -> Iterator[OlmRefusal]:
    kept = [version.get("name") for version in maps(crd, "spec", "versions")] or [dig(crd, "spec", "version")]
    for version in entries(present, "status", "storedVersions"):
        if version not in kept:
            yield OlmRefusal(
                "",
                f'risk of data loss updating "{name_of(crd)}": new CRD removes version {version} '
                "that is listed as a stored version on the existing CRD",
                "keep the version, with `served: false`, until a release has migrated its objects",
            )


def _invalidated(context: StepContext, present: Object, crd: Object) -> list[OlmRefusal]:
    """The existing objects that the CRD's new schemas would not take."""
    api, spec = context.client.api, present["spec"]
    kind, schemas = spec["names"]["kind"], changed_schemas(present, crd)
    resources = [Resource(f"{spec['group']}/{version}", kind, spec["names"]["plural"]) for version in schemas]
    if not (objects := [obj for resource in resources for obj in api.items(resource)]):
        return []
    try:
        api.create(CRDS, trial := _trial_definition(kind, schemas))
    except Refused as error:
        return [OlmRefusal("", f"error validating existing CRs against the schema of {name_of(crd)}: {error.message}")]
    try:
        await_effect(context, [trial])
        faults = [fault for obj in objects if (fault := _judge(context.client, obj))]
    finally:
        api.delete(CRDS, trial)
    context.client.round_trips.require(lambda: not api.get(CRDS, None, name_of(trial)), "a trial CRD to go")
    start = f'error validating existing CRs against new CRD\'s schema for "{name_of(crd)}"'
    hint = "a new schema must take the objects that the old one took"
    return [OlmRefusal("", f"{start}: {fault}", hint) for fault in faults[:_MOST_INVALID]]


def _judge(client: KubeClient, obj: Object) -> str | None:
    resource = Resource(f"{TRIAL_GROUP}/{version_of(obj['apiVersion'])}", obj["kind"], "trials", False)
    double = obj | {"apiVersion": resource.api_version, "metadata": {"name": name_of(obj)}}
    try:
        client.api.create(resource, double, dryRun="All")
    except Refused as error:
        if error.status != 422:
            raise
        place = "/".join(filter(None, (namespace_of(obj), name_of(obj))))
        reason = error.message.partition(" is invalid: ")[2] or error.message
        return f'{obj["kind"]} "{place}": updated validation is too restrictive: {reason}'
    return None


def changed_schemas(present: Object, crd: Object) -> dict[str, Object]:
    """The new schema of each version that is served before and after, where it differs."""
    before, after = _served_schemas(present), _served_schemas(crd)
    return {version: schema for version, schema in after.items() if schema != before.get(version, schema)}


def _trial_definition(kind: str, schemas: dict[str, Object]) -> Object:
    """The trial CRD has no status subresource, so a status is judged too."""
    first = next(iter(schemas))
    return crd_of(Resource(f"{TRIAL_GROUP}/{first}", kind, "trials", namespaced=False), schemas[first], schemas)


def _served_schemas(crd: Object) -> dict[str, Object]:
    schemas = {}
    for version in maps(crd, "spec", "versions"):
        if version.get("served") and isinstance(schema := _plain(dig(version, "schema", "openAPIV3Schema")), dict):
            if dig(schema, "properties", "apiVersion"):  # The trial's objects are in another group.
                schema["properties"]["apiVersion"] = {"type": "string"}
            schemas[str(version.get("name"))] = schema
    return schemas


def _plain(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    plain = {key: value for key, value in schema.items() if key not in (*_IGNORED, "description")}
    for key in plain.keys() & {"items", "additionalProperties"}:
        plain[key] = _plain(plain[key])
    if isinstance(plain.get("properties"), dict):
        plain["properties"] = {name: _plain(part) for name, part in plain["properties"].items()}
    return plain
