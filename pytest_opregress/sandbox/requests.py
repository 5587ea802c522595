"""The HTTP and gRPC requests that a kubelet sends to a container."""

import http.client
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urljoin, urlsplit

from pytest_opregress.kube.objects import Object, maps

MOST_REQUESTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_SERVING = b"\x08\x01"  # a HealthCheckResponse whose status is SERVING


def http_status(connect: Callable[[int], socket.socket], action: Object, address: str, port: int) -> int:
    """A redirect is followed only on the same host, as a kubelet does. Raises OSError if no answer comes."""
    headers = {"User-Agent": "kube-probe/1", "Accept": "*/*", "Connection": "close"}
    headers |= {header["name"].title(): header["value"] for header in maps(action, "httpHeaders")}
    url = f"{action.get('scheme', 'HTTP').lower()}://{address}:{port}/{action.get('path', '').removeprefix('/')}"
    try:
        for _ in range(MOST_REQUESTS):
            status, location = _get(connect, url, headers)
            if status not in _REDIRECTS or not location or urlsplit(url := urljoin(url, location)).hostname != address:
                return status
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"no HTTP answer: {error!r}") from None
    raise OSError(f"stopped after {MOST_REQUESTS} redirects")


def _get(connect: Callable[[int], socket.socket], url: str, headers: dict[str, str]) -> tuple[int, str | None]:
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as client:
        client.sock = connect(parts.port or (443 if parts.scheme == "https" else 80))
        if parts.scheme == "https":
            unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # A kubelet checks no certificate either.
            unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
            client.sock = unverified.wrap_socket(client.sock)
        client.request("GET", parts._replace(scheme="", netloc="", fragment="").geturl() or "/", headers=headers)
        response = client.getresponse()
        return response.status, response.getheader("Location")


def grpc_health(connection: socket.socket, action: Object, authority: str) -> str | None:
    from h2 import events, exceptions
    from h2.connection import H2Connection

    service = (action.get("service") or "").encode()
    request = b"\x0a" + bytes([len(service)]) + service if service else b""  # A name has at most 63 bytes.
    client, answer = H2Connection(), b""
    client.initiate_connection()
    target = {":method": "POST", ":scheme": "http", ":path": "/grpc.health.v1.Health/Check", ":authority": authority}
    client.send_headers(1, [*target.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    client.send_data(1, struct.pack(">BI", 0, len(request)) + request, end_stream=True)
    try:
        connection.sendall(client.data_to_send())
        while received := connection.recv(65536):
            for event in client.receive_data(received):
                if isinstance(event, events.DataReceived):
                    answer += event.data
                elif isinstance(event, events.StreamEnded | events.StreamReset):
                    return None if answer[5:] == _SERVING else "service unhealthy (it did not answer SERVING)"
            connection.sendall(client.data_to_send())
    except exceptions.H2Error as error:
        return f"no gRPC answer: {error!r}"
    return "no gRPC answer"
