"""A control plane of local processes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pytest_opregress.backends import egress
from pytest_opregress.backends.audit_log import server_flags
from pytest_opregress.backends.embedded import kept_logs
from pytest_opregress.backends.embedded.callbacks import CallbackServer
from pytest_opregress.backends.embedded.cluster import EmbeddedCluster
from pytest_opregress.backends.embedded.inventory import Setup, custom_groups, resources_of, touched_keys
from pytest_opregress.backends.etcd import Inventory
from pytest_opregress.backends.interface import CannotReset, Cluster, ClusterRequest, PlaneSpec
from pytest_opregress.backends.local_servers import LocalServers
from pytest_opregress.backends.managed import ManagedPlane
from pytest_opregress.backends.snapshot import Restoration, Suspects
from pytest_opregress.cluster.addresses import API_PORT, GATEWAY
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, dig, maps, name_of, uid_of
from pytest_opregress.kube.resources import (
    CONFIG_MAPS,
    CRDS,
    ENDPOINTS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    SERVICES,
    VALIDATING_WEBHOOKS,
    Resource,
    is_built_in,
)
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import keep_running
from pytest_opregress.programs.cache import Programs

_FIRST_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_AUTHENTICATION = (CONFIG_MAPS, "kube-system", "extension-apiserver-authentication")  # The server writes it late.
_OWN_NAMESPACE = f"/registry/namespaces/{SYSTEM_NAMESPACE}"


class EmbeddedPlane(ManagedPlane):
    """The embedded backend's `ControlPlane`. It has no nodes until a test uses it."""

    can_call_hooks = True

    def __init__(self, spec: PlaneSpec, programs: Programs, store: ImageStore, folder: RunFolder | None = None) -> None:
        super().__init__(spec, folder)
        self.programs, self.store = programs, store
        self.folder.write(egress.CONFIG, egress.config(str(self.folder.path), (egress.CLUSTER, egress.CONTROL_PLANE)))
        flags = server_flags(str(self.audit_folder)) | egress.server_flags(str(self.folder.path))
        self.servers = LocalServers(self.folder, programs, spec, flags)
        self._cleanup.callback(self.servers.stop)
        self._known_crds: set[str] | None = set()
        self._resources: list[Resource] = []
        self.etcd, self.setup = self.servers.etcd, Setup()
        self._inventory: Inventory = {}
        self.kept_logs: dict[str, Path] = {}  # what `kubectl logs` is to show if the plane outlives pytest

    def boot(self) -> None:
        self._start_servers()
        self._install_platform()

    def new_cluster(self, request: ClusterRequest) -> Cluster:
        return EmbeddedCluster(self, request)

    def park(self, clean_up: Callable[[], None]) -> None:
        """Only a `ReusablePlane` outlives its run."""

    def hurry_controllers(self, only_for_new_kinds: bool) -> None:
        if only_for_new_kinds:
            present = set(map(uid_of, self.client.api.items(CRDS, metadata_only=True)))
            if present == self._known_crds:
                return
            self._known_crds = present
        self.servers.restart_controller_manager()
        self.client.round_trips.await_controllers()

    def reset(self, following: ClusterRequest | None) -> Restoration:
        self.setup.keep_for(following)
        done = super().reset(following)
        self.etcd.delete_events()
        if CRDS.kind in done.removed_kinds:
            self._known_crds = None
        return done

    def _await_admission(self) -> None:
        super()._await_admission()
        # The round trip has written to this key, which must not make the next reset send another.
        self._inventory = self._inventory | {_OWN_NAMESPACE: self.etcd.inventory()[_OWN_NAMESPACE]}

    def _start_servers(self) -> None:
        endpoint = self.servers.start_api_server()
        self.servers.start_controllers()
        self._connect(endpoint)
        api, round_trips = self.client.api, self.client.round_trips
        round_trips.install()
        round_trips.require(lambda: all(api.get(NAMESPACES, None, name) for name in _FIRST_NAMESPACES), "namespaces")
        round_trips.require(lambda: dig(api.get(*_AUTHENTICATION), "data", "client-ca-file"), _AUTHENTICATION[2])
        self._publish_address()

    def _publish_address(self) -> None:
        """The server would list its own address, but Endpoints take none on loopback. Pods reach it at this one."""
        api, own = self.client.api, {"name": "kubernetes", "namespace": "default"}
        service_port = {"name": "https", "port": 443, "protocol": "TCP", "targetPort": API_PORT}
        change = partial(api.patch, SERVICES, {"metadata": own}, {"spec": {"ports": [service_port]}})
        self.client.round_trips.require(change, "the Service kubernetes")
        ports = [{"name": "https", "port": API_PORT, "protocol": "TCP"}]
        metadata = own | {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}}
        api.create(ENDPOINTS, {"metadata": metadata, "subsets": [{"addresses": [{"ip": GATEWAY}], "ports": ports}]})
        version = "v1" if self.spec.version.minor >= 21 else "v1beta1"
        metadata = own | {"labels": {"kubernetes.io/service-name": "kubernetes"}}
        endpoints = [{"addresses": [GATEWAY], "conditions": {"ready": True}}]
        api.create(
            Resource(f"discovery.k8s.io/{version}", "EndpointSlice", "endpointslices"),
            {"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": ports},
        )

    def _connect(self, endpoint: Endpoint) -> None:
        super()._connect(endpoint)
        self.callbacks = CallbackServer(self.folder.path)
        self._cleanup.callback(self.callbacks.stop)
        self.egress = egress.EgressProxy(self.folder.path)
        self._cleanup.callback(self.egress.stop)

    def _install_platform(self) -> None:
        self.spec.platform.install(self, self.spec.admission)
        self._take_baseline()

    def _take_baseline(self) -> None:
        """Make what the plane holds now the state that a reset puts back."""
        for namespace in self.client.api.items(NAMESPACES):
            self.client.round_trips.await_namespace(name_of(namespace))
        present = self.etcd.inventory()
        if touched_keys(self._inventory, present):
            self._resources, self._inventory = self._stored_resources(), present
            self._take_snapshot(resources_of(self._inventory, self._resources))

    def _suspects(self) -> Suspects:
        present = self.etcd.inventory()
        spared = self.setup.untouched(present)
        changed = touched_keys(self._inventory | spared, present)
        has_custom = any(not is_built_in(f"{group}/v1") for group, _ in custom_groups(changed))
        resources = self._stored_resources() if has_custom else self._resources
        suspects = resources_of(changed, resources)
        if has_custom and suspects is resources:
            # Stored objects of a kind that is no longer served would come back with its next CRD.
            served = {(resource.group, resource.plural) for resource in resources}
            if orphans := custom_groups(changed) - served:
                raise CannotReset(f"etcd holds objects of kinds that are not served: {orphans}")
        return Suspects(suspects, spared_versions=set(spared.values()))

    def _check_servers(self) -> None:
        self.servers.check()

    def _detach(self) -> str:
        own = f"https://127.0.0.1:{self.callbacks.port}/"
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):  # No stand-in answers once pytest has gone.
            for configuration in self.client.api.items(resource):
                urls = [str(dig(hook, "clientConfig", "url")) for hook in maps(configuration, "webhooks")]
                if any(url.startswith(own) for url in urls):
                    self.client.api.delete(resource, configuration)
        self.callbacks.stop()
        self.egress.stop()
        log_server = kept_logs.start(self.folder, self.callbacks.port, self.kept_logs)
        return keep_running([log_server, *self.servers.detach()], self.folder)
