"""The way to the cluster, with the user's own credentials. kubectl holds them, so it connects wherever kubectl does."""

import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError

from pytest_opregress.backends.existing.kubeconfig import Kubeconfig
from pytest_opregress.backends.existing.kubectl_proxy import Console, KubectlProxy, PluginExited
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import FIELD_MANAGER, Api, Endpoint
from pytest_opregress.kube.errors import NotAllowed, Unreachable, from_response
from pytest_opregress.programs.versions import Version

PAGE_SIZE = 500
LOGIN_SECONDS = 600  # A person may have to log in, in a browser and with a second factor.
RETIREMENT_SECONDS = 120  # A kubectl that was replaced lives on for longer than any write takes.
_LACKS_A_RIGHT = re.compile(
    r'User "[^"]*" cannot (?P<verb>\w+) (resource|path)|attempting to grant RBAC permissions not currently held'
    r"|cannot set (blockOwnerDeletion|an ownerRef)"
)


class Connection:
    """The `Transport` to one context of one kubeconfig. The backend's options hold it for the whole run."""

    def __init__(self, file: Path, context: str | None, kubectl: Path, console: Console | None = None) -> None:
        self._kubeconfig = Kubeconfig(kubectl, file.absolute(), context)
        self.context, self.server = self._kubeconfig.context, self._kubeconfig.server.rstrip("/")
        self.home = self._kubeconfig.namespace  # where the journals are kept
        self.now = datetime.now(UTC)  # the server's time at its last answer, which is the same for all its users
        self.api = Api(Endpoint(self.server, file), transport=self)
        self.api.page_size = PAGE_SIZE
        # A test may change the environment and the working directory, and a later kubectl must not follow it.
        self._env, self._cwd, self._console = dict(os.environ), Path.cwd(), console
        self._lock, self._is_closed = threading.Lock(), False
        self._proxy = KubectlProxy(self._kubeconfig, self._env, self._cwd, console)
        self._retired: dict[KubectlProxy, float] = {}  # each with the time at which it was replaced

    def __str__(self) -> str:
        return f"{self.server}, context {self.context}"

    def version(self) -> Version:
        """The server's version. This is the run's first request, so it also waits for the user to log in."""
        try:
            text = self._ask_for_version()
        except PluginExited:
            if not self._proxy.log_in_at_the_terminal():
                raise
            text = self._ask_for_version()
        if not (found := re.search(r'"gitVersion":\s*"v1\.(\d+)\.(\d+)', text)):
            raise HarnessError(f"{self.server} gives no version of Kubernetes: is it an API server?")
        return Version(int(found[1]), int(found[2]))

    def urlopen(self, method: str, path: str, headers: Mapping[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        """Raises NotAllowed for a missing right, which says nothing about the operator."""
        is_as_another = any(name.lower().startswith("impersonate-") for name in headers)
        if is_as_another and (user := self._kubeconfig.impersonated_user):
            # The server would judge these headers by the rights of the credentials, and not by those of `as`.
            raise NotAllowed(f"the context {self.context} acts as {user}, so a request cannot act as anyone else")
        response = self._open(method, path, headers, options)
        if response.status == 401:  # Credentials can expire without having said when, and kubectl now renews them.
            response.drain_conn()
            response = self._open(method, path, headers, options)
        with suppress(ValueError):
            self.now = parsedate_to_datetime(response.headers.get("Date", ""))
        if response.status == 403:
            error = from_response(path, 403, response.data)
            lack = None if error.is_denial else _LACKS_A_RIGHT.search(error.message)
            if lack and (not is_as_another or lack["verb"] == "impersonate"):
                raise NotAllowed(f"the context {self.context} lacks a right: {error.message}")
        return response

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for proxy in (self._proxy, *self._retired):
                proxy.stop()

    def _ask_for_version(self) -> str:
        seconds = LOGIN_SECONDS if self._kubeconfig.has_exec_plugin else 70
        try:
            response = self.urlopen("GET", "/version", {"User-Agent": FIELD_MANAGER}, timeout=seconds, redirect=False)
        except HTTPError as error:
            raise Unreachable(f"the API server at {self.server} does not answer: {error}", was_sent=True) from None
        text = response.data.decode(errors="replace")
        if response.status >= 300:
            raise from_response("GET /version", response.status, self._kubeconfig.hide_credentials(text).encode())
        return text

    def _open(
        self, method: str, path: str, headers: Mapping[str, str], options: Mapping[str, Any]
    ) -> urllib3.BaseHTTPResponse:
        proxy = self._working_proxy()
        try:
            return proxy.urlopen(method, path, headers, **options)
        except NewConnectionError:  # kubectl has died, so it has not seen the request.
            return self._working_proxy(dead=proxy).urlopen(method, path, headers, **options)

    def _working_proxy(self, dead: KubectlProxy | None = None) -> KubectlProxy:
        with self._lock:
            if self._is_closed:
                raise HarnessError(f"the connection to {self} is closed")
            if self._proxy is dead:
                self._replace_proxy(self._kubeconfig.read_again())
            elif self._kubeconfig.has_changed():
                # kubectl reads the file once, so it would miss a new login, or present a spent refresh token.
                with suppress(HarnessError):  # The running kubectl still serves if the file has become unusable.
                    if not (latest := self._kubeconfig.read_again()).has_same_credentials(self._kubeconfig):
                        self._replace_proxy(latest)
            return self._proxy

    def _replace_proxy(self, kubeconfig: Kubeconfig) -> None:
        replacement = KubectlProxy(kubeconfig, self._env, self._cwd, self._console)
        for proxy, retired_at in list(self._retired.items()):
            if time.monotonic() - retired_at > RETIREMENT_SECONDS:
                proxy.stop()
                del self._retired[proxy]
        self._retired[self._proxy] = time.monotonic()
        self._kubeconfig, self._proxy = kubeconfig, replacement
