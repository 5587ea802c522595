"""Kubernetes' pure rules about claims and their volumes."""

import re

from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import Object, annotations_of, dig, labels_of, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.placement import quantity, selection_obstacles
from pytest_opregress.kube.resources import Resource

STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
SELECTED_NODE = "volume.kubernetes.io/selected-node"  # With this the scheduler asks for a claim's volume.
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
DEFAULT_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
NOT_PROVISIONED = "opregress.test/not-provisioned"  # on a claim, with the reason


def is_default_class(storage_class: Object) -> bool:
    return any(annotations_of(storage_class).get(mark) == "true" for mark in DEFAULT_MARKS)


def class_of(claim: Object) -> str | None:
    """The name of the claim's StorageClass. None asks for the default class, and "" for no class at all."""
    return annotations_of(claim).get(_OLD_CLASS, dig(claim, "spec", "storageClassName"))


def is_unbound(claim: Object) -> bool:
    return not dig(claim, "spec", "volumeName")


def awaits_a_default_class(claim: Object) -> bool:
    return class_of(claim) is None and is_unbound(claim)


def claim_name(pod: Object, volume: Object) -> str | None:
    """None for a volume that has no claim."""
    named: str | None = dig(volume, "persistentVolumeClaim", "claimName")
    return f"{name_of(pod)}-{volume['name']}" if "ephemeral" in volume else named


def claim_names(pod: Object) -> list[str]:
    return [name for volume in maps(pod, "spec", "volumes") if (name := claim_name(pod, volume))]


def is_claim_of(claim: Object, stateful_set: Object) -> bool:
    """Whether one of the StatefulSet's claim templates gives the claim's name, for any number of replicas."""
    prefixes = [f"{name_of(item)}-{name_of(stateful_set)}" for item in claim_templates(stateful_set)]
    is_named = any(re.fullmatch(rf"{re.escape(prefix)}-\d+", name_of(claim)) for prefix in prefixes)
    return is_named and namespace_of(claim) == namespace_of(stateful_set)


def claim_templates(stateful_set: Object) -> list[Object]:
    return maps(stateful_set, "spec", "volumeClaimTemplates")


def is_reserved_for(volume: Object, claim: Object) -> bool:
    reference = dig(volume, "spec", "claimRef") or {}
    is_named = (reference.get("namespace"), reference.get("name")) == (namespace_of(claim), name_of(claim))
    return is_named and reference.get("uid") in (None, uid_of(claim))


def can_bind(volume: Object, claim: Object) -> bool:
    """Whether Kubernetes could bind the claim to the volume."""
    offered, wanted = volume["spec"], claim.get("spec") or {}
    if wanted.get("volumeName") not in (None, "", name_of(volume)):
        return False
    if offered.get("claimRef"):
        return is_reserved_for(volume, claim)
    return bool(wanted.get("volumeName")) or (
        (class_of(volume) or "") == (class_of(claim) or "")
        and offered.get("volumeMode", "Filesystem") == wanted.get("volumeMode", "Filesystem")
        and set(offered.get("accessModes") or ()) >= set(wanted.get("accessModes") or ())
        and Selector.from_api(wanted.get("selector") or {}).matches(labels_of(volume))
        and quantity(dig(offered, "capacity", "storage"))
        >= quantity(dig(wanted, "resources", "requests", "storage") or 0)
    )


def is_within_reach(volume: Object, node: Object) -> bool:
    """A volume's node affinity has the same terms as a pod's, so it is judged as one."""
    required = dig(volume, "spec", "nodeAffinity", "required")
    as_for_a_pod = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}
    return not any(selection_obstacles(as_for_a_pod, node))
