"""Which pods a Service selects."""

from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, containers_of, dig, labels_of, maps, namespace_of, pod_template
from pytest_opregress.kube.resources import PODS


def pods_behind(view: View, service: Object) -> list[Object]:
    """Templates count too, so a workload that is refused or scaled to nothing is not taken for a wrong selector."""
    selector = dig(service, "spec", "selector") or {}
    makers = [
        item for resource in (PODS, *CONTROLLERS.values()) for item in view.items(resource, namespace_of(service))
    ]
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
