"""Reading Kubernetes objects as the plain JSON that they are."""

from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]
SYSTEM_NAMESPACE = "opregress-system"  # holds the plugin's own probes
COMPONENT_NAMESPACES = ("kube-system", "local-path-storage")  # where a cluster's own pods run
ROOT_CERTIFICATE = "kube-root-ca.crt"  # the ConfigMap that every namespace gets
OPENSHIFT_SELECTOR = "openshift.io/node-selector"
UPSTREAM_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"


def dig(value: Any, *path: str) -> Any:
    """The value at that path, or None where the path leads nowhere."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def maps(value: Any, *path: str) -> list[Object]:
    """The mappings in the list at that path. Manifests may hold anything there."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def name_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "name") or dig(obj, "metadata", "generateName") or "")


def namespace_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "namespace") or "")


def uid_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "uid") or "")


def labels_of(obj: Object) -> dict[str, str]:
    return found if isinstance(found := dig(obj, "metadata", "labels"), dict) else {}


def annotations_of(obj: Object) -> dict[str, str]:
    return found if isinstance(found := dig(obj, "metadata", "annotations"), dict) else {}


def title_of(obj: Object) -> str:
    return f"{str(obj.get('kind')).lower()}/{name_of(obj)}"


def is_terminating(obj: Object) -> bool:
    return bool(dig(obj, "metadata", "deletionTimestamp"))


def is_observed(obj: Object) -> bool:
    """Whether its controller has seen its present spec."""
    return bool((dig(obj, "status", "observedGeneration") or 0) >= (dig(obj, "metadata", "generation") or 0))


def controller_of(obj: Object) -> Object:
    owners = maps(obj, "metadata", "ownerReferences")
    return next((owner for owner in owners if owner.get("controller")), {})


def condition(obj: Object, kind: str) -> Object:
    return next((item for item in maps(obj, "status", "conditions") if item.get("type") == kind), {})


def is_true(obj: Object, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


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


def container_statuses(pod: Object) -> list[Object]:
    return maps(pod, "status", "initContainerStatuses") + maps(pod, "status", "containerStatuses")


def walk(value: Any) -> Iterator[Object]:
    """Every mapping within."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)
