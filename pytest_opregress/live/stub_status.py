"""Writes the status of objects of a stubbed kind. No controller does, so a test's `apply` and `patch` play its part."""

from pytest_opregress.install.stubs import CRD_SCHEMA
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, maps, name_of, namespace_of
from pytest_opregress.kube.resources import CRDS, Resource, is_built_in

_MANAGER = "pytest-opregress-status"


def apply_status(api: Api, resource: Resource, manifest: Object, previous: Object | None) -> None:
    """`previous` is the manifest that was last applied. What has been dropped since then goes."""
    has_status = any(dig(obj, "status") is not None for obj in (manifest, previous))
    if has_status and dig(manifest, "metadata", "name") and _is_stubbed(api, resource):
        metadata = {"name": name_of(manifest), "namespace": namespace_of(manifest)}
        body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
        status = {} if manifest.get("status") is None else {"status": manifest["status"]}
        api.apply(resource, body | status, _MANAGER, "status", force="true")


def patch_status(api: Api, resource: Resource, obj: Object, merge: Object) -> None:
    if "status" in merge and _is_stubbed(api, resource):
        api.patch(resource, obj, {"status": merge["status"]}, "status")


def _is_stubbed(api: Api, resource: Resource) -> bool:
    """The schema tells, since the real CRD may since have been applied over the stub."""
    crd = None if is_built_in(resource.api_version) else api.get(CRDS, None, resource.crd_name)
    return any(version.get("schema") == CRD_SCHEMA for version in maps(crd, "spec", "versions"))
