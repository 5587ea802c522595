"""A CRD on which the API server judges existing objects by a new schema, as OLM does before it updates a CRD."""

from typing import Any

from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.kube.resources import CRDS

TRIAL_GROUP = "trial.opregress.test"
# OLM validates by OpenAPI alone: it fills in no default, and minds neither CEL rules nor the keys of lists.
_IGNORED = ("default", "x-kubernetes-validations", "x-kubernetes-list-type", "x-kubernetes-list-map-keys")


def changed_schemas(present: Object, crd: Object) -> dict[str, Object]:
    """The new schema of each version that is served before and after, where it differs."""
    before, after = _served_schemas(present), _served_schemas(crd)
    return {version: schema for version, schema in after.items() if schema != before.get(version, schema)}


def trial_definition(kind: str, schemas: dict[str, Object]) -> Object:
    """It has no status subresource, so a status is judged too."""
    versions = [
        {"name": name, "served": True, "storage": not index, "schema": {"openAPIV3Schema": schema}}
        for index, (name, schema) in enumerate(schemas.items())
    ]
    names = {"kind": kind, "plural": "trials"}
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": f"trials.{TRIAL_GROUP}"},
        "spec": {"group": TRIAL_GROUP, "scope": "Cluster", "names": names, "versions": versions},
    }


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
