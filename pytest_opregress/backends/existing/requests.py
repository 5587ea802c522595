"""Reads what a request to the API server is about, and rewrites its body."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from urllib.parse import parse_qs, unquote, urlencode

from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.errors import InputError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of, dig, labels_of, name_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.scenario import documents

_PATH = re.compile(
    r"/(?:api/(?P<core>[^/]+)|apis/(?P<grouped>[^/]+/[^/]+))(?:/watch)?"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+).*)?)?",
    re.DOTALL,
)
_PROTOBUF = b"k8s\0"
# These are the numbers of protobuf's fields.
_RAW = 2  # in the envelope, runtime.Unknown
_METADATA = 1  # in any object
_NAME, _GENERATE_NAME, _LABELS = 1, 2, 11  # in ObjectMeta
_KEY, _VALUE = 1, 2  # in an entry of a map
_PRECONDITIONS, _UID = 2, 1  # in DeleteOptions, and in its Preconditions


@dataclass(frozen=True)
class Target:
    """The object, or the collection, that a path names. A path does not tell its resource's `kind`."""

    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def parse(cls, url: str) -> "Target | None":
        """Returns None for a path that names no resource, such as those of discovery."""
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
class HttpRequest:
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
        """Whether the body is a whole object. Only such a request can create one."""
        return self.method in ("POST", "PUT") or "apply-patch" in self.headers.get("content-type", "")

    @property
    def manager(self) -> str:
        """The name under which `managedFields` will show the write."""
        return self.query.get("fieldManager", [self.headers.get("user-agent", "").partition("/")[0]])[0]

    def with_query(self, **more: str) -> "HttpRequest":
        return replace(self, url=f"{self.url}{'&' if '?' in self.url else '?'}{urlencode(more)}")


def is_stored(resource: Resource) -> bool:
    """A kind that lacks one of these verbs has no objects of its own: it shows or changes those of another."""
    return {"list", "watch", "delete"} <= set(resource.verbs)


def decoded_body(body: bytes) -> Any:
    """JSON, or YAML typed as the server types it. None for anything else."""
    with suppress(ValueError):
        return json.loads(body)
    with suppress(ValueError, InputError, IndexError):
        return documents.parse(body.decode(), "the request", documents.MANIFEST)[0].value
    return None


def name_in_body(body: bytes) -> str:
    """The object's name, or else its `generateName`."""
    if not body.startswith(_PROTOBUF):
        return name_of(decoded_body(body) or {})
    content = body.removeprefix(_PROTOBUF)
    for number in (_RAW, _METADATA):
        content = next((value for found, value in _fields(content) if found == number), b"")
    names = dict(islice(_fields(content), 2))  # The two names come first, and later fields are of other types.
    return (names.get(_NAME) or names.get(_GENERATE_NAME) or b"").decode(errors="replace")


def with_label(request: HttpRequest, run: str, live: Object | None = None) -> HttpRequest:
    """The object gets the run's label, or keeps it through a patch."""
    if request.body.startswith(_PROTOBUF):
        entry = _field(_KEY, RUN_LABEL.encode()) + _field(_VALUE, run.encode())
        return replace(request, body=_protobuf_with(request.body, _field(_METADATA, _field(_LABELS, entry))))
    content = decoded_body(request.body)
    if isinstance(content, list) and not request.is_whole_object:
        for operation in content:
            if dig(operation, "path") == "/metadata/labels" and isinstance(operation.get("value"), dict):
                operation["value"][RUN_LABEL] = run
    elif isinstance(content, dict) and isinstance(content.setdefault("metadata", {}), dict):
        if live and not request.is_whole_object and content["metadata"].get("labels", {}) is None:
            # The patch drops all labels, and must now name them. kubectl means only those that it has set.
            labelled = _last_applied(live) if LAST_APPLIED in annotations_of(content) else live
            content["metadata"]["labels"] = dict.fromkeys(labels_of(labelled))
        _label(content, run)
    else:
        raise NotAllowed("the request holds no object that could be labelled: send JSON, YAML or protobuf")
    return replace(request, body=_encoded(content))


def with_uid_precondition(request: HttpRequest, uid: str) -> HttpRequest:
    """The deletion fails if another object has taken the name by the time that it arrives."""
    if not request.body:
        return request if "uid" in request.query else request.with_query(uid=uid)
    if request.body.startswith(_PROTOBUF):
        precondition = _field(_PRECONDITIONS, _field(_UID, uid.encode()))
        return replace(request, body=_protobuf_with(request.body, precondition, is_default=True))
    if not isinstance(options := decoded_body(request.body), dict):
        raise NotAllowed("the options of the deletion cannot be read: send JSON, YAML or protobuf")
    given = {key: value for key, value in (options.get("preconditions") or {}).items() if value}
    return replace(request, body=_encoded(options | {"preconditions": {"uid": uid} | given}))


def _label(obj: Object, run: str) -> None:
    metadata = obj["metadata"]
    if isinstance(metadata.get("labels") or {}, dict):  # The server refuses anything else.
        metadata["labels"] = labels_of(obj) | {RUN_LABEL: run}
    # Whoever else applies the manifest then takes the label off, even if nothing else would change.
    if applied := _last_applied(obj):
        applied["metadata"]["labels"] = labels_of(applied) | {RUN_LABEL: run}
        metadata["annotations"][LAST_APPLIED] = json.dumps(applied, ensure_ascii=False, separators=(",", ":")) + "\n"


def _last_applied(obj: Object) -> Object:
    applied = decoded_body(str(annotations_of(obj).get(LAST_APPLIED) or "{}").encode())
    return applied if isinstance(applied, dict) and isinstance(applied.get("metadata"), dict) else {}


def _encoded(content: Any) -> bytes:
    return json.dumps(content, ensure_ascii=False).encode(errors="replace")


def _protobuf_with(body: bytes, extra: bytes, is_default: bool = False) -> bytes:
    """Protobuf merges a message that comes twice, and the later value of a field wins."""
    result = _PROTOBUF
    for number, content in _fields(body.removeprefix(_PROTOBUF)):
        if number == _RAW:
            content = extra + content if is_default else content + extra
        result += _field(number, content)
    return result


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each number and value, for as long as the fields hold text or messages."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        length, position = _read_varint(message, position)
        yield tag >> 3, message[position : position + length]
        position += length


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    if data[position] < 128:
        return data[position], position + 1
    rest, end = _read_varint(data, position + 1)
    return rest << 7 | data[position] & 127, end
