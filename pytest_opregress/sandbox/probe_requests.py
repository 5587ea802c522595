"""The HTTP, TCP and gRPC requests of probes. Each returns why it failed, or raises OSError."""

import http.client
import socket
import ssl
import struct
from contextlib import closing

from pytest_opregress.kube.objects import Object, maps

_SERVING = b"\x08\x01"  # a HealthCheckResponse whose status is SERVING


def http_get(connection: socket.socket, action: Object, authority: str) -> str | None:
    if action.get("scheme") == "HTTPS":
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # A kubelet checks no certificate either.
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = unverified.wrap_socket(connection)
    headers = {"User-Agent": "kube-probe/1", "Accept": "*/*", "Connection": "close"}
    headers |= {header["name"].title(): header["value"] for header in maps(action, "httpHeaders")}
    with closing(http.client.HTTPConnection(authority)) as client:
        client.sock = connection
        try:
            client.request("GET", "/" + action.get("path", "").removeprefix("/"), headers=headers)
            status = client.getresponse().status
        except (http.client.HTTPException, ValueError) as error:
            return f"no HTTP answer: {error!r}"
    return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"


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
