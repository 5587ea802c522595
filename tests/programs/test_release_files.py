"""The projects' own release files, against a mirror on loopback that has their layout."""

import gzip
import hashlib
import platform
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import certifi
import pytest
import trustme
from archives import member, tar
from builders import expect
from loopback import serving

from pytest_opregress import HarnessError
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import DEFAULT, Version

pytestmark = pytest.mark.own_planes

KUBERNETES = "/dl.k8s.io/release"
KUBECTL = f"{KUBERNETES}/v1.36.4/bin/linux/amd64/kubectl"
ETCD = "/github.com/etcd-io/etcd/releases/download/v3.6.6"
KIND = "/github.com/kubernetes-sigs/kind/releases/download"
FETCH_KUBECTL = [
    sys.executable,
    "-c",
    "from pytest_opregress.programs.cache import Programs, Version; Programs().path('kubectl', Version(36))",
]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def archive(path):
    return gzip.compress(tar(*(member(name, name.encode()) for name in ("README.md", path))))


def published():
    """Each program's content is its own path."""
    files = {f"{KUBERNETES}/stable-1.{minor}.txt": f"v1.{minor}.4\n" for minor in (27, 36)}
    for arch in ("amd64", "arm64"):
        for release in ("1.27.4", "1.33.7", "1.34.3", "1.36.4"):
            for program in ("kubectl", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
                path = f"{KUBERNETES}/v{release}/bin/linux/{arch}/{program}"
                files |= {path: path, f"{path}.sha256": sha256(path.encode())}
        path = f"{KIND}/v0.33.0/kind-linux-{arch}"
        files |= {path: path, f"{path}.sha256sum": f"{sha256(path.encode())}  kind-linux-{arch}\n"}
        name = f"etcd-v3.6.6-linux-{arch}"
        files[f"{ETCD}/{name}.tar.gz"] = data = archive(f"{name}/etcd")
        files[f"{ETCD}/SHA256SUMS"] = files.get(f"{ETCD}/SHA256SUMS", "") + f"{sha256(data)}  {name}.tar.gz\n"
    name = "helm-v4.2.0-darwin-arm64.tar.gz"
    files[f"/get.helm.sh/{name}"] = data = archive("darwin-arm64/helm")
    files[f"/get.helm.sh/{name}.sha256sum"] = f"{sha256(data)}  {name}\n"
    return {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if not self.path.startswith("/storage/"):  # The real hosts redirect too.
            self.send_response(302)
            self.send_header("Location", f"/storage{self.path}")
            self.end_headers()
            return
        server.requests.append(path := self.path.removeprefix("/storage"))
        if isinstance(data := server.files.get(path, 404), int):
            self.send_error(data)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(server.tamper(data) if path == KUBECTL else data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(project, tmp_path, monkeypatch):
    with serving(Mirror) as server:
        server.files, server.requests, server.tamper, server.cache = published(), [], bytes, tmp_path / "cache"
        for variable in ("OPREGRESS_RELEASE_MIRROR", "OPREGRESS_CHANNEL"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("OPREGRESS_CACHE_DIR", str(server.cache))
        monkeypatch.delenv("OPREGRESS_BIN_DIR", raising=False)
        yield server


@pytest.fixture
def authority(mirror, tmp_path, monkeypatch):
    """The mirror now speaks TLS, and Python has no CA store, like python.org's for macOS. This is its CA's file."""
    made, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    made.issue_cert("127.0.0.1").configure_cert(context)
    made.cert_pem.write_to_path(file := tmp_path / "ca.pem")
    mirror.socket = context.wrap_socket(mirror.socket, server_side=True)
    monkeypatch.setenv("OPREGRESS_RELEASE_MIRROR", f"https://127.0.0.1:{mirror.server_port}")
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "absent"))
    return str(file)


def pretend(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


@pytest.mark.parametrize(
    ("host", "program", "version", "source"),
    [
        ("Linux x86_64", "kube-scheduler", "1.27", "v1.27.4/bin/linux/amd64/kube-scheduler"),
        ("Linux x86_64", "kubectl", "1.33.7", "v1.33.7/bin/linux/amd64/kubectl"),
        ("Linux x86_64", "etcd", "1.36", "etcd-v3.6.6-linux-amd64/etcd"),
        ("Linux x86_64", "kind", "1.36", "v0.33.0/kind-linux-amd64"),
        ("Linux aarch64", "kube-apiserver", "1.34", "v1.34.3/bin/linux/arm64/kube-apiserver"),
        ("Linux aarch64", "etcd", "1.34", "etcd-v3.6.6-linux-arm64/etcd"),
        ("Darwin arm64", "helm", "1.34", "darwin-arm64/helm"),
    ],
)
def test_what_conda_forge_lacks_is_fetched_once(mirror, monkeypatch, host, program, version, source):
    pretend(monkeypatch, *host.split())
    path = Programs().path(program, Version.parse(version))
    assert (path.read_text().endswith(source), path.stat().st_mode & 0o111) == (True, 0o111)
    mirror.requests.clear()
    assert (Programs().path(program, Version.parse(version)), mirror.requests) == (path, [])


def test_musl_gets_the_release_files_since_conda_forges_programs_need_glibc(mirror, monkeypatch):
    pretend(monkeypatch, "Linux", "x86_64")
    monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2.5"))
    assert Programs().path("kube-apiserver", DEFAULT).read_text().endswith("/linux/amd64/kube-apiserver")


def test_only_linux_has_a_control_plane(mirror, monkeypatch):
    pretend(monkeypatch, "Darwin", "arm64")
    with pytest.raises(HarnessError, match=r"needs Linux.*--cluster-backend kind or existing"):
        Programs().path("kube-apiserver", DEFAULT)
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("files", "tamper", "cause"),
    [
        ({}, lambda data: data[:9], "kubectl broke off after 9 bytes"),
        ({}, lambda data: data[::-1], "but the published one is"),
        ({f"{KUBECTL}.sha256": b"<html>Log in</html>"}, bytes, "holds no SHA-256 of kubectl"),
        ({f"{KUBECTL}.sha256": 404}, bytes, "no such release for linux/amd64"),
        ({KUBECTL: 503}, bytes, "answered 503"),
        ({f"{KUBERNETES}/stable-1.36.txt": b"v1.37.0"}, bytes, "names no release of Kubernetes 1.36"),
    ],
)
def test_a_bad_download_names_its_cause_and_leaves_nothing(mirror, files, tamper, cause):
    mirror.files, mirror.tamper = mirror.files | files, tamper
    with pytest.raises(HarnessError, match=cause):
        Programs().path("kubectl", Version(36))
    assert [file.suffix for file in mirror.cache.iterdir() if file.suffix != ".lock"] == []


@pytest.mark.parametrize(
    ("url", "cause"), [(None, "Connection refused. Check the network"), ("a/b", "is not a mirror's address")]
)
def test_a_mirror_that_cannot_be_used(mirror, monkeypatch, url, cause):
    mirror.shutdown()
    mirror.server_close()
    if url:
        monkeypatch.setenv("OPREGRESS_RELEASE_MIRROR", url)
    with pytest.raises(HarnessError, match=cause):
        Programs().path("kubectl", Version(36))


def test_the_systems_authorities_are_trusted_where_python_has_none(authority, monkeypatch):
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [authority])
    assert Programs().path("kubectl", Version(36)).read_text() == KUBECTL


def test_an_untrusted_certificate_is_named_and_its_remedy_works(authority, monkeypatch):
    with pytest.raises(HarnessError, match=r"certificate .* is not trusted.*local issuer.*SSL_CERT_FILE") as caught:
        Programs().path("kubectl", Version(36))
    assert "network" not in str(caught.value)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    assert Programs().path("kubectl", Version(36)).read_text() == KUBECTL


def test_an_untrusted_conda_channel_is_named_too(mirror, authority, monkeypatch):
    monkeypatch.setenv("OPREGRESS_CHANNEL", f"https://127.0.0.1:{mirror.server_port}/channel")
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
    pretend(monkeypatch, "Linux", "x86_64")
    with pytest.raises(HarnessError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
        Programs().path("kubectl", DEFAULT)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    with pytest.raises(HarnessError):
        Programs().path("kubectl", DEFAULT)
    assert mirror.requests


def test_a_killed_download_is_never_used_and_runs_at_once_share_the_next(mirror):
    def kill_the_run(data):
        run.kill()
        run.wait()
        return data[:9]

    mirror.tamper = kill_the_run
    run = subprocess.Popen(FETCH_KUBECTL)
    assert (run.wait() != 0, Programs().at_hand("kubectl", Version(36))) == (True, None)
    mirror.tamper, mirror.requests = bytes, []
    runs = [subprocess.Popen(FETCH_KUBECTL) for _ in range(3)]
    assert ([run.wait() for run in runs], mirror.requests.count(KUBECTL)) == ([0, 0, 0], 1)


def test_cluster_fetch_gets_all_that_a_node_image_needs(project, mirror):
    project.run("--cluster-fetch", "--cluster-backend=kind", "--kind-image=kindest/node:v1.36.1")
    programs = ("kube-apiserver", "etcd", "kubectl", "kind")
    assert [name for name in programs if not Programs().at_hand(name, Version(36))] == []


def test_an_untested_version_is_tried_and_its_result_says_so(project, mirror):
    project.scenario("a", expect(pods="all"), cluster={"kubernetes": ">=1.99"})
    outcome = project.run()
    (result,) = outcome.results.values()
    assert (result["version"], result["verdict"]) == ("1.99", "error")
    assert "stable-1.99.txt does not exist: there is no such release" in result["explanation"]
    assert "warning: pytest-opregress has not been tested with Kubernetes 1.99" in outcome.text
    assert "not been tested with Kubernetes 1.99" in str(result["notes"])
