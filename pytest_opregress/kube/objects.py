"""Reading Kubernetes objects as the plain JSON that they are."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]
Identity = tuple[str, str, str]  # kind, namespace, name
SYSTEM_NAMESPACE = "opregress-system"  # holds the markers of the plugin's round trips
COMPONENT_NAMESPACES = ("kube-system", "local-path-storage")  # where a cluster's own pods run
ROOT_CERTIFICATE = "kube-root-ca.crt"  # the ConfigMap that every namespace gets
STUB_ANNOTATION = "opregress.test/stub"  # on a Secret that `missingSecrets: stub` made
LEFT_OUT_WEBHOOKS = "opregress.test/left-out-webhooks"  # as JSON, the webhooks that a backend took out
ACCOUNT_PREFIX = "system:serviceaccount:"  # what the user name of a ServiceAccount starts with
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
UPSTREAM_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"


class Addition(dict[str, Any]):
    """An object that the plugin made up, such as a stub. Writing it adds to what is there, and removes nothing."""


def dig(value: Any, *path: str) -> Any:
    """The value at that path, or None where the path leads nowhere."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def maps(value: Any, *path: str) -> list[Object]:
    """The mappings in the list at that path. Manifests may hold anything there."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def entries(value: Any, *path: str) -> list[str]:
    """The texts in the list at that path. Manifests may hold anything there."""
    found = dig(value, *path)
    return list(map(str, found)) if isinstance(found, list) else []


def name_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "name") or dig(obj, "metadata", "generateName") or "")


def namespace_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "namespace") or "")


def uid_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "uid") or "")


def identity_of(obj: Object) -> Identity:
    return obj["kind"], namespace_of(obj), name_of(obj)


def labels_of(obj: Object) -> dict[str, str]:
    return found if isinstance(found := dig(obj, "metadata", "labels"), dict) else {}


def annotations_of(obj: Object) -> dict[str, str]:
    return found if isinstance(found := dig(obj, "metadata", "annotations"), dict) else {}


def with_annotations(obj: Object, changes: Mapping[str, str | None]) -> Object:
    """Returns a changed copy. A value of None removes that annotation."""
    merged = {key: value for key, value in {**annotations_of(obj), **changes}.items() if value is not None}
    return obj | {"metadata": obj["metadata"] | {"annotations": merged}}


def title_of(obj: Object) -> str:
    return f"{str(obj.get('kind')).lower()}/{name_of(obj)}"


def placed_title_of(obj: Object) -> str:
    return title_of(obj) + (f" in namespace {namespace_of(obj)}" if namespace_of(obj) else "")


def api_service_name(api: Object) -> str:
    """The name that the APIService for this `group` and `version` must have."""
    return f"{api.get('version')}.{api.get('group')}"


def api_client_config(obj: Object) -> Object | None:
    """Where the server sends the calls for an APIService, or for a CRD's conversions. None for any other object."""
    if obj["kind"] == "APIService" and dig(obj, "spec", "service"):
        return {"service": obj["spec"]["service"]}
    if obj["kind"] == "CustomResourceDefinition" and dig(obj, "spec", "conversion", "strategy") == "Webhook":
        conversion = obj["spec"]["conversion"]
        config: Object | None = dig(conversion, "webhook", "clientConfig") or conversion.get("webhookClientConfig")
        return config
    return None


def created_at(obj: Object) -> datetime:
    """An object that the server makes up on request has no such time, and counts as older than any other."""
    return datetime.fromisoformat(dig(obj, "metadata", "creationTimestamp") or "1970-01-01T00:00:00Z")


def owners_of(obj: Object) -> list[Object]:
    return maps(obj, "metadata", "ownerReferences")


def is_terminating(obj: Object) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def finalizers_of(obj: Object) -> list[str]:
    return list(dig(obj, "metadata", "finalizers") or ())


def is_observed(obj: Object) -> bool:
    """Whether the object's controller has seen its present spec."""
    return bool((dig(obj, "status", "observedGeneration") or 0) >= (dig(obj, "metadata", "generation") or 0))


def controller_of(obj: Object) -> Object:
    return next((owner for owner in owners_of(obj) if owner.get("controller")), {})


def condition(obj: Object, kind: str) -> Object:
    return next((item for item in maps(obj, "status", "conditions") if item.get("type") == kind), {})


def is_true(obj: Object, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def is_finished(obj: Object) -> bool:
    """Whether the object is a Job or a pod that has run to its end."""
    if obj["kind"] == "Job":
        return is_true(obj, "Complete") or is_true(obj, "Failed")
    return obj["kind"] == "Pod" and dig(obj, "status", "phase") in ("Succeeded", "Failed")


def pod_template(obj: Object) -> Object | None:
    """The pod that a built-in workload makes; for a pod, itself."""
    if obj.get("kind") == "Pod":
        return obj
    if obj.get("apiVersion") not in ("v1", "apps/v1", "batch/v1", "batch/v1beta1"):
        return None
    found = dig(obj, "spec", "template") or dig(obj, "spec", "jobTemplate", "spec", "template")
    return found if isinstance(dig(found, "spec"), dict) else None


def containers_of(pod: Object) -> list[Object]:
    return maps(pod, "spec", "initContainers") + maps(pod, "spec", "containers")


def is_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"


def security_setting(pod: Object, container: Object, key: str) -> Any:
    """A field of the container's securityContext, or else of its pod's."""
    own = dig(container, "securityContext", key)
    return dig(pod, "spec", "securityContext", key) if own is None else own


def container_statuses(pod: Object) -> list[Object]:
    return maps(pod, "status", "initContainerStatuses") + maps(pod, "status", "containerStatuses")


def workload_title_of(pod: Object) -> str:
    """What made the pod, as far as the pod itself tells."""
    owner = controller_of(pod)
    if owner.get("kind") == "ReplicaSet" and (suffix := labels_of(pod).get("pod-template-hash")):
        return f"deployment/{owner['name'].removesuffix(f'-{suffix}')}"
    if owner.get("kind") in ("ReplicaSet", "ReplicationController", "DaemonSet", "StatefulSet", "Job"):
        return f"{owner['kind'].lower()}/{owner['name']}"
    return f"pod/{name_of(pod)}"


def walk(value: Any, skipped: Collection[str] = ()) -> Iterator[Object]:
    """Every mapping in the value, at any depth, except under the skipped keys."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack.extend(child for key, child in item.items() if key not in skipped)
        elif isinstance(item, list):
            stack.extend(item)


def api_time(moment: datetime) -> str:
    """A moment in UTC, as the API writes it."""
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def timestamp() -> str:
    return api_time(datetime.now(UTC))
