"""The way to the cluster, with the user's own credentials. The `kubernetes` package loads and refreshes them."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3
import yaml

from pytest_opregress.errors import HarnessError, display_path, suggest
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.kube.errors import NotAllowed, from_response
from pytest_opregress.kube.objects import Object, dig, maps
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.versions import Version

PAGE_SIZE = 500
_LACKS_A_RIGHT = re.compile(
    r'User "[^"]*" cannot (?P<verb>\w+) (resource|path)|attempting to grant RBAC permissions not currently held'
    r"|cannot set (blockOwnerDeletion|an ownerRef)"
)


class Connection:
    """The `Transport` to one context of one kubeconfig. The backend's options hold it for the whole run."""

    def __init__(self, file: Path, context: str | None) -> None:
        self._file, document = file, _read(file)
        self.context = _choose_context(file, document, context)
        entry = _named(document, "context", self.context)
        self.home: str = entry.get("namespace") or "default"  # where the journals are kept
        self._cluster = _named(document, "cluster", entry.get("cluster"))
        self.server = str(self._cluster.get("server") or "").rstrip("/")
        if not self.server:
            raise HarnessError(f"the context {self.context} of {display_path(file)} leads to no server: correct it")
        if "as" in _named(document, "user", entry.get("user")):
            raise HarnessError(
                f"the user of the context {self.context} has `as`, which the `kubernetes` package ignores, so the "
                "test would have more rights than it should: give it that user's own credentials"
            )
        self.now = datetime.now(UTC)  # the server's time at its last answer, which is the same for all its users
        self._lock, self._folder = threading.Lock(), RunFolder()
        self._client: Any = None
        self.api = Api(Endpoint(self.server, file), transport=self)
        self.api.page_size = PAGE_SIZE

    def __str__(self) -> str:
        return f"{self.server}, context {self.context}"

    def version(self) -> Version:
        text = self.api.send_once("GET", "/version").json().get("gitVersion")
        if not (found := re.match(r"v1\.(\d+)\.(\d+)", str(text))):
            raise HarnessError(f"{self.server} gives its version as {text!r}: is it a Kubernetes API server?")
        return Version(int(found[1]), int(found[2]))

    def urlopen(self, method: str, path: str, headers: Mapping[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        """Raises NotAllowed for a missing right, which says nothing about the operator."""
        response = self._open(method, path, headers, options)
        if response.status == 401:  # A token or a certificate can expire without having said when.
            response.drain_conn()
            response = self._open(method, path, headers, options, reloads=True)
        if date := response.headers.get("Date"):
            self.now = parsedate_to_datetime(date)
        if response.status == 403:
            error = from_response(path, 403, response.data)
            is_as_another = any(name.lower() == "impersonate-user" for name in headers)
            lack = None if error.is_denial else _LACKS_A_RIGHT.search(error.message)
            if lack and (not is_as_another or lack["verb"] == "impersonate"):
                raise NotAllowed(f"the context {self.context} lacks a right: {error.message}")
        return response

    def close(self) -> None:
        if self._client:
            self._client.rest_client.pool_manager.clear()
        self._folder.remove()

    def _open(
        self, method: str, path: str, headers: Mapping[str, str], options: Mapping[str, Any], reloads: bool = False
    ) -> urllib3.BaseHTTPResponse:
        with self._lock:
            if reloads or not self._client:
                self._client = self._load()
            settings, pool = self._client.configuration.auth_settings(), self._client.rest_client.pool_manager
        headers = {**headers, "Accept-Encoding": "gzip", **{item["key"]: item["value"] for item in settings.values()}}
        response: urllib3.BaseHTTPResponse = pool.urlopen(
            method, self.server + path, headers=headers, retries=False, **options
        )
        return response

    def _load(self) -> Any:
        from kubernetes import client, config

        configuration = client.Configuration()
        with self._loading():
            config.load_kube_config(
                str(self._file), self.context, configuration, persist_config=False, temp_file_path=self._folder.path
            )
            is_local = urlsplit(self.server).hostname in ("127.0.0.1", "::1", "localhost")
            if is_local or "proxy-url" in self._cluster:  # The package would send even loopback to HTTPS_PROXY.
                configuration.proxy, configuration.no_proxy = self._cluster.get("proxy-url"), None
            configuration.connection_pool_maxsize = 32
            return client.ApiClient(configuration)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """The package only logs the failure of an exec plugin, and would go on without credentials."""
        logged, start = BufferingHandler(100), f"cannot load the credentials of the context {self.context}"
        logged.setLevel(logging.ERROR)
        logging.root.addHandler(logged)
        try:
            yield
        except Exception as error:  # It raises all sorts for a malformed file.
            raise HarnessError(f"{start}: {error}") from None
        finally:
            logging.root.removeHandler(logged)
        for record in logged.buffer:
            if record.thread == threading.get_ident():
                raise HarnessError(f"{start}: {record.getMessage()}")


def _read(file: Path) -> object:
    try:
        return yaml.safe_load(file.read_bytes())
    except OSError as error:
        raise HarnessError(f"cannot read {display_path(file)}: {error.strerror}") from None
    except yaml.YAMLError:  # Its message would quote the file.
        raise HarnessError(f"{display_path(file)} is not valid YAML: name a kubeconfig") from None


def _choose_context(file: Path, document: object, wanted: str | None) -> str:
    """`current-context` is never used, since any `kubectl config use-context` or `oc login` moves it."""
    names = [str(item.get("name")) for item in maps(document, "contexts")]
    if not names:
        raise HarnessError(f"{display_path(file)} has no context: name a kubeconfig")
    if wanted is None and len(names) > 1:
        raise HarnessError(
            f"{display_path(file)} has several contexts: add --cluster-context, and {suggest('', names)}"
        )
    if wanted is not None and wanted not in names:
        raise HarnessError(f"{display_path(file)} has no context {wanted!r}: {suggest(wanted, names)}")
    return wanted or names[0]


def _named(document: object, kind: str, name: object) -> Object:
    found = next((dig(item, kind) for item in maps(document, f"{kind}s") if item.get("name") == name), None)
    return found if isinstance(found, dict) else {}
