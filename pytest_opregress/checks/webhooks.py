"""Webhooks that lead nowhere, or that would refuse the pods that serve them."""

import json
from collections.abc import Iterator

from pytest_opregress.checks.services import pods_behind, why_no_endpoints
from pytest_opregress.checks.view import View
from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import LEFT_OUT_WEBHOOKS, Object, annotations_of, dig, labels_of, maps
from pytest_opregress.kube.resources import MUTATING_WEBHOOKS, NAMESPACES, SERVICES, VALIDATING_WEBHOOKS

_LOCKED_OUT = "exempt its own namespace or pods by a selector, or no pod can be made once they are all down"
_DANGLING = "name the Service as it is installed; an uninstall must remove the webhook with it"


def webhook_faults(view: View, reports_services: bool) -> Iterator[tuple[Object, list[str], str]]:
    """With `reports_services`, a Service that selects nothing has a finding of its own."""
    for configuration in (*view.items(MUTATING_WEBHOOKS), *view.items(VALIDATING_WEBHOOKS)):
        left_out = json.loads(annotations_of(configuration).get(LEFT_OUT_WEBHOOKS, "[]"))
        hooks = [hook for hook in (*maps(configuration, "webhooks"), *left_out) if dig(hook, "clientConfig", "service")]
        if view.is_preinstalled(configuration):
            continue
        if dangling := [why for hook in hooks if (why := _why_unanswered(view, hook, reports_services))]:
            yield configuration, list(dict.fromkeys(dangling)), _DANGLING
        elif locking := [hook for hook in hooks if _locks_itself_out(view, hook)]:
            yield configuration, [f"{hook.get('name')} fails closed on its own pods" for hook in locking], _LOCKED_OUT


def _place_of(hook: Object) -> tuple[str, str]:
    reference = hook["clientConfig"]["service"]
    return str(dig(reference, "namespace")), str(dig(reference, "name"))


def _why_unanswered(view: View, hook: Object, reports_services: bool) -> str | None:
    place = _place_of(hook)
    if not (service := view.get(SERVICES, *place)):
        return f"it calls the Service {'/'.join(place)}, which does not exist"
    if not reports_services and why_no_endpoints(view, service) and not pods_behind(view, service):
        return f"it calls the Service {'/'.join(place)}, which has no pods"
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
