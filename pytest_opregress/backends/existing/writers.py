"""Who has written to an object, as its `managedFields` tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.kube.objects import Object, created_at, dig, maps
from pytest_opregress.platforms.addons.cert_manager.definitions import CERTIFICATE_NAME

# A web console writes as its browser, and the last name is that of another run's `apply` step.
_TOOLS_OF_PEOPLE = re.compile(r"kubectl.*|oc|helm|k9s|Mozilla|pytest-opregress-apply")
_UPKEEP = {"f:status", "f:finalizers", "f:caBundle", "f:secrets", "f:imagePullSecrets"}


@dataclass(frozen=True)
class Write:
    """The fields that one manager holds, and when it last changed any of them."""

    manager: str
    time: datetime
    fields: Object
    is_creation: bool  # The manager has not written since the second in which the object was made.
    is_status: bool

    @property
    def is_by_a_person(self) -> bool:
        return bool(_TOOLS_OF_PEOPLE.fullmatch(self.manager))

    @property
    def is_upkeep(self) -> bool:
        """Controllers write these fields on objects that they lay no claim to."""
        return not any(_other_fields(self.fields))

    @property
    def holds_run_label(self) -> bool:
        return dig(self.fields, "f:metadata", "f:labels", f"f:{RUN_LABEL}") is not None

    @property
    def holds_owners(self) -> bool:
        """cert-manager names a Secret's Certificate in an annotation."""
        metadata = self.fields.get("f:metadata") or {}
        return "f:ownerReferences" in metadata or f"f:{CERTIFICATE_NAME}" in metadata.get("f:annotations", {})

    @property
    def is_adoption(self) -> bool:
        return self.fields.keys() == {"f:metadata"} and self.fields["f:metadata"].keys() == {"f:ownerReferences"}

    def holds_finalizer(self, name: str) -> bool:
        return dig(self.fields, "f:metadata", "f:finalizers", f'v:"{name}"') is not None


def writes_to(obj: Object) -> list[Write]:
    writes = []
    for entry in maps(obj, "metadata", "managedFields"):
        time = datetime.fromisoformat(entry["time"]) if entry.get("time") else created_at(obj)
        fields = entry.get("fieldsV1") or {}
        # Before 1.22 an entry does not name its subresource.
        is_status = entry.get("subresource") == "status" or fields.keys() == {"f:status"}
        writes.append(Write(entry.get("manager", ""), time, fields, time <= created_at(obj), is_status))
    return writes


def authors_among(writes: list[Write]) -> list[Write]:
    """Those who gave the object its content. Any number of controllers may only annotate it."""
    return [write for write in writes if not write.is_status and write.fields.keys() - {"f:metadata"}] or writes


def _other_fields(fields: Object) -> Iterator[str]:
    for key, inner in fields.items():
        # The last two only identify the item of a list that holds a field.
        if key not in (*_UPKEEP, ".", "f:name"):
            yield from _other_fields(inner) if inner else [key]
