"""The `openshift-4` profile."""

from collections.abc import Callable
from dataclasses import replace

from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.platform import PlatformHost
from pytest_opregress.kube.objects import Object, name_of, namespace_of
from pytest_opregress.platforms.openshift import node_selector, scc_objects
from pytest_opregress.platforms.openshift.configuration import definitions
from pytest_opregress.platforms.openshift.platform import OpenShift
from pytest_opregress.platforms.openshift.pod_admission import OWN_NAMESPACES, PodAdmission
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.scc.admission import is_exempt
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.scenario.cluster import AdmissionConfig, ClusterSpec

_PLUGINS = ("OwnerReferencesPermissionEnforcement", "PodTolerationRestriction")


class OpenShift4(OpenShift):
    """The `openshift` profile, with OpenShift's admission, service CA and configuration APIs."""

    name = "openshift-4"
    needs_hooks = True
    rule_kinds = (scc_objects.SCCS.kind,)
    addons = ("service-ca", "configuration APIs")
    required_apis = (scc_objects.SCCS.api_version, "config.openshift.io/v1")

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
        definitions.install(client, scc_objects.SCCS)
        scc_objects.install(host)
        client.round_trips.await_admission()

    def stand_ins(self, version: Version) -> list[str]:
        return [f"{self.name}: an imitation of OpenShift 4.{release_of(version)}, on upstream's Kubernetes"]

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        exempt = {name_of(namespace) for namespace in namespaces() if is_exempt(namespace)} | set(OWN_NAMESPACES)
        return [
            Note(
                NoteKind.WARNING, f"no SCC judged the pods in {name}, which OpenShift exempts: use another `namespace`"
            )
            for name in sorted(exempt & set(map(namespace_of, pods())))
        ]
