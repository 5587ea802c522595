"""Carries a connection to a Service's address on to one of its pods."""

import random
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, dig, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import ENDPOINTS, SERVICES
from pytest_opregress.processes.threads import in_background
from pytest_opregress.sandbox.runtime import Sandbox

NO_PROGRAM = "the pods of this Service run no program in a sandbox"
CONNECT_SECONDS = 10


class ServiceProxy:
    """Listens on each Service's TCP ports in the pods' network. The test's `Cluster` feeds it the Services.

    It reads the Endpoints for each connection, so Kubernetes' own controller decides which pods are behind a Service.
    """

    def __init__(self, api: Api, sandbox: Sandbox) -> None:
        self._api, self._sandbox, self._network = api, sandbox, sandbox.network
        self._lock = threading.Lock()
        self._listeners: dict[str, dict[tuple[str, int], socket.socket]] = {}  # by each Service's uid
        self._connections: set[socket.socket] = set()
        self._is_closed = False

    def observe(self, service: Object, is_gone: bool) -> None:
        wanted = set() if is_gone else set(_addresses_of(service))
        with self._lock:
            listeners = self._listeners.setdefault(uid_of(service), {})
            for address in listeners.keys() - wanted:
                _stop(listeners.pop(address))
            if self._is_closed:
                return
            for address in wanted - listeners.keys():
                listener = listeners[address] = self._network.new_socket()
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(address)
                listener.listen(128)
                in_background("network", self._accept, listener, address)

    def connect(self, host: str, port: int) -> socket.socket:
        """Raises OSError, with a message fit for an explanation."""
        services = [item for item in self._api.items(SERVICES) if (host, port) in _addresses_of(item)]
        if not services:
            raise OSError(f"no Service has the address {host}:{port}")
        namespace, name = namespace_of(services[0]), name_of(services[0])
        if (namespace, name) == ("default", "kubernetes"):
            server = urlsplit(self._api.endpoint.url)
            return socket.create_connection((server.hostname, server.port or 443), CONNECT_SECONDS)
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
        if not (real := [backend for backend in backends if self._sandbox.runs_pod_at(backend[0])]):
            raise OSError(NO_PROGRAM)
        address, target = random.choice(real)
        try:
            return self._network.connect(address, target, CONNECT_SECONDS)
        except OSError as error:
            raise OSError(f"dial tcp {address}:{target}: {(error.strerror or str(error)).lower()}") from None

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
            self.carry(client, self.connect(*address))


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
