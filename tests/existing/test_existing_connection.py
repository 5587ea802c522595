"""The existing backend connects wherever kubectl does, and leaves the user's kubeconfig working."""

import base64
import codecs
import json
import os
import pty
import select
import signal
import ssl
import stat
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import trustme
import yaml
from access_points import (
    PROXY_PASSWORD,
    PROXY_USER,
    Issuer,
    certificates_without_key_identifiers,
    front_end,
    http_proxy,
    socks_proxy,
    tls_server,
)
from builders import apply, expect, pod, thing
from project import api_of, eventually, still_running

from pytest_opregress.backends.existing.connection import Connection
from pytest_opregress.backends.http_servers import QuietHandler
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube import api as api_module
from pytest_opregress.kube.errors import NotAllowed, ServerError, Unauthorized, Unreachable
from pytest_opregress.kube.resources import CONFIG_MAPS, NAMESPACES, PODS, SECRETS
from pytest_opregress.programs.cache import Programs

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

EXEC_API = "client.authentication.k8s.io/v1"
EXISTING = ["--cluster-backend=existing", "--cluster-kubeconfig=login/config"]
NO_SERVER = {"server": "https://127.0.0.1:1"}


class Login:
    """The user's kubeconfig, which at first has an administrator's token for the outer cluster."""

    def __init__(self, project, stack, endpoint=None):
        self.project, self.endpoint, self.enter = project, endpoint, stack.enter_context
        self.kubectl, self.file = Programs().path("kubectl"), project.path / "login/config"
        self.cluster, self.user = dict(NO_SERVER), {"token": "the-token"}
        if endpoint:
            self.cluster = json.loads(endpoint.kubeconfig())["clusters"][0]["cluster"]
            self.user, self.port = {"token": endpoint.token}, urlsplit(endpoint.url).port

    def document(self):
        return {
            "contexts": [{"name": "qa", "context": {"cluster": "qa", "user": "qa"}}],
            "clusters": [{"name": "qa", "cluster": self.cluster}],
            "users": [{"name": "qa", "user": self.user}],
        }

    def save(self):
        return self.project.write("login/config", self.document())

    def open(self, file=None):
        return self.enter(closing(Connection(file or self.save(), None, self.kubectl)))

    def use_plugin(self, script, **settings):
        """The script sets `status`."""
        lines = ["#!" + sys.executable, "import json, os, sys", script]
        lines += [f"print(json.dumps(dict(apiVersion={EXEC_API!r}, kind='ExecCredential', status=status)))"]
        self.project.write("login/bin/plugin", "\n".join(lines)).chmod(0o700)
        self.user = {"exec": {"apiVersion": EXEC_API, "command": "bin/plugin", "interactiveMode": "Never", **settings}}

    def use_oidc(self):
        issuer = Issuer()
        self.user = {"auth-provider": {"name": "oidc", "config": self.enter(issuer.serving())}}
        self.cluster = self.enter(tls_server(front_end(self.endpoint, accepts=issuer.accepts)))
        return issuer

    def run_own_kubectl(self):
        command = [self.kubectl, f"--kubeconfig={self.file}", "--context=qa", "get", "--raw=/version"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def failure(self, kind=HarnessError):
        with pytest.raises(kind) as caught:
            self.open().version()
        return str(caught.value)


@pytest.fixture
def login(operator_cluster, project):
    with ExitStack() as stack:
        yield Login(project, stack, api_of(operator_cluster).endpoint)


@pytest.fixture
def lone_login(project):
    """For a test that needs no cluster."""
    with ExitStack() as stack:
        yield Login(project, stack)


def works(connection):
    return connection.api.get(NAMESPACES, None, "default")["metadata"]["name"] == "default"


def proxies_under(pid=None):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if child.name() == "kubectl" and child.cmdline()[1:2] == ["proxy"]:
                found.append(child)
    return found


def test_bad_options_are_usage_errors(lone_login, project, monkeypatch):
    lone_login.use_plugin("sys.exit('log in first')")
    document = lone_login.document() | {"current-context": "qa"}
    document["contexts"].append({"name": "lost", "context": {"cluster": "none"}})
    monkeypatch.setenv("KUBECONFIG", str(project.write("login/config", document)))
    for options, messages in [
        (
            [EXISTING[0], "--audit-operator=login/config", "--keep-cluster", "--numprocesses=2"],
            ["needs --cluster-kubeconfig=FILE", "cannot reshape", "nothing is left", "one at a time"],
        ),
        ([EXISTING[0]], ["needs --cluster-kubeconfig=FILE"]),
        ([EXISTING[1]], ["goes only with --cluster-backend existing"]),
        (EXISTING, ["has several contexts: add --cluster-context"]),
        ([*EXISTING, "--cluster-context=lost"], ["leads to no server"]),
        ([*EXISTING, "--cluster-context=qa"], ["cannot load the credentials", "log in first"]),
    ]:
        outcome = project.run(*options)
        assert outcome.ret == pytest.ExitCode.USAGE_ERROR
        assert [text for text in messages if text not in str(outcome.stderr)] == []


def test_offline_a_folder_with_only_kubectl_is_enough(login, project, monkeypatch):
    login.save()
    project.scenario("a", expect(object="namespace/default"))
    monkeypatch.setenv("OPREGRESS_BIN_DIR", str(folder := project.pytester.mkdir("programs")))
    monkeypatch.setenv("TMPDIR", str(project.pytester.mkdir("too-long-for-a-socket-" * 5)))
    assert "holds no executable kubectl" in project.run(*EXISTING).text
    (folder / "kubectl").symlink_to(login.kubectl)
    assert list(project.run(*EXISTING).verdicts.values()) == ["verified"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no context"),
        ("users:\n- user: {token: the-token\n  name: [", r"is not a valid kubeconfig \(line \d\)"),
        ("users: [{name: a, user: {token: the-token}}, {name: a}]", 'duplicate name "a"'),
        ("kind: Secret\napiVersion: v1\ndata: {a: the-token}", "is not a valid kubeconfig"),
        (
            "contexts: [{name: a, context: {cluster: a}}]\nclusters: [{name: a, cluster: {server: 'https://[::1'}}]",
            "leads to no server",
        ),
        (None, "cannot read login/config: No such file"),
    ],
)
def test_a_bad_file_is_named_and_not_quoted(lone_login, project, text, message):
    with pytest.raises(HarnessError, match=message) as caught:
        lone_login.open(lone_login.file if text is None else project.write("login/config", text))
    assert "the-token" not in str(caught.value)


def test_the_file_can_be_saved_in_any_way_and_is_left_as_it_is(login):
    text = "# mine\n" + login.save().read_text()
    for content in [
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        text.encode("utf-16"),
        json.dumps(login.document(), indent="\t").encode(),
        text.replace("token: ", "token:\t").encode(),
    ]:
        login.file.unlink()
        login.file.write_bytes(content)
        login.file.chmod(0o400)
        assert works(login.open(login.file))
        assert (login.file.read_bytes(), list(login.file.parent.iterdir())) == (content, [login.file])


def test_paths_are_relative_to_the_file_and_a_token_file_is_read_again(login, project):
    project.write("login/ca.crt", base64.b64decode(login.cluster.pop("certificate-authority-data")).decode())
    project.write("login/token", "expired")
    login.cluster["certificate-authority"], login.user = "ca.crt", {"tokenFile": "token"}
    connection = login.open()
    with pytest.raises(Unauthorized):
        works(connection)
    project.write("login/token", f"{login.endpoint.token}\n")
    assert works(connection)


def test_a_new_login_is_taken_up_and_another_server_is_not(login):
    valid, login.user = login.user, {"token": "expired"}
    connection = login.open()
    login.user = valid
    login.save()
    assert works(connection)
    login.cluster, login.user = NO_SERVER, {"token": "for-another-cluster"}
    login.save()
    assert works(connection)


def test_a_rotated_refresh_token_is_saved_through_a_symbolic_link(login, project):
    issuer, target = login.use_oidc(), project.path / "dotfiles"
    login.save().rename(target)
    login.file.symlink_to(target)
    assert works(login.open(login.file))
    saved = yaml.safe_load(target.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (issuer.refreshes, saved["refresh-token"], login.file.is_symlink()) == (1, issuer.refresh_token, True)
    login.run_own_kubectl()


def test_the_users_kubectl_can_refresh_the_token_during_a_run(login):
    issuer = login.use_oidc()
    issuer.lifetime = 5  # kubectl refreshes a token that has less than ten seconds left.
    connection = login.open()
    for _ in range(2):
        assert works(connection)
        login.run_own_kubectl()
    assert (issuer.refreshes, issuer.refused) == (4, [])


@pytest.mark.parametrize("obstacle", ["file", "folder", "lock"])
def test_a_refresh_token_is_not_spent_where_the_next_cannot_be_saved(login, obstacle, request):
    issuer = login.use_oidc()
    expired = login.save().read_text()
    login.user["auth-provider"]["config"]["id-token"] = issuer.id_token(3600)
    files = [login.save(), login.project.write("login/expired", expired)]
    for file in files:
        if obstacle == "lock":
            Path(f"{file}.lock").touch()
            continue
        (path := file if obstacle == "file" else file.parent).chmod(0o500)
        request.addfinalizer(lambda path=path: path.chmod(0o700))
        if os.access(path, os.W_OK):
            pytest.skip("root can write anywhere")
    assert works(login.open(files[0]))
    with pytest.raises(HarnessError, match="Make login/expired and its folder writable"):
        works(login.open(files[1]))
    assert issuer.refreshes == 0


def test_a_spent_refresh_token_is_reported_and_not_shown(login):
    login.use_oidc().refreshes = 1
    message = login.failure()
    assert "cannot load the credentials of the context qa" in message
    assert "invalid_grant: [hidden] is spent" in message


def test_a_ca_without_key_identifiers_is_trusted(login, tmp_path):
    certificates = certificates_without_key_identifiers(tmp_path)
    login.cluster = login.enter(tls_server(front_end(login.endpoint), certificates=certificates))
    assert works(login.open())


def test_the_certificate_is_checked_as_the_kubeconfig_says(login):
    served = login.cluster = login.enter(tls_server(front_end(login.endpoint), name="api.example.test"))
    assert "x509" in login.failure(Unreachable)
    login.cluster = served | {"tls-server-name": "api.example.test"}
    assert works(login.open())
    login.cluster = {"server": served["server"], "insecure-skip-tls-verify": True}
    assert works(login.open())


def test_a_server_can_have_a_path_or_lack_a_scheme(login):
    login.cluster["server"] = login.cluster["server"].removeprefix("https://")
    assert works(login.open())
    login.cluster = login.enter(tls_server(front_end(login.endpoint, prefix="/k8s/clusters/c-1")))
    login.cluster["server"] += "/k8s/clusters/c-1/"
    assert works(login.open())


def test_the_kubeconfigs_proxy_is_used_and_the_environments_is_not_for_loopback(login, monkeypatch):
    address, asked = login.enter(http_proxy(login.port))
    monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
    assert works(login.open())
    assert asked == []
    login.cluster["proxy-url"] = f"http://{address}"
    assert works(login.open())
    assert asked == [f"127.0.0.1:{login.port}"]


def test_the_environments_proxy_is_used_with_its_login(login, monkeypatch):
    address, asked = login.enter(http_proxy(login.port, needs_login=True))
    monkeypatch.setenv("HTTPS_PROXY", f"http://{PROXY_USER}:{PROXY_PASSWORD}@{address}")
    monkeypatch.setenv("NO_PROXY", "other.example.test")
    login.cluster |= {"server": "https://api.example.test:6443", "tls-server-name": "127.0.0.1"}
    assert works(login.open())
    assert asked == ["api.example.test:6443"]


def test_a_proxy_gets_its_login_and_no_message_does(login):
    address, _ = login.enter(http_proxy(login.port, needs_login=True))
    login.cluster["proxy-url"] = f"http://{PROXY_USER}:{PROXY_PASSWORD}@{address}"
    assert works(login.open())
    for scheme, reason in [("http", "Proxy Authentication Required"), ("ftp", "unsupported scheme")]:
        login.cluster["proxy-url"] = f"{scheme}://{PROXY_USER}:mistyped@{address}"
        message = login.failure()
        assert reason in message
        assert "mistyped" not in message


def test_a_socks_proxy_is_used(login):
    address, logins = login.enter(socks_proxy(login.port))
    login.cluster["proxy-url"] = f"socks5://{PROXY_USER}:{PROXY_PASSWORD}@{address}"
    assert works(login.open())
    assert logins == [(PROXY_USER, PROXY_PASSWORD)]


def test_an_exec_plugin_is_told_of_the_cluster_and_can_return_a_certificate(lone_login):
    class Server(QuietHandler):
        def do_GET(self):
            self.answer(200, json.dumps(self.request.getpeercert()["subjectAltName"]))

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, client = ssl.CERT_REQUIRED, authority.issue_cert("me@example.test")
    lone_login.cluster = lone_login.enter(tls_server(Server, certificates=(context, authority.cert_pem.bytes())))
    status = {
        "clientCertificateData": client.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": client.private_key_pem.bytes().decode(),
    }
    told = "json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster']['server']"
    script = f"assert {told} == {lone_login.cluster['server']!r}\nstatus = {status!r}"
    lone_login.use_plugin(script, provideClusterInfo=True)
    assert lone_login.open().api.json("GET", "/whoami") == [["email", "me@example.test"]]


def test_a_post_is_sent_once_more_after_a_401(login):
    script = f"status = dict(token={login.endpoint.token!r} if os.path.exists('asked') else 'expired')"
    login.use_plugin(f"{script}\nopen('asked', 'w')")
    assert login.open().api.create(CONFIG_MAPS, thing("ConfigMap", "a", namespace="default"))["metadata"]["uid"]


def test_a_failed_login_is_explained_without_credentials(lone_login):
    secrets = {"args": ["--client-secret=first-secret"], "env": [{"name": "API_TOKEN", "value": "second-secret"}]}
    lone_login.use_plugin("sys.exit(f'session over: {sys.argv[1]} {os.getenv(\"API_TOKEN\")}')", **secrets)
    assert lone_login.failure().endswith("exit code 1\nsession over: --client-secret=[hidden] [hidden]")
    lone_login.use_plugin("print('issued-secret'); sys.exit()")
    assert lone_login.failure().endswith("its exec plugin printed no valid ExecCredential")
    lone_login.use_plugin("", command="no-such-plugin", installHint="ask the platform team")
    assert "ask the platform team" in lone_login.failure()
    lone_login.user = {}
    assert "its user has no credentials" in lone_login.failure()


def test_what_a_waiting_plugin_says_is_shown(login, project):
    script = "print('visit the login page', file=sys.stderr)\nimport time\n"
    script += f"while not os.path.exists('visited'): time.sleep(0.05)\nstatus = dict(token={login.endpoint.token!r})"
    login.use_plugin(script)
    login.save()
    project.scenario("a", expect(object="namespace/default"))
    run = project.start(*EXISTING)
    eventually(lambda: "visit the login page" in (project.path / "output-0.txt").read_text(), 30)
    project.write("visited", "")
    assert run.wait(120) == 0
    assert "proxying" not in (project.path / "output-0.txt").read_text()


ASKS_ON_STANDARD_INPUT = "print('password? ', end='', file=sys.stderr, flush=True); status = dict(token=input())"
ASKS_ON_THE_TERMINAL_ONCE = """
if not os.path.exists('saved'):
    print('password? ', file=open('/dev/tty', 'w'), flush=True)
    typed = open('/dev/tty').readline().strip()
    open('saved', 'w').write(typed)
status = dict(token=open('saved').read())
"""


@pytest.mark.parametrize(
    ("script", "mode"), [(ASKS_ON_STANDARD_INPUT, "Always"), (ASKS_ON_THE_TERMINAL_ONCE, "Never")], ids=["stdin", "tty"]
)
def test_a_plugin_can_ask_at_the_terminal(login, project, script, mode):
    login.use_plugin(script, interactiveMode=mode)
    login.save()
    project.scenario("a", expect(object="namespace/default"))
    keyboard, terminal = pty.openpty()
    start = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, '-m', 'pytest', *sys.argv[1:]])"
    run, screen = subprocess.Popen([sys.executable, "-c", start, *EXISTING], stdin=terminal), bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 65536))
        assert text in screen or b"ERROR" not in screen, screen.decode()
        return text in screen

    try:
        eventually(lambda: shows(b"password? "))
        os.write(keyboard, f"{login.endpoint.token}\n".encode())
        eventually(lambda: shows(b"1 passed"))
    finally:
        run.kill()
        run.wait()
        os.close(keyboard)
        os.close(terminal)


def test_with_as_a_request_has_only_that_users_rights(login):
    login.user["as"] = "visitor"
    api = login.open().api
    with pytest.raises(NotAllowed, match='User "visitor" cannot list'):
        api.items(SECRETS, "default")
    for headers in ({"Impersonate-User": "system:kube-controller-manager"}, {"impersonate-group": "system:masters"}):
        with pytest.raises(NotAllowed, match="acts as visitor"):
            api.send("GET", SECRETS.path("default"), headers=headers)


def test_a_watch_flows_at_once_and_no_name_is_filtered(login):
    api = login.open().api
    watch = api.send("GET", PODS.path("default"), query={"watch": "true"}, stream=True)
    api.create(PODS, pod("executor", namespace="default"))
    assert json.loads(watch.readline())["object"]["metadata"]["name"] == "executor"
    assert api.get(PODS, "default", "executor")
    watch.close()


def test_the_servers_errors_and_headers_pass(lone_login):
    class Busy(QuietHandler):
        def do_GET(self):
            self.send_response_only(int(self.path[1:]))
            headers = {"Date": "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After": "7", "Audit-Id": "1"}
            for name, value in (headers | {"Content-Type": "text/plain", "Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()

    lone_login.cluster = lone_login.enter(tls_server(Busy))
    connection = lone_login.open()
    assert connection.urlopen("GET", "/429", {}).headers["Retry-After"] == "7"
    assert connection.now == datetime(2001, 1, 1, tzinfo=UTC)
    with pytest.raises(ServerError):
        connection.api.send_once("GET", "/500")


@pytest.mark.parametrize("answer", [None, 502, 504])
def test_a_post_that_may_have_landed_is_not_sent_again(lone_login, monkeypatch, answer):
    posts = []

    class LosesTheAnswer(QuietHandler):
        def do_POST(self):
            posts.append(self.read_body())
            self.close_connection = True
            if answer:
                self.answer(answer, "<h1>A load balancer's page</h1>", "text/html")

    monkeypatch.setattr(api_module, "RETRY_SECONDS", 2)
    lone_login.cluster = lone_login.enter(tls_server(LosesTheAnswer))
    with pytest.raises(Unreachable) as caught:
        lone_login.open().api.create(PODS, pod("a", namespace="default"))
    assert (len(posts), caught.value.was_sent) == (1, True)


def test_a_server_that_is_down_has_not_been_sent_anything(lone_login):
    with pytest.raises(Unreachable, match=r"127\.0\.0\.1:1 does not answer.*refused") as caught:
        lone_login.open().api.send_once("POST", PODS.path("default"), {})
    assert not caught.value.was_sent


def test_kubectl_is_private_is_replaced_if_it_dies_and_ends_with_the_connection(login):
    connection = login.open()
    assert works(connection)
    (first,) = proxies_under()
    assert [item for item in first.net_connections("inet") if item.status == psutil.CONN_LISTEN] == []
    (address,) = {Path(item.laddr) for item in first.net_connections("unix") if item.laddr}
    assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
    assert login.endpoint.token not in " ".join(first.cmdline())
    first.kill()
    eventually(lambda: not first.is_running())
    assert connection.api.send_once("POST", CONFIG_MAPS.path("default"), thing("ConfigMap", "a")).status == 201
    connection.close()
    with pytest.raises(HarnessError, match="is closed"):
        works(connection)
    assert (proxies_under(), address.parent.exists()) == ([], False)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_kubectl_outlives_ctrl_c_and_does_not_outlive_pytest(login, operator_cluster, project, ending):
    login.save()
    project.scenario("a", apply(thing("ConfigMap", "ours")), {"run": ["sh", "-c", "touch reached; exec sleep 600"]})
    run = project.start(*EXISTING)
    eventually((project.path / "scenarios/a/reached").exists)
    (kubectl,) = proxies_under(run.pid)
    assert os.getsid(kubectl.pid) != os.getsid(run.pid)  # A terminal sends Ctrl-C within its own session.
    run.send_signal(ending)
    run.wait(120)
    eventually(lambda: not still_running([kubectl]))
    assert bool(api_of(operator_cluster).get(CONFIG_MAPS, "default", "ours")) == (ending == signal.SIGKILL)
