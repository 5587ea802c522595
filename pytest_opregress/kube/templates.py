"""The pod that a controller would make next."""

import copy

from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
)
from pytest_opregress.kube.volumes import claim_templates


def next_pod(controller: Object) -> Object:
    """Its template, with what the controller adds to it and the server could refuse."""
    pod, name = copy.deepcopy(pod_template(controller) or {}), name_of(controller)
    pod["metadata"] = {
        "generateName": f"{name[:50]}-",
        "namespace": namespace_of(controller),
        "labels": labels_of(pod),
        "annotations": annotations_of(pod),
    }
    if controller["kind"] == "StatefulSet":
        _add_identity(pod, controller)
    return pod | {"apiVersion": "v1", "kind": "Pod"}


def _add_identity(pod: Object, stateful_set: Object) -> None:
    first = f"{name_of(stateful_set)}-0"
    pod["spec"] |= {"hostname": first, "subdomain": dig(stateful_set, "spec", "serviceName")}
    pod["metadata"]["labels"] |= {
        "statefulset.kubernetes.io/pod-name": first,
        "controller-revision-hash": dig(stateful_set, "status", "updateRevision") or "",
    }
    for claim in claim_templates(stateful_set):
        volumes = [item for item in maps(pod, "spec", "volumes") if item["name"] != name_of(claim)]
        claimed = {"name": name_of(claim), "persistentVolumeClaim": {"claimName": f"{name_of(claim)}-{first}"}}
        pod["spec"]["volumes"] = [*volumes, claimed]
