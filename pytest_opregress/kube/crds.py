"""CRDs with loose schemas, for the kinds that a stand-in serves."""

from pytest_opregress.kube.api import FIELD_MANAGER, Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import Resource, version_of

OPEN_SCHEMA: Object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def schema_with(spec: Object) -> Object:
    """The schema of an object that must have this spec, and may have any status."""
    return {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": OPEN_SCHEMA}}


def crd_of(resource: Resource, schema: Object) -> Object:
    version = {
        "name": version_of(resource.api_version),
        "served": True,
        "storage": True,
        "subresources": {"status": {}} if resource.has_status else None,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "metadata": {"name": resource.crd_name},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": resource.short_names},
            "versions": [version],
        },
    }


def create_at_once(api: Api, resource: Resource, obj: Object) -> None:
    """For a cluster-scoped object. While its CRD is new, the server holds a POST back for 2 s, but not an apply."""
    api.apply(resource, obj, FIELD_MANAGER)
