"""What the control plane does to the pods of a node that is lost, done without its waiting times."""

from collections.abc import Collection
from contextlib import suppress

from pytest_opregress.kube.api import STRATEGIC_PATCH, Api
from pytest_opregress.kube.errors import Conflict
from pytest_opregress.kube.objects import Object, dig, is_true, name_of, namespace_of, timestamp, uid_of
from pytest_opregress.kube.resources import PODS
from pytest_opregress.programs.versions import Version

DISRUPTION_TARGET_SINCE = 26


def pods_on(api: Api, names: Collection[str]) -> list[Object]:
    return [pod for pod in api.items(PODS) if pod["spec"].get("nodeName") in names] if names else []


def mark_not_ready(api: Api, pod: Object) -> None:
    """The node lifecycle controller does this only for a node whose silence it has timed itself."""
    if is_true(pod, "Ready"):
        _patch_status(api, pod, {"conditions": [_condition("Ready", "False")]})


def collect_orphan(api: Api, pod: Object, version: Version) -> None:
    """The pod garbage collector does this too, but only 40 to 80 s after the node has gone."""
    if dig(pod, "status", "phase") not in ("Succeeded", "Failed"):
        why = _condition("DisruptionTarget", "True", reason="DeletionByPodGC", message="PodGC: node no longer exists")
        conditions = {"conditions": [why]} if version.minor >= DISRUPTION_TARGET_SINCE else {}
        _patch_status(api, pod, {"phase": "Failed", **conditions})
    with suppress(Conflict):  # A StatefulSet has already made another of this name.
        api.delete(PODS, pod, gracePeriodSeconds=0, preconditions={"uid": uid_of(pod)})


def _condition(kind: str, status: str, **more: str) -> Object:
    return {"type": kind, "status": status, "lastTransitionTime": timestamp(), **more}


def _patch_status(api: Api, pod: Object, status: Object) -> None:
    path = PODS.path(namespace_of(pod), name_of(pod), "status")
    if uid_of(api.get(PODS, namespace_of(pod), name_of(pod)) or {}) == uid_of(pod):
        api.json_if_there("PATCH", path, {"status": status}, headers={"Content-Type": STRATEGIC_PATCH})
