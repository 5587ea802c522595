"""Which connections NetworkPolicies allow, by the rules of Kubernetes' documentation."""

import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pytest_opregress.kube.labels import Selector
from pytest_opregress.kube.objects import Object, containers_of, dig, labels_of, maps, namespace_of


@dataclass(frozen=True)
class Peer:
    """One end of a connection. With no pod it is outside the pod network, as the API server is."""

    address: str | None  # None where it is not known, so that any `ipBlock` may hold it
    pod: Object = field(default_factory=dict)
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    alias: str | None = None  # a second address, which an `ipBlock` may hold or except instead
    host_labels: Mapping[str, str] = field(default_factory=dict)  # by which a `from` selects the host network

    @property
    def is_in_pod_network(self) -> bool:
        return bool(self.pod) and not dig(self.pod, "spec", "hostNetwork")


def blocking(policies: Sequence[Object], source: Peer, target: Peer, protocol: str, port: int) -> list[Object]:
    """The policies that isolate one end, if none of them allows the connection. Empty if it can be made."""
    if source == target:  # No policy can keep a pod from itself.
        return []
    for own, other, direction, side in ((source, target, "Egress", "to"), (target, source, "Ingress", "from")):
        isolating = [policy for policy in policies if _isolates(policy, own, direction)]
        rules = [(policy, rule) for policy in isolating for rule in maps(policy, "spec", direction.lower())]
        is_allowed = any(
            _has_peer(rule, side, other, namespace_of(policy)) and _has_port(rule, target, protocol, port)
            for policy, rule in rules
        )
        if isolating and not is_allowed:
            return isolating
    return []


def blocked_ports(policies: Sequence[Object], source: Peer, target: Peer, protocol: str, below: int) -> Iterator[range]:
    """The answer can change only at a port that a policy or the target names, so only those are tried."""
    rules = [rule for policy in policies for key in ("ingress", "egress") for rule in maps(policy, "spec", key)]
    named = [item.get(key) for rule in rules for item in maps(rule, "ports") for key in ("port", "endPort")]
    named += [item.get("containerPort") for item in _declared_ports(target.pod)]
    edges = {edge for port in named if isinstance(port, int) for edge in (port, port + 1) if edge < below}
    for first, end in pairwise(sorted({1, below, *edges})):
        if blocking(policies, source, target, protocol, first):
            yield range(first, end)


def port_number(pod: Object, port: int | str, protocol: str) -> int | None:
    """A port may be given by the name that one of the pod's containers declares. None if none does."""
    if isinstance(port, int):
        return port
    alike = [item for item in _declared_ports(pod) if item.get("protocol", "TCP") == protocol]
    return next((item["containerPort"] for item in alike if item.get("name") == port), None)


def _declared_ports(pod: Object) -> list[Object]:
    return [port for container in containers_of(pod) for port in maps(container, "ports")]


def _isolates(policy: Object, peer: Peer, direction: str) -> bool:
    """The server fills in `policyTypes`, so its default need not be worked out."""
    is_here = peer.is_in_pod_network and namespace_of(peer.pod) == namespace_of(policy)
    is_selected = is_here and _selects(policy["spec"].get("podSelector"), labels_of(peer.pod))
    return is_selected and direction in policy["spec"]["policyTypes"]


def _has_peer(rule: Object, side: str, peer: Peer, policys_namespace: str) -> bool:
    def holds(entry: Object) -> bool:
        if block := entry.get("ipBlock"):
            if peer.address is None:
                return True
            return _is_within(peer, [block["cidr"]]) and not _is_within(peer, block.get("except") or [])
        if not peer.is_in_pod_network:
            named = dig(entry, "namespaceSelector", "matchLabels") or {}
            return side == "from" and bool(named) and named.items() <= peer.host_labels.items()
        if not _selects(entry.get("podSelector"), labels_of(peer.pod)):
            return False
        if "namespaceSelector" in entry:
            return _selects(entry["namespaceSelector"], peer.namespace_labels)
        return namespace_of(peer.pod) == policys_namespace

    return not rule.get(side) or any(map(holds, rule[side]))


def _has_port(rule: Object, target: Peer, protocol: str, port: int) -> bool:
    def holds(entry: Object) -> bool:
        if "port" not in entry:
            return True
        first = port_number(target.pod, entry["port"], protocol)
        return first is not None and first <= port <= entry.get("endPort", first)

    entries = maps(rule, "ports")
    return not entries or any(holds(entry) for entry in entries if entry.get("protocol", "TCP") == protocol)


def _selects(selector: Object | None, labels: Mapping[str, str]) -> bool:
    return Selector.from_api(selector or {}).matches(labels)


def _is_within(peer: Peer, cidrs: list[str]) -> bool:
    addresses = [ipaddress.ip_address(address) for address in (peer.address, peer.alias) if address]
    return any(address in ipaddress.ip_network(cidr, strict=False) for address in addresses for cidr in cidrs)
