"""Gathers what a person needs in order to check a verdict."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import yaml

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.events import describe_event
from pytest_opregress.checks.history import custom_resources
from pytest_opregress.checks.nodes import node_title, visible_nodes
from pytest_opregress.checks.view import View, logs_of
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.node_conditions import taints_of
from pytest_opregress.kube.objects import (
    Object,
    container_statuses,
    dig,
    identity_of,
    labels_of,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import EVENTS
from pytest_opregress.live.view import LiveView
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.text import last_lines, table

MOST_LOGS, MOST_LOG_LINES, MOST_OBJECTS, MOST_EVENTS = 50, 1000, 50, 1000
SERVER_LOG = "api-server.log"


def gather(cluster: Cluster, findings: Sequence[Finding]) -> dict[str, str]:
    """File name to text. Secrets' own content is hidden here; the caller redacts the rest."""
    view = LiveView(cluster)
    parts: dict[str, Callable[[], str]] = {
        "nodes.txt": lambda: _nodes_and_pods(view),
        "events.txt": lambda: _events(view),
        "objects.yaml": lambda: _objects(cluster, findings),
        "logs.txt": lambda: _logs(view),
    }
    files = {}
    try:
        cluster.check_health()
    except HarnessError:
        files[SERVER_LOG] = last_lines(cluster.server_log(), MOST_LOG_LINES)
    try:
        for name, read in parts.items():
            files[name] = read()
    except HarnessError:
        files[SERVER_LOG] = last_lines(cluster.server_log(), MOST_LOG_LINES)
    return {name: text for name, text in files.items() if text}


def _nodes_and_pods(view: View) -> str:
    pods_on = defaultdict(list)
    for pod in view.own_pods():
        reasons = [dig(status, "state", "waiting", "reason") for status in container_statuses(pod)]
        state = ", ".join(filter(None, [dig(pod, "status", "phase"), dig(pod, "status", "reason"), *reasons]))
        pods_on[pod["spec"].get("nodeName")].append(f"{namespace_of(pod)}/{name_of(pod)} ({state})")
    nodes = visible_nodes(view)
    rows = [("node", "taints", "pod")]
    for node in nodes:
        taints = ", ".join(map(str, taints_of(node))) or "-"
        rows += [(node_title(node), taints, pod) for pod in pods_on[name_of(node)] or ["-"]]
    listed = set(map(name_of, nodes))
    unlisted = [name for name in pods_on if name not in listed]
    rows += [(name or "(no node)", "", pod) for name in unlisted for pod in pods_on[name]]
    labels = [(name_of(node), format_pairs(labels_of(node))) for node in nodes]
    return "\n".join([*table(rows), "", *table([("node", "labels"), *labels])])


def _events(view: View) -> str:
    def time_of(event: Object) -> str:
        return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])

    events = sorted(view.items(EVENTS), key=time_of)[-MOST_EVENTS:]
    return "\n".join(f"{time_of(event)} namespace/{namespace_of(event)} {describe_event(event)}" for event in events)


def _objects(cluster: Cluster, findings: Sequence[Finding]) -> str:
    at_fault = {identity_of(obj): obj for finding in findings for obj in finding.objects}
    if any(finding.cause is Cause.MISSING for finding in findings):
        at_fault |= {identity_of(obj): obj for obj in custom_resources(LiveView(cluster))}
    redactor, shown = cluster.request.redactor, list(at_fault.values())[:MOST_OBJECTS]
    for obj in shown:
        redactor.learn_secrets_in(obj)
    objects = list(map(redactor.value, shown))
    for obj in objects:
        obj["metadata"].pop("managedFields", None)
    return yaml.safe_dump_all(objects, sort_keys=False, allow_unicode=True, width=100_000)


def _logs(view: View) -> str:
    bound = [pod for pod in view.own_pods() if pod["spec"].get("nodeName")]
    pods = {(namespace_of(pod), name_of(pod)): pod for pod in (*view.running_programs(), *bound)}
    return "\n\n".join(
        f"==> {namespace_of(pod)}/{name_of(pod)}, container {container}\n{last_lines(text, MOST_LOG_LINES)}"
        for pod, container, text in logs_of(view, list(pods.values())[:MOST_LOGS])
    )
