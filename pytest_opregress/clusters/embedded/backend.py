"""The embedded backend: a real control plane with simulated nodes."""

from collections.abc import Callable, Iterable

from pytest_opregress.clusters import openshift
from pytest_opregress.clusters.admission import Admission
from pytest_opregress.clusters.baseline import CannotReset
from pytest_opregress.clusters.cluster import Cluster, Request
from pytest_opregress.clusters.embedded import commands, inventory
from pytest_opregress.clusters.embedded.callbacks import CallbackServer
from pytest_opregress.clusters.embedded.plane import ControlPlane
from pytest_opregress.clusters.simulated import nodes
from pytest_opregress.kube.objects import Object, containers_of, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import CRDS, NAMESPACES, Resource, is_built_in
from pytest_opregress.scenario.shape import ClusterSpec
from pytest_opregress.scenario.topology import plan_nodes
from pytest_opregress.tools.programs import SERVER_PROGRAMS, Programs
from pytest_opregress.tools.versions import Version

_FIRST_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")


class EmbeddedBackend:
    most_idle = 2

    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    @staticmethod
    def key(spec: ClusterSpec, version: Version) -> str:
        return f"{version} {spec.profile} {Admission.of(spec).key}"

    def prepare(self, request: Request) -> None:
        for program in (*SERVER_PROGRAMS, "etcd"):
            self._programs.path(program, request.version)

    def new_cluster(self, request: Request) -> Cluster:
        return EmbeddedCluster(request, self._programs)


class EmbeddedCluster(Cluster):
    backend = "embedded"
    default_timeout = 30
    runs_containers = False

    def __init__(self, request: Request, programs: Programs) -> None:
        super().__init__(request)
        self._plane = ControlPlane(self.folder, programs, self.version, self.admission)
        self._cleanup.callback(self._plane.stop)
        self._known_crds: set[str] | None = set()
        self._resources: list[Resource] = []

    def boot(self) -> None:
        endpoint = self._plane.start_api_server()
        self._plane.start_controllers()
        self._connect(endpoint)
        self._callbacks = CallbackServer(self.folder.path, self._log_by_name)
        self._cleanup.callback(self._callbacks.stop)
        self.probes.install()
        if self.is_openshift:
            url = f"https://127.0.0.1:{self._callbacks.port}"
            openshift.install_webhook(self.api, url, endpoint.authority.read_bytes())
        self._resources = self._stored_resources()
        self.probes.require(lambda: all(self.api.get(NAMESPACES, None, n) for n in _FIRST_NAMESPACES), "namespaces")
        for namespace in self.api.items(NAMESPACES):
            self.probes.namespace_ready(name_of(namespace))
        if self.is_openshift:
            self.probes.require(lambda: openshift.is_bridged(self.api), "the OpenShift profile")
            openshift.exempt_system_namespaces(self.api)
            self.probes.admission()
        self._inventory = self._read_inventory()
        self._take_baseline(inventory.resources_of(self._inventory, self._resources))

    def _shape_nodes(self) -> None:
        planned = plan_nodes(self.request.spec)
        self.kubelet.serve(planned, self.request.images, runs_commands=True)
        nodes.register(self.api, planned, self.version, self._callbacks.port)
        self.simulations = ["every node's kubelet"]
        self.probes.controllers()  # or the first pod could be placed before all the nodes are known

    def _read_inventory(self) -> inventory.Inventory:
        return inventory.read_inventory(self.folder.path / commands.ETCD_SOCKET)

    def _changed_resources(self) -> Iterable[Resource]:
        changed = {key for key, _ in self._read_inventory().items() ^ self._inventory.items()}
        has_custom = any(not is_built_in(f"{group}/v1") for group, _ in inventory.custom_groups(changed))
        resources = self._stored_resources() if has_custom else self._resources
        suspects = inventory.resources_of(changed, resources)
        if has_custom and suspects is resources:
            # Stored objects of a kind that is no longer served would come back with its next CRD.
            served = {(resource.group, resource.plural) for resource in resources}
            if orphans := inventory.custom_groups(changed) - served:
                raise CannotReset(f"etcd holds objects of kinds that are not served: {orphans}")
        return suspects

    def reset(self) -> None:
        super().reset()
        if CRDS.kind in self.baseline.removed_kinds:
            self._known_crds = None

    def learn_new_kinds(self) -> None:
        present = set(map(uid_of, self.api.items(CRDS, metadata_only=True)))
        if present != self._known_crds:
            self._known_crds = present
            self._plane.restart_controller_manager()
            self.probes.controllers()

    def _check_server(self) -> None:
        self._plane.check()

    def _detach(self) -> str:
        if self.is_openshift:
            self.api.delete(openshift.WEBHOOKS, {"metadata": {"name": openshift.NAME}})
        self._callbacks.stop()
        processes = [*self.kubelet.detach(), *self._plane.detach()]
        for process in processes:
            process.keep()
        pids = " ".join(str(process.pid) for process in processes)
        # A process id can be given out again, so each must still be the one that was started in this folder.
        is_ours = f'ps -ww -o args= -p "$pid" | grep -qF {self.folder.path}/'
        return f'for pid in {pids}; do\n  {is_ours} && kill "$pid"\n  while {is_ours}; do sleep 0.1; done\ndone'

    def operator_pods(self, list_pods: Callable[[], list[Object]]) -> list[Object]:
        return [simulated.pod for simulated in self.kubelet.pods() if simulated.is_live]

    def log(self, pod: Object, container: str) -> str | None:
        if simulated := self.kubelet.find(pod):
            return next((item.log() for item in simulated.containers if item.spec["name"] == container), None)
        spec = next(item for item in containers_of(pod) if item["name"] == container)
        return "" if self.request.images.spec_of(spec["image"]).run else None

    def _log_by_name(self, namespace: str, name: str, container: str) -> str | None:
        pods = [simulated.pod for simulated in self.kubelet.pods()]
        pod = next((pod for pod in pods if (namespace_of(pod), name_of(pod)) == (namespace, name)), None)
        return self.log(pod, container) if pod else None

    def server_log(self) -> str:
        return self._plane.log()

    @property
    def scheduler_backoff(self) -> float:
        return 0.3 if self.version.minor >= 33 else 2.2  # from 1.33 an idle scheduler skips the back-off
