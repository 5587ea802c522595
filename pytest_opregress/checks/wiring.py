"""The `wiring` expectation: references that the API server takes although they lead nowhere."""

import json
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS, all_workloads
from pytest_opregress.kube.labels import Selector, format_pairs
from pytest_opregress.kube.network_policies import Peer, blocking, port_number
from pytest_opregress.kube.objects import (
    LEFT_OUT_WEBHOOKS,
    STUB_ANNOTATION,
    Object,
    annotations_of,
    api_client_config,
    containers_of,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.pod_rules import required_references
from pytest_opregress.kube.resources import (
    API_SERVICES,
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CRDS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    NETWORK_POLICIES,
    PODS,
    ROLE_BINDINGS,
    ROLES,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    VALIDATING_WEBHOOKS,
    Resource,
)
from pytest_opregress.results.findings import Cause, Finding

_WiringFault = tuple[Object, list[str], str]  # the object, what is wrong with it, and the remedy
_LOCKED_OUT = "exempt its own namespace or pods by a selector, or no pod can be made once they are all down"
_DANGLING = "name the Service as it is installed; an uninstall must remove the webhook with it"
_SHUT_OUT = "add an ingress rule for that port with no `from`: the API server is no pod, so no selector matches it"


def check_wiring(view: View, parts: Collection[str], namespace: str | None) -> Iterator[Finding]:
    if "all" in parts:
        parts = ("bindings", "services", "secrets", "webhooks")
    faults: list[_WiringFault] = []
    if "bindings" in parts:
        faults += _bindings(view)
    if "services" in parts:
        faults += _services(view)
    if "secrets" in parts:
        faults += _secrets(view)
    if "webhooks" in parts:
        faults += _webhooks(view, reports_services="services" in parts)
    for obj, texts, hint in faults:
        if namespace is None or namespace_of(obj) in ("", namespace):
            title = title_of(obj)
            yield Finding(
                Cause.MISMATCH, title, "; ".join(texts), (), hint, title, signature=frozenset(texts), objects=(obj,)
            )


def _own(view: View, resource: Resource) -> list[Object]:
    return [obj for obj in view.items(resource) if not view.is_preinstalled(obj)]


def _bindings(view: View) -> Iterator[_WiringFault]:
    for binding in (*_own(view, ROLE_BINDINGS), *_own(view, CLUSTER_ROLE_BINDINGS)):
        role = binding["roleRef"]
        texts = list(_misnamed_accounts(view, binding))
        is_system_role = role["name"].startswith("system:")  # Another distribution may bring more of these.
        resource = ROLES if role["kind"] == ROLES.kind else CLUSTER_ROLES
        if not is_system_role and not view.get(resource, namespace_of(binding), role["name"]):
            texts.insert(0, f"there is no {role['kind']} {role['name']}")
        if texts:
            yield binding, texts, "it grants nothing: name the role and the account as they are installed"


def _misnamed_accounts(view: View, binding: Object) -> Iterator[str]:
    """An account that is simply absent may be another product's, or one that the operator makes later."""
    subjects = maps(binding, "subjects")
    named = [(item.get("namespace") or namespace_of(binding), item["name"]) for item in subjects]
    has_other_kind = any(item["kind"] != "ServiceAccount" for item in subjects)
    if has_other_kind or any(view.get(SERVICE_ACCOUNTS, *place) for place in named):
        return
    accounts = [(namespace_of(item), name_of(item)) for item in _own(view, SERVICE_ACCOUNTS)]
    for namespace, name in named:
        elsewhere = [(place, own) for place, own in accounts if own == name]
        here = [own for place, own in accounts if place == namespace]
        if meant := elsewhere or [(namespace, own) for own in _near(name, here)]:
            yield f"there is no ServiceAccount {namespace}/{name}, but there is {'/'.join(meant[0])}"


def _services(view: View) -> Iterator[_WiringFault]:
    for service in _own(view, SERVICES):
        if why := why_no_endpoints(view, service):
            part = "name a port that the pods declare" if pods_behind(view, service) else "match the pods' labels"
            yield service, [why], f"{part}, unless the operator makes these pods later"


def _secrets(view: View) -> Iterator[_WiringFault]:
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
    for workload, (namespace, name) in needs:
        if (namespace, name) not in stubs:
            continue
        near = _near(name, [own for place, own in unused if place == namespace])
        near += [f"{place}/{own}" for place, own in unused if own == name]
        if near:
            text = f"its Secret {name} does not exist and was stubbed, while nothing uses {near[0]}"
            yield workload, [text], f"if {near[0]} is meant, correct the name or the namespace"


def _near(name: str, others: list[str]) -> list[str]:
    """The names that differ from `name` by a typo, or by a prefix that Kustomize or a chart put on only one."""
    prefixed = [other for other in others if other.endswith(f"-{name}") or name.endswith(f"-{other}")]
    alike_in_length = [other for other in others if abs(len(other) - len(name)) <= 2]
    return get_close_matches(name, alike_in_length, cutoff=1 - 2 / max(len(name), 10)) or prefixed


def _webhooks(view: View, reports_services: bool) -> Iterator[_WiringFault]:
    """With `reports_services`, a Service that selects nothing has a finding of its own."""
    for caller, hooks in _callers(view):
        unanswered = dict(filter(None, (_why_unanswered(view, hook, reports_services) for hook in hooks)))
        dangling = (list(unanswered), "; ".join(dict.fromkeys(unanswered.values())))
        shut_out = [why for hook in hooks if (why := _why_shut_out(view, hook))]
        locking = [
            f"{hook.get('name')} fails closed on its own pods" for hook in hooks if _locks_itself_out(view, hook)
        ]
        for texts, hint in (dangling, (shut_out, _SHUT_OUT), (locking, _LOCKED_OUT)):
            if texts:
                yield caller, list(dict.fromkeys(texts)), hint
                break


def _callers(view: View) -> Iterator[tuple[Object, list[Object]]]:
    """Each object that has the API server call a Service, with its calls in the form of webhooks."""
    for configuration in (*_own(view, MUTATING_WEBHOOKS), *_own(view, VALIDATING_WEBHOOKS)):
        left_out = json.loads(annotations_of(configuration).get(LEFT_OUT_WEBHOOKS, "[]"))
        hooks = (*maps(configuration, "webhooks"), *left_out)
        yield configuration, [hook for hook in hooks if dig(hook, "clientConfig", "service")]
    left_out = list(view.record.left_out.values())
    for caller in (*_own(view, CRDS), *_own(view, API_SERVICES), *left_out):
        hook = {"clientConfig": api_client_config(caller)}
        if not dig(hook, "clientConfig", "service"):
            continue
        # An APIService that was left out would have gone with its Service. A CRD that stays is still there to see.
        is_there = caller not in left_out or (CRDS.is_kind_of(caller) and view.get(CRDS, None, name_of(caller)))
        if is_there or view.get(SERVICES, *_place_of(hook)):
            yield caller, [hook]


def _place_of(hook: Object) -> tuple[str, str]:
    reference = hook["clientConfig"]["service"]
    return str(dig(reference, "namespace")), str(dig(reference, "name"))


def _called_port(hook: Object, service: Object) -> Object | None:
    number = hook["clientConfig"]["service"].get("port", 443)
    return next((port for port in maps(service, "spec", "ports") if port["port"] == number), None)


def _why_unanswered(view: View, hook: Object, reports_services: bool) -> tuple[str, str] | None:
    """The fault and its remedy."""
    place = _place_of(hook)
    if not (service := view.get(SERVICES, *place)):
        return f"it calls the Service {'/'.join(place)}, which does not exist", _DANGLING
    if dig(service, "spec", "type") != "ExternalName" and not _called_port(hook, service):
        return f"it calls the Service {'/'.join(place)} at a port that it does not have", "call one of its ports"
    if not reports_services and why_no_endpoints(view, service) and not pods_behind(view, service):
        return f"it calls the Service {'/'.join(place)}, which has no pods", "match the Service to its pods' labels"
    return None


def _why_shut_out(view: View, hook: Object) -> str | None:
    """The API server's address differs from cluster to cluster, so any `ipBlock` is taken to let it in."""
    namespace, name = _place_of(hook)
    service = view.get(SERVICES, namespace, name) or {}
    if not (port := _called_port(hook, service)) or "targetPort" not in port:
        return None
    policies = view.items(NETWORK_POLICIES, namespace)
    server = Peer(None, host_labels=view.platform.host_network_labels)
    for pod in pods_behind(view, service) if policies else ():
        placed = pod | {"metadata": pod["metadata"] | {"namespace": namespace}}
        number = port_number(pod, port["targetPort"], "TCP")
        if number and (found := blocking(policies, server, Peer(None, placed), "TCP", number)):
            titles = " and ".join(map(title_of, found))
            return f"the API server is shut out by {titles} from port {number} of the pods of the Service {name}"
    return None


def _locks_itself_out(view: View, hook: Object) -> bool:
    def covers_new_pods(rule: Object) -> bool:
        asked = {"apiGroups": {"", "*"}, "operations": {"CREATE", "*"}, "resources": {"pods", "*", "*/*"}}
        return rule.get("scope") != "Cluster" and all(words & set(rule.get(key) or ()) for key, words in asked.items())

    def selects(key: str, obj: Object) -> bool:
        return Selector.from_api(hook.get(key) or {}).matches(labels_of(obj))

    is_closed = hook.get("failurePolicy", "Fail") == "Fail" and not hook.get("matchConditions")
    if not is_closed or not any(map(covers_new_pods, maps(hook, "rules"))):
        return False
    namespace, name = _place_of(hook)
    pods = pods_behind(view, view.get(SERVICES, namespace, name) or {}) or [{}]
    is_covered = selects("namespaceSelector", view.get(NAMESPACES, None, namespace) or {})
    return is_covered and any(selects("objectSelector", pod) for pod in pods)


def pods_behind(view: View, service: Object) -> list[Object]:
    """The pods and pod templates that a Service selects, so that a workload with no pods still matches."""
    selector = dig(service, "spec", "selector") or {}
    kinds = (PODS, *CONTROLLERS.values())
    makers = [item for resource in kinds for item in view.items(resource, namespace_of(service))]
    return [pod for pod in map(pod_template, makers) if pod and selector and selector.items() <= labels_of(pod).items()]


def why_no_endpoints(view: View, service: Object) -> str | None:
    selector = dig(service, "spec", "selector")
    if not selector or service["spec"].get("type") == "ExternalName":
        return None
    if not (pods := pods_behind(view, service)):
        return f"its selector {format_pairs(selector)} matches no pod"
    declared = {port.get("name") for pod in pods for item in containers_of(pod) for port in maps(item, "ports")}
    targets = [port.get("targetPort") for port in maps(service, "spec", "ports")]
    unknown = [target for target in targets if isinstance(target, str) and target not in declared]
    return f"none of its pods has a port named {', '.join(unknown)}" if unknown else None
