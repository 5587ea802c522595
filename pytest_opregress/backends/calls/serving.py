"""What the plugin's own small servers share."""

import socket
import ssl
from http.server import BaseHTTPRequestHandler
from socketserver import BaseServer, ThreadingMixIn, ThreadingTCPServer
from typing import Any

from pytest_opregress.processes.threads import in_background


class NamedThreads(ThreadingMixIn, BaseServer):
    """Its threads bear the plugin's prefix, so that they are not taken for an operator that a Python test started."""

    def serve_in_background(self) -> None:
        in_background("network", self.serve_forever, 0.05)

    def process_request(self, request: Any, client_address: Any) -> None:
        in_background("network", self.process_request_thread, request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The API server reports a failed call to whoever caused it."""

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class TlsServer(NamedThreads, ThreadingTCPServer):
    """It serves on a free port of loopback."""

    request_queue_size = socket.SOMAXCONN  # A controller makes hundreds of pods at once.

    def __init__(self, handler: type[BaseHTTPRequestHandler], context: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.port: int = self.server_address[1]
        self._context = context
        self.serve_in_background()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self._context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, status: int, text: str, content_type: str = "text/plain") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: pytest's output is not the place for an access log."""


def new_loopback_certificate() -> tuple[ssl.SSLContext, bytes]:
    """A server's context, and the certificate of the CA that its clients must trust."""
    import trustme  # It is slow to import, and a plane that is reused may do without it.

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, authority.cert_pem.bytes()
