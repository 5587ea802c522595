"""The server that the API server calls as the kubelet of each simulated node, and for the stand-ins of webhooks."""

import json
import select
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_opregress.backends.embedded.webhooks import STAND_IN_PATH, NoPodIsReady, allow
from pytest_opregress.backends.http_servers import QuietHandler, TlsServer
from pytest_opregress.kube.errors import NOT_ALLOWED
from pytest_opregress.kube.objects import Object
from pytest_opregress.kubelet.logs import NoLog

LogOpener = Callable[[str, str, str, Mapping[str, str]], Iterator[bytes]]  # namespace, pod, container and query
_ONLY_LOGS = f"{NOT_ALLOWED}a simulated node has no exec, attach, port-forward or proxy: use --cluster-backend kind"


class CallbackServer(TlsServer):
    """An `EmbeddedPlane` holds it, and the present test's `Cluster` gives it its answers."""

    def __init__(self, folder: Path, port: int = 0) -> None:
        self.open_log: LogOpener | None = None
        self.review_for_pods: Callable[[str, Object], Object] = lambda _, review: allow(review)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.crt", folder / "server.key")
        context.load_verify_locations(folder / "ca.crt")
        context.verify_mode = ssl.CERT_OPTIONAL  # Webhook calls bring no certificate.
        super().__init__(_CallbackHandler, context, port)

    @contextmanager
    def serving(self, open_log: LogOpener, review_for_pods: Callable[[str, Object], Object]) -> Iterator[None]:
        self.open_log, self.review_for_pods = open_log, review_for_pods
        try:
            yield
        finally:
            self.open_log, self.review_for_pods = None, lambda _, review: allow(review)


class _CallbackHandler(QuietHandler):
    server: CallbackServer

    def do_POST(self) -> None:
        path = urlsplit(self.path).path.removeprefix("/")
        if not path.startswith(STAND_IN_PATH):
            self.answer(501, _ONLY_LOGS)
            return
        try:
            answer = self.server.review_for_pods(path, json.loads(self.read_body()))
        except NoPodIsReady as error:
            self.answer(500, str(error))
        else:
            self.answer(200, json.dumps(answer), "application/json")

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        route, *names = (unquote(part) for part in address.path.split("/")[1:])
        if not self.connection.getpeercert():
            self.answer(401, "only the API server may read logs")
        elif route != "containerLogs" or len(names) != 3 or not (open_log := self.server.open_log):
            self.answer(501, _ONLY_LOGS)
        else:
            try:
                self._stream(open_log(names[0], names[1], names[2], dict(parse_qsl(address.query))))
            except NoLog as error:
                self.answer(400, str(error))

    def _stream(self, log: Iterator[bytes]) -> None:
        """The end of the connection is the end of the log."""
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        for chunk in log:
            self.wfile.write(chunk)
            if select.select([self.connection], [], [], 0)[0]:  # The reader has gone.
                return
