"""The OperatorGroup: where an operator runs, and which namespaces it watches."""

from dataclasses import dataclass

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import Object, annotations_of, dig, entries, labels_of, name_of, uid_of
from pytest_opregress.kube.resources import NAMESPACES, OPERATOR_GROUPS
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.scenario.source_steps import Install

ALL, OWN, SINGLE, MULTI = _BY_PREFERENCE = ("AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace")
_CHOSEN_TARGETS = "opregress.test/targets"
_SPARE_TARGETS = ("watched", "watched-2")


@dataclass(frozen=True)
class Group:
    """As in OLM, the install mode follows from the targets."""

    namespace: str
    targets: tuple[str, ...] = ()  # With no targets, the operator watches all namespaces.
    name: str = ""
    uid: str = ""
    is_the_plugins: bool = False  # whether the plugin chose its targets
    selects_nothing: bool = False  # whether it has no targets only because its selector matches none

    @property
    def mode(self) -> str:
        if len(self.targets) == 1:
            return OWN if self.namespace in self.targets else SINGLE
        return MULTI if self.targets else ALL

    @property
    def target_labels(self) -> dict[str, str]:
        """The group's target namespaces bear these labels, by which its webhooks select them."""
        return {f"olm.operatorgroup.uid/{self.uid}": ""}

    @property
    def annotations(self) -> dict[str, str]:
        """OLM puts these on each CSV of the group, and so on its pods."""
        return {
            "olm.operatorGroup": self.name or self.namespace,
            "olm.operatorNamespace": self.namespace,
            "olm.targetNamespaces": ",".join(self.targets),
        }

    def manifest(self) -> Object:
        metadata: Object = {"name": self.name or self.namespace, "namespace": self.namespace}
        metadata["annotations"] = {_CHOSEN_TARGETS: ",".join(self.targets)}
        spec = {"targetNamespaces": list(self.targets)} if self.targets else {}
        return {
            "apiVersion": OPERATOR_GROUPS.api_version,
            "kind": OPERATOR_GROUPS.kind,
            "metadata": metadata,
            "spec": spec,
        }

    def overlaps(self, other: "Group") -> bool:
        places = {self.namespace, *self.targets} & {other.namespace, *other.targets}
        return bool(places) or ALL in (self.mode, other.mode)


def groups_in(api: Api, namespace: str) -> list[Group]:
    groups = []
    for obj in api.items(OPERATOR_GROUPS, namespace):
        targets = _targets_of(api, obj)
        is_the_plugins = annotations_of(obj).get(_CHOSEN_TARGETS) == ",".join(targets)
        selects_nothing = not targets and _has_selector(obj)
        groups.append(Group(namespace, targets, name_of(obj), uid_of(obj), is_the_plugins, selects_nothing))
    return groups


def _has_selector(group: Object) -> bool:
    return any(dig(group, "spec", "selector", key) for key in ("matchLabels", "matchExpressions"))


def _targets_of(api: Api, group: Object) -> tuple[str, ...]:
    names = entries(group, "spec", "targetNamespaces")
    if not names and _has_selector(group):
        is_selected = Selector.from_api(group["spec"]["selector"]).matches
        names = [name_of(obj) for obj in api.items(NAMESPACES) if is_selected(labels_of(obj))]
    return tuple(sorted(names))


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
    """The group that the namespace has is kept, unless the step asks for another."""
    if step.target_namespaces:
        return Group(namespace, tuple(sorted(set(step.target_namespaces))))
    if present and step.install_mode in (None, present.mode):
        return present
    preferred = next((mode for mode in _BY_PREFERENCE if mode in bundle.modes), ALL)
    mode = step.install_mode or preferred
    others = [name for name in dict.fromkeys((default_namespace, *_SPARE_TARGETS)) if name != namespace]
    targets_by_mode = {ALL: [], OWN: [namespace], SINGLE: others[:1], MULTI: others[:2]}
    return Group(namespace, tuple(sorted(targets_by_mode[mode])))
