"""A proxy on loopback, through which steps, Helm, kubectl, commands and the fixture's client all reach the cluster.

None of them is given the user's credentials, so the `Guard` sees every request that they make.
"""

import json
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import urllib3

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.existing.guard import Guard
from pytest_opregress.backends.existing.requests import HttpRequest
from pytest_opregress.backends.http_servers import QuietHandler, TlsServer, new_loopback_certificate
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.processes.folders import RunFolder

_NOT_FORWARDED = {
    *("authorization", "host", "connection", "keep-alive", "transfer-encoding", "date", "server"),
    *("content-length", "accept-encoding", "content-encoding"),
}


class Gateway:
    """The proxy of one plane. Each test's `Cluster` sets `guard` and `on_write`."""

    def __init__(self, connection: Connection, folder: RunFolder) -> None:
        self.connection = connection
        self.guard: Guard | None = None
        self.on_write: Callable[[HttpRequest, int], None] = lambda request, status: None
        self.streams: set[urllib3.BaseHTTPResponse] = set()
        self.writes = 0  # how many writes are on their way
        self.changed = threading.Condition()
        context, authority = new_loopback_certificate()
        handler: Any = partial(_GatewayHandler, self)
        self._server = TlsServer(handler, context)
        certificate = folder.write("gateway-ca.crt", authority)
        self.endpoint = Endpoint(f"https://127.0.0.1:{self._server.port}", certificate, secrets.token_urlsafe(32))

    def shut(self) -> None:
        """Return once no write of the test's can land any more, so that cleaning up finds them all."""
        with self.changed:
            self.guard = None
            self.changed.wait_for(lambda: not self.writes, 70)
        for response in list(self.streams):
            with suppress(ValueError, RuntimeError, OSError):
                response.shutdown()

    def stop(self) -> None:
        self.shut()
        self._server.stop()


class _GatewayHandler(QuietHandler):
    def __init__(self, gateway: Gateway, *arguments: Any) -> None:
        self._gateway = gateway
        super().__init__(*arguments)

    def _serve(self) -> None:
        gateway, is_write = self._gateway, self.command != "GET"
        if not secrets.compare_digest(self.headers.get("Authorization", ""), f"Bearer {gateway.endpoint.token}"):
            self._fail(401, "Unauthorized", "on an existing cluster, only the test's own kubeconfig is accepted")
            return
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() not in _NOT_FORWARDED}
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = HttpRequest(self.command, self.path, headers, body)
        with gateway.changed:
            guard = gateway.guard
            gateway.writes += is_write
        try:
            response = self._forward(guard, request)
        except NotAllowed as error:
            if guard:
                guard.note_denial(request, error)
            self._fail(403, "Forbidden", error.message)
            return
        except (HarnessError, urllib3.exceptions.HTTPError) as error:
            if self.command != "POST":  # With no answer, a client knows that it must not simply send it again.
                self._fail(503, "ServiceUnavailable", f"{gateway.connection} does not answer: {error}")
            elif guard:
                guard.failure = guard.failure or f"POST {self.path} to {gateway.connection} failed: {error}"
            self.close_connection = True
            return
        finally:
            with gateway.changed:
                gateway.writes -= is_write
                gateway.changed.notify_all()
        if is_write:
            gateway.on_write(request, response.status)
        self._relay(response, is_whole=is_write or response.status >= 300)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _forward(self, guard: Guard | None, request: HttpRequest) -> urllib3.BaseHTTPResponse:
        if not guard:
            raise NotAllowed("the test has ended")
        if "Upgrade" in self.headers or "Transfer-Encoding" in self.headers:
            raise NotAllowed("exec, attach, port-forward and streamed bodies cannot be tracked: use a Job")
        return guard.send(request)

    def _relay(self, response: urllib3.BaseHTTPResponse, is_whole: bool) -> None:
        self.send_response(response.status)
        for name, value in response.headers.items():
            if name.lower() not in _NOT_FORWARDED:
                self.send_header(name, value)
        if is_whole:
            self.send_header("Content-Length", str(len(response.data)))
            self.end_headers()
            self.wfile.write(response.data)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self._gateway.streams.add(response)
        try:
            for chunk in filter(None, response.stream(None, decode_content=True)):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        finally:
            self._gateway.streams.discard(response)
            response.close()

    def _fail(self, code: int, reason: str, message: str) -> None:
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
        self.close_connection = code == 401 or "Transfer-Encoding" in self.headers  # The request's body is unread.
        self.answer(code, json.dumps(status | {"message": message}), "application/json")
