"""The loopback server that the API server calls: the kubelet's log endpoint, and the stand-ins for webhooks."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from pytest_opregress.backends.embedded.webhooks import STAND_IN_PATH, NoPodIsReady, allow
from pytest_opregress.backends.http_servers import QuietHandler, TlsServer
from pytest_opregress.kube.objects import Object

LogReader = Callable[[str, str, str], str | None]  # namespace, pod, container


class CallbackServer(TlsServer):
    """An `EmbeddedPlane`'s server for the present test's container logs and webhook stand-ins."""

    def __init__(self, folder: Path) -> None:
        self.read_log: LogReader | None = None
        self.review_for_pods: Callable[[str, Object], Object] = lambda _, review: allow(review)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.crt", folder / "server.key")
        context.load_verify_locations(folder / "ca.crt")
        context.verify_mode = ssl.CERT_OPTIONAL  # Webhook calls bring no certificate.
        super().__init__(_CallbackHandler, context)

    @contextmanager
    def serving(self, read_log: LogReader, review_for_pods: Callable[[str, Object], Object]) -> Iterator[None]:
        self.read_log, self.review_for_pods = read_log, review_for_pods
        try:
            yield
        finally:
            self.read_log, self.review_for_pods = None, lambda _, review: allow(review)


class _CallbackHandler(QuietHandler):
    server: CallbackServer

    def do_POST(self) -> None:
        path = urlsplit(self.path).path.removeprefix("/")
        if not path.startswith(STAND_IN_PATH):
            self.answer(501, "a simulated node serves only logs: use --cluster-backend kind")
            return
        try:
            answer = self.server.review_for_pods(path, json.loads(self.read_body()))
        except NoPodIsReady as error:
            self.answer(500, str(error))
        else:
            self.answer(200, json.dumps(answer), "application/json")

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        parts = [unquote(part) for part in address.path.split("/")[1:]]
        if not self.connection.getpeercert():
            self.answer(401, "only the API server may read logs")
        elif len(parts) != 4 or parts[0] != "containerLogs":
            self.answer(501, "a simulated node serves only logs: use --cluster-backend kind")
        elif not (read_log := self.server.read_log) or (log := read_log(*parts[1:])) is None:
            self.answer(400, "this container has no process: give its image `files`, `pull`, `archive` or `run`")
        else:
            lines = log.splitlines(keepends=True)
            tail = parse_qs(address.query).get("tailLines")
            skipped = max(0, len(lines) - int(tail[0])) if tail else 0
            self.answer(200, "".join(lines[skipped:]))
