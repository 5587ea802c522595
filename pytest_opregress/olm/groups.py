"""The OperatorGroup: where an operator runs, and which namespaces it watches."""

import uuid
from dataclasses import dataclass

from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.scenario.source_steps import Install

ALL, OWN, SINGLE, MULTI = _BY_PREFERENCE = ("AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace")
_SPARE_TARGETS = ("watched", "watched-2")


@dataclass(frozen=True)
class Group:
    """As in OLM, the install mode follows from the targets."""

    namespace: str
    targets: tuple[str, ...] = ()  # With none, it watches all.

    @property
    def mode(self) -> str:
        if len(self.targets) == 1:
            return OWN if self.namespace in self.targets else SINGLE
        return MULTI if self.targets else ALL

    @property
    def target_labels(self) -> dict[str, str]:
        """Its targets bear these, and its webhooks select them."""
        uid = uuid.uuid5(uuid.NAMESPACE_DNS, ",".join((self.namespace, *self.targets)))
        return {f"olm.operatorgroup.uid/{uid}": ""}

    def overlaps(self, other: "Group") -> bool:
        places = {self.namespace, *self.targets} & {other.namespace, *other.targets}
        return bool(places) or ALL in (self.mode, other.mode)


def contradiction(step: Install) -> str | None:
    """Why the step's mode and its targets do not go together, with the remedy."""
    mode, targets = step.install_mode, set(step.target_namespaces)
    if targets and (mode == ALL or (mode == OWN and targets != {step.namespace})):
        return f"`installMode: {mode}` takes no `targetNamespaces`: remove one of the two"
    if mode == SINGLE and len(targets) > 1:
        return f"{SINGLE} watches one namespace: name only one in `targetNamespaces`, or choose {MULTI}"
    if mode == MULTI and len(targets) == 1:
        return f"{MULTI} watches several namespaces: name more in `targetNamespaces`, or choose {SINGLE}"
    return None


def choose_group(bundle: Bundle, step: Install, namespace: str, default_namespace: str, present: Group | None) -> Group:
    """An upgrade keeps the present group, unless the step asks for another."""
    if step.target_namespaces:
        return Group(namespace, tuple(sorted(set(step.target_namespaces))))
    if present and step.install_mode in (None, present.mode):
        return present
    preferred = next((mode for mode in _BY_PREFERENCE if mode in bundle.modes), ALL)
    mode = step.install_mode or preferred
    others = [name for name in dict.fromkeys((default_namespace, *_SPARE_TARGETS)) if name != namespace]
    return Group(namespace, tuple(sorted({ALL: [], OWN: [namespace], SINGLE: others[:1], MULTI: others[:2]}[mode])))
