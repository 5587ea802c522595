"""Rewrites the body of a request. kubectl and Helm send built-in kinds as protobuf too."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from pytest_opregress.backends.existing.journal import RUN_LABEL
from pytest_opregress.backends.existing.requests import Request
from pytest_opregress.errors import InputError
from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of, dig, labels_of, name_of
from pytest_opregress.scenario import documents

_PROTOBUF = b"k8s\0"
# These are the numbers of protobuf's fields.
_RAW, _METADATA, _LABELS, _KEY, _VALUE, _PRECONDITIONS, _UID = 2, 1, 11, 1, 2, 2, 1
_NAME, _GENERATE_NAME = 1, 2


def decoded(body: bytes) -> Any:
    """JSON, or YAML typed as the server types it. None for anything else."""
    with suppress(ValueError):
        return json.loads(body)
    with suppress(ValueError, InputError, IndexError):
        return documents.parse(body.decode(), "the request", documents.MANIFEST)[0].value
    return None


def name_in(body: bytes) -> str:
    """The object's name, or else its `generateName`."""
    if not body.startswith(_PROTOBUF):
        return name_of(decoded(body) or {})
    content = body.removeprefix(_PROTOBUF)
    for number in (_RAW, _METADATA):
        content = next((value for found, value in _fields(content) if found == number), b"")
    names = dict(islice(_fields(content), 2))  # They come first, and later fields are of other types.
    return (names.get(_NAME) or names.get(_GENERATE_NAME) or b"").decode(errors="replace")


def with_label(request: Request, run: str, live: Object | None = None) -> Request:
    """The object gets the run's label, or keeps it through a patch."""
    if request.body.startswith(_PROTOBUF):
        entry = _field(_KEY, RUN_LABEL.encode()) + _field(_VALUE, run.encode())
        return replace(request, body=_protobuf_with(request.body, _field(_METADATA, _field(_LABELS, entry))))
    content = decoded(request.body)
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


def only_for(request: Request, uid: str) -> Request:
    """The deletion fails if another object has taken the name by the time that it arrives."""
    if not request.body:
        return request if "uid" in request.query else request.with_query(uid=uid)
    if request.body.startswith(_PROTOBUF):
        precondition = _field(_PRECONDITIONS, _field(_UID, uid.encode()))
        return replace(request, body=_protobuf_with(request.body, precondition, is_default=True))
    if not isinstance(options := decoded(request.body), dict):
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
    applied = decoded(str(annotations_of(obj).get(LAST_APPLIED) or "{}").encode())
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
