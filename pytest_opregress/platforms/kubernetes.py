"""Upstream Kubernetes, as kubeadm installs it."""

from collections.abc import Callable, Mapping

from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.admission_hooks import AS_A_CONTROLLER
from pytest_opregress.cluster.platform import InjectedSelector, PlatformHost
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.labels import Taint, parse_pairs
from pytest_opregress.kube.objects import UPSTREAM_SELECTOR, Object, annotations_of
from pytest_opregress.kube.resources import PODS
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def name_server(namespace: str, labels: dict[str, str], port: int) -> Object:
    ports = [{"name": "dns", "protocol": "UDP", "containerPort": port}]
    return {"metadata": {"namespace": namespace, "labels": labels}, "spec": {"containers": [{"ports": ports}]}}


class Kubernetes:
    """The `kubernetes` profile, and the base of the other platforms. See `Platform` for its methods."""

    name = "kubernetes"
    selector_annotation = UPSTREAM_SELECTOR
    needs_hooks = False
    rule_kinds: tuple[str, ...] = ()
    addons: tuple[str, ...] = ()
    daemon_sets_obey_selector = False
    required_apis: tuple[str, ...] = ()
    host_network_labels: Mapping[str, str] = {}
    dns_pod = name_server("kube-system", {"k8s-app": "kube-dns"}, 53)

    def node_defaults(self, group: NodeGroup) -> tuple[dict[str, str], list[Taint]]:
        if group.role == "control-plane":
            return {CONTROL_PLANE: ""}, [Taint(CONTROL_PLANE, "", "NoSchedule")]
        return {}, []

    def admission(self, cluster: ClusterSpec) -> Admission:
        return Admission.of(cluster)

    def server_flags(self, version: Version, can_call_hooks: bool) -> dict[str, str]:
        return {}

    def install(self, host: PlatformHost, admission: Admission) -> None:
        """Plain Kubernetes needs nothing beyond upstream's programs."""

    def await_namespace(self, client: KubeClient, name: str) -> None:
        """Upstream's own controllers are all that act on a namespace."""

    def namespace_changes(self, client: KubeClient, namespace: Object) -> dict[str, str | None]:
        return {}

    def selector_command(self, client: KubeClient, selector: str) -> str | None:
        return None

    def injected_selector(self, namespace: Object, admission: Admission) -> InjectedSelector:
        if "PodNodeSelector" not in admission.plugins:
            return InjectedSelector()
        annotations = annotations_of(namespace)
        if UPSTREAM_SELECTOR not in annotations:
            return InjectedSelector(admission.default_node_selector, "defaultNodeSelector")
        written = annotations[UPSTREAM_SELECTOR]
        key = self.selector_annotation if annotations.get(self.selector_annotation) == written else UPSTREAM_SELECTOR
        try:
            return InjectedSelector(parse_pairs(written), f"the namespace's {key}")
        except ValueError:
            return InjectedSelector()

    def dry_run(self, client: KubeClient, pod: Object) -> Object:
        return client.api.create(PODS, pod, dryRun="All", fieldManager=AS_A_CONTROLLER)

    def admission_facts(self, pod: Object) -> list[str]:
        return []

    def stand_ins(self, version: Version) -> list[str]:
        return []

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        return []
