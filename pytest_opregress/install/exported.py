"""Removes what a cluster added to objects that were saved with `kubectl get -o yaml`."""

from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of, dig, labels_of, maps
from pytest_opregress.kube.resources import is_built_in
from pytest_opregress.kube.volumes import SELECTED_NODE

_SERVER_METADATA = (
    *("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_SERVER_ANNOTATIONS = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    SELECTED_NODE,
)
_JOB_LABELS = (
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    "job-name",
    "batch.kubernetes.io/job-name",
)


def strip_server_fields(obj: Object) -> None:
    metadata = obj["metadata"]
    if metadata.get("uid") or metadata.get("resourceVersion"):
        # Its owners are in the other cluster, so here the garbage collector would delete it.
        metadata.pop("ownerReferences", None)
        for key in _SERVER_ANNOTATIONS:
            annotations_of(obj).pop(key, None)
        _strip_assignments(obj)
    for key in _SERVER_METADATA:
        metadata.pop(key, None)
    if obj["kind"] != "Node" and is_built_in(obj["apiVersion"]):
        obj.pop("status", None)  # a custom resource without the status subresource keeps its own


def _strip_assignments(obj: Object) -> None:
    spec = obj["spec"] if isinstance(obj.get("spec"), dict) else {}
    match obj["apiVersion"], obj["kind"]:
        case "v1", "Service" if spec.get("clusterIP") != "None":
            spec.pop("clusterIP", None)
            spec.pop("clusterIPs", None)
        case "v1", "Pod":
            if any(item.get("type") == "PodScheduled" for item in maps(obj, "status", "conditions")):
                spec.pop("nodeName", None)
            spec.pop("priority", None)
        case "v1", "PersistentVolumeClaim":
            spec.pop("volumeName", None)
        case "v1", "ServiceAccount":
            obj.pop("secrets", None)
        case "batch/v1", "Job" if not spec.get("manualSelector"):
            spec.pop("selector", None)
            for key in _JOB_LABELS:
                labels_of(obj).pop(key, None)
                labels_of(dig(spec, "template") or {}).pop(key, None)
