"""A small JSON client for the API server.

The `kubernetes` package is what users get as `api_client`. The plugin's own traffic does without
it: its models are several times slower than raw JSON, and it sends loopback requests to a proxy.
"""

import base64
import itertools
import json
import logging
import ssl
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlencode, urlsplit

import urllib3
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from pytest_opregress.kube.errors import (
    AlreadyExists,
    ApiError,
    NotFound,
    ServerError,
    UnknownServerError,
    Unreachable,
    from_response,
)
from pytest_opregress.kube.objects import Object, dig, name_of, namespace_of
from pytest_opregress.kube.resources import Resource

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
FIELD_MANAGER = "pytest-opregress"
RETRY_SECONDS = 20
LONGEST_PAUSE = 60  # A Retry-After header could ask for hours.
UNKNOWN_ERROR_TRIES = 7  # These tries take little more than a second in all.
_on_warning: ContextVar[Callable[[str], None]] = ContextVar("on_warning", default=lambda _: None)
_is_sending = ContextVar("is_sending", default=False)

# The plugin's thousands of requests would drown all else in a debug log. Those of a test's own client stay in it.
for _logger in ("urllib3.connectionpool", "urllib3.util.retry"):
    logging.getLogger(_logger).addFilter(lambda record: record.levelno > logging.DEBUG or not _is_sending.get())


@contextmanager
def reporting_warnings(report: Callable[[str], None]) -> Iterator[None]:
    """Pass on the server's warnings about the requests that this thread sends meanwhile, through any `Api`."""
    token = _on_warning.set(report)
    try:
        yield
    finally:
        _on_warning.reset(token)


def warnings_of(response: urllib3.BaseHTTPResponse) -> list[str]:
    return [header.partition(' "')[2].removesuffix('"') for header in response.headers.getlist("Warning")]


class Transport(Protocol):
    """The part of urllib3's connection pool that `Api` uses."""

    @property
    def urlopen(self) -> Callable[..., urllib3.BaseHTTPResponse]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Endpoint:
    url: str
    authority: Path
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None

    def with_token(self, token: str | None) -> "Endpoint":
        return replace(self, token=token, certificate=None, key=None)

    def kubeconfig(self, namespace: str = "default") -> str:
        """The kubeconfig is written as JSON, which every YAML reader accepts."""
        # Without any credential, kubectl would ask for a password.
        user = {"token": self.token or "none"}
        if self.certificate and self.key:
            user = {"client-certificate-data": _encoded(self.certificate), "client-key-data": _encoded(self.key)}
        cluster = {"server": self.url, "certificate-authority-data": _encoded(self.authority)}
        context = {"cluster": "opregress", "user": "opregress", "namespace": namespace}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "opregress",
                "clusters": [{"name": "opregress", "cluster": cluster}],
                "users": [{"name": "opregress", "user": user}],
                "contexts": [{"name": "opregress", "context": context}],
            },
            indent=1,
        )


def _connect(endpoint: Endpoint) -> Transport:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(endpoint.authority)
    if endpoint.certificate:
        context.load_cert_chain(endpoint.certificate, endpoint.key)
    address = urlsplit(endpoint.url)
    return urllib3.HTTPSConnectionPool(
        address.hostname or "", address.port, maxsize=32, retries=False, ssl_context=context
    )


def _pause(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ApiError) else 0
    return max(min(asked, LONGEST_PAUSE), wait_exponential(multiplier=0.02, max=1)(state))


class Api:
    """Sends requests to one API server as one user. It is safe to share between threads."""

    def __init__(
        self, endpoint: Endpoint, check_health: Callable[[], None] = lambda: None, transport: Transport | None = None
    ) -> None:
        self.endpoint = endpoint
        self.page_size: int | None = None  # With None, a list is not paged.
        self.retry_seconds: float = RETRY_SECONDS
        self._check_health = check_health
        self._headers = {"User-Agent": FIELD_MANAGER}
        if endpoint.token:
            self._headers["Authorization"] = f"Bearer {endpoint.token}"
        self._pool = transport or _connect(endpoint)
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._pool.close()

    def send_once(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        sending = _is_sending.set(True)
        try:
            response = self._pool.urlopen(
                method,
                path + (f"?{urlencode(query)}" if query else ""),
                # Server-side apply reads YAML, which cannot take an escaped emoji.
                body=None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace"),
                headers={**self._headers, "Content-Type": JSON, **(headers or {})},
                timeout=urllib3.Timeout(connect=15, read=None if stream else 70),
                preload_content=not stream,
                redirect=False,
            )
            if response.status >= 300:
                failure = from_response(f"{method} {path}", response.status, response.data)
                if (seconds := response.headers.get("Retry-After", "")).isdecimal():
                    failure.retry_after = int(seconds)
                raise failure
        except urllib3.exceptions.HTTPError as error:
            # A server that could not decode the TLS handshake has read no request either.
            was_sent = not (isinstance(error, urllib3.exceptions.ConnectTimeoutError) or "DECODE_ERROR" in str(error))
            raise Unreachable(f"the API server at {self.endpoint.url} does not answer: {error}", was_sent) from None
        finally:
            _is_sending.reset(sending)
        for warning in warnings_of(response):
            _on_warning.get()(warning)
        return response

    def send(
        self, method: str, path: str, body: Any = None, *, final: Collection[int] = (), **options: Any
    ) -> urllib3.BaseHTTPResponse:
        """Send a request, retrying while the server is briefly unable to answer. A `final` status is not retried."""
        unknown_errors = itertools.count(1)

        def is_worth_retrying(error: BaseException) -> bool:
            if isinstance(error, Unreachable) or (isinstance(error, ServerError) and error.status not in final):
                self._check_health()  # says why, if the server is gone for good
                if isinstance(error, UnknownServerError) and next(unknown_errors) >= UNKNOWN_ERROR_TRIES:
                    return False
                could_double = method == "POST" and isinstance(error, Unreachable) and error.was_sent
                return not (self._closed or could_double)
            return False

        retrying = Retrying(
            retry=retry_if_exception(is_worth_retrying),
            wait=_pause,
            stop=stop_after_delay(self.retry_seconds),
            reraise=True,
        )
        return retrying(self.send_once, method, path, body, **options)

    def json(self, method: str, path: str, body: Any = None, **options: Any) -> Object:
        answer: Object = json.loads(self.send(method, path, body, **options).data)
        return answer

    def json_if_there(self, method: str, path: str, body: Any = None, **options: Any) -> Object | None:
        try:
            return self.json(method, path, body, **options)
        except NotFound:
            return None

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        return self.json_if_there("GET", resource.path(namespace, name))

    def metadata(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        """The object with only its metadata, so that a Secret's data is not read."""
        found = self.json_if_there("GET", resource.path(namespace, name), headers={"Accept": METADATA})
        return found and found | {"apiVersion": resource.api_version, "kind": resource.kind}

    def items(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **query: str
    ) -> list[Object]:
        headers = {"Accept": METADATA_LIST if metadata_only else JSON}
        try:
            return self._pages(self.send, resource, namespace, query, headers)
        except NotFound:
            return []

    def items_at(self, revision: str, resource: Resource, namespace: str | None, **query: str) -> list[Object]:
        """Raises ApiError at once if the server has forgotten that revision, or does not serve the kind."""
        exact = {"resourceVersion": revision, "resourceVersionMatch": "Exact"}
        return self._pages(self.send_once, resource, namespace, exact | query, {})

    def _pages(
        self,
        send: Callable[..., urllib3.BaseHTTPResponse],
        resource: Resource,
        namespace: str | None,
        query: dict[str, str],
        headers: Mapping[str, str],
    ) -> list[Object]:
        items: list[Object] = []
        query = ({"limit": str(self.page_size)} if self.page_size else {}) | query
        while True:
            answer = json.loads(send("GET", resource.path(namespace), query=query, headers=headers).data)
            items += answer.get("items") or ()
            token = dig(answer, "metadata", "continue")
            if not (self.page_size and token):
                break
            # The token holds the revision, and the server refuses to be told it again.
            query = {key: value for key, value in query.items() if "resourceVersion" not in key} | {"continue": token}
        for item in items:
            item["apiVersion"], item["kind"] = resource.api_version, resource.kind
        return items

    def create(self, resource: Resource, obj: Object, **query: str) -> Object:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return self.json("POST", resource.path(namespace_of(obj)), body, query=query)

    def create_if_absent(self, resource: Resource, obj: Object) -> bool:
        try:
            self.create(resource, obj)
        except AlreadyExists:
            return False
        return True

    def patch(self, resource: Resource, obj: Object, changes: Object, subresource: str = "") -> Object | None:
        path = resource.path(namespace_of(obj), name_of(obj), subresource)
        return self.json_if_there("PATCH", path, changes, headers={"Content-Type": MERGE_PATCH})

    def apply(
        self, resource: Resource, obj: Object, manager: str, subresource: str = "", **query: str
    ) -> urllib3.BaseHTTPResponse:
        """A server-side apply."""
        path = resource.path(namespace_of(obj), name_of(obj), subresource)
        headers = {"Content-Type": APPLY_PATCH}
        return self.send("PATCH", path, obj, query={"fieldManager": manager, **query}, headers=headers)

    def delete(self, resource: Resource, obj: Object, **options: Any) -> Object | None:
        """The object if it lingers, a Status if it is gone, None if it was not there."""
        path = resource.path(namespace_of(obj), name_of(obj))
        return self.json_if_there("DELETE", path, {"propagationPolicy": "Background", **options})


def _encoded(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()
