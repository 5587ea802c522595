"""The ServiceAccounts, roles and bindings that OLM makes of a CSV's permissions."""

import hashlib
import json
from collections.abc import Iterator
from itertools import product

from pytest_opregress.kube.objects import Addition, Object, entries, maps
from pytest_opregress.kube.resources import RBAC
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.groups import Group

_READ = ["get", "list", "watch"]
_AGGREGATED = {"admin": ["*"], "edit": ["create", "update", "patch", "delete"], "view": _READ}


def digest(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def rule(group: str, resource: str, verbs: list[str], name: str = "") -> Object:
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs} | ({"resourceNames": [name]} if name else {})


def role(name: str, place: str | None, rules: list[Object]) -> Object:
    """With no namespace as its place, the role is a ClusterRole."""
    metadata = {"name": name} | ({"namespace": place} if place else {})
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "Role" if place else "ClusterRole",
        "metadata": metadata,
        "rules": rules,
    }


def binding(name: str, place: str | None, role_name: str, namespace: str, accounts: list[str]) -> Object:
    kind = "Role" if place else "ClusterRole"
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": f"{kind}Binding",
        "metadata": {"name": name} | ({"namespace": place} if place else {}),
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role_name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace} for account in accounts],
    }


def grant(name: str, place: str | None, rules: list[Object], namespace: str, accounts: list[str]) -> list[Object]:
    return [role(name, place, rules), binding(name, place, name, namespace, accounts)]


def account_names(bundle: Bundle) -> list[str]:
    permissions = bundle.strategy("clusterPermissions") + bundle.strategy("permissions")
    return list(dict.fromkeys(filter(None, map(_account_of, permissions))))


def accounts(bundle: Bundle) -> Iterator[Object]:
    """OLM makes no account that only a Deployment names."""
    for name in account_names(bundle):
        if name != "default":
            yield Addition(apiVersion="v1", kind="ServiceAccount", metadata={"name": name})


def granted(bundle: Bundle, namespace: str) -> Iterator[Object]:
    """What an InstallPlan grants."""
    for entry in bundle.strategy("clusterPermissions"):
        yield from _give(bundle, namespace, entry, None)
    for entry in bundle.strategy("permissions"):
        yield from _give(bundle, namespace, entry, namespace)


def granted_in_targets(bundle: Bundle, group: Group) -> Iterator[Object]:
    """OLM extends the `permissions` to what the group watches."""
    is_promoted = not group.targets and not _has_all_everywhere(bundle)
    for entry in bundle.strategy("permissions"):
        for target in group.targets:
            if target != group.namespace:
                yield from _give(bundle, group.namespace, entry, target)
        if is_promoted:
            yield from _give(bundle, group.namespace, entry, None, rule("", "namespaces", _READ))


def _give(bundle: Bundle, namespace: str, permission: Object, place: str | None, *added: Object) -> list[Object]:
    rules = [*maps(permission, "rules"), *added]
    name = f"{bundle.name}-{digest(namespace, _account_of(permission), rules)[:10]}"
    return grant(name, place, rules, namespace, [_account_of(permission)])


def aggregated_for_crds(bundle: Bundle) -> Iterator[Object]:
    """These ClusterRoles add the operator's kinds to Kubernetes' admin, edit and view roles, and outlast the CSV."""
    for crd in bundle.crds("owned"):
        plural, _, group = (name := str(crd.get("name"))).partition(".")
        yield _part_of("view", "crdview", crd, rule("apiextensions.k8s.io", "customresourcedefinitions", ["get"], name))
        yield from (_part_of(whole, whole, crd, rule(group, plural, verbs)) for whole, verbs in _AGGREGATED.items())


def aggregated_for_apis(bundle: Bundle) -> Iterator[Object]:
    for api in bundle.api_services("owned"):
        for whole, verbs in _AGGREGATED.items():
            yield _part_of(whole, whole, api, rule(str(api.get("group")), str(api.get("name")), verbs))


def _part_of(whole: str, suffix: str, api: Object, allowed: Object) -> Object:
    part = role(f"{api.get('name')}-{api.get('version')}-{suffix}", None, [allowed])
    part["metadata"]["labels"] = {f"{RBAC}/aggregate-to-{whole}": "true"}
    return part


def _account_of(permission: Object) -> str:
    return str(permission.get("serviceAccountName") or "")


def _has_all_everywhere(bundle: Bundle) -> bool:
    """Whether `clusterPermissions` cover all `permissions`. OLM then adds nothing, not even reading namespaces."""
    for entry in bundle.strategy("permissions"):
        own = [other for other in bundle.strategy("clusterPermissions") if _account_of(other) == _account_of(entry)]
        held = [item for other in own for item in maps(other, "rules")]
        for needed in maps(entry, "rules"):
            parts = [entries(needed, key) for key in ("apiGroups", "resources", "verbs")]
            for request in product(*parts, entries(needed, "resourceNames") or [""]):
                if not any(_allows(item, *request) for item in held):
                    return False
    return True


def _allows(held: Object, group: str, resource: str, verb: str, name: str) -> bool:
    asked = {"apiGroups": group, "resources": resource, "verbs": verb}
    names = entries(held, "resourceNames")
    return all({value, "*"} & set(entries(held, key)) for key, value in asked.items()) and (not names or name in names)
