"""One look at a live cluster.

Every look reads from the server, never from a watch's cache: a cache can still show the state
from before the last step, and so pass an expectation that has since become false.
"""

import copy
import re
from contextlib import suppress
from functools import cached_property

from pytest_opregress.checks.expectations import describe_event
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.kube.api import ApiError
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    OPENSHIFT_SELECTOR,
    SYSTEM_NAMESPACE,
    UPSTREAM_SELECTOR,
    Object,
    annotations_of,
    containers_of,
    dig,
    maps,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import EVENTS, NAMESPACES, NODES, PODS, VOLUMES, Resource
from pytest_opregress.scenario.labels import parse_pairs
from pytest_opregress.text import clip, last_lines

_WARNING = re.compile(r"^[EWF]\d{4} |error|warn|panic|fatal|forbidden|exception", re.IGNORECASE)
_STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)


class LiveView:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._api = cluster, cluster.api
        self._lists: dict[tuple[Resource, str | None], list[Object]] = {}
        self._objects: dict[tuple[Resource, str | None, str], Object | None] = {}
        self._logs: dict[tuple[str, str, str], str | None] = {}

    @property
    def is_openshift(self) -> bool:
        return self._cluster.is_openshift

    def items(self, resource: Resource, namespace: str | None = None) -> list[Object]:
        if (resource, namespace) not in self._lists:
            if (resource, None) in self._lists and resource.namespaced:
                found = [item for item in self._lists[resource, None] if namespace_of(item) == namespace]
            else:
                found = [item for item in self._api.items(resource, namespace) if self._is_this_tests(item)]
            self._lists[resource, namespace] = found
        return self._lists[resource, namespace]

    def _is_this_tests(self, item: Object) -> bool:
        # An Event can arrive after the test that it is about has been cleared away.
        is_late = item["kind"] == "Event" and dig(item, "involvedObject", "uid") in self._cluster.baseline.removed_uids
        return not is_late and namespace_of(item) != SYSTEM_NAMESPACE

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        if (key := (resource, namespace, name)) not in self._objects:
            self._objects[key] = self._api.get(*key)
        return self._objects[key]

    def node(self, name: str) -> Object | None:
        return self._nodes_by_name.get(name)

    @cached_property
    def _nodes_by_name(self) -> dict[str, Object]:
        return {name_of(node): node for node in self.items(NODES)}

    def resolve(self, kind: str) -> Resource | None:
        return self._cluster.discovery.resolve(kind)

    def kinds(self) -> list[str]:
        return [resource.kind.lower() for resource in self._cluster.discovery.resources()]

    def is_preinstalled(self, obj: Object) -> bool:
        return self._cluster.baseline.holds(obj)

    def injected_selector(self, namespace: str) -> tuple[dict[str, str], str]:
        if "PodNodeSelector" not in self._cluster.admission.plugins:
            return {}, ""
        annotations = annotations_of(self.get(NAMESPACES, None, namespace) or {})
        if UPSTREAM_SELECTOR not in annotations:
            return self._cluster.request.spec.default_node_selector, "defaultNodeSelector"
        is_copy = self.is_openshift and annotations.get(OPENSHIFT_SELECTOR) == annotations[UPSTREAM_SELECTOR]
        with suppress(ValueError):
            source = f"the namespace's {OPENSHIFT_SELECTOR if is_copy else UPSTREAM_SELECTOR}"
            return parse_pairs(annotations[UPSTREAM_SELECTOR]), source
        return {}, ""

    def refusal(self, controller: Object) -> str | None:
        template = copy.deepcopy(controller["spec"]["template"])
        metadata = {"generateName": f"{name_of(controller)[:50]}-", "namespace": namespace_of(controller)}
        template["metadata"] = {key: dig(template, "metadata", key) for key in ("labels", "annotations")} | metadata
        for claim in maps(controller, "spec", "volumeClaimTemplates"):
            volumes = [item for item in maps(template, "spec", "volumes") if item["name"] != name_of(claim)]
            claimed = {"name": name_of(claim), "persistentVolumeClaim": {"claimName": name_of(claim)}}
            template["spec"]["volumes"] = [*volumes, claimed]
        try:
            self._api.create(PODS, template, dryRun="All")
        except ApiError as error:
            if error.is_refusal:
                generated = re.escape(metadata["generateName"])
                return (
                    None
                    if "status unknown for quota" in error.message
                    else re.sub(rf"(?<={generated})\w{{5}}", "", error.message)
                )
            if "failed calling webhook" not in error.message or not self._cluster.runs_containers:
                raise
            return None  # the webhook's own pod may still be starting
        if resource := self._cluster.discovery.find(controller["apiVersion"], controller["kind"]):
            self._cluster.probes.nudge(resource, controller)
        return None

    def can_bind_volumes(self) -> bool:
        return bool(self.items(VOLUMES) or (self._cluster.runs_containers and self.items(_STORAGE_CLASSES)))

    def log(self, pod: Object, container: str) -> str | None:
        if (key := (namespace_of(pod), name_of(pod), container)) not in self._logs:
            self._logs[key] = self._cluster.log(pod, container)
        return self._logs[key]

    def is_log_complete(self, pod: Object) -> bool:
        simulated = self._cluster.kubelet.find(pod)
        return not simulated or not any(item.process and item.process.lost_output for item in simulated.containers)

    def own_pods(self) -> list[Object]:
        return [pod for pod in self.items(PODS) if not self.is_preinstalled(pod)]

    def operators(self) -> list[Object]:
        return self._cluster.operator_pods(self.own_pods)

    def logs(self, pods: list[Object]) -> list[tuple[Object, str, str]]:
        """The pod, container and log of each container that has one."""
        found = [(pod, item["name"], self.log(pod, item["name"])) for pod in pods for item in containers_of(pod)]
        return [(pod, container, text) for pod, container, text in found if text]

    def operator_warnings(self) -> list[str]:
        operators = self.operators()[:5]
        lines = [line for *_, text in self.logs(operators) for line in last_lines(text, 200).splitlines()]
        events = [event for event in self.items(EVENTS) if event.get("type") == "Warning"] if operators else []
        in_logs = list(dict.fromkeys(filter(_WARNING.search, lines)))
        in_events = list(dict.fromkeys(describe_event(e) for e in events if not self._is_about_system(e)))
        return [clip(line, 500) for line in (*in_logs[-3:], *in_events[-3:])]

    def _is_about_system(self, event: Object) -> bool:
        return self._cluster.runs_containers and namespace_of(event) in COMPONENT_NAMESPACES
