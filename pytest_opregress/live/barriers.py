"""Waits, after a write, until the control plane acts on it. The next step would otherwise race it."""

import json
import re
import time

from pytest_opregress.kube.objects import Object, condition, dig, is_terminating, maps, name_of, namespace_of
from pytest_opregress.kube.resources import CRDS, NAMESPACES, QUOTAS, is_built_in
from pytest_opregress.kube.round_trips import ADMISSION_KINDS, POLICY_SECONDS
from pytest_opregress.live.context import StepContext
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.results.result import NoteKind


def await_effect(context: StepContext, objects: list[Object]) -> None:
    """Return once these objects, just written, are in force for whatever comes after them."""
    objects = [obj for obj in objects if is_built_in(obj["apiVersion"])]  # A custom kind can bear any name.
    for obj in objects:
        match obj["kind"]:
            case "Namespace":
                _await_namespace(context, name_of(obj))
            case "ServiceAccount" if context.client.version.minor < 24:
                context.client.round_trips.await_service_account(namespace_of(obj), name_of(obj))
            case "CustomResourceDefinition":
                _await_crd(context, obj)
            case "ResourceQuota":
                _await_quota(context, obj)
    await_kinds_seen(context, {obj["kind"] for obj in objects})


def await_kinds_seen(context: StepContext, kinds: set[str]) -> None:
    """Return once admission and the scheduler have seen the latest changes to objects of these kinds.

    The add-ons come last, since admission judges their writes too.
    """
    if kinds & ADMISSION_KINDS:
        context.client.round_trips.await_admission()
    if kinds & {"Node", "ResourceQuota", "LimitRange"} or any(kind.endswith("WebhookConfiguration") for kind in kinds):
        context.client.round_trips.await_controllers()
    if any("AdmissionPolicy" in kind for kind in kinds):
        time.sleep(POLICY_SECONDS)
    context.addons.catch_up()


def _await_namespace(context: StepContext, name: str) -> None:
    if not is_terminating(context.client.api.get(NAMESPACES, None, name) or {}):
        context.client.round_trips.await_namespace(name)
    context.cluster.request.platform.await_namespace(context.client, name)


def _await_crd(context: StepContext, crd: Object) -> None:
    spec = crd["spec"]
    versions = [item["name"] for item in maps(spec, "versions") if item.get("served")] or [spec.get("version")]

    def is_served() -> bool:
        find = context.client.discovery.find
        return all(find(f"{spec['group']}/{name}", spec["names"]["kind"]) for name in versions if name)

    def is_refused() -> bool:
        live = context.client.api.get(CRDS, None, name_of(crd)) or {}
        return condition(live, "NamesAccepted").get("status") == "False"

    if not wait_until(is_served, 2, longest_pause=0.03):
        context.client.round_trips.require(lambda: is_served() or is_refused(), f"the CRD {name_of(crd)}")
        if not is_served():
            context.draft.note(NoteKind.WARNING, f"the CRD {name_of(crd)} is not served: another CRD has its names")


def _await_quota(context: StepContext, quota: Object) -> None:
    def is_counted() -> bool:
        live = context.client.api.get(QUOTAS, namespace_of(quota), name_of(quota)) or {}
        return bool(dig(live, "status", "hard") == dig(live, "spec", "hard"))

    if re.search(r'"count/[^".]+\.[^".]+\.', json.dumps(quota.get("spec"))):
        context.learn_new_kinds()
    context.client.round_trips.require(is_counted, f"the quota {name_of(quota)}")
