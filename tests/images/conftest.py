"""An empty store of images, and a real registry on loopback."""

import json
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from archives import member, new_run, tar
from registry import PROGRAMS, crane, push_layers


class Front(BaseHTTPRequestHandler):
    """Stands before the registry, to count requests and to refuse or hold them."""

    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        if server.hold and server.hold in self.path:
            server.holding.set()
            server.released.wait()
            return
        refused = server.password and self.headers["Authorization"] != f"Basic {server.password}"
        if status := 401 if refused else server.status:
            self.send_response(status)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
            return
        connection = HTTPConnection(server.registry)
        connection.request(self.command, self.path)
        answer = connection.getresponse()
        self.send_response(answer.status)
        for header in answer.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.read())
        connection.close()

    do_HEAD = do_GET

    def handle(self):
        with suppress(ConnectionError):
            # crane tries TLS first.
            if self.rfile.peek(1)[:1] == b"\x16":
                self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            else:
                super().handle()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPREGRESS_BIN_DIR", str(PROGRAMS.path("crane").parent))
    monkeypatch.setenv("OPREGRESS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path / "cache"


@pytest.fixture
def front(registry):
    """With one image, whose `reference` goes through the front and whose `direct` name does not."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Front)
    server.registry, server.paths, server.status, server.password, server.hold = registry, [], None, None, None
    server.holding, server.released = threading.Event(), threading.Event()
    server.address = f"127.0.0.1:{server.server_port}"
    server.reference, server.direct = f"{server.address}/app:1", f"{registry}/app:1"
    server.digest = push_layers(server.direct, [tar(member("version", b"1"))])
    server.layer = json.loads(crane("manifest", server.direct))["layers"][0]["digest"]
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    server.stop = lambda: (server.released.set(), server.shutdown(), server.server_close())
    yield server
    server.stop()


@pytest.fixture
def opened(tmp_path):
    def open_archive(content):
        (tmp_path / "image.tar").write_bytes(content)
        return new_run().open_archive(tmp_path / "image.tar")

    return open_archive
