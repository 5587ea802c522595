"""The loopback server that the API server calls: the kubelet's log endpoint, and the OpenShift bridge."""

import json
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pytest_opregress.clusters import openshift
from pytest_opregress.kube.watch import THREAD_PREFIX

LogReader = Callable[[str, str, str], str | None]  # namespace, pod, container


class CallbackServer(ThreadingTCPServer):
    def __init__(self, folder: Path, read_log: LogReader) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.read_log = read_log
        self.port: int = self.server_address[1]
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(folder / "server.crt", folder / "server.key")
        self._context.load_verify_locations(folder / "ca.crt")
        self._context.verify_mode = ssl.CERT_OPTIONAL  # webhook calls bring no certificate
        threading.Thread(target=self.serve_forever, args=[0.05], name=f"{THREAD_PREFIX}-callbacks", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        name = f"{THREAD_PREFIX}-callback"
        threading.Thread(
            target=self.process_request_thread, args=[request, client_address], name=name, daemon=True
        ).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self._context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The API server reports a failed call to whoever caused it."""

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: CallbackServer

    def do_POST(self) -> None:
        if urlsplit(self.path).path != openshift.WEBHOOK_PATH:
            self._answer(501, "a simulated node serves only logs: use --cluster-backend kind")
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, json.dumps(openshift.review(request)), "application/json")

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        parts = [unquote(part) for part in address.path.split("/")[1:]]
        if not self.connection.getpeercert():
            self._answer(401, "only the API server may read logs")
        elif len(parts) != 4 or parts[0] != "containerLogs":
            self._answer(501, "a simulated node serves only logs: use --cluster-backend kind")
        elif (log := self.server.read_log(*parts[1:])) is None:
            self._answer(400, "this container has no process: give its image a `run` command")
        else:
            tail = parse_qs(address.query).get("tailLines")
            lines = log.splitlines(keepends=True)
            self._answer(200, "".join(lines[max(0, len(lines) - int(tail[0])) :]) if tail else log)

    def _answer(self, status: int, text: str, content_type: str = "text/plain") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: pytest's output is not the place for an access log."""
