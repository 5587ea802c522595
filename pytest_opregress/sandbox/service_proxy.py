"""Carries a connection to a Service's address on to one of its pods, and the API server's to a pod."""

import ipaddress
import random
import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from pytest_opregress.cluster.addresses import API_PORT, API_SERVER_SERVICE, GATEWAY, POD_NETWORK
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import ENDPOINTS, SERVICES
from pytest_opregress.processes.threads import in_background
from pytest_opregress.sandbox.runtime import Sandbox

NO_PROGRAM = "no pod behind this address runs a program in a sandbox"
CONNECT_SECONDS = 10


class ServiceProxy:
    """Listens on each Service's TCP ports in the pods' network. The test's `Cluster` feeds it the Services.

    It reads the Endpoints for each connection, so Kubernetes' own controller decides which pods are behind a Service.
    """

    def __init__(self, api: Api, sandbox: Sandbox | None) -> None:
        """With no sandbox, it can only say why a connection fails."""
        self._api, self._sandbox = api, sandbox
        self._lock = threading.Lock()
        self._listeners: dict[str, dict[tuple[str, int], socket.socket]] = {}  # by each Service's uid
        self._connections: set[socket.socket] = set()
        self._is_closed = False

    def observe(self, service: Object, is_gone: bool) -> None:
        wanted = set() if is_gone else set(_addresses_of(service))
        if (namespace_of(service), name_of(service)) == API_SERVER_SERVICE:
            wanted.add((GATEWAY, API_PORT))
        with self._lock:
            listeners = self._listeners.setdefault(uid_of(service), {})
            for address in listeners.keys() - wanted:
                _stop(listeners.pop(address))
            if self._is_closed or not self._sandbox:
                return
            for address in wanted - listeners.keys():
                listener = listeners[address] = self._sandbox.network.new_socket()
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(address)
                listener.listen(128)
                in_background("network", self._accept, listener, address)

    def connect(self, host: str, port: int, source: str = GATEWAY) -> socket.socket:
        """Connect to a Service or a pod, by default for the API server. Raises OSError, fit for an explanation."""
        sandbox, backends = self._sandbox, self._backends(host, port)
        reachable = [GATEWAY, *sandbox.pods_by_address()] if sandbox else []
        if not sandbox or not (real := [backend for backend in backends if backend[0] in reachable]):
            raise OSError(NO_PROGRAM)
        address, target = random.choice(real)
        sandbox.firewall.require_open(source, address, target)
        if (address, target) == (GATEWAY, API_PORT):
            server = urlsplit(self._api.endpoint.url)
            return socket.create_connection((server.hostname, server.port or 443), CONNECT_SECONDS)
        return sandbox.network.connect(address, target, CONNECT_SECONDS)

    def _backends(self, host: str, port: int) -> list[tuple[str, int]]:
        if re.fullmatch(r"[0-9.]+", host) and ipaddress.ip_address(host) in POD_NETWORK:
            return [(host, port)]
        services = [item for item in self._api.items(SERVICES) if (host, port) in _addresses_of(item)]
        if not services:
            raise OSError(f"no Service has the address {host}:{port}")
        namespace, name = namespace_of(services[0]), name_of(services[0])
        tcp_ports = [item for item in maps(services[0], "spec", "ports") if item.get("protocol") == "TCP"]
        port_name = next(item.get("name") for item in tcp_ports if item["port"] == port)
        backends = [
            (address["ip"], item["port"])
            for subset in maps(self._api.get(ENDPOINTS, namespace, name), "subsets")
            for address in maps(subset, "addresses")
            for item in maps(subset, "ports")
            if item.get("name") == port_name
        ]
        if not backends:
            raise OSError(f'no endpoints available for service "{name}"')
        return backends

    def carry(self, client: socket.socket, backend: socket.socket) -> None:
        """Relay between the two sockets until the connection ends or the proxy is closed."""
        self._connections |= {client, backend}
        try:
            relay(client, backend)
        finally:
            self._connections -= {client, backend}

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for listeners in self._listeners.values():
                for listener in listeners.values():
                    _stop(listener)
        for connection in tuple(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket, address: tuple[str, int]) -> None:
        with suppress(OSError):  # Closing the listener ends this.
            while True:
                in_background("network", self._serve, listener.accept()[0], address)

    def _serve(self, client: socket.socket, address: tuple[str, int]) -> None:
        with client, suppress(OSError, HarnessError):
            self.carry(client, self.connect(*address, source=client.getpeername()[0]))


def _addresses_of(service: Object) -> list[tuple[str, int]]:
    address = dig(service, "spec", "clusterIP")
    ports = maps(service, "spec", "ports") if address not in (None, "", "None") else []
    return [(address, port["port"]) for port in ports if port.get("protocol") == "TCP"]


def _stop(listener: socket.socket) -> None:
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)  # This wakes the thread that is accepting.


def relay(one: socket.socket, other: socket.socket) -> None:
    """Copy data both ways until both directions have ended, and then close both sockets."""
    with one, other:
        for end in (one, other):
            end.settimeout(None)
            with suppress(OSError):  # A Unix socket has no TCP options.
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = in_background("network", _copy, other, one)
        _copy(one, other)
        back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    direction = socket.SHUT_RDWR
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        direction = socket.SHUT_WR
    with suppress(OSError):
        sink.shutdown(direction)
