"""A CSV's Deployments, with what OLM adds to their pods."""

import copy

from pytest_opregress.kube.objects import Object, annotations_of, maps, pod_template
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.groups import Group

# Each volume's mount path, and the stem of its files' names.
_CERTIFICATE_VOLUMES = {
    "apiservice-cert": ("/apiserver.local.config/certificates", "apiserver"),
    "webhook-cert": ("/tmp/k8s-webhook-server/serving-certs", "tls"),
}
_VARIABLE = "OPERATOR_CONDITION_NAME"


def deployment_of(bundle: Bundle, entry: Object, group: Group) -> Object:
    deployment: Object = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": entry.get("name"), "labels": copy.deepcopy(entry.get("label") or {})},
        "spec": copy.deepcopy(entry.get("spec")),
    }
    annotate(deployment, annotations_of(bundle.csv) | group.annotations)
    if pod_template(deployment):
        deployment["spec"]["revisionHistoryLimit"] = 1
    return with_variables(deployment, {_VARIABLE: bundle.name})


def with_variables(deployment: Object, variables: dict[str, str]) -> Object:
    """Returns a copy. The variables replace those of the same name, in every container but the init containers."""
    changed = copy.deepcopy(deployment)
    for container in maps(pod_template(changed), "spec", "containers"):
        for name, value in variables.items():
            container["env"] = _put(maps(container, "env"), {"name": name, "value": value})
    return changed


def annotate(deployment: Object, annotations: dict[str, str]) -> None:
    if template := pod_template(deployment):
        metadata = template["metadata"] if isinstance(template.get("metadata"), dict) else {}
        template["metadata"] = metadata | {"annotations": annotations_of(template) | annotations}


def mount_certificate(template: Object, secret: str) -> None:
    for name, (path, stem) in _CERTIFICATE_VOLUMES.items():
        items = [{"key": f"tls.{suffix}", "path": f"{stem}.{suffix}"} for suffix in ("crt", "key")]
        volume = {"name": name, "secret": {"secretName": secret, "items": items}}
        template["spec"]["volumes"] = _put(maps(template, "spec", "volumes"), volume)
        for container in maps(template, "spec", "containers"):
            container["volumeMounts"] = _mounted(maps(container, "volumeMounts"), name, path)


def _mounted(mounts: list[Object], name: str, path: str) -> list[Object]:
    """The first match decides: a mount of that name stays where it is, and another at that path gives way."""
    own = {"name": name, "mountPath": path}
    for index, mount in enumerate(mounts):
        if mount.get("name") == name:
            return mounts
        if mount.get("mountPath") == path:
            return [*mounts[:index], own, *mounts[index + 1 :]]
    return [*mounts, own]


def _put(items: list[Object], new: Object) -> list[Object]:
    replaced = [new if item.get("name") == new["name"] else item for item in items]
    return replaced if new in replaced else [*items, new]
