"""What can stand between a user and their cluster, on loopback: proxies, a front end and an OIDC issuer."""

import base64
import json
import select
import socket
import ssl
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from socketserver import StreamRequestHandler
from urllib.parse import parse_qs, urlsplit

import trustme
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from loopback import serving

from pytest_opregress.backends.http_servers import QuietHandler, TlsServer

PROXY_USER, PROXY_PASSWORD = "someone", "the-proxy-password"


def encoded(data):
    return base64.b64encode(data).decode()


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
        while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
            (client if source is server else server).sendall(data)


@contextmanager
def http_proxy(port, needs_login=False):
    """Its address, and what it was asked to reach. Every tunnel leads to that port of loopback."""
    asked, login = [], "Basic " + encoded(f"{PROXY_USER}:{PROXY_PASSWORD}".encode())

    class Tunnel(QuietHandler):
        def do_CONNECT(self):
            self.close_connection = True
            if needs_login and self.headers["Proxy-Authorization"] != login:
                self.answer(407, "")
                return
            asked.append(self.path)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            _relay(self.request, port)

    with serving(Tunnel) as server:
        yield f"127.0.0.1:{server.server_port}", asked


@contextmanager
def socks_proxy(port):
    """Its address, and the logins that it was given. Every tunnel leads to that port of loopback."""
    logins = []

    class Tunnel(StreamRequestHandler):
        rbufsize = 0

        def counted(self):
            return self.rfile.read(self.rfile.read(1)[0])

        def handle(self):
            self.rfile.read(1), self.counted()  # The version, and the ways to log in.
            self.wfile.write(b"\5\2")
            self.rfile.read(1)
            logins.append((self.counted().decode(), self.counted().decode()))
            self.wfile.write(b"\1\0")
            self.rfile.read(10)  # The order to connect to an IPv4 address.
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            _relay(self.request, port)

    with serving(Tunnel) as server:
        yield f"127.0.0.1:{server.server_port}", logins


@contextmanager
def tls_server(handler, name="127.0.0.1", certificates=None):
    """A kubeconfig's `cluster` for it. `certificates` is a server's context and its CA."""
    if not certificates:
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        certificates = context, authority.cert_pem.bytes()
    server = TlsServer(handler, certificates[0])
    try:
        yield {"server": f"https://127.0.0.1:{server.port}", "certificate-authority-data": encoded(certificates[1])}
    finally:
        server.stop()


def certificates_without_key_identifiers(folder):
    """As the CAs of older EKS and GKE clusters issued them."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

    def issue(subject, public_key, extension):
        names = [x509.Name.from_rfc4514_string(f"CN={name}") for name in ("kubernetes", subject)]
        builder = x509.CertificateBuilder(*names, public_key, x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
        return builder.add_extension(extension, True).sign(key, hashes.SHA256()).public_bytes(pem)

    pem, server_key = serialization.Encoding.PEM, ec.generate_private_key(ec.SECP256R1())
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    secret = server_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := folder / "server.pem").write_bytes(issue("server", server_key.public_key(), address) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context, issue("kubernetes", key.public_key(), x509.BasicConstraints(True, None))


def front_end(endpoint, prefix="", accepts=lambda token: True):
    """A handler that serves the API server under a path and checks tokens of its own, as Rancher does."""
    pool = urllib3.HTTPSConnectionPool("127.0.0.1", urlsplit(endpoint.url).port, ca_certs=str(endpoint.authority))

    class FrontEnd(QuietHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/") or not self.headers["Host"].startswith("127.0.0.1:"):
                self.answer(404, "no such cluster")
            elif not accepts(self.headers.get("Authorization", "").removeprefix("Bearer ")):
                self.answer(401, "Unauthorized")
            else:
                headers = {"Authorization": f"Bearer {endpoint.token}"}
                response = pool.urlopen("GET", self.path.removeprefix(prefix), headers=headers)
                self.answer(response.status, response.data.decode(), "application/json")

    return FrontEnd


class Issuer:
    """An OIDC issuer that takes each refresh token once."""

    def __init__(self):
        self.refreshes, self.refused, self.lifetime, self._id_tokens = 0, [], 3600, set()

    @property
    def refresh_token(self):
        return f"refresh-token-{self.refreshes}"

    def id_token(self, seconds):
        claims = {"exp": int(time.time() + seconds), "jti": len(self._id_tokens)}
        parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned")]
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        if seconds > 0:
            self._id_tokens.add(token)
        return token

    def accepts(self, token):
        return token in self._id_tokens

    @contextmanager
    def serving(self):
        """The settings of a kubeconfig's `auth-provider`, with an id-token that has expired."""
        issuer = self

        class Handler(QuietHandler):
            def do_GET(self):
                document = {"token_endpoint": f"https://{self.headers['Host']}/token"}
                self.answer(200, json.dumps(document), "application/json")

            def do_POST(self):
                (given,) = parse_qs(self.read_body().decode())["refresh_token"]
                if given != issuer.refresh_token:
                    issuer.refused.append(given)
                    self.answer(400, f"invalid_grant: {given} is spent")
                    return
                issuer.refreshes += 1
                tokens = {"id_token": issuer.id_token(issuer.lifetime), "refresh_token": issuer.refresh_token}
                self.answer(200, json.dumps(tokens | {"access_token": "unused"}), "application/json")

        with tls_server(Handler) as served:
            yield {
                "idp-issuer-url": served["server"],
                "idp-certificate-authority-data": served["certificate-authority-data"],
                "client-id": "kubectl",
                "client-secret": "the-client-secret",
                "id-token": self.id_token(-3600),
                "refresh-token": self.refresh_token,
            }
