"""What the imitation of OLM does between steps, for the ClusterServiceVersions that a test has installed."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_opregress.cluster.addons import Reconciliation
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.crds import WITHOUT_CONVERSION
from pytest_opregress.kube.errors import Refused
from pytest_opregress.kube.objects import (
    LAST_APPLIED,
    Object,
    annotations_of,
    api_service_name,
    condition,
    dig,
    is_observed,
    is_terminating,
    is_true,
    maps,
    name_of,
    namespace_of,
    owners_of,
    title_of,
)
from pytest_opregress.kube.resources import API_SERVICES, CRDS, DEPLOYMENTS, SERVICE_VERSIONS, Resource
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.deployments import with_variables
from pytest_opregress.olm.plan import csv_of, is_caller
from pytest_opregress.olm.release import BundleRelease
from pytest_opregress.platforms.openshift.configuration.objects import NAME as PROXY_NAME
from pytest_opregress.platforms.openshift.configuration.objects import PROXIES

NAME = "OLM"
_ACTED_ON = (
    *("installModes", "customresourcedefinitions", "apiservicedefinitions", "webhookdefinitions"),
    *("nativeAPIs", "minKubeVersion", "replaces"),
)
_PROXY_FIELDS = {"HTTP_PROXY": "httpProxy", "HTTPS_PROXY": "httpsProxy", "NO_PROXY": "noProxy"}


@dataclass
class Installed:
    """What the phase of a release's present CSV depends on."""

    csv: Object  # as the Deployments last followed it
    deployments: list[Object]  # without the proxy's variables
    deployments_of: Callable[[Object], list[Object]]  # for the CSV once it has been edited
    apis: list[Object]  # as the CSV describes those that it owns
    proxy: dict[str, str]  # the variables that the Deployments were last given
    refusal: str = ""  # why the server did not take their last update


@dataclass
class _Followed:
    """A release as its last step left it."""

    bundle: Bundle
    objects: list[Object]  # its CSVs, and what goes with them
    installed: Installed | None  # None unless the CSV of `bundle` has its Deployments and is not being replaced


class CsvController:
    """Keeps each CSV's Deployments and phase in step with it, and cleans up after one that is deleted. See `Addon`."""

    stand_in = "v0's rules, with no repair of what drifts"

    def __init__(self, client: KubeClient) -> None:
        self._client, self._api = client, client.api
        self._followed: dict[tuple[str, str], _Followed] = {}
        self._lock = threading.Lock()
        self.watched: tuple[Resource, ...] = (SERVICE_VERSIONS, DEPLOYMENTS, API_SERVICES)
        if client.discovery.find(PROXIES.api_version, PROXIES.kind):
            self.watched += (PROXIES,)

    def follow(self, release: BundleRelease, installed: Installed | None) -> None:
        with self._lock:
            followed = _Followed(release.bundle, list(release.objects), installed)
            self._followed[release.namespace, release.name] = followed

    def forget(self, release: BundleRelease) -> Installed | None:
        """Leave the release to the step that is about to change it."""
        with self._lock:
            followed = self._followed.pop((release.namespace, release.name), None)
            return followed.installed if followed else None

    def install(self) -> None:
        """The step that installs the first bundle has already added OLM's kinds."""

    def await_effect(self) -> None:
        """No write of this controller affects the admission of a later request."""

    def reconcile(self, reconciliation: Reconciliation) -> None:
        with self._lock:
            for followed in self._followed.values():
                with reconciliation.writing(followed.bundle.csv):
                    csvs = self._live_csvs(followed)
                    self._clean_up(followed, set(csvs), reconciliation)
                    if followed.installed and (csv := csvs.get(followed.bundle.name)):
                        self._update_deployments(csv, followed.installed, reconciliation)
                        self._update_phase(csv, followed.installed, reconciliation)

    def _live_csvs(self, followed: _Followed) -> dict[str, Object]:
        written = filter(SERVICE_VERSIONS.is_kind_of, followed.objects)
        found = [self._api.get(SERVICE_VERSIONS, namespace_of(csv), name_of(csv)) for csv in written]
        return {name_of(csv): csv for csv in found if csv and not is_terminating(csv)}

    def _update_deployments(self, csv: Object, installed: Installed, reconciliation: Reconciliation) -> None:
        proxy = proxy_variables(self._client) if PROXIES in self.watched else {}
        if _fixed_part(csv["spec"]) != _fixed_part(installed.csv["spec"]):
            raise HarnessError(
                f"simulated OLM follows a change to {title_of(csv)} only in its annotations and Deployments' specs: "
                "make any other change in the bundle, and install that again"
            )
        has_new_annotations = own_annotations(csv) != own_annotations(installed.csv)
        if has_new_annotations or csv["spec"]["install"] != installed.csv["spec"]["install"]:
            installed.deployments = installed.deployments_of(csv)
        elif proxy == installed.proxy:
            return
        installed.refusal = ""
        try:
            for deployment in installed.deployments:
                replace_spec(self._api, with_variables(deployment, proxy))
        except Refused as error:
            installed.refusal = error.message
        installed.csv, installed.proxy = csv, proxy
        reconciliation.is_settled = False

    def _update_phase(self, csv: Object, installed: Installed, reconciliation: Reconciliation) -> None:
        if installed.refusal:
            status = failed_install(installed.refusal)
        else:
            names = map(name_of, installed.deployments)
            deployments = {name: self._api.get(DEPLOYMENTS, namespace_of(csv), name) for name in names}
            status = status_of(deployments, has_its_apis=all(map(self._is_served, installed.apis)))
        if not status.items() <= (csv.get("status") or {}).items():
            reconciliation.note_write(csv, write_status(self._client, SERVICE_VERSIONS, csv, status))

    def _is_served(self, api: Object) -> bool:
        if not is_true(self._api.get(API_SERVICES, None, api_service_name(api)) or {}, "Available"):
            return False
        return self._client.discovery.find(f"{api['group']}/{api['version']}", api["kind"]) is not None

    def _clean_up(self, followed: _Followed, live_csvs: set[str], reconciliation: Reconciliation) -> None:
        def is_due(obj: Object) -> bool:
            owners = {owner.get("name") for owner in owners_of(obj)}
            return live_csvs.isdisjoint({*owners, csv_of(obj) or followed.bundle.name})

        due = list(filter(is_due, followed.objects))
        if followed.bundle.name in map(name_of, filter(SERVICE_VERSIONS.is_kind_of, due)):
            end_conversions(self._api, followed.bundle.conversions)
        for obj in sorted(due, key=is_caller, reverse=True):
            resource = self._client.discovery.find(obj["apiVersion"], obj["kind"])
            if resource and not SERVICE_VERSIONS.is_kind_of(obj):
                self._api.delete(resource, obj)
        if due:
            followed.objects = [obj for obj in followed.objects if obj not in due]
            reconciliation.is_settled = False


def own_annotations(csv: Object) -> dict[str, str]:
    """The annotations that reach the CSV's pods. kubectl's record comes from the plugin's way of updating a CSV."""
    return {key: value for key, value in annotations_of(csv).items() if key != LAST_APPLIED}


def _fixed_part(spec: Object) -> list[object]:
    """All that OLM acts on in a CSV's spec, but for the specs of its Deployments."""
    strategy = dig(spec, "install", "spec") or {}
    deployments = [entry | {"spec": None} for entry in maps(strategy, "deployments")]
    return [dig(spec, "install", "strategy"), strategy | {"deployments": deployments}, *map(spec.get, _ACTED_ON)]


def replace_spec(api: Api, deployment: Object, **query: str) -> None:
    """OLM replaces the whole spec of a Deployment that exists, whatever else has changed it. Raises Refused."""
    if live := api.get(DEPLOYMENTS, namespace_of(deployment), name_of(deployment)):
        del live["metadata"]["resourceVersion"]  # Its status may change meanwhile.
        path = DEPLOYMENTS.path(namespace_of(live), name_of(live))
        api.send("PUT", path, live | {"spec": deployment["spec"]}, query=query)


def failed_install(why: str) -> Object:
    return {"phase": "Failed", "reason": "InstallComponentFailed", "message": f"install strategy failed: {why}"}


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


def end_conversions(api: Api, crd_names: Iterable[str]) -> None:
    """Turn these CRDs' conversion webhooks off, or the objects that stay could no longer be read."""
    for name in crd_names:
        api.patch(CRDS, {"metadata": {"name": name}}, WITHOUT_CONVERSION)
