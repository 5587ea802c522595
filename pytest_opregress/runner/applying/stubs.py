"""Dummies for what the manifests need and do not bring."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator

from pytest_opregress.checks.references import required_references
from pytest_opregress.kube.objects import Object, dig, maps, name_of, namespace_of, pod_template
from pytest_opregress.kube.resources import SECRETS, group_of

DUMMY = base64.b64encode(b"opregress-dummy-value").decode()
MOST_VOLUMES = 100


def crds(objects: list[Object]) -> Iterator[Object]:
    """A schemaless CRD for each kind among these objects."""
    by_kind = defaultdict(list)
    for obj in objects:
        by_kind[group_of(obj["apiVersion"]), obj["kind"]].append(obj)
    for (group, kind), members in by_kind.items():
        plural = _plural(kind.lower())
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        versions = dict.fromkeys(obj["apiVersion"].rpartition("/")[2] for obj in members)
        is_global = kind.startswith("Cluster") and not any(map(namespace_of, members))
        yield {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            # Groups under k8s.io need the annotation.
            "metadata": {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved, a stub"},
            },
            "spec": {
                "group": group,
                "scope": "Cluster" if is_global else "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [
                    {"name": name, "served": True, "storage": not index, "schema": schema}
                    for index, name in enumerate(versions)
                ],
            },
        }


def _plural(word: str) -> str:
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


def secrets(
    objects: list[Object], default_namespace: str, find: Callable[[str, str], Object | None]
) -> Iterator[Object]:
    """For a Secret that exists but lacks keys, only those keys."""
    needed: dict[tuple[str, str], set[str]] = defaultdict(set)
    for obj in objects:
        for reference in required_references(pod_template(obj) or {}):
            if reference.resource is SECRETS:
                needed[namespace_of(obj) or default_namespace, reference.name] |= set(reference.keys)
    for (namespace, name), keys in needed.items():
        present = find(namespace, name)
        if present is None or (keys := keys - set(present.get("data") or {})):
            metadata = {"name": name, "namespace": namespace}
            yield {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": metadata,
                "data": dict.fromkeys(sorted(keys), DUMMY),
            }


def volumes(objects: list[Object], default_namespace: str) -> Iterator[Object]:
    """A PersistentVolume reserved for each claim that these objects make."""
    for obj in objects:
        claims = {name_of(obj): obj} if obj["kind"] == "PersistentVolumeClaim" else {}
        replicas = dig(obj, "spec", "replicas")
        for template in maps(obj, "spec", "volumeClaimTemplates") if obj["kind"] == "StatefulSet" else ():
            count = min(replicas, MOST_VOLUMES) if isinstance(replicas, int) else 1
            claims |= {f"{name_of(template)}-{name_of(obj)}-{number}": template for number in range(count)}
        namespace = namespace_of(obj) or default_namespace
        for name, claim in claims.items():
            if not dig(claim, "spec", "volumeName"):
                yield _volume(namespace, name, claim.get("spec") or {})


def _volume(namespace: str, claim_name: str, claim: Object) -> Object:
    name = f"{namespace}.{claim_name}"
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            **{key: claim[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in claim},
            "capacity": {"storage": dig(claim, "resources", "requests", "storage") or "1Gi"},
            "claimRef": {"namespace": namespace, "name": claim_name},
            "hostPath": {"path": f"/var/opregress/{name}", "type": "DirectoryOrCreate"},
        },
    }
