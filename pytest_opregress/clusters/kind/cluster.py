"""A kind cluster, with simulated nodes beside the real ones where kind cannot make them."""

import os
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress

from pytest_opregress.clusters import openshift
from pytest_opregress.clusters.cluster import Cluster, Request
from pytest_opregress.clusters.images import image_fields, split_image
from pytest_opregress.clusters.kind import layout
from pytest_opregress.clusters.kind.engine import Engine
from pytest_opregress.clusters.kind.provisioner import GuardedKindCluster
from pytest_opregress.clusters.kind.system import is_up, start_system_pods
from pytest_opregress.clusters.simulated import nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import ApiError
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    container_statuses,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import NAMESPACES, NODES, PODS, Resource
from pytest_opregress.kube.watch import Watch
from pytest_opregress.scenario.labels import Taint
from pytest_opregress.scenario.topology import GROUP_ANNOTATION, PlannedNode, plan_nodes
from pytest_opregress.text import last_lines
from pytest_opregress.tools.folders import RunFolder


class KindBackedCluster(Cluster):
    backend = "kind"
    default_timeout = 120
    runs_containers = True

    def __init__(self, request: Request, engine: Engine, provision: Callable[[RunFolder], GuardedKindCluster]) -> None:
        super().__init__(request)
        self._engine = engine
        self._kind = provision(self.folder)
        self._cleanup.callback(self._kind.delete)
        self._real_names = layout.real_names(plan_nodes(request.spec, engine.arch), engine.arch)
        self._has_policy = self.is_openshift and self.version.minor >= openshift.POLICY_SINCE
        self._heartbeat: nodes.Heartbeat | None = None
        self._loaded: dict[str, str] = {}

    def boot(self) -> None:
        for name, text in self.admission.files(layout.ADMISSION_FOLDER).items():
            self.folder.write(f"admission/{name}", text)
        flags = self.admission.flags(layout.ADMISSION_FOLDER, also_enabled=("NodeRestriction",))
        flags |= openshift.POLICY_FLAGS if self._has_policy else {}
        config = layout.kind_config(self._real_names, self.folder.path / "admission", flags)
        self._kind.create(self.folder.write("kind.json", config))
        self._connect(self._kind.endpoint())
        self._cleanup.callback(self._stop_heartbeat)
        actual = self.api.json("GET", "/version")["gitVersion"]
        if not actual.startswith(f"v1.{self.version.minor}."):
            raise HarnessError(
                f"this test needs Kubernetes {self.version}, but {self._kind.image} holds {actual}: "
                "name that version with --cluster-version, or change --kind-image"
            )
        self.probes.install()
        if self._has_policy:
            openshift.install_policy(self.api)
        self.probes.namespace_ready(SYSTEM_NAMESPACE)
        start_system_pods(self.api, self.probes, set(self.admission.plugins))
        if self.is_openshift:
            self._bridge_selector()
        if self._real_names[0] == layout.SPARE_CONTROL_PLANE:
            self._hide_spare_node()
        self._take_baseline(self._stored_resources())

    def _bridge_selector(self) -> None:
        if self._has_policy:
            self.probes.require(lambda: openshift.is_bridged(self.api), "the OpenShift profile")
        else:
            self._watches.append(Watch(self.api, NAMESPACES, lambda item, _: openshift.copy_annotation(self.api, item)))
        openshift.exempt_system_namespaces(self.api)
        self.probes.admission()

    def _hide_spare_node(self) -> None:
        """Its kubelet registers only once, and keeps the control plane running without a Node."""
        self.api.delete(NODES, {"metadata": {"name": layout.SPARE_CONTROL_PLANE}})
        for pod in self.api.items(PODS, fieldSelector=f"spec.nodeName={layout.SPARE_CONTROL_PLANE}"):
            self.api.delete(PODS, pod, gracePeriodSeconds=0)

    def _shape_nodes(self) -> None:
        planned = plan_nodes(self.request.spec, self._engine.arch)
        simulated = [node for node in planned if node.name not in self._real_names]
        self.simulations = [
            f"the nodes of group {group.name}: {reason}"
            for group in self.request.spec.nodes
            if (reason := layout.why_simulated(group, self._engine.arch))
        ]
        self.kubelet.serve(simulated, self.request.images, runs_commands=False)
        nodes.register(self.api, simulated, self.version, kubelet_port=None)
        self._heartbeat = nodes.Heartbeat(self.api, [node.name for node in simulated])
        for node in planned:
            if node.name in self._real_names:
                self._label_and_taint(node)
        with suppress(HarnessError):  # new nodes carry the not-ready taint for a moment
            self.probes.require(lambda: not self._topology_faults(planned), "the nodes", seconds=30)
        if faults := self._topology_faults(planned):
            raise HarnessError("the kind cluster differs from the `cluster` block: " + "; ".join(faults))
        self.probes.controllers()
        for image in self.request.images.substitutes.values():
            self._load(image)

    def _label_and_taint(self, node: PlannedNode) -> None:
        present = self.api.get(NODES, None, node.name) or {}
        metadata = {
            "labels": dict.fromkeys(labels_of(present)) | node.labels,
            "annotations": {GROUP_ANNOTATION: node.group.name},
        }
        taints = [taint.to_api() for taint in node.taints]
        self.api.patch(NODES, {"metadata": {"name": node.name}}, {"metadata": metadata, "spec": {"taints": taints}})

    def _topology_faults(self, planned: list[PlannedNode]) -> list[str]:
        present = {name_of(node): node for node in self.api.items(NODES)}
        faults = [f"the node {name} was not asked for" for name in present.keys() - {node.name for node in planned}]
        for node in planned:
            found = present.get(node.name, {})
            taints = set(map(Taint.from_api, maps(found, "spec", "taints")))
            if labels_of(found) != node.labels or taints != set(node.taints):
                faults.append(f"{node.name} has the labels {labels_of(found)} and taints {sorted(map(str, taints))}")
        return faults

    def provide_images(self, objects: list[Object]) -> None:
        local = self._engine.repositories()
        for obj in objects:
            for holder, key in image_fields(obj):
                repository, tag = split_image(holder[key])
                is_plain_word = key == "value" and not tag and "/" not in repository
                if repository in local and not is_plain_word and (loaded := self._load(holder[key])):
                    holder[key] = loaded
                    if key == "image" and (holder.get("imagePullPolicy") == "Always"):
                        holder["imagePullPolicy"] = "IfNotPresent"

    def supply_image(self, image: str) -> bool:
        if image not in self._loaded and (image_id := self._engine.image_id(image)):
            self._kind.load(image)
            self._loaded[image] = image_id
        return image in self._loaded

    def _load(self, image: str) -> str | None:
        """The name under which the nodes now have the engine's image; None if the engine lacks it."""
        image_id = self._engine.image_id(image)
        if image_id is None:
            return None
        if split_image(image)[1] in ("", ":latest") or "@" in image:
            alias = self._engine.name_by_content(image, image_id)
            self.request.images.aliases[alias], image = image, alias
        if self._loaded.get(image) != image_id:
            self._kind.load(image)
            self._loaded[image] = image_id
        return image

    def _stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()

    def end(self) -> None:
        self._stop_heartbeat()
        super().end()

    def reset(self) -> None:
        super().reset()
        # A test's drain or taints can have put out the cluster's DNS.
        self.probes.require(lambda: is_up(self.api), "kind's system pods", seconds=20)

    def _changed_resources(self) -> Iterable[Resource]:
        return self._stored_resources()

    def _check_server(self) -> None:
        """A failed request says as much; kubeadm restarts the server by itself."""

    def _detach(self) -> str:
        self._stop_heartbeat()
        self.kubelet.stop()
        self._kind.keep()
        engine = [f"{name}={value}" for name, value in os.environ.items() if name in ("DOCKER_HOST", "DOCKER_CONTEXT")]
        return shlex.join(["env", *engine, *self._kind.delete_command])

    def operator_pods(self, list_pods: Callable[[], list[Object]]) -> list[Object]:
        def has_run(pod: Object) -> bool:
            return any(dig(s, "state", "running") or dig(s, "lastState", "terminated") for s in container_statuses(pod))

        unfinished = [pod for pod in list_pods() if dig(pod, "status", "phase") in ("Pending", "Running")]
        return [pod for pod in unfinished if has_run(pod) and not self.kubelet.simulates(pod)]

    def log(self, pod: Object, container: str) -> str | None:
        if self.kubelet.simulates(pod):
            return None
        status = next((item for item in container_statuses(pod) if item["name"] == container), {})
        path = PODS.path(namespace_of(pod), name_of(pod), "log")
        runs = ["true"] if dig(status, "lastState", "terminated") else []
        runs += ["false"] if status and not dig(status, "state", "waiting") else []
        text = ""
        for previous in runs:
            try:
                answer = self.api.send("GET", path, query={"container": container, "previous": previous})
                text += answer.data.decode(errors="replace")
            except ApiError as error:
                if error.status not in (400, 404):  # the container has just been replaced
                    raise
        return text

    def server_log(self) -> str:
        command = "cat /var/log/pods/kube-system_kube-apiserver-*/*/*.log"
        try:
            return last_lines(self._engine.run("exec", f"{self._kind.name}-control-plane", "sh", "-c", command), 500)
        except HarnessError as error:
            return str(error)

    @property
    def scheduler_backoff(self) -> float:
        return 1 if self.version.minor >= 33 else 11
