"""Makes the configuration's singletons for a test, and notes the changes that would do more on OpenShift."""

from datetime import UTC, datetime

from pytest_opregress.cluster.addon import AddonHost, Round
from pytest_opregress.kube.crds import create_at_once
from pytest_opregress.kube.objects import Object, dig, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS, Resource
from pytest_opregress.platforms.openshift.configuration import definitions, singletons, trusted_bundle
from pytest_opregress.platforms.openshift.configuration.definitions import KINDS, ROUTES, SCHEDULERS
from pytest_opregress.platforms.openshift.configuration.routes import Router
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.results.notes import NoteKind

# For each field of the Scheduler, what a scenario can do instead of changing it.
_INSTEAD = {
    "defaultNodeSelector": "set `cluster.defaultNodeSelector`",
    "mastersSchedulable": "set the `taints` and `labels` of the control-plane nodes",
}


class Configuration:
    """Imitates what fills OpenShift's configuration APIs. The test's `Addons` holds it. See `Addon`."""

    stand_in = "loose schemas for OpenShift's configuration, monitoring kinds and Routes, which nothing acts on"
    watched: tuple[Resource, ...] = (ROUTES, SCHEDULERS, CONFIG_MAPS)

    def __init__(self, host: AddonHost) -> None:
        self._client, self._api, self._cluster = host.client, host.client.api, host.cluster
        self._router = Router(self._api)
        self._first_crds: dict[str, Object] = {}

    def install(self) -> None:
        # The reset may just have put back a CRD that the last test replaced or deleted.
        definitions.await_served(self._client, KINDS)
        definitions.give_up_fields(self._api)
        self._first_crds = definitions.replaceable_crds(self._api)
        release = release_of(self._client.version)
        for resource, obj in singletons.singletons(self._cluster, release, datetime.now(UTC)).items():
            create_at_once(self._api, resource, obj)
            if "status" in obj:
                self._api.patch(resource, obj, {"status": obj["status"]}, "status")

    def reconcile(self, this_round: Round) -> None:
        self._router.reconcile(this_round)
        trusted_bundle.reconcile(self._api, this_round)
        self._note_scheduler(this_round)
        self._note_crds(this_round)

    def await_effect(self) -> None:
        """The control plane acts on nothing that it writes."""

    def _note_scheduler(self, this_round: Round) -> None:
        first = singletons.scheduler_spec(self._cluster)
        if scheduler := self._api.get(SCHEDULERS, None, singletons.NAME):
            for field, remedy in _INSTEAD.items():
                if (dig(scheduler, "spec", field) or None) != (first.get(field) or None):
                    text = f"the change to {field}, which has no effect here: {remedy}"
                    this_round.note(NoteKind.NOT_EXERCISED, scheduler, text)

    def _note_crds(self, this_round: Round) -> None:
        present = definitions.replaceable_crds(self._api)
        for name, first in self._first_crds.items():
            now = present.get(name, {})
            if uid_of(now) != uid_of(first):
                text = "OpenShift's own CRD was deleted, which there deletes everyone's objects of that kind"
            elif now["metadata"]["generation"] != first["metadata"]["generation"]:
                text = "OpenShift's own CRD was replaced, which there can be refused as a conflict, or be undone"
            else:
                continue
            this_round.note(NoteKind.WARNING, first, text)
