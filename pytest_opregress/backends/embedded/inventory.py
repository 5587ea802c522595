"""etcd's keys, which show what has been written without a list of every kind."""

import base64
import http.client
import json
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pytest_opregress.backends.interface import ClusterRequest
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object
from pytest_opregress.kube.resources import Resource
from pytest_opregress.scenario.cluster import NodeGroup

Inventory = dict[str, str]  # each key of etcd, and the revision that last changed it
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


class Etcd:
    """etcd's JSON gateway, on its socket."""

    def __init__(self, socket_file: Path) -> None:
        self._socket_file = socket_file

    def inventory(self) -> Inventory:
        entries = self._call("range", "/registry", keys_only=True)["kvs"]
        return {base64.b64decode(entry["key"]).decode(): entry["mod_revision"] for entry in entries}

    def delete_events(self) -> None:
        """No controller acts on Events. Any other kind must go through the API server, or controllers would lag."""
        self._call("deleterange", "/registry/events")

    def _call(self, method: str, folder: str, **options: bool) -> Object:
        first, after_last = (base64.b64encode(f"{folder}{end}".encode()).decode() for end in "/0")
        body = json.dumps({"key": first, "range_end": after_last, **options})
        try:
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(30)
                connection.sock.connect(str(self._socket_file))
                connection.request("POST", f"/v3/kv/{method}", body)
                response = connection.getresponse()
                if response.status != 200:
                    raise HarnessError(f"etcd answered {response.status} to `{method}`. etcd 3.4 or later is needed")
                answer: Object = json.load(response)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise HarnessError(f"etcd does not answer: {error!r}") from None
        return answer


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
