"""The `openshift` and `openshift-4` profiles."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.platform import PlatformHost
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    condition,
    controller_of,
    is_true,
    labels_of,
    maps,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.placement import target_node
from pytest_opregress.kube.resources import NAMESPACES, NODES, PODS
from pytest_opregress.platforms.kubernetes import CONTROL_PLANE, Kubernetes, name_server
from pytest_opregress.platforms.openshift import node_selector
from pytest_opregress.platforms.openshift.configuration.objects import install
from pytest_opregress.platforms.openshift.node_selector import OPENSHIFT_SELECTOR
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.scc.admission import CHOSEN_SCC, is_exempt
from pytest_opregress.platforms.openshift.scc.cluster_objects import SCCS, install_sccs
from pytest_opregress.platforms.openshift.scc.hooks import OWN_NAMESPACES, PodAdmission
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.cluster import AdmissionConfig, ClusterSpec, NodeGroup

MASTER = "node-role.kubernetes.io/master"
WORKER = "node-role.kubernetes.io/worker"
_REAL_OPENSHIFT_API = "project.openshift.io/v1"
_PLUGINS = ("OwnerReferencesPermissionEnforcement", "PodTolerationRestriction")


class OpenShift(Kubernetes):
    """OpenShift's node labels, taints and default node selector. See `Platform` for its methods."""

    name = "openshift"
    selector_annotation = OPENSHIFT_SELECTOR
    daemon_sets_obey_selector = True
    host_network_labels: Mapping[str, str] = {"policy-group.network.openshift.io/host-network": ""}
    dns_pod = name_server("openshift-dns", {"dns.operator.openshift.io/daemonset-dns": "default"}, 5353)

    def node_defaults(self, group: NodeGroup) -> tuple[dict[str, str], list[Taint]]:
        if group.role == "control-plane":
            return {MASTER: "", CONTROL_PLANE: ""}, [Taint(MASTER, "", "NoSchedule")]
        taints = [Taint("os", "Windows", "NoSchedule")] if group.os == "windows" else []
        return {WORKER: ""}, taints

    def admission(self, cluster: ClusterSpec) -> Admission:
        return Admission.of(cluster, always_selects_nodes=True)

    def server_flags(self, version: Version, can_call_hooks: bool) -> dict[str, str]:
        return {} if can_call_hooks else node_selector.policy_flags(version)

    def install(self, host: PlatformHost, admission: Admission) -> None:
        node_selector.install(host)
        node_selector.exempt_system_namespaces(host.client)
        self._keep_daemon_sets_to_selector(host, admission)

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        lacking = "OpenShift's SCCs, admission, service CA and APIs, which `openshift` lacks and `openshift-4` has"
        return [Note(NoteKind.NOT_EXERCISED, lacking)]

    def admission_facts(self, pod: Object) -> list[str]:
        scc = annotations_of(pod).get(CHOSEN_SCC)
        return [f"the SCC {scc} admitted the pod"] if scc else []

    def await_namespace(self, client: KubeClient, name: str) -> None:
        wait_until(lambda: not node_selector.annotation_changes(client.api.get(NAMESPACES, None, name) or {}), 5)

    def namespace_changes(self, client: KubeClient, namespace: Object) -> dict[str, str | None]:
        return {} if client.discovery.served_by(_REAL_OPENSHIFT_API) else node_selector.annotation_changes(namespace)

    def selector_command(self, client: KubeClient, selector: str) -> str | None:
        change = json.dumps({"spec": {"defaultNodeSelector": selector}})
        command = f"oc patch scheduler cluster --type=merge --patch='{change}'"
        return command if client.discovery.served_by(_REAL_OPENSHIFT_API) else None

    def _keep_daemon_sets_to_selector(self, host: PlatformHost, admission: Admission) -> None:
        host.add_controller(PODS, partial(self._mark_unwanted_daemon_pod_ready, host.client.api, admission))

    def _mark_unwanted_daemon_pod_ready(self, api: Api, admission: Admission, pod: Object, is_gone: bool) -> None:
        """OpenShift makes no DaemonSet pod for a node outside the namespace's selector.

        Upstream's controller makes one that stays Pending, and every rollout would wait for it. The controller
        waits only for pods that are not Ready, so this gives such a pod the Ready condition.
        """
        is_unschedulable = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        if is_gone or not is_unschedulable or controller_of(pod).get("kind") != "DaemonSet" or is_true(pod, "Ready"):
            return
        selector = self.injected_selector(api.get(NAMESPACES, None, namespace_of(pod)) or {}, admission).labels
        node = api.get(NODES, None, target_node(pod) or "-")
        if node and not selector.items() <= labels_of(node).items():
            ready = {"type": "Ready", "status": "True", "reason": "NotMadeOnOpenShift"}
            conditions = [*maps(pod, "status", "conditions"), ready]
            api.patch(PODS, pod, {"metadata": {"uid": uid_of(pod)}, "status": {"conditions": conditions}}, "status")


class OpenShift4(OpenShift):
    """The `openshift` profile, with OpenShift's admission, service CA and configuration APIs."""

    name = "openshift-4"
    needs_hooks = True
    rule_kinds = (SCCS.kind,)
    addons = ("service-ca", "configuration APIs")
    required_apis = (SCCS.api_version, "config.openshift.io/v1")

    def admission(self, cluster: ClusterSpec) -> Admission:
        admission = super().admission(cluster)
        return replace(admission, plugins=dict.fromkeys(_PLUGINS, AdmissionConfig()) | admission.plugins)

    def install(self, host: PlatformHost, admission: Admission) -> None:
        client = host.client
        pod_admission = PodAdmission(client.api, release_of(client.version))
        for hook in pod_admission.hooks():
            host.add_hook(hook)
        node_selector.install(host)
        self._keep_daemon_sets_to_selector(host, admission)
        install(client, SCCS)
        install_sccs(host)
        client.round_trips.await_admission()

    def stand_ins(self, version: Version) -> list[str]:
        return [f"{self.name}: OpenShift 4.{release_of(version)}, on upstream's Kubernetes"]

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        exempt = {name_of(namespace) for namespace in namespaces() if is_exempt(namespace)} | set(OWN_NAMESPACES)
        text = "no SCC judged the pods in {}, which OpenShift exempts: use another `namespace`"
        return [Note(NoteKind.WARNING, text.format(name)) for name in sorted(exempt & set(map(namespace_of, pods())))]
