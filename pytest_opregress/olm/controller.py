"""What the imitation of OLM does between steps, for the ClusterServiceVersions that a test has installed."""

import threading
from dataclasses import dataclass

from pytest_opregress.cluster.addons import Reconciliation
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    Object,
    condition,
    dig,
    is_observed,
    is_terminating,
    is_true,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import API_SERVICES, CRDS, DEPLOYMENTS, SERVICE_VERSIONS, Resource
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.deployments import with_variables
from pytest_opregress.olm.plan import is_caller
from pytest_opregress.olm.release import BundleRelease
from pytest_opregress.platforms.openshift.configuration.objects import NAME as PROXY_NAME
from pytest_opregress.platforms.openshift.configuration.objects import PROXIES

NAME = "OLM"
_PROXY_FIELDS = {"HTTP_PROXY": "httpProxy", "HTTPS_PROXY": "httpsProxy", "NO_PROXY": "noProxy"}


@dataclass
class Followed:
    """What a CSV's phase depends on."""

    deployments: list[Object]  # without the proxy's variables
    apis: list[Object]  # as the CSV describes those that it owns
    proxy: dict[str, str]  # the variables that the Deployments were last given


class CsvController:
    """Keeps each CSV's phase and proxy variables true, and cleans up after one that is deleted. See `Addon`."""

    stand_in = "an imitation of v0's rules, which repairs nothing that drifts"

    def __init__(self, client: KubeClient) -> None:
        self._client, self._api = client, client.api
        self._followed: dict[tuple[str, str], tuple[BundleRelease, Followed]] = {}
        self._lock = threading.Lock()
        self.watched: tuple[Resource, ...] = (SERVICE_VERSIONS, DEPLOYMENTS, API_SERVICES)
        if client.discovery.find(PROXIES.api_version, PROXIES.kind):
            self.watched += (PROXIES,)

    def follow(self, release: BundleRelease, followed: Followed | None) -> None:
        """With None, the controller leaves the release to the step that is about to change it."""
        with self._lock:
            self._followed.pop((release.namespace, release.name), None)
            if followed:
                self._followed[release.namespace, release.name] = (release, followed)

    def install(self) -> None:
        """The step that installs the first bundle has already added OLM's kinds."""

    def await_effect(self) -> None:
        """No write of this controller affects the admission of a later request."""

    def reconcile(self, reconciliation: Reconciliation) -> None:
        with self._lock:
            for key, (release, followed) in list(self._followed.items()):
                csv = self._api.get(SERVICE_VERSIONS, release.namespace, release.bundle.name)
                with reconciliation.writing(release.bundle.csv):
                    if csv and not is_terminating(csv):
                        self._update_proxy(followed, reconciliation)
                        self._update_phase(csv, followed, reconciliation)
                    else:
                        self._clean_up(release)
                        del self._followed[key]
                        reconciliation.is_settled = False

    def _update_proxy(self, followed: Followed, reconciliation: Reconciliation) -> None:
        if PROXIES in self.watched and (proxy := proxy_variables(self._client)) != followed.proxy:
            for deployment in followed.deployments:
                containers = with_variables(deployment, proxy)["spec"]["template"]["spec"]["containers"]
                self._api.patch(DEPLOYMENTS, deployment, {"spec": {"template": {"spec": {"containers": containers}}}})
            followed.proxy = proxy
            reconciliation.is_settled = False

    def _update_phase(self, csv: Object, followed: Followed, reconciliation: Reconciliation) -> None:
        deployments = {
            name_of(obj): self._api.get(DEPLOYMENTS, namespace_of(obj), name_of(obj)) for obj in followed.deployments
        }
        status = status_of(deployments, has_its_apis=all(map(self._is_served, followed.apis)))
        if not status.items() <= (csv.get("status") or {}).items():
            reconciliation.note_write(csv, write_status(self._client, SERVICE_VERSIONS, csv, status))

    def _is_served(self, api: Object) -> bool:
        if not is_true(self._api.get(API_SERVICES, None, f"{api['version']}.{api['group']}") or {}, "Available"):
            return False
        return self._client.discovery.find(f"{api['group']}/{api['version']}", api["kind"]) is not None

    def _clean_up(self, release: BundleRelease) -> None:
        end_conversions(self._api, release.bundle)
        for obj in sorted(release.objects, key=is_caller, reverse=True):
            if resource := self._client.discovery.find(obj["apiVersion"], obj["kind"]):
                self._api.delete(resource, obj)


def status_of(deployments: dict[str, Object | None], has_its_apis: bool) -> Object:
    """The status in which OLM settles. OLM passes through Failed first if a Deployment stops being available."""
    for name, deployment in deployments.items():
        if condition(deployment or {}, "Progressing").get("reason") == "ProgressDeadlineExceeded":
            message = f'install failed: deployment "{name}" exceeded its progress deadline'
            return {"phase": "Failed", "reason": "InstallCheckFailed", "message": message}
    waits = [f'deployment "{name}" {why}' for name, obj in deployments.items() if (why := _why_not_ready(obj))]
    if not has_its_apis:
        waits.append("apiServices not installed")
    if waits:
        return {"phase": "Installing", "reason": "InstallWaiting", "message": f"installing: {waits[0]}"}
    return {"phase": "Succeeded", "reason": "InstallSucceeded", "message": "install strategy completed with no errors"}


def _why_not_ready(deployment: Object | None) -> str:
    if deployment is None:
        return "is missing"
    status = deployment.get("status") or {}
    if not is_observed(deployment) or status.get("replicas", 0) > status.get("updatedReplicas", 0):
        return "is being updated"
    return "" if is_true(deployment, "Available") else "not available"


def write_status(client: KubeClient, resource: Resource, obj: Object, status: Object) -> Object | None:
    """The test may have brought a CRD of its own for the kind, with no subresource."""
    served = client.discovery.find(resource.api_version, resource.kind)
    return client.api.patch(resource, obj, {"status": status}, "status" if served and served.has_status else "")


def proxy_variables(client: KubeClient) -> dict[str, str]:
    """OLM gives these variables to every operator, where the cluster has OpenShift's configuration of a proxy."""
    proxy = client.api.get(PROXIES, None, PROXY_NAME)
    return {name: value for name, field in _PROXY_FIELDS.items() if (value := dig(proxy, "status", field))}


def end_conversions(api: Api, bundle: Bundle) -> None:
    """Turn the bundle's conversion webhooks off, or the objects that stay could no longer be read."""
    for name in bundle.conversions:
        api.patch(CRDS, {"metadata": {"name": name}}, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
