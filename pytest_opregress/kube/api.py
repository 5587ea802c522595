"""A small JSON client for the API server.

The `kubernetes` package is what users get as `api_client`. The plugin's own traffic does without
it: its models are several times slower than raw JSON, and it sends loopback requests to a proxy.
"""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.endpoint import Endpoint
from pytest_opregress.kube.objects import Object, name_of, namespace_of
from pytest_opregress.kube.resources import Resource

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
FIELD_MANAGER = "pytest-opregress"
RETRY_SECONDS = 20
_SERVER_TROUBLE = re.compile(
    r"etcdserver|rpc error|context (deadline exceeded|canceled)|timed? ?out|connection refused|failed calling webhook"
    r"|not yet ready to handle request|storage is \(re\)initializing|try again later|no space left",
    re.IGNORECASE,
)


class ApiError(HarnessError):
    """The server answered with an error. Unless a caller takes it as a finding, it is harness trouble."""

    def __init__(self, request: str, status: int, body: bytes) -> None:
        try:
            answer = json.loads(body)
            self.reason, self.message = answer.get("reason", ""), answer.get("message", "")
            self.details = [cause.get("message", "") for cause in answer.get("details", {}).get("causes", [])]
        except (ValueError, AttributeError):
            self.reason, self.message, self.details = "", body.decode(errors="replace").strip(), []
        self.status = status
        super().__init__(f"the API server answered {status} to {request}: {self.message}")

    @property
    def is_refusal(self) -> bool:
        """Whether the server judged the request, as opposed to being unable to."""
        if self.status in (400, 404, 405, 409, 413, 415, 422):
            return True
        if self.status == 403:
            return "not yet ready to handle request" not in self.message
        return self.status in (429, 500) and not _SERVER_TROUBLE.search(self.message)

    @property
    def is_passing(self) -> bool:
        return not self.is_refusal and self.status != 401 and "failed calling webhook" not in self.message


class Unreachable(HarnessError):
    def __init__(self, message: str, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent


class Api:
    def __init__(self, endpoint: Endpoint, check_health: Callable[[], None] = lambda: None) -> None:
        self.endpoint = endpoint
        self._check_health = check_health
        self._headers = {"User-Agent": FIELD_MANAGER}
        if endpoint.token:
            self._headers["Authorization"] = f"Bearer {endpoint.token}"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(endpoint.authority)
        if endpoint.certificate:
            context.load_cert_chain(endpoint.certificate, endpoint.key)
        address = urlsplit(endpoint.url)
        self._pool = urllib3.HTTPSConnectionPool(
            address.hostname or "", address.port, maxsize=32, retries=False, ssl_context=context
        )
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
                raise ApiError(f"{method} {path}", response.status, response.data)
        except urllib3.exceptions.HTTPError as error:
            was_sent = not isinstance(error, urllib3.exceptions.ConnectTimeoutError)
            raise Unreachable(f"the API server at {self.endpoint.url} does not answer: {error}", was_sent) from None
        return response

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> urllib3.BaseHTTPResponse:
        """Send a request, retrying while the server is briefly unable to answer."""

        def is_worth_retrying(error: BaseException) -> bool:
            if isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.is_passing):
                self._check_health()  # says why, if the server is gone for good
                could_double = method == "POST" and isinstance(error, Unreachable) and error.was_sent
                return not (self._closed or could_double)
            return False

        retrying = Retrying(
            retry=retry_if_exception(is_worth_retrying),
            wait=wait_exponential(multiplier=0.02, max=1),
            stop=stop_after_delay(RETRY_SECONDS),
            reraise=True,
        )
        return retrying(self.send_once, method, path, body, **options)

    def json(self, method: str, path: str, body: Any = None, **options: Any) -> Object:
        answer: Object = json.loads(self.send(method, path, body, **options).data)
        return answer

    def json_if_there(self, method: str, path: str, body: Any = None, **options: Any) -> Object | None:
        try:
            return self.json(method, path, body, **options)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        return self.json_if_there("GET", resource.path(namespace, name))

    def items(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **query: str
    ) -> list[Object]:
        headers = {"Accept": METADATA_ONLY if metadata_only else JSON}
        answer = self.json_if_there("GET", resource.path(namespace), query=query, headers=headers) or {}
        items: list[Object] = answer.get("items") or []
        for item in items:
            item["apiVersion"], item["kind"] = resource.api_version, resource.kind
        return items

    def create(self, resource: Resource, obj: Object, **query: str) -> Object:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return self.json("POST", resource.path(namespace_of(obj)), body, query=query)

    def create_if_absent(self, resource: Resource, obj: Object) -> bool:
        try:
            self.create(resource, obj)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return False
        return True

    def patch(self, resource: Resource, obj: Object, changes: Object, subresource: str = "") -> Object | None:
        path = resource.path(namespace_of(obj), name_of(obj), subresource)
        return self.json_if_there("PATCH", path, changes, headers={"Content-Type": MERGE_PATCH})

    def delete(self, resource: Resource, obj: Object, **options: Any) -> Object | None:
        """The object if it lingers, a Status if it is gone, None if it was not there."""
        path = resource.path(namespace_of(obj), name_of(obj))
        return self.json_if_there("DELETE", path, {"propagationPolicy": "Background", **options})
