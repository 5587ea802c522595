"""Keeps the Secret that an annotated Service asks for."""

import base64

from pytest_opregress.addons.tls import pki
from pytest_opregress.addons.tls.secrets import find_secret
from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import FIELD_MANAGER, Api
from pytest_opregress.kube.objects import (
    STUB_ANNOTATION,
    Object,
    annotations_of,
    is_terminating,
    maps,
    name_of,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import SECRETS, SERVICES
from pytest_opregress.platforms.openshift.service_ca import annotations, certificates
from pytest_opregress.platforms.openshift.service_ca.annotations import ERROR, SIGNED_BY, in_both_forms
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.notes import NoteKind


class ServingSecrets:
    """The serving certificates of one test. `ServiceCa` holds it."""

    def __init__(self, api: Api, redactor: Redactor) -> None:
        self._api, self._redactor = api, redactor
        self._next_keys: dict[str, pki.Key] = {}  # Each is kept until it is written, since a refused write is retried.

    def reconcile(self, this_round: Round, service: Object) -> None:
        if not (name := annotations.read(service, annotations.SECRET_NAME)):
            return
        live = find_secret(self._api, namespace_of(service), name)
        if live is None:
            self._issue(this_round, service, None)
        elif is_terminating(live):
            return
        elif _is_stub(live):
            with this_round.writing(live):  # A Secret's type cannot be changed, so the next round makes a new one.
                self._api.delete(SECRETS, live, preconditions={"resourceVersion": live["metadata"]["resourceVersion"]})
                this_round.is_settled = False
        elif not certificates.is_made_for(live, service):
            if not certificates.certifies(live, service):
                self._report_foreign(this_round, service, live)
        elif not certificates.is_whole(live, service):
            self._issue(this_round, service, live)
        elif extra := live["data"].keys() - {pki.CERTIFICATE, pki.KEY}:
            with this_round.writing(live):
                this_round.note_write(live, self._api.patch(SECRETS, live, {"data": dict.fromkeys(extra)}))

    def _issue(self, this_round: Round, service: Object, live: Object | None) -> None:
        if uid_of(service) not in self._next_keys:
            self._next_keys[uid_of(service)] = certificates.new_key()
        secret = certificates.secret_for(service, self._next_keys[uid_of(service)])
        # A refusal may quote a Secret that no watch will see.
        self._redactor.learn_value(base64.b64decode(secret["data"][pki.KEY]).decode())
        with this_round.writing(secret):
            if live:
                metadata = secret["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"]}
                written = self._api.patch(SECRETS, live, {"metadata": metadata, "data": secret["data"]})
            else:
                written = self._api.create(SECRETS, secret)
            this_round.note_write(live, written)
            del self._next_keys[uid_of(service)]
            signed = in_both_forms(SIGNED_BY, certificates.SIGNER) | in_both_forms(ERROR, None)
            self._annotate(this_round, service, signed)

    def _report_foreign(self, this_round: Round, service: Object, secret: Object) -> None:
        place = f"{namespace_of(secret)}/{name_of(secret)}"
        text = f"the service CA gave it no certificate, since the Secret {place} exists and was not made for it"
        this_round.note(NoteKind.WARNING, service, text)
        error = f"secret {place} does not have corresponding service UID {uid_of(service)}"
        self._annotate(this_round, service, in_both_forms(ERROR, error))

    def _annotate(self, this_round: Round, service: Object, wanted: dict[str, str | None]) -> None:
        if any(annotations_of(service).get(key) != value for key, value in wanted.items()):
            with this_round.writing(service):
                written = self._api.patch(SERVICES, service, {"metadata": {"annotations": wanted}})
                this_round.note_write(service, written)


def _is_stub(secret: Object) -> bool:
    """A real cluster would not have it. It stops being one once a manifest or an operator has written to it."""
    writers = {entry.get("manager") for entry in maps(secret, "metadata", "managedFields")}
    return STUB_ANNOTATION in annotations_of(secret) and writers == {FIELD_MANAGER}
