"""Dummies for what the manifests need and do not bring."""

import base64
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import Discovery
from pytest_opregress.kube.crds import STUB_SCHEMA, crd_of
from pytest_opregress.kube.objects import (
    STUB_ANNOTATION,
    Object,
    dig,
    name_of,
    namespace_of,
    pod_template,
    title_of,
    with_annotations,
)
from pytest_opregress.kube.pod_rules import required_references
from pytest_opregress.kube.resources import CRDS, SECRETS, VOLUMES, Resource, group_of, is_built_in, version_of
from pytest_opregress.kube.volumes import claim_templates
from pytest_opregress.live.context import StepContext

DUMMY = base64.b64encode(b"opregress-dummy-value").decode()
MOST_VOLUMES = 100


def describe(stub: Object) -> str:
    """The stub's title, and what was guessed in making it."""
    if stub["kind"] == "CustomResourceDefinition":
        scope = "namespaced" if stub["spec"]["scope"] == "Namespaced" else "cluster-scoped"
        return f"{title_of(stub)} ({scope}, with a status subresource and no schema)"
    keys = ", ".join(stub.get("data") or ())
    return title_of(stub) + (f" ({keys})" if keys else "")


def undefined(discovery: Discovery, objects: list[Object]) -> list[Object]:
    """The custom objects whose kind is neither served nor defined among these objects."""
    brought = [obj for obj in objects if obj["kind"] == CRDS.kind]
    defined = {(resource.group, resource.kind) for resource in discovery.resources()}
    defined |= {(str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))) for crd in brought}
    custom = [obj for obj in objects if not is_built_in(obj["apiVersion"])]
    return [obj for obj in custom if (group_of(obj["apiVersion"]), obj["kind"]) not in defined]


def crds(objects: list[Object], cluster_scoped: Collection[str]) -> Iterator[Object]:
    """A schemaless CRD for each kind among these objects. `cluster_scoped` has names like Kind and Kind.group."""
    declared = {name.lower() for name in cluster_scoped}
    by_kind = defaultdict(list)
    for obj in objects:
        by_kind[group_of(obj["apiVersion"]), obj["kind"]].append(obj)
    for (group, kind), members in by_kind.items():
        first, *others = dict.fromkeys(version_of(obj["apiVersion"]) for obj in members)
        is_declared = bool(declared & {kind.lower(), f"{kind}.{group}".lower()})
        is_global = is_declared or (kind.startswith("Cluster") and not any(map(namespace_of, members)))
        resource = Resource(f"{group}/{first}", kind, _plural(kind.lower()), not is_global, has_status=True)
        stub = crd_of(resource, STUB_SCHEMA, dict.fromkeys(others, STUB_SCHEMA))
        # Groups under k8s.io need this annotation.
        yield with_annotations(stub, {"api-approved.kubernetes.io": "unapproved, a stub"})


def _plural(word: str) -> str:
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


def secrets(
    objects: list[Object], default_namespace: str, find: Callable[[str, str], Object | None]
) -> Iterator[Object]:
    """The Secrets that pods need and lack. The stub of one that exists has only its missing keys."""
    needed: dict[tuple[str, str], set[str]] = defaultdict(set)
    for obj in objects:
        for reference in required_references(pod_template(obj) or {}):
            if reference.resource is SECRETS:
                needed[namespace_of(obj) or default_namespace, reference.name] |= set(reference.keys)
    for (namespace, name), keys in needed.items():
        present = find(namespace, name)
        if present is None or (keys := keys - set(present.get("data") or {})):
            mark = {} if present else {"annotations": {STUB_ANNOTATION: "true"}}
            metadata = {"name": name, "namespace": namespace, **mark}
            data = dict.fromkeys(sorted(keys), DUMMY)
            yield {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def volumes(context: StepContext, objects: list[Object], default_namespace: str) -> Iterator[Object]:
    """A PersistentVolume reserved for each claim that these objects make, but for those that the add-on provisions."""
    for obj in objects:
        claims = {name_of(obj): obj} if obj["kind"] == "PersistentVolumeClaim" else {}
        replicas = dig(obj, "spec", "replicas")
        templates = claim_templates(obj) if obj["kind"] == "StatefulSet" else []
        for template in templates:
            count = min(replicas, MOST_VOLUMES) if isinstance(replicas, int) else 1
            claims |= {f"{name_of(template)}-{name_of(obj)}-{number}": template for number in range(count)}
        namespace = namespace_of(obj) or default_namespace
        for name, claim in claims.items():
            if not dig(claim, "spec", "volumeName") and not context.addons.would_provision(claim):
                yield _volume(context.client.api, namespace, name, claim.get("spec") or {})


def _volume(api: Api, namespace: str, claim_name: str, claim: Object) -> Object:
    name = f"{namespace}.{claim_name}"
    # A real node keeps its folders between tests, so each new volume gets one that was never used.
    path = dig(api.get(VOLUMES, None, name), "spec", "hostPath", "path") or f"/var/opregress/{uuid.uuid4()}"
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            **{key: claim[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in claim},
            "capacity": {"storage": dig(claim, "resources", "requests", "storage") or "1Gi"},
            "claimRef": {"namespace": namespace, "name": claim_name},
            "hostPath": {"path": path, "type": "DirectoryOrCreate"},
        },
    }
