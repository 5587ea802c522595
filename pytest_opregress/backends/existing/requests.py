"""Reads what a request to the API server is about."""

import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, unquote, urlencode

from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.resources import Resource

_PATH = re.compile(
    r"/(?:api/(?P<core>[^/]+)|apis/(?P<grouped>[^/]+/[^/]+))(?:/watch)?"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+).*)?)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Target:
    """The object, or the collection, that a path names. A path does not tell its resource's `kind`."""

    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def parse(cls, url: str) -> "Target | None":
        """None for discovery and the like."""
        path = unquote(url.partition("?")[0]).removesuffix("/")
        if not url.startswith("/") or "#" in url or {"", ".", ".."} & set(path.split("/")[1:]):
            raise NotAllowed(f"the path {path!r} is not in its plain form")
        if not (found := _PATH.fullmatch(path)):
            return None
        resource = Resource(found["core"] or found["grouped"], "", found["plural"], bool(found["namespace"]))
        namespace, name, subresource = (found[part] or "" for part in ("namespace", "name", "subresource"))
        if subresource == "proxy":  # Its name is NAME, NAME:PORT or SCHEME:NAME:PORT.
            name = name.split(":")[1 if name.count(":") == 2 else 0]
        return cls(resource, namespace, name, subresource)

    def is_of(self, resource: Resource) -> bool:
        return (self.resource.group, self.resource.plural) == (resource.group, resource.plural)

    @property
    def collection(self) -> str:
        return self.resource.path(self.namespace)

    def __str__(self) -> str:
        place = f" in namespace {self.namespace}" if self.namespace else ""
        return "/".join(filter(None, [self.resource.plural, self.name])) + place


@dataclass(frozen=True)
class Request:
    """What a client of the gateway has sent. The names of its headers are in lower case."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes = b""

    @property
    def query(self) -> dict[str, list[str]]:
        return parse_qs(self.url.partition("?")[2])

    @property
    def is_dry_run(self) -> bool:
        """The server ignores the query of a DELETE that has a body."""
        return self.method != "DELETE" and self.query.get("dryRun") == ["All"]

    @property
    def is_whole_object(self) -> bool:
        """Only such a request can create one."""
        return self.method in ("POST", "PUT") or "apply-patch" in self.headers.get("content-type", "")

    @property
    def manager(self) -> str:
        """The name under which `managedFields` will show the write."""
        return self.query.get("fieldManager", [self.headers.get("user-agent", "").partition("/")[0]])[0]

    def with_query(self, **more: str) -> "Request":
        return replace(self, url=f"{self.url}{'&' if '?' in self.url else '?'}{urlencode(more)}")


def is_stored(resource: Resource) -> bool:
    """A kind that lacks one of these verbs has no objects of its own: it shows or changes those of another."""
    return {"list", "watch", "delete"} <= set(resource.verbs)
