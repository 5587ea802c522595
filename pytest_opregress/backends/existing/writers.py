"""Who has written to an object, as its `managedFields` tell: the test, a controller, or someone else."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from pytest_opregress.addons.cert_manager.definitions import CERTIFICATE_NAME
from pytest_opregress.backends.existing.journal import RUN_LABEL, Journal
from pytest_opregress.kube.objects import Object, created_at, dig, labels_of, maps, owners_of

# A web console writes as its browser, and the last name is that of another run's `apply` step.
_TOOLS_OF_PEOPLE = re.compile(r"kubectl.*|oc|[hH]elm|k9s|Mozilla|pytest-opregress-apply")
_CONTROL_PLANE = re.compile(r"kube-(controller-manager|scheduler|apiserver)")
_UPKEEP = {"f:status", "f:finalizers", "f:caBundle", "f:secrets", "f:imagePullSecrets"}


@dataclass(frozen=True)
class Write:
    """The fields that one manager holds, and when it last changed any of them."""

    manager: str
    time: datetime | None  # A write to `scale` has none.
    fields: Object
    is_creation: bool  # The manager has not written since the second in which the object was made.
    is_status: bool

    @property
    def is_by_a_person(self) -> bool:
        return bool(_TOOLS_OF_PEOPLE.fullmatch(self.manager))

    @property
    def is_upkeep(self) -> bool:
        """Whether the write has only fields, such as status, that controllers set on objects that they do not claim."""
        return not any(_other_fields(self.fields))

    @property
    def holds_run_label(self) -> bool:
        return dig(self.fields, "f:metadata", "f:labels", f"f:{RUN_LABEL}") is not None

    @property
    def holds_owners(self) -> bool:
        """Whether the write names an owner. cert-manager names a Secret's Certificate in an annotation."""
        metadata = self.fields.get("f:metadata") or {}
        return "f:ownerReferences" in metadata or f"f:{CERTIFICATE_NAME}" in metadata.get("f:annotations", {})

    @property
    def is_adoption(self) -> bool:
        return self.fields.keys() == {"f:metadata"} and self.fields["f:metadata"].keys() == {"f:ownerReferences"}

    def holds_finalizer(self, name: str) -> bool:
        return dig(self.fields, "f:metadata", "f:finalizers", f'v:"{name}"') is not None


class Writers:
    """Judges the writes to the objects that are tied to one run. Its `Ownership` tells it the controllers."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.controllers: set[str] = set()  # field managers

    def is_the_test(self, obj: Object, write: Write) -> bool:
        if not self._journal.lists_writes:
            return write.is_creation and write.holds_run_label
        return self._journal.has_written(obj, write.manager, write.time)

    def taker_of(self, obj: Object) -> str | None:
        """The manager whose write shows that the object is someone else's, although it is tied to the run."""
        others = [write for write in writes_to(obj) if not write.is_status and not self.is_the_test(obj, write)]
        rules = (self._is_a_persons_change, self._is_a_claim_to_a_leftover, self._is_an_untied_creation)
        return next((write.manager for write in others if any(rule(obj, write) for rule in rules)), None)

    def are_all_controllers(self, obj: Object) -> bool:
        """Whether each author of the object's content is the test, a controller, or set its owner. False for none."""
        writes = [write for write in writes_to(obj) if not write.is_status]
        return bool(writes) and all(
            self._is_controller(write) or write.holds_owners or self.is_the_test(obj, write)
            for write in _authors_among(writes)
        )

    def has_a_person_written(self, obj: Object) -> bool:
        writes = [write for write in writes_to(obj) if write.is_by_a_person and not write.is_status]
        return not all(self.is_the_test(obj, write) for write in writes)

    def _is_a_persons_change(self, obj: Object, write: Write) -> bool:
        """Whether a person wrote, as with `kubectl edit`, or with `kubectl expose`, which copies the label."""
        makes_a_dependent = write.holds_owners and RUN_LABEL not in labels_of(obj)  # An operator too can run kubectl.
        is_mere_upkeep = write.is_upkeep and not self._journal.had_ended_by(write.time)
        return write.is_by_a_person and not makes_a_dependent and not is_mere_upkeep

    def _is_a_claim_to_a_leftover(self, obj: Object, write: Write) -> bool:
        """Whether a stranger, such as a GitOps tool, wrote after a kill. In a live run any program is a controller."""
        if not self._journal.had_ended_by(write.time):
            return False
        if RUN_LABEL in labels_of(obj):
            return self._is_a_stranger(write)
        return self._is_unowned_from_olm(obj)  # OLM may have rewritten it for another operator of the same name.

    def _is_unowned_from_olm(self, obj: Object) -> bool:
        return self._journal.expects(obj) and not owners_of(obj) and RUN_LABEL not in labels_of(obj)

    def _is_an_untied_creation(self, obj: Object, write: Write) -> bool:
        """Whether a stranger made the object, and only then did an operator give it the label or an owner."""
        if self._is_unowned_from_olm(obj):
            return False
        writes = writes_to(obj)
        ties = [item for item in writes if (item.holds_run_label if RUN_LABEL in labels_of(obj) else item.holds_owners)]
        was_created_tied = any(tie.is_creation and not tie.is_adoption for tie in ties)
        if write in ties or was_created_tied or any(self.is_the_test(obj, tie) for tie in ties):
            return False
        return write.is_creation and write in _authors_among(writes) and self._is_a_stranger(write)

    def _is_a_stranger(self, write: Write) -> bool:
        return not write.is_upkeep and not self._is_controller(write)

    def _is_controller(self, write: Write) -> bool:
        is_known = write.manager in self.controllers or bool(_CONTROL_PLANE.fullmatch(write.manager))
        return is_known and not write.is_by_a_person


def writes_to(obj: Object) -> list[Write]:
    writes = []
    for entry in maps(obj, "metadata", "managedFields"):
        time = datetime.fromisoformat(entry["time"]) if entry.get("time") else None
        fields = entry.get("fieldsV1") or {}
        # Before 1.22 an entry does not name its subresource.
        is_status = entry.get("subresource") == "status" or fields.keys() == {"f:status"}
        writes.append(Write(entry.get("manager", ""), time, fields, bool(time and time <= created_at(obj)), is_status))
    return writes


def _authors_among(writes: list[Write]) -> list[Write]:
    """The writes that gave the object its content. Any number of controllers may only annotate it."""
    return [write for write in writes if not write.is_status and write.fields.keys() - {"f:metadata"}] or writes


def _other_fields(fields: Object) -> Iterator[str]:
    for key, inner in fields.items():
        # The last two only identify the item of a list that holds a field.
        if key not in (*_UPKEEP, ".", "f:name"):
            yield from _other_fields(inner) if inner else [key]
