"""Reads what a request to the API server is about."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote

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
        return cls(resource, *(found[part] or "" for part in ("namespace", "name", "subresource")))

    def is_of(self, resource: Resource) -> bool:
        return (self.resource.group, self.resource.plural) == (resource.group, resource.plural)

    @property
    def collection(self) -> str:
        return self.resource.path(self.namespace)

    def __str__(self) -> str:
        place = f" in namespace {self.namespace}" if self.namespace else ""
        return "/".join(filter(None, [self.resource.plural, self.name])) + place


def is_dry_run(method: str, url: str) -> bool:
    """The server ignores the query of a DELETE that has a body."""
    return method != "DELETE" and parse_qs(url.partition("?")[2]).get("dryRun") == ["All"]
