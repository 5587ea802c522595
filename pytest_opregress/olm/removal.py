"""Removes what a ClusterServiceVersion owns, as OLM and the garbage collector do when it goes."""

from collections.abc import Iterable
from functools import partial

from pytest_opregress.checks.rejections import refusal_as_finding
from pytest_opregress.kube.objects import Object, controller_of, is_terminating, name_of, namespace_of, title_of, uid_of
from pytest_opregress.kube.resources import CRDS, DEPLOYMENTS, PODS, REPLICA_SETS
from pytest_opregress.live.barriers import await_kinds_seen
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.refusals import once_answered


def is_caller(obj: Object) -> bool:
    """Whether it makes the API server call a pod."""
    return bool(obj["kind"].endswith("WebhookConfiguration") or obj["kind"] == "APIService")


def remove(context: StepContext, objects: list[Object]) -> None:
    """Raises ExpectationFailed. The webhooks go first, since they could block the rest."""
    for obj in filter(is_caller, objects):
        _delete(context, obj)
    await_kinds_seen(context, {obj["kind"] for obj in objects if is_caller(obj)})
    for obj in objects:
        if obj["kind"] == "Deployment":
            _delete_with_pods(context, obj)
    for obj in objects:
        if not is_caller(obj) and obj["kind"] != "Deployment":
            _delete(context, obj)


def end_conversions(context: StepContext, crds: Iterable[str]) -> None:
    """Turn these CRDs' conversion webhooks off, or the objects that stay could no longer be read."""
    change = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    for name in crds:
        context.client.api.patch(CRDS, {"metadata": {"name": name}}, change)


def _delete(context: StepContext, obj: Object) -> None:
    if resource := context.client.discovery.find(obj["apiVersion"], obj["kind"]):
        with refusal_as_finding(obj):
            once_answered(context, obj, partial(context.client.api.delete, resource, obj))


def _delete_with_pods(context: StepContext, deployment: Object) -> None:
    """Until the garbage collector has reached the pods, the cluster would seem to be at rest with them in it."""
    api, namespace = context.client.api, namespace_of(deployment)
    if not (live := api.get(DEPLOYMENTS, namespace, name_of(deployment))):
        return
    owners = {uid_of(live)}

    def left() -> list[Object]:
        found = [*api.items(REPLICA_SETS, namespace), *api.items(PODS, namespace)]
        owners.update(uid_of(obj) for obj in found if controller_of(obj).get("uid") == uid_of(live))
        return [obj for obj in found if controller_of(obj).get("uid") in owners and not is_terminating(obj)]

    left()
    _delete(context, deployment)
    if not api.get(DEPLOYMENTS, namespace, name_of(deployment)):  # A finalizer would keep its pods too.
        context.client.round_trips.require(lambda: not left(), f"the pods of {title_of(deployment)} to be deleted")
