"""The proxy, on a Unix socket, through which the API server reaches this process and the pods that it runs."""

import json
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

from pytest_opregress.backends.http_servers import NamedThreads
from pytest_opregress.errors import HarnessError
from pytest_opregress.sandbox.service_proxy import NO_PROGRAM, ServiceProxy, relay
from pytest_opregress.text import one_line

_LOOPBACK = ("127.0.0.1", "localhost")
SOCKET, CONFIG = "egress.sock", "egress.json"
# The server's own names for its traffic to nodes and Services, and to the webhooks that have a `url`.
CLUSTER, CONTROL_PLANE = "cluster", "controlplane"


def config(folder: str, traffic: Iterable[str]) -> str:
    """The egress configuration for an API server that sees the proxy's socket in `folder`."""
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": f"{folder}/{SOCKET}"}}}
    return json.dumps(
        {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": name, "connection": connection} for name in traffic],
        }
    )


def server_flags(folder: str) -> dict[str, str]:
    return {"egress-selector-config-file": f"{folder}/{CONFIG}"}


class EgressProxy(NamedThreads, ThreadingUnixStreamServer):
    """A plane's proxy, which leads to the allowed ports of loopback and to the Services of the present test."""

    request_queue_size = socket.SOMAXCONN  # A Unix socket with a full queue refuses a connection at once.

    def __init__(
        self, folder: Path, is_open: Callable[[int], bool] = lambda _: True, dead_end: str = NO_PROGRAM
    ) -> None:
        (folder / SOCKET).unlink(missing_ok=True)  # An earlier run may have served this plane.
        super().__init__(str(folder / SOCKET), _ConnectHandler)
        self.services: ServiceProxy | None = None
        self.is_open, self.dead_end = is_open, dead_end
        self.serve_in_background()

    @contextmanager
    def reaching(self, services: ServiceProxy) -> Iterator[None]:
        self.services = services
        try:
            yield
        finally:
            self.services = None


class _ConnectHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: EgressProxy

    def do_CONNECT(self) -> None:
        self.close_connection = True
        services = self.server.services
        host, _, port = self.path.rpartition(":")
        try:
            if host in _LOOPBACK and self.server.is_open(int(port)):
                backend = socket.create_connection((host, int(port)))
            elif services:
                backend = services.connect(host, int(port))
            else:
                raise OSError(self.server.dead_end)
        except (OSError, HarnessError) as error:
            self._answer(502, one_line(str(error)))  # The API server quotes this in its own error.
            return
        self._answer(200, "OK")
        carry = services.carry if services and host not in _LOOPBACK else relay
        carry(self.connection, backend)

    def _answer(self, status: int, reason: str) -> None:
        self.wfile.write(f"HTTP/1.1 {status} {reason}\r\n\r\n".encode())
