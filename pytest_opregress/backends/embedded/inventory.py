"""Reads from etcd which kinds have changed, which is far quicker than listing every kind."""

import base64
import http.client
import json
import re
import socket
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE
from pytest_opregress.kube.resources import Resource

Inventory = dict[str, str]  # key to the revision that last changed it
_STORED_AS = {
    "minions": ("nodes",),
    "controllers": ("replicationcontrollers",),
    "ingress": ("ingresses",),
    "podsecuritypolicy": ("podsecuritypolicies",),
    "services": ("services", "endpoints"),
    **dict.fromkeys(("ranges", "masterleases", "peerserverleases", "health"), ()),  # not objects
}
# These change on a plane that no test touches.
_SELF_CHANGING = re.compile(
    r"/registry/(events/|masterleases/|peerserverleases/|ranges/|leases/kube-system/(kube-)?apiserver-"
    rf"|(pods|replicasets)/{SYSTEM_NAMESPACE}/marker-)"
)


def read_inventory(etcd_socket: Path) -> Inventory:
    keys = {
        name: base64.b64encode(key).decode() for name, key in (("key", b"/registry/"), ("range_end", b"/registry0"))
    }
    try:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(30)
            connection.sock.connect(str(etcd_socket))
            connection.request("POST", "/v3/kv/range", json.dumps({**keys, "keys_only": True}))
            entries = json.load(connection.getresponse())["kvs"]
    except (OSError, http.client.HTTPException, ValueError, KeyError) as error:
        raise HarnessError(f"cannot read etcd's keys: {error!r}. etcd 3.4 or later is needed") from None
    return {base64.b64decode(entry["key"]).decode(): entry["mod_revision"] for entry in entries}


def changed_keys(before: Inventory, now: Inventory) -> set[str]:
    return {key for key, _ in before.items() ^ now.items()}


def touched_keys(before: Inventory, now: Inventory) -> list[str]:
    """Those that have changed, and not by themselves."""
    return sorted(key for key in changed_keys(before, now) if not _SELF_CHANGING.match(key))


def resources_of(keys: Iterable[str], resources: list[Resource]) -> list[Resource]:
    """The kinds stored under those keys; all of them if a key is unfamiliar."""
    found: dict[Resource, None] = {}
    for first, second in {tuple([*key.split("/"), ""][2:4]) for key in keys}:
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
