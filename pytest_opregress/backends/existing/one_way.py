"""Tells the changes that could not be taken back: the server would refuse that, or the harm would be done."""

import re
from collections.abc import Iterator

from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.kube.resources import group_of, is_built_in, version_of
from pytest_opregress.kube.volumes import claim_templates

Field = tuple[str, ...]
_OLD_VALUE = re.compile(r"\boldSelf((?:\.\??\w+\b(?!\())*)")  # The group has the fields that are selected from it.
_MARKS = "metadata.labels metadata.annotations metadata.finalizers"
_ROLLOUT = f"{_MARKS} spec.template spec.minReadySeconds"
# Other fields of these kinds can only be set once or grow, or make a controller delete or release something.
# Every field of any other built-in kind can be set back, if it can be changed at all.
_REVERSIBLE = {
    "ConfigMap": f"{_MARKS} data binaryData",
    "CronJob": f"{_MARKS} spec.schedule spec.timeZone spec.suspend spec.jobTemplate spec.startingDeadlineSeconds",
    "CustomResourceDefinition": _MARKS,
    "DaemonSet": f"{_ROLLOUT} spec.updateStrategy",
    "Deployment": f"{_ROLLOUT} spec.replicas spec.strategy spec.paused spec.progressDeadlineSeconds",
    "Ingress": f"{_MARKS} spec.rules spec.tls spec.defaultBackend",
    "Job": _MARKS,
    "Node": f"{_MARKS} spec.taints spec.unschedulable",
    "PersistentVolume": "metadata.labels",
    "PersistentVolumeClaim": "metadata.labels",
    "Pod": _MARKS,
    "ReplicaSet": f"{_ROLLOUT} spec.replicas",
    "ReplicationController": f"{_ROLLOUT} spec.replicas",
    "Service": f"{_MARKS} spec.selector spec.ports spec.sessionAffinity spec.sessionAffinityConfig "
    "spec.publishNotReadyAddresses spec.internalTrafficPolicy spec.trafficDistribution",
    "StatefulSet": f"{_ROLLOUT} spec.replicas spec.updateStrategy",
}


def changed_fields(before: object, after: object, path: Field = ()) -> Iterator[Field]:
    """A list counts as one field."""
    if isinstance(before, dict | None) and isinstance(after, dict | None) and (before or after):
        old, new = before or {}, after or {}
        for key in old | new:
            yield from changed_fields(old.get(key), new.get(key), (*path, key))
    elif before != after:
        yield path


def is_one_way(obj: Object, patched: Object, field: Field, openapi: Object) -> bool:
    """`openapi` is the document of a custom kind's group and version."""
    if not is_built_in(obj["apiVersion"]):
        return any(_transition_rules(_schema_of(obj, openapi), field))
    if field == ("spec", "replicas") and claim_templates(obj):  # Scaling up makes claims, and down may delete them.
        loses_claims = dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") == "Delete"
        return loses_claims or bool(patched["spec"]["replicas"] > obj["spec"]["replicas"])
    if obj["kind"] not in _REVERSIBLE:
        return False
    return {field[0], ".".join(field[:2])}.isdisjoint(_REVERSIBLE[obj["kind"]].split())


def _schema_of(obj: Object, openapi: Object) -> Object:
    wanted = {"group": group_of(obj["apiVersion"]), "version": version_of(obj["apiVersion"]), "kind": obj["kind"]}
    schemas: list[Object] = list((dig(openapi, "components", "schemas") or {}).values())
    return next((schema for schema in schemas if wanted in maps(schema, "x-kubernetes-group-version-kind")), {})


def _transition_rules(schema: Object, field: Field) -> Iterator[str]:
    """The rules that compare the field with its old value. One that took the change may refuse its reverse."""
    for rule in (item.get("rule", "") for item in maps(schema, "x-kubernetes-validations")):
        for selection in _OLD_VALUE.findall(rule):
            if all(read == changed for read, changed in zip(re.findall(r"\w+", selection), field, strict=False)):
                yield rule
    properties = schema.get("properties") or {}
    inner = [properties.get(field[0])] if field else list(properties.values())
    for child in (*inner, schema.get("additionalProperties"), schema.get("items")):
        if isinstance(child, dict):
            yield from _transition_rules(child, field[1:])
