"""The `wiring` expectation: references that the API server takes although they lead nowhere."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from pytest_opregress.checks.services import pods_behind, why_no_endpoints
from pytest_opregress.checks.view import View
from pytest_opregress.checks.webhooks import webhook_faults
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.kube.objects import STUB_ANNOTATION, Object, annotations_of, maps, name_of, namespace_of, title_of
from pytest_opregress.kube.references import required_references
from pytest_opregress.kube.resources import SECRETS, SERVICE_ACCOUNTS, SERVICES, Resource
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding

Fault = tuple[Object, list[str], str]  # the object, what is wrong with it, and the remedy
_RBAC = {
    kind: Resource("rbac.authorization.k8s.io/v1", kind, f"{kind.lower()}s", not kind.startswith("Cluster"))
    for kind in ("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")
}


def check_wiring(view: View, parts: Collection[str], namespace: str | None) -> Iterator[Finding]:
    def is_asked(part: str) -> bool:
        return part in parts or "all" in parts

    faults = [
        *(_bindings(view) if is_asked("bindings") else ()),
        *(_services(view) if is_asked("services") else ()),
        *(_secrets(view) if is_asked("secrets") else ()),
        *(webhook_faults(view, reports_services=is_asked("services")) if is_asked("webhooks") else ()),
    ]
    for obj, texts, hint in faults:
        if namespace is None or namespace_of(obj) in ("", namespace):
            title = title_of(obj)
            yield Finding(
                Cause.MISMATCH, title, "; ".join(texts), (), hint, title, gist=frozenset(texts), objects=(obj,)
            )


def _own(view: View, resource: Resource) -> list[Object]:
    return [obj for obj in view.items(resource) if not view.is_preinstalled(obj)]


def _bindings(view: View) -> Iterator[Fault]:
    for binding in (*_own(view, _RBAC["RoleBinding"]), *_own(view, _RBAC["ClusterRoleBinding"])):
        role, texts = binding["roleRef"], list(_misnamed_accounts(view, binding))
        # Another distribution may bring roles of its own under this prefix.
        if not role["name"].startswith("system:") and not view.get(
            _RBAC[role["kind"]], namespace_of(binding), role["name"]
        ):
            texts.insert(0, f"there is no {role['kind']} {role['name']}")
        if texts:
            yield binding, texts, "it grants nothing: name the role and the account as they are installed"


def _misnamed_accounts(view: View, binding: Object) -> Iterator[str]:
    """An account that is simply absent may be another product's, or one that the operator makes later."""
    subjects = maps(binding, "subjects")
    named = [(item.get("namespace") or namespace_of(binding), item["name"]) for item in subjects]
    if any(item["kind"] != "ServiceAccount" for item in subjects) or any(
        view.get(SERVICE_ACCOUNTS, *at) for at in named
    ):
        return
    accounts = [(namespace_of(item), name_of(item)) for item in _own(view, SERVICE_ACCOUNTS)]
    for namespace, name in named:
        elsewhere = [(place, own) for place, own in accounts if own == name]
        here = [own for place, own in accounts if place == namespace]
        for meant in (elsewhere or [(namespace, own) for own in _near(name, here)])[:1]:
            yield f"there is no ServiceAccount {namespace}/{name}, but there is {'/'.join(meant)}"


def _services(view: View) -> Iterator[Fault]:
    for service in _own(view, SERVICES):
        if why := why_no_endpoints(view, service):
            part = "name a port that the pods declare" if pods_behind(view, service) else "match the pods' labels"
            yield service, [why], f"{part}, unless the operator makes these pods later"


def _secrets(view: View) -> Iterator[Fault]:
    secrets = _own(view, SECRETS)
    stubs = {(namespace_of(item), name_of(item)) for item in secrets if STUB_ANNOTATION in annotations_of(item)}
    workloads = all_workloads(view) if stubs else []
    needs = [
        (workload.object, (namespace_of(workload.object), reference.name))
        for workload in workloads
        for reference in required_references(workload.template)
        if reference.resource is SECRETS
    ]
    unused = sorted({(namespace_of(item), name_of(item)) for item in secrets} - stubs - {place for _, place in needs})
    for workload, (namespace, name) in (need for need in needs if need[1] in stubs):
        near = _near(name, [own for place, own in unused if place == namespace])
        near += [f"{place}/{own}" for place, own in unused if own == name]
        if near:
            text = f"its Secret {name} does not exist and was stubbed, while nothing uses {near[0]}"
            yield workload, [text], f"if {near[0]} is meant, correct the name or the namespace"


def _near(name: str, others: list[str]) -> list[str]:
    """A slip of the keyboard, or a prefix that a kustomization or a chart put on only one of the two."""
    prefixed = [other for other in others if other.endswith(f"-{name}") or name.endswith(f"-{other}")]
    alike_in_length = [other for other in others if abs(len(other) - len(name)) <= 2]
    return get_close_matches(name, alike_in_length, cutoff=1 - 2 / max(len(name), 10)) or prefixed
