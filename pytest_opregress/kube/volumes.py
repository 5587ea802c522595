"""Kubernetes' pure rules about claims and their volumes."""

from pytest_opregress.kube.objects import Object, annotations_of, dig, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.placement import selection_obstacles
from pytest_opregress.kube.resources import Resource

STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
SELECTED_NODE = "volume.kubernetes.io/selected-node"  # With this the scheduler asks for a claim's volume.
DEFAULT_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


def is_default_class(storage_class: Object) -> bool:
    return any(annotations_of(storage_class).get(mark) == "true" for mark in DEFAULT_MARKS)


def class_of(claim: Object) -> str | None:
    """None asks for the default class, and the empty name for none at all."""
    return annotations_of(claim).get(_OLD_CLASS, dig(claim, "spec", "storageClassName"))


def claim_name(pod: Object, volume: Object) -> str | None:
    """None for a volume that has no claim."""
    named: str | None = dig(volume, "persistentVolumeClaim", "claimName")
    return f"{name_of(pod)}-{volume['name']}" if "ephemeral" in volume else named


def claim_names(pod: Object) -> list[str]:
    return [name for volume in maps(pod, "spec", "volumes") if (name := claim_name(pod, volume))]


def is_reserved_for(volume: Object, claim: Object) -> bool:
    reference = dig(volume, "spec", "claimRef") or {}
    is_named = (reference.get("namespace"), reference.get("name")) == (namespace_of(claim), name_of(claim))
    return is_named and reference.get("uid") in (None, uid_of(claim))


def is_within_reach(volume: Object, node: Object) -> bool:
    """A volume's node affinity has the same terms as a pod's, so it is judged as one."""
    required = dig(volume, "spec", "nodeAffinity", "required")
    as_for_a_pod = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}
    return not any(selection_obstacles(as_for_a_pod, node))
