"""The Ready condition of Certificates and issuers."""

from pytest_opregress.cluster.addon import Round
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, condition, dig, maps, timestamp
from pytest_opregress.kube.resources import Resource


class NotReady(Exception):
    """Why a Certificate or an issuer is not Ready. `reason` is the one for its condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotImitated(NotReady):
    """It needs a part of cert-manager that the add-on lacks, so nothing is known to be wrong with it."""


def set_ready(
    api: Api, this_round: Round, resource: Resource, obj: Object, ready: tuple[bool, str, str], **fields: object
) -> None:
    """`ready` is the condition's status, reason and message, and `fields` go into the status beside it."""
    (is_ready, reason, message), present = ready, condition(obj, "Ready")
    since = present.get("lastTransitionTime") if present.get("status") == str(is_ready) else None
    wanted = {
        "type": "Ready",
        "status": str(is_ready),
        "reason": reason,
        "message": message,
        "observedGeneration": obj["metadata"]["generation"],
        "lastTransitionTime": since or timestamp(),
    }
    if wanted == present and all(dig(obj, "status", name) == value for name, value in fields.items()):
        return
    others = [item for item in maps(obj, "status", "conditions") if item is not present]
    changes = {
        "metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]},
        "status": {"conditions": [*others, wanted], **fields},
    }
    with this_round.writing(obj):
        this_round.note_write(obj, api.patch(resource, obj, changes, "status") or obj)
