"""A kind cluster."""

from collections.abc import Callable
from pathlib import Path

from pytest_opregress.backends import egress
from pytest_opregress.backends.audit_log import LOG_FILE, server_flags
from pytest_opregress.backends.interface import Cluster, ClusterRequest, PlaneSpec
from pytest_opregress.backends.kind import layout
from pytest_opregress.backends.kind.cluster import KindCluster
from pytest_opregress.backends.kind.engine import Engine
from pytest_opregress.backends.kind.provisioner import GuardedKindCluster, NodeImages
from pytest_opregress.backends.managed import ManagedPlane
from pytest_opregress.backends.snapshot import Restoration, Suspects
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    COMPONENT_NAMESPACES,
    SYSTEM_NAMESPACE,
    UPSTREAM_SELECTOR,
    Object,
    controller_of,
    dig,
    is_true,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    REPLICA_SETS,
)
from pytest_opregress.kube.round_trips import RoundTrips
from pytest_opregress.kube.volumes import DEFAULT_MARKS, STORAGE_CLASSES
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.text import last_lines

SYSTEM_SECONDS = 240
_CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-cluster-critical", "system-node-critical"],
}
_QUOTA: Object = {
    "metadata": {"name": "opregress-system-pods", "namespace": "kube-system"},
    "spec": {"hard": {"pods": "1000"}, "scopeSelector": {"matchExpressions": [_CRITICAL]}},
}


class KindPlane(ManagedPlane):
    """The kind backend's `ControlPlane`. Its real nodes get their labels and taints from each test."""

    def __init__(self, spec: PlaneSpec, engine: Engine, provision: Callable[[RunFolder], GuardedKindCluster]) -> None:
        super().__init__(spec)
        self._engine = engine
        self._kind = provision(self.folder)
        self._cleanup.callback(self._kind.delete)
        self._images = NodeImages(engine, self._kind)
        # The way to the hooks needs an engine on this machine, so other platforms do without it.
        self.can_call_hooks = spec.platform.needs_hooks
        self._egress: egress.EgressProxy | None = None
        self._audit_follower: Process | None = None
        self._socket_folder = self.folder.path / "socket" if self.can_call_hooks else None
        self._real_names = layout.real_names(spec.machines, engine.arch)

    def boot(self) -> None:
        version, platform, admission = self.spec.version, self.spec.platform, self.spec.admission
        for name, text in admission.files(layout.ADMISSION_FOLDER).items():
            self.folder.write(f"admission/{name}", text)
        flags = admission.flags(layout.ADMISSION_FOLDER, also_enabled=("NodeRestriction",))
        flags |= self.spec.features.server_flags(platform.server_flags(version, self.can_call_hooks))
        flags |= server_flags(layout.AUDIT_FOLDER)
        if self._socket_folder:
            flags |= self._open_way_to_hooks(self._socket_folder)
        has_spare_node = self._real_names[0] == layout.SPARE_CONTROL_PLANE
        if has_spare_node:  # That node will have no kube-proxy, so the server must call a Service's pods directly.
            flags["enable-aggregator-routing"] = "true"
        config = layout.kind_config(self._real_names, flags, self.spec.features, self._socket_folder)
        # The audit's folder comes last, so that the server cannot start on half of its admission settings.
        folders = {self.folder.path / "admission": layout.ADMISSION_FOLDER, self.audit_folder: layout.AUDIT_FOLDER}
        self._kind.create(self.folder.write("kind.json", config), folders)
        self._follow_audit_log()
        if self._socket_folder:
            self._require_socket(self._socket_folder)
        self._connect(self._kind.endpoint())
        api, round_trips = self.client.api, self.client.round_trips
        actual = api.json("GET", "/version")["gitVersion"]
        if not actual.startswith(f"v1.{version.minor}."):
            raise HarnessError(
                f"this test needs Kubernetes {version}, but {self._kind.image} holds {actual}: "
                "name that version with --cluster-version, or change --kind-image"
            )
        # As the default, kind's class would bind claims that stay Pending on embedded.
        for storage_class in api.items(STORAGE_CLASSES):
            api.patch(STORAGE_CLASSES, storage_class, {"metadata": {"annotations": dict.fromkeys(DEFAULT_MARKS)}})
        round_trips.install()
        round_trips.await_namespace(SYSTEM_NAMESPACE)
        start_system_pods(api, round_trips, set(admission.plugins))
        platform.install(self, admission)
        if has_spare_node:
            self._route_to_pods()
            self._hide_spare_node()
        self._take_snapshot(self._stored_resources())

    def new_cluster(self, request: ClusterRequest) -> Cluster:
        return KindCluster(self, request, self._real_names, self._images)

    def server_log(self) -> str:
        command = "cat /var/log/pods/kube-system_kube-apiserver-*/*/*.log"
        try:
            return last_lines(self._engine.run("exec", self._kind.control_plane, "sh", "-c", command), 500)
        except HarnessError as error:
            return str(error)

    def reset(self, following: ClusterRequest | None) -> Restoration:
        done = super().reset(following)
        # A test's drain or taints can have evicted the cluster's DNS.
        self.client.round_trips.require(lambda: is_up(self.client.api), "kind's system pods", seconds=20)
        return done

    def _follow_audit_log(self) -> None:
        in_node = f"{layout.AUDIT_FOLDER}/{LOG_FILE}"
        self._audit_follower = self._kind.follow(in_node, self.audit_folder / LOG_FILE)
        self._cleanup.callback(self._audit_follower.kill)

    def _open_way_to_hooks(self, socket_folder: Path) -> dict[str, str]:
        """The node cannot reach this machine's loopback, but it mounts the folder of the proxy's socket."""
        self.folder.write(f"admission/{egress.CONFIG}", egress.config(layout.SOCKET_FOLDER, [egress.CONTROL_PLANE]))
        socket_folder.mkdir()
        self._egress = egress.EgressProxy(
            socket_folder,
            lambda port: self._hooks is not None and port == self._hooks.port,
            f"with the profile {self.spec.platform.name} on kind, a webhook must name a Service, not a url",
        )
        self._cleanup.callback(self._egress.stop)
        return egress.server_flags(layout.ADMISSION_FOLDER)

    def _require_socket(self, socket_folder: Path) -> None:
        if egress.SOCKET not in self._engine.run("exec", self._kind.control_plane, "ls", layout.SOCKET_FOLDER):
            raise HarnessError(
                f"the profile {self.spec.platform.name} on kind needs an engine on this machine, and "
                f"{self._engine.program} cannot see {socket_folder}. Use --cluster-backend embedded, "
                "or set TMPDIR to a folder that is shared with the engine's container."
            )

    def _route_to_pods(self) -> None:
        """The spare node's network plugin is about to go, and may not yet have made these routes."""
        for node in self.client.api.items(NODES):
            if name_of(node) != layout.SPARE_CONTROL_PLANE:
                address = next(item for item in maps(node, "status", "addresses") if item["type"] == "InternalIP")
                route = ["ip", "route", "replace", node["spec"]["podCIDR"], "via", address["address"]]
                self._engine.run("exec", self._kind.control_plane, *route)

    def _hide_spare_node(self) -> None:
        """Delete the spare Node. Its kubelet registers only once, and keeps the control plane running without it."""
        self.client.api.delete(NODES, {"metadata": {"name": layout.SPARE_CONTROL_PLANE}})
        for pod in self.client.api.items(PODS, fieldSelector=f"spec.nodeName={layout.SPARE_CONTROL_PLANE}"):
            self.client.api.delete(PODS, pod, gracePeriodSeconds=0)

    def _suspects(self) -> Suspects:
        return Suspects(self._stored_resources())

    def _check_servers(self) -> None:
        """Check only the audit log: a server that dies is restarted, and until then a failed request reports it."""
        # Without the audit log, an operator that is still writing would seem to be at rest.
        if self._audit_follower and self._audit_follower.exit_code() is not None:
            why = last_lines(self._audit_follower.output(), 5)
            raise HarnessError(
                f"lost the audit log of the node {self._kind.control_plane}. Is it still running?\n{why}"
            )

    def _detach(self) -> str:
        if self._egress:
            self._egress.stop()
        if self._audit_follower:
            self._audit_follower.kill()
        self._kind.keep()
        return self._kind.removal


def start_system_pods(api: Api, round_trips: RoundTrips, plugins: set[str]) -> None:
    """Exempt kind's pods from admission until they run, so that a test then meets the same rules as on `embedded`."""
    namespaces = [item for item in api.items(NAMESPACES) if name_of(item) in COMPONENT_NAMESPACES]

    def annotate(selector: str | None) -> None:
        if "PodNodeSelector" in plugins:
            for namespace in namespaces:
                api.patch(NAMESPACES, namespace, {"metadata": {"annotations": {UPSTREAM_SELECTOR: selector}}})
            round_trips.await_admission()

    annotate("")
    if "ResourceQuota" in plugins:
        api.create(QUOTAS, _QUOTA)
        round_trips.require(lambda: dig(api.get(QUOTAS, "kube-system", name_of(_QUOTA)), "status", "used"), "a quota")
    if plugins & {"PodNodeSelector", "ResourceQuota"}:
        _retry_system_pods(api)
    round_trips.require(lambda: is_up(api), "kind's nodes and system pods", SYSTEM_SECONDS)
    annotate(None)
    api.delete(QUOTAS, _QUOTA)


def _retry_system_pods(api: Api) -> None:
    for pod in api.items(PODS):
        if not pod["spec"].get("nodeName") and controller_of(pod):
            api.delete(PODS, pod)
    for resource in (DAEMON_SETS, REPLICA_SETS):
        for controller in api.items(resource):
            # A change makes its controller try again at once, instead of when its back-off ends.
            api.patch(resource, controller, {"metadata": {"annotations": {"opregress.test/retry": "now"}}})


def is_up(api: Api) -> bool:
    nodes = api.items(NODES)
    taints = [taint["key"] for node in nodes for taint in maps(node, "spec", "taints")]
    return (
        all(is_true(node, "Ready") for node in nodes)
        and not any(key.startswith("node.kubernetes.io/") for key in taints)
        and all(dig(item, "status", "numberReady") == len(nodes) for item in api.items(DAEMON_SETS))
        and all(dig(item, "status", "readyReplicas") for item in api.items(DEPLOYMENTS))
    )
