"""The plugin's own small HTTP servers, and the one that serves a platform's admission hooks."""

import base64
import json
import socket
import ssl
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseServer, ThreadingMixIn, ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from pytest_opregress.cluster.admission_hooks import DOMAIN, Hook, review
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource
from pytest_opregress.processes.threads import in_background


class NamedThreads(ThreadingMixIn, BaseServer):
    """A server whose threads bear the plugin's prefix, so that none is taken for an operator that a test started."""

    socket: socket.socket

    def serve_in_background(self) -> None:
        in_background("network", self.serve_forever, 0.05)

    def process_request(self, request: Any, client_address: Any) -> None:
        in_background("network", self.process_request_thread, request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing, since the API server reports a failed call to whoever caused it."""

    def stop(self) -> None:
        with suppress(OSError):  # On Linux this wakes the server's thread, which would else sleep out its poll.
            self.socket.shutdown(socket.SHUT_RD)
        self.shutdown()
        self.server_close()


class TlsServer(NamedThreads, ThreadingTCPServer):
    """A TLS server that starts at once, on loopback. It takes a free port unless it is given one."""

    allow_reuse_address = True  # A given port may have just been closed.
    request_queue_size = socket.SOMAXCONN  # A controller makes hundreds of pods at once.

    def __init__(self, handler: type[BaseHTTPRequestHandler], context: ssl.SSLContext, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), handler)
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
    import trustme  # trustme is slow to import, and a plane that is reused may do without it.

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, authority.cert_pem.bytes()


class HookServer(TlsServer):
    """Serves a platform's admission hooks as webhooks. A `ManagedPlane` starts it when the first hook is added."""

    def __init__(self, api: Api) -> None:
        context, authority = new_loopback_certificate()
        self._api, self._bundle = api, base64.b64encode(authority).decode()
        self.hooks: dict[str, Hook] = {}
        self.failure: str | None = None
        super().__init__(_HookHandler, context)

    def add(self, hook: Hook) -> None:
        self.hooks[hook.name] = hook
        webhook: Object = {
            "name": f"{hook.name}.{DOMAIN}",
            "clientConfig": {"url": f"https://127.0.0.1:{self.port}/{hook.name}", "caBundle": self._bundle},
            "rules": [hook.rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        if hook.skipped_namespaces:
            elsewhere = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": hook.skipped_namespaces}
            webhook["namespaceSelector"] = {"matchExpressions": [elsewhere]}
        if hook.is_mutating:
            webhook["reinvocationPolicy"] = "IfNeeded"
        resource, configuration = _configuration_of(hook)
        self._api.create(resource, configuration | {"webhooks": [webhook]})

    def unregister(self) -> None:
        for hook in self.hooks.values():
            self._api.delete(*_configuration_of(hook))


def _configuration_of(hook: Hook) -> tuple[Resource, Object]:
    """The name sorts first, since webhooks run in name order and a platform's own plugins come before them all."""
    resource = MUTATING_WEBHOOKS if hook.is_mutating else VALIDATING_WEBHOOKS
    return resource, {"metadata": {"name": f"0-0-opregress-{hook.name}"}}


class _HookHandler(QuietHandler):
    server: HookServer

    def do_POST(self) -> None:
        hook = self.server.hooks[urlsplit(self.path).path.removeprefix("/")]
        question = json.loads(self.read_body())
        try:
            answer = review(hook, question)
        except Exception as error:  # The next health check reports it, so it cannot pass for a refusal.
            self.server.failure = f"the admission hook {hook.name} failed: {error!r}"
            self.answer(500, self.server.failure)
        else:
            self.answer(200, json.dumps(answer), "application/json")
