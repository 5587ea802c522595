"""Builds the CRDs that the plugin itself brings: those of stubs and stand-ins."""

from collections.abc import Mapping

from pytest_opregress.kube.api import FIELD_MANAGER, Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import CRDS, Resource, version_of

WITHOUT_CONVERSION = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}  # a merge patch
OPEN_SCHEMA: Object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
STUB_SCHEMA: Object = {"description": "A stub, made by pytest-opregress.", **OPEN_SCHEMA}


def schema_with(spec: Object) -> Object:
    """The schema of an object that must have this spec, and may have any status."""
    return {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": OPEN_SCHEMA}}


def crd_of(resource: Resource, schema: Object, other_versions: Mapping[str, Object] | None = None) -> Object:
    """Objects are stored at the resource's own version. `other_versions` has the schema of each further one."""
    stored = version_of(resource.api_version)
    subresources: Object = {"subresources": {"status": {}}} if resource.has_status else {}
    versions = [
        {"name": name, "served": True, "storage": name == stored, "schema": {"openAPIV3Schema": own}, **subresources}
        for name, own in {stored: schema, **(other_versions or {})}.items()
    ]
    return {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {"name": resource.crd_name},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": list(resource.short_names)},
            "versions": versions,
        },
    }


def create_at_once(api: Api, resource: Resource, obj: Object) -> None:
    """Creates a cluster-scoped object by an apply. While a CRD is new, the server holds a POST back for 2 s."""
    api.apply(resource, obj, FIELD_MANAGER)
