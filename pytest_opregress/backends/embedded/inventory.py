"""What etcd's keys say about a test: the kinds that it wrote to, and the objects that it left alone."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_opregress.backends.etcd import Inventory
from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE
from pytest_opregress.kube.resources import Resource
from pytest_opregress.scenario.cluster import NodeGroup

_STORED_AS = {
    "minions": ("nodes",),
    "controllers": ("replicationcontrollers",),
    "ingress": ("ingresses",),
    "podsecuritypolicy": ("podsecuritypolicies",),
    "services": ("services", "endpoints"),
    **dict.fromkeys(("ranges", "masterleases", "peerserverleases", "health"), ()),  # not objects
}
# These keys of etcd change even on a plane that no test touches.
_SELF_CHANGING = re.compile(
    r"/registry/(events/|masterleases/|peerserverleases/|ranges/|leases/kube-system/(kube-)?apiserver-"
    rf"|(pods|replicasets)/{SYSTEM_NAMESPACE}/marker-)"
)


@dataclass(frozen=True)
class _Part:
    keys: str  # a pattern
    nodes: tuple[NodeGroup, ...] = ()


class Setup:
    """A test's nodes and its namespace, as they were given to it. The `EmbeddedPlane` holds it.

    A reset spares each of these two parts if the next test asks for the same, and nothing has written to it.
    """

    def __init__(self) -> None:
        self._given: list[tuple[_Part, Inventory]] = []

    def remember(self, request: ClusterRequest, read: Callable[[], Inventory]) -> None:
        """The parts must be in place, and nothing of the test may have started."""
        spared = [part for part, _ in self._given]
        if made := [part for part in _parts_of(request) if part not in spared]:
            present = read()
            for part in made:
                self._given.append((part, {key: present[key] for key in present if re.fullmatch(part.keys, key)}))

    def keep_for(self, following: ClusterRequest | None) -> None:
        wanted = _parts_of(following) if following else []
        self._given = [(part, keys) for part, keys in self._given if part in wanted]

    def untouched(self, present: Inventory) -> Inventory:
        """The keys to spare. A part is given up whole if one of its keys has changed."""
        self._given = [(part, keys) for part, keys in self._given if keys.items() <= present.items()]
        return {key: revision for _, keys in self._given for key, revision in keys.items()}


def _parts_of(request: ClusterRequest) -> list[_Part]:
    name = re.escape(request.namespace)
    return [
        _Part("/registry/minions/.+", tuple(request.cluster.nodes)),
        _Part(f"/registry/(namespaces/{name}|(serviceaccounts|configmaps|secrets)/{name}/.+)"),
    ]


def touched_keys(before: Inventory, now: Inventory) -> list[str]:
    """The keys that have changed, less those that change on an idle plane too."""
    return sorted({key for key, _ in before.items() ^ now.items() if not _SELF_CHANGING.match(key)})


def resources_of(keys: Iterable[str], resources: list[Resource]) -> list[Resource]:
    """The kinds stored under those keys; all of them if a key is unfamiliar."""
    found: dict[Resource, None] = {}
    # A key starts with /registry/GROUP/PLURAL or /registry/PLURAL. The added slash gives a short key a second part.
    for first, second in {tuple(f"{key}/".split("/")[2:4]) for key in keys}:
        if "." in first:
            owners = [r for r in resources if (r.group, r.plural) == (first, second)]
        else:
            owners = [r for r in resources if r.plural in _STORED_AS.get(first, (first,))]
        if not owners and first not in _STORED_AS:
            return resources
        found |= dict.fromkeys(owners)
    return list(found)


def custom_groups(keys: Iterable[str]) -> set[tuple[str, str]]:
    """The group and plural of each kind that is stored under its group's name."""
    return {(parts[2], parts[3]) for key in keys if len(parts := key.split("/")) > 4 and "." in parts[2]}
