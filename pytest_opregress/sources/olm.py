"""Installs an OLM bundle without OLM."""

import copy
import json
from collections.abc import Iterator
from pathlib import Path

from pytest_opregress.kube.objects import Object, annotations_of, dig, maps, name_of, pod_template
from pytest_opregress.scenario.documents import refuse
from pytest_opregress.sources.manifests import Rendered, selector_faults

RBAC = "rbac.authorization.k8s.io"
_CERTIFICATE_PATHS = ("/tmp/k8s-webhook-server/serving-certs", "/apiserver.local.config/certificates")
_SUGGESTED = "operatorframework.io/suggested-namespace"


def is_service_version(obj: Object) -> bool:
    return obj["kind"] == "ClusterServiceVersion" and "operators.coreos.com" in obj["apiVersion"]


def expand(bundle: Rendered, path: Path, asked_namespace: str | None, default_namespace: str) -> Rendered:
    versions = list(filter(is_service_version, bundle.objects))
    if len(versions) > 1:
        refuse(path, None, f"holds {len(versions)} ClusterServiceVersions: name the folder of one bundle")
    csv = versions[0]
    namespace = _namespace(csv, path, asked_namespace, default_namespace)
    target = name_of(namespace)
    others = [obj for obj in bundle.objects if obj is not csv]
    deployments = list(_deployments(csv, target))
    if not deployments:
        refuse(path, None, "the ClusterServiceVersion has no spec.install.spec.deployments: add one")
    shipped = {name_of(obj) for obj in others if obj["kind"] == "ServiceAccount"}
    objects = [namespace, *others, *_access(csv, target, deployments, shipped), *deployments]
    for obj in objects[1:]:
        obj["metadata"] = obj["metadata"] | {"namespace": target}  # as OLM does; ignored where cluster-scoped
    notes = [
        f"not exercised: {label} {item.get('generateName') or item.get('name')}, which needs a certificate from OLM"
        for label, items in (
            ("webhook", maps(csv, "spec", "webhookdefinitions")),
            ("APIService", maps(csv, "spec", "apiservicedefinitions", "owned")),
        )
        for item in items
    ]
    return Rendered(objects, bundle.notes + notes)


def _namespace(csv: Object, path: Path, asked: str | None, default: str) -> Object:
    annotations = annotations_of(csv)
    template: Object = {}
    if text := annotations.get(f"{_SUGGESTED}-template"):
        try:
            template = dict(json.loads(text))
        except (ValueError, TypeError) as error:
            refuse(path, None, f"the annotation {_SUGGESTED}-template must be a Namespace in JSON: {error}")
        for fault in selector_faults(template):
            refuse(path, None, f"{_SUGGESTED}-template: {fault}")
    name = asked or name_of(template) or annotations.get(_SUGGESTED) or default
    metadata = template["metadata"] if name == name_of(template) else {"name": name}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _deployments(csv: Object, namespace: str) -> Iterator[Object]:
    added = {
        "olm.targetNamespaces": "" if _watches_all(csv) else namespace,
        "olm.operatorNamespace": namespace,
    }
    hooks = maps(csv, "spec", "webhookdefinitions") + maps(csv, "spec", "apiservicedefinitions", "owned")
    served_by = {hook.get("deploymentName") for hook in hooks}
    for entry in maps(csv, "spec", "install", "spec", "deployments"):
        deployment = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": entry.get("name"), "labels": entry.get("label") or {}},
            "spec": copy.deepcopy(entry.get("spec")),
        }
        if template := pod_template(deployment):
            annotations = annotations_of(template) | annotations_of(csv) | added
            template["metadata"] = (template.get("metadata") or {}) | {"annotations": annotations}
            if entry.get("name") in served_by:
                _drop_certificate_mounts(template)
        yield deployment


def _drop_certificate_mounts(template: Object) -> None:
    """OLM mounts its own certificate in these places, so the Secret that the bundle names there is not needed."""
    for container in maps(template, "spec", "containers"):
        if mounts := maps(container, "volumeMounts"):
            container["volumeMounts"] = [mount for mount in mounts if mount.get("mountPath") not in _CERTIFICATE_PATHS]


def _watches_all(csv: Object) -> bool:
    modes = maps(csv, "spec", "installModes")
    return not modes or any(mode.get("type") == "AllNamespaces" and mode.get("supported") for mode in modes)


def _access(csv: Object, namespace: str, deployments: list[Object], shipped: set[str]) -> Iterator[Object]:
    accounts = [dig(deployment, "spec", "template", "spec", "serviceAccountName") for deployment in deployments]
    grants = [("permissions", "Role"), ("clusterPermissions", "ClusterRole")]
    if _watches_all(csv):  # OLM then gives the namespaced permissions everywhere
        grants.append(("permissions", "ClusterRole"))
    for field, kind in grants:
        for index, entry in enumerate(maps(csv, "spec", "install", "spec", field)):
            accounts.append(account := entry.get("serviceAccountName"))
            name = f"{name_of(csv)}-{field.lower()}-{index}"
            header = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
            yield header | {"kind": kind, "rules": entry.get("rules") or []}
            yield header | {
                "kind": f"{kind}Binding",
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            }
    for account in dict.fromkeys(accounts):
        if account and account not in (*shipped, "default"):
            yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}
