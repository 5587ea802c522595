"""A profile on a cluster that the plugin did not make."""

from collections.abc import Callable
from typing import Any

from pytest_opregress.backends.existing.requirements import injected_labels
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.platform import InjectedSelector, Platform
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object, annotations_of, name_of
from pytest_opregress.kube.resources import NAMESPACES, Resource
from pytest_opregress.platforms.openshift.scc.dry_run import ControllerRequests
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.result import Note, NoteKind


class GivenPlatform:
    """The profile's `Platform`, with no imitation installed, and with the cluster's own admission asked instead."""

    addons = ()

    def __init__(
        self, profile: Platform, client: KubeClient, patch: Callable[[Resource, Object, Object], object]
    ) -> None:
        self._profile, self._client, self._patch = profile, client, patch
        self._selectors: dict[tuple[str, str], dict[str, str]] = {}
        self._notes: list[Note] = []
        self._controller_requests = ControllerRequests(client)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._profile, name)

    def await_namespace(self, client: KubeClient, name: str) -> None:
        namespace = client.api.get(NAMESPACES, None, name) or {}
        if changes := self._profile.namespace_changes(client, namespace):
            self._patch(NAMESPACES, namespace, {"metadata": {"annotations": changes}})
            annotation = self._profile.selector_annotation
            text = f"{annotation}, which this cluster does not know: upstream's annotation was used"
            self._notes.append(Note(NoteKind.NOT_EXERCISED, text))

    def injected_selector(self, namespace: Object, admission: Admission) -> InjectedSelector:
        if not namespace:
            return InjectedSelector()
        if (key := (name_of(namespace), namespace["metadata"]["resourceVersion"])) not in self._selectors:
            try:
                self._selectors[key] = injected_labels(self._client, name_of(namespace))
            except HarnessError:  # A quota or a webhook refuses every pod, which is for the check to find.
                return InjectedSelector()
        own = [name for name in sorted(annotations_of(namespace)) if name.endswith("/node-selector")]
        return InjectedSelector(self._selectors[key], f"the namespace's {own[0]}" if own else "defaultNodeSelector")

    def dry_run(self, client: KubeClient, pod: Object) -> Object:
        return self._controller_requests.dry_run(pod)

    def stand_ins(self, version: Version) -> list[str]:
        return []

    def notes(self, pods: Callable[[], list[Object]], namespaces: Callable[[], list[Object]]) -> list[Note]:
        return self._notes
