"""Turns an OLM bundle into the objects that `apply` sends. `install` follows the rules in `bundles`."""

from collections.abc import Iterator
from pathlib import Path

from pytest_opregress.install.differences import unlike_installer
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.objects import Addition, Object, dig, maps, name_of, pod_template
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.deployments import CERTIFICATE_VOLUMES, annotated_deployment
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.rights import RBAC
from pytest_opregress.results.result import Note, NoteKind

_WHY_NOT = "which needs a certificate from OLM"


def expand(content: Rendered, path: Path, asked_namespace: str | None, default_namespace: str) -> Rendered:
    bundle = Bundle.of(content.objects, path)
    namespace = bundle.namespace(asked_namespace, default_namespace)
    target = name_of(namespace)
    deployments = list(_deployments(bundle, target))
    shipped = {name_of(obj) for obj in bundle.shipped if obj["kind"] == "ServiceAccount"}
    objects = [namespace, *bundle.shipped, *_access(bundle.csv, target, deployments, shipped), *deployments]
    for obj in objects[1:]:
        obj["metadata"] = obj["metadata"] | {"namespace": target}  # as OLM does; ignored where cluster-scoped
    notes = [
        Note(NoteKind.NOT_EXERCISED, f"{label} {item.get('generateName') or item.get('name')}, {_WHY_NOT}")
        for label, items in (("webhook", bundle.webhooks), ("APIService", bundle.api_services("owned")))
        for item in items
    ]
    difference = unlike_installer("OLM's refusals, its rules for accounts and rights, and its way to upgrade")
    return Rendered(objects, [*content.notes, *notes, difference])


def _deployments(bundle: Bundle, namespace: str) -> Iterator[Object]:
    group = Group(namespace, () if _watches_all(bundle.csv) else (namespace,))
    for entry in bundle.deployments:
        deployment = annotated_deployment(bundle, entry, group)
        if (template := pod_template(deployment)) and bundle.served_by(entry.get("name")):
            _do_without_certificate(template)
        yield deployment


def _do_without_certificate(template: Object) -> None:
    """OLM puts its own certificate at these paths and in these volumes, so the bundle's Secret is not needed."""
    paths = [path for path, _ in CERTIFICATE_VOLUMES.values()]
    for container in maps(template, "spec", "containers"):
        if mounts := maps(container, "volumeMounts"):
            container["volumeMounts"] = [mount for mount in mounts if mount.get("mountPath") not in paths]
    for volume in maps(template, "spec", "volumes"):
        if str(volume.get("name")) in CERTIFICATE_VOLUMES and isinstance(volume.get("secret"), dict):
            volume["secret"]["optional"] = True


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
            yield Addition(apiVersion="v1", kind="ServiceAccount", metadata={"name": account})
