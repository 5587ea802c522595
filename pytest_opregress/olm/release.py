"""Writes and removes the objects of one bundle's release, and remembers which of them go with a CSV."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from pytest_opregress.checks.rejections import refusal_as_finding, rejected_object
from pytest_opregress.checks.unserved import unserved_hint
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    identity_of,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import (
    DEPLOYMENTS,
    PODS,
    REPLICA_SETS,
    SERVICE_ACCOUNTS,
    SERVICE_VERSIONS,
    Resource,
)
from pytest_opregress.live.barriers import await_effect, await_kinds_seen
from pytest_opregress.live.context import Release, StepContext
from pytest_opregress.live.refusals import not_served, once_answered
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.plan import csv_of, is_caller
from pytest_opregress.olm.refusals import OlmRefusal
from pytest_opregress.results.findings import ExpectationFailed

MANAGER = "pytest-opregress-olm"  # A later `apply` must not take a bundle's fields for its own, and drop them.


@dataclass(kw_only=True)
class BundleRelease(Release):
    """The release of a bundle. The test's `Releases` holds it."""

    bundle: Bundle  # the bundle that is installed, or else the first that was tried
    group: Group
    is_installed: bool = False  # whether the install got as far as the Deployments
    objects: list[Object] = field(default_factory=list)  # its CSVs, refused ones too, and what goes with them

    def write(self, context: StepContext, objects: list[Object], bundle: Bundle) -> None:
        """As in an InstallPlan, the first object that is refused stops the rest. Raises ExpectationFailed."""
        resources = [_resource_of(context, obj, bundle) for obj in objects]
        for resource, obj in zip(resources, objects, strict=True):
            self._link_owners(context, obj)
            send(context, obj, partial(context.writer.write, resource, obj, MANAGER))
            self.objects = [known for known in self.objects if identity_of(known) != identity_of(obj)]
            if csv_of(obj) or is_caller(obj):  # A backend's stand-in for a webhook has no labels.
                self.objects.append(obj)
        await_effect(context, objects)

    def prune(self, context: StepContext, planned: list[Object], is_due: Callable[[Object], bool]) -> None:
        """Remove the objects that are due, unless the new bundle has them too, with an owner or without."""
        kept = {(obj["kind"], name_of(obj), place) for obj in planned for place in (namespace_of(obj), "")}
        dropped = [
            obj for obj in self.objects if (obj["kind"], name_of(obj), namespace_of(obj)) not in kept and is_due(obj)
        ]
        remove(context, dropped)
        self.objects = [obj for obj in self.objects if obj not in dropped]

    def note_deleted_csv(self, api: Api) -> None:
        """The test may have deleted the CSV itself, and then what went with it has gone too."""
        if self.is_installed and not api.metadata(SERVICE_VERSIONS, self.namespace, self.bundle.name):
            self.is_installed = False
            self.objects = [obj for obj in self.objects if csv_of(obj) not in ("", self.bundle.name)]

    def _link_owners(self, context: StepContext, obj: Object) -> None:
        api = context.client.api
        for owner in filter(SERVICE_VERSIONS.is_kind_of, owners_of(obj)):
            owner["uid"] = uid_of(api.metadata(SERVICE_VERSIONS, self.namespace, str(owner.get("name"))) or {})
        if SERVICE_ACCOUNTS.is_kind_of(obj) and (new := owners_of(obj)):
            # OLM fails the old CSV if its account comes to belong to the new one alone.
            live = api.metadata(SERVICE_ACCOUNTS, self.namespace, name_of(obj)) or {}
            earlier = [old for old in owners_of(live) if old["name"] != new[0].get("name")]
            obj["metadata"]["ownerReferences"] = [*new, *earlier]


def refuse(bundle: Bundle, refusals: Iterable[OlmRefusal]) -> None:
    if findings := [refusal.finding(bundle.csv) for refusal in refusals]:
        raise ExpectationFailed(findings)


def send(context: StepContext, obj: Object, request: Callable[[], object]) -> None:
    """Raises ExpectationFailed."""
    try:
        once_answered(context, obj, request)
    except Refused as error:
        finding = rejected_object(obj, error.message)
        if "field is immutable" in error.message:
            finding = replace(finding, hint="OLM updates it in place: keep that field, or rename the object")
        raise ExpectationFailed([finding]) from None


def remove(context: StepContext, objects: list[Object]) -> None:
    """Raises ExpectationFailed. The webhooks go first, since they could block the rest, and the CSVs go last."""
    callers, deployments = list(filter(is_caller, objects)), list(filter(DEPLOYMENTS.is_kind_of, objects))
    delete_all(context, callers)
    await_kinds_seen(context, {obj["kind"] for obj in callers})
    delete_with_pods(context, deployments, partial(delete_all, context, deployments))
    rest = [obj for obj in objects if obj not in callers and obj not in deployments]
    delete_all(context, sorted(rest, key=SERVICE_VERSIONS.is_kind_of))


def delete_all(context: StepContext, objects: list[Object]) -> None:
    for obj in objects:
        if resource := context.client.discovery.find(obj["apiVersion"], obj["kind"]):
            with refusal_as_finding(obj):
                once_answered(context, obj, partial(context.client.api.delete, resource, obj))


def delete_with_pods(context: StepContext, deployments: list[Object], delete: Callable[[], None]) -> None:
    """Until the garbage collector has reached the pods, the cluster would seem to be at rest with them in it."""
    api = context.client.api
    live = [found for obj in deployments if (found := api.get(DEPLOYMENTS, namespace_of(obj), name_of(obj)))]
    doomed = set(map(uid_of, live))

    def remaining() -> list[Object]:
        kinds, namespace = (DEPLOYMENTS, REPLICA_SETS, PODS), namespace_of(live[0])
        found = [obj for resource in kinds for obj in api.items(resource, namespace, metadata_only=True)]
        for obj in found:
            if controller_of(obj).get("uid") in doomed:
                doomed.add(uid_of(obj))
        present = [obj for obj in found if uid_of(obj) in doomed]
        is_held = any(DEPLOYMENTS.is_kind_of(obj) and is_terminating(obj) for obj in present)
        return [] if is_held else [obj for obj in present if not is_terminating(obj)]  # A finalizer keeps the pods too.

    if live:
        remaining()  # This learns the uids of the ReplicaSets and pods, while their owners still exist.
    delete()
    if live:
        context.client.round_trips.require(lambda: not remaining(), f"the pods of {title_of(live[0])} to be deleted")


def _resource_of(context: StepContext, obj: Object, bundle: Bundle) -> Resource:
    """Find the object's resource, and take the namespace off a cluster-scoped object."""
    if not (resource := context.client.discovery.find(obj["apiVersion"], obj["kind"])):
        hint = unserved_hint(context.client.discovery.resources(), obj["apiVersion"], obj["kind"])
        refusal = OlmRefusal("", f"{title_of(obj)}: {not_served(context.client.version, obj)}", hint)
        raise ExpectationFailed([refusal.finding(bundle.csv)])
    if not resource.namespaced:
        obj["metadata"].pop("namespace", None)
    return resource
