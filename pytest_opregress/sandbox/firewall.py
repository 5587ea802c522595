"""Applies the test's NetworkPolicies to its sandboxed pods."""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import product

from pytest_opregress.cluster.addresses import API_PORT, API_SERVER_SERVICE, GATEWAY
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.network_policies import Peer, blocked_ports, blocking, port_number
from pytest_opregress.kube.objects import (
    Object,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
    title_of,
    workload_title_of,
)
from pytest_opregress.kube.resources import NAMESPACES, NETWORK_POLICIES, SERVICES
from pytest_opregress.sandbox.network import FIRST_CLIENT_PORT, Block, PodNetwork

REFRESH_SECONDS = 0.4
_PRIVATE_ADDRESS = "10.250.0.1"  # Most API servers have a private address, and policies allow or except those ranges.


class Firewall:
    """Keeps, in each pod's network, a rule against every connection that the pod may not open. The `Sandbox` holds it.

    The API server's connections are opened by the plugin, which asks `require_open` first.
    """

    def __init__(
        self, api: Api, network: PodNetwork, pods: Callable[[], dict[str, Object]], platform: Platform
    ) -> None:
        """`pods` gives the sandboxed pods by their addresses."""
        self._api, self._network, self._pods, self._dns_pod = api, network, pods, platform.dns_pod
        self._host_labels = platform.host_network_labels
        self._server = Peer(GATEWAY, alias=_PRIVATE_ADDRESS, host_labels=self._host_labels)
        self._lock = threading.Lock()
        self._blocks: dict[str, set[Block]] = {}  # by the address of the pod that has them
        self._refreshed_at = 0.0
        self.cut_off: dict[str, None] = {}  # in words, each workload that has been kept from the API server or DNS

    def refresh(self, at_once: bool = False) -> None:
        with self._lock:
            if not at_once and time.monotonic() - self._refreshed_at < REFRESH_SECONDS:
                return
            policies, pods = self._api.items(NETWORK_POLICIES), self._pods()
            wanted = self._wanted_blocks(policies, pods) if policies else {}
            for address in pods:
                self._network.change_blocks(address, self._blocks.get(address, set()), wanted.get(address, set()))
            self._blocks, self._refreshed_at = wanted, time.monotonic()

    def require_open(self, source: str, target: str, port: int) -> None:
        """Raises OSError. An address that no pod has stands for the API server."""
        if policies := self._api.items(NETWORK_POLICIES):
            peers = self._peers(self._pods())
            ends = (peers.get(source, self._server), peers.get(target, self._server))
            if found := blocking(policies, *ends, "TCP", port):
                sender = "this pod" if source in peers else "the API server"
                raise OSError(f"dial tcp {target}:{port}: {sender} is shut out by {_titles(found)}")

    def _peers(self, pods: dict[str, Object]) -> dict[str, Peer]:
        labels = {name_of(item): labels_of(item) for item in self._api.items(NAMESPACES, metadata_only=True)}
        peers = {}
        for address, pod in pods.items():
            # The DNS pod's namespace may not exist here, and before 1.21 the server adds no such label.
            own = {"kubernetes.io/metadata.name": namespace_of(pod)} | labels.get(namespace_of(pod), {})
            peers[address] = Peer(address, pod, own, host_labels=self._host_labels)
        return peers

    def _wanted_blocks(self, policies: list[Object], pods: dict[str, Object]) -> dict[str, set[Block]]:
        peers = self._peers(pods | {GATEWAY: self._dns_pod})
        dns, services = peers.pop(GATEWAY), self._api.items(SERVICES)
        return {
            address: {
                *_from_pods(policies, source, list(peers.values())),
                *_from_services(policies, source, list(peers.values()), services, self._server),
                *self._from_the_cluster(policies, source, dns),
            }
            for address, source in peers.items()
        }

    def _from_the_cluster(self, policies: list[Object], source: Peer, dns: Peer) -> Iterator[Block]:
        dns_port = port_number(dns.pod, "dns", "UDP") or 0
        dns_title = f"DNS, which is at UDP port {dns_port} of the pods in {namespace_of(dns.pod)}"
        api_title = f"the API server, which is outside the pod network, at {GATEWAY}:{API_PORT}"
        for title, target, protocol, port, dialled in (
            (dns_title, dns, "UDP", dns_port, 53),
            (api_title, self._server, "TCP", API_PORT, API_PORT),
        ):
            if found := blocking(policies, source, target, protocol, port):
                self.cut_off[f"{workload_title_of(source.pod)} is kept by {_titles(found)} from {title}"] = None
                yield Block(GATEWAY, protocol, dialled, dialled)


def _from_pods(policies: list[Object], source: Peer, targets: list[Peer]) -> Iterator[Block]:
    for target, protocol in product(targets, ("TCP", "UDP")):
        for ports in blocked_ports(policies, source, target, protocol, FIRST_CLIENT_PORT):
            yield Block(str(target.address), protocol, ports[0], ports[-1])


def _from_services(
    policies: list[Object], source: Peer, pods: list[Peer], services: list[Object], server: Peer
) -> Iterator[Block]:
    """Policies judge the pod behind a Service. The proxy would accept a connection before it could refuse it."""
    for service in services:
        address, selector = dig(service, "spec", "clusterIP"), dig(service, "spec", "selector")
        neighbours = [peer for peer in pods if selector and namespace_of(peer.pod) == namespace_of(service)]
        behind = [peer for peer in neighbours if selector.items() <= labels_of(peer.pod).items()]
        if (namespace_of(service), name_of(service)) == API_SERVER_SERVICE:
            behind = [server]
        for port in maps(service, "spec", "ports") if address not in (None, "", "None") else ():
            targets = [
                (peer, number) for peer in behind if (number := port_number(peer.pod, port["targetPort"], "TCP"))
            ]
            are_blocked = targets and all(blocking(policies, source, peer, "TCP", number) for peer, number in targets)
            if are_blocked and port["protocol"] == "TCP" and port["port"] < FIRST_CLIENT_PORT:
                yield Block(address, "TCP", port["port"], port["port"])


def _titles(policies: list[Object]) -> str:
    return " and ".join(map(title_of, policies))
