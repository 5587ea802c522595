"""`kubectl proxy` on a Unix socket in a private folder. kubectl logs in, and makes the connection to the server."""

import os
import re
import socket
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError, ProtocolError, ReadTimeoutError

from pytest_opregress.backends.existing.kubeconfig import Kubeconfig
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.processes.commands import Command
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import in_background, wait_until
from pytest_opregress.text import last_lines, printable

START_SECONDS = 120
_SERVING = "Starting to serve on "
# kubectl's words for the failures that come before a request is sent.
_PLUGIN_FAILED = "getting credentials: "
_LOGIN_FAILED = re.compile(
    rf"{_PLUGIN_FAILED}|failed to refresh token|could not persist new tokens|No valid id-token|ID Token is not"
    r'|token response did not contain|oidc: |Get "[^"]*/\.well-known/openid-configuration"'
)
_NOT_CONNECTED = re.compile(
    r"dial tcp|proxyconnect tcp|socks connect|tls: failed to verify|x509: |net/http: TLS handshake timeout"
)


class PluginExited(HarnessError):
    """The exec plugin ran and gave up, perhaps for want of a terminal."""


class Console:
    """The run's standard error and terminal. It must be made while pytest is not capturing."""

    def __init__(self) -> None:
        self._errors = os.fdopen(os.dup(2), "wb", buffering=0)
        self.terminal = _foreground_terminal()

    def show(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._errors.write(printable(text).encode())

    def run_in_foreground(self, command: Command, env: Mapping[str, str], cwd: Path) -> None:
        assert self.terminal
        with open(self.terminal, "rb", opener=_open_terminal) as keyboard:
            subprocess.run(command, stdin=keyboard, stdout=subprocess.DEVNULL, stderr=self._errors, env=env, cwd=cwd)

    def close(self) -> None:
        self._errors.close()


class KubectlProxy:
    """One kubectl process. It has its own session, so it survives Ctrl-C, and its guard ends it with pytest."""

    def __init__(self, kubeconfig: Kubeconfig, env: Mapping[str, str], cwd: Path, console: Console | None) -> None:
        self._kubeconfig, self._kubectl, self._env, self._cwd = kubeconfig, str(kubeconfig.kubectl), env, cwd
        self._console = console if kubeconfig.has_exec_plugin else None
        self._server = urlsplit(kubeconfig.server.rstrip("/"))
        self._stopped = threading.Event()
        self._folder = RunFolder()
        address = self._folder.path / "kubectl.sock"
        self._pool = _SocketPool("kubectl", maxsize=32, retries=False, address=address)
        try:
            self._options = kubeconfig.options(self._folder)
            self._process = Process(self._command(address), self._folder, "kubectl", env=env, cwd=cwd)
        except HarnessError:
            self._folder.remove()
            raise
        self._await_start()
        if self._console:
            in_background("login", self._show_plugin_output, self._console)

    def urlopen(self, method: str, path: str, headers: Mapping[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        """The server's answer. Without one, it raises HTTPError, or HarnessError if the login failed."""
        headers = {**headers, "Host": self._server.netloc, "Accept-Encoding": "gzip"}
        try:
            response = self._pool.urlopen(method, self._server.path + path, headers=headers, **options)
        except ReadTimeoutError:  # urllib3's message would name the socket's pool as the server.
            raise ProtocolError("the request timed out") from None
        if _is_from_a_proxy(response):
            raise self._failure(response.data.decode(errors="replace").strip() or f"status {response.status}")
        return response

    def log_in_at_the_terminal(self) -> bool:
        """Only in the foreground can a plugin open /dev/tty. What it saves there serves the proxy afterwards."""
        if not self._console or not self._console.terminal:
            return False
        command = [self._kubectl, "version", *self._options]
        self._console.run_in_foreground(command, self._env, self._cwd)
        return True

    def stop(self) -> None:
        self._stopped.set()
        self._process.kill()
        self._pool.close()
        self._folder.remove()

    def _command(self, address: Path) -> Command:
        # The filter would refuse a pod whose name starts with `exec`. The gateway has the rules for a test.
        command = [self._kubectl, "proxy", f"--unix-socket={address}", "--disable-filter", *self._options]
        if self._console and self._console.terminal:  # kubectl passes its input on to a plugin that has questions.
            return ["/bin/sh", "-c", 'exec "$@" <"$0"', self._console.terminal, *command]
        return command

    def _await_start(self) -> None:
        process = self._process
        try:
            wait_until(lambda: _SERVING in process.output() or process.exit_code() is not None, START_SECONDS, 0.02)
            if _SERVING not in (output := process.output()):
                reason = self._kubeconfig.hide_credentials(output) or "it did not start"
                reason = "its user has no credentials" if "Please enter Username" in reason else last_lines(reason, 10)
                raise HarnessError(f"kubectl cannot use the context {self._kubeconfig.context}: {reason}")
        except BaseException:
            self.stop()
            raise
        self._own_lines = _own_lines(process)
        self._reported = len(output)  # how much of the output belongs to the start, or to earlier failures

    def _failure(self, reason: str) -> HTTPError | HarnessError:
        kubeconfig = self._kubeconfig
        if not _LOGIN_FAILED.match(reason):
            # As with urllib3's own errors, only a ConnectTimeoutError promises that the request has not landed.
            kind = ConnectTimeoutError if _NOT_CONNECTED.match(reason) else ProtocolError
            return kind(last_lines(kubeconfig.hide_credentials(reason), 10))
        plugin_output = self._output_of_failed_plugin() if reason.startswith(_PLUGIN_FAILED) else ""
        if "decoding stdout" in reason:  # kubectl goes on to quote the output, which may hold a token.
            reason = "its exec plugin printed no valid ExecCredential"
        elif kubeconfig.is_refresh_withheld and reason.startswith("No valid id-token"):
            file = display_path(kubeconfig.file)
            reason = (
                f"its id-token has expired, and a new one could not be saved. Make {file} and its folder writable, "
                f"and remove {file}.lock if it is there"
            )
        parts = (reason.removeprefix(_PLUGIN_FAILED), plugin_output)
        text = "\n".join(last_lines(kubeconfig.hide_credentials(part), 20) for part in parts if part.strip())
        failure = PluginExited if "failed with exit code" in reason else HarnessError
        return failure(f"cannot load the credentials of the context {kubeconfig.context}: {text}")

    def _output_of_failed_plugin(self) -> str:
        """What the failed exec plugin printed. The log lags, and is complete once it has kubectl's own entry."""
        wait_until(lambda: _PLUGIN_FAILED in self._process.output()[self._reported :], 2)
        output = self._process.output()
        start, self._reported = self._reported, len(output)
        return self._own_lines.sub("", output[start:])

    def _show_plugin_output(self, console: Console) -> None:
        """A plugin may ask a question, or name a web page and wait for the user to visit it."""
        shown = self._reported
        while not self._stopped.wait(0.1):
            output = self._process.output()
            if text := self._own_lines.sub("", output[shown:]):
                console.show(self._kubeconfig.hide_credentials(text))
            shown = len(output)


def _own_lines(process: Process) -> re.Pattern[str]:
    """Matches kubectl's own log, which shares a stream with its plugin's. A klog line names the process."""
    pids = []
    with suppress(psutil.Error):
        pids = [str(child.pid) for child in psutil.Process(process.pid).children(recursive=True)]
    klog = rf"[IWEF]\d{{4}} [\d:.]+ +({'|'.join(pids)}) \S+\] "
    # A failure's entry can go on for several lines, and can quote the plugin's credentials.
    failed_login = rf"{klog}.*{_PLUGIN_FAILED}(?s:.*)"
    return re.compile(rf"{failed_login}|({klog}|[\d/]{{10}} [\d:]{{8}} http(util)?: ).*\n?")


def _is_from_a_proxy(response: urllib3.BaseHTTPResponse) -> bool:
    """kubectl reports its own failure as a bare 500, or 502 if it is old, and a load balancer as a 502 or 504."""
    content_type = response.headers.get("Content-Type", "")
    is_the_servers = "Audit-Id" in response.headers or content_type.startswith("application/")
    return response.status in (500, 502, 504) and not is_the_servers


class _SocketConnection(HTTPConnection):
    def __init__(self, *arguments: Any, address: Path, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._address = address

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(str(self._address))
            self.sock.settimeout(urllib3.Timeout.resolve_default_timeout(self.timeout))
        except OSError as error:
            self.close()
            raise NewConnectionError(self, f"kubectl has ended: {error.strerror}") from None


class _SocketPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _SocketConnection


def _open_terminal(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOCTTY)


def _foreground_terminal() -> str | None:
    """The terminal's path. A background run gets None, since its plugin would take keys meant for the shell."""
    with suppress(OSError, psutil.Error):
        if path := psutil.Process().terminal():
            with open(path, "rb", opener=_open_terminal) as terminal:
                return path if os.tcgetpgrp(terminal.fileno()) == os.getpgrp() else None
    return None
