"""Fills the ConfigMaps that ask for the CAs which the cluster trusts. A pod that mounts one needs its key to start."""

from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import dig, is_terminating
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.platforms.openshift.service_ca.annotations import asks_for_ca
from pytest_opregress.results.notes import NoteKind

LABEL = "config.openshift.io/inject-trusted-cabundle"
KEY = "ca-bundle.crt"


def reconcile(api: Api, this_round: Round) -> None:
    for config_map in api.items(CONFIG_MAPS, labelSelector=f"{LABEL}=true"):
        if asks_for_ca(config_map):
            text = f"on OpenShift, the service CA would keep removing its {KEY}: use a ConfigMap for each bundle"
            this_round.note(NoteKind.WARNING, config_map, text)
            continue
        this_round.note(NoteKind.NOT_EXERCISED, config_map, f"public CAs, since its {KEY} has only the API server's")
        bundle = api.endpoint.authority.read_text()
        if dig(config_map, "data", KEY) != bundle and not is_terminating(config_map):
            with this_round.writing(config_map):
                this_round.note_write(config_map, api.patch(CONFIG_MAPS, config_map, {"data": {KEY: bundle}}))
