"""Adds a label to the object in the body of a request."""

import json

import yaml

from pytest_opregress.kube.errors import NotAllowed
from pytest_opregress.kube.objects import labels_of

_PROTOBUF = b"k8s\0"
_RAW, _METADATA, _LABELS, _KEY, _VALUE = 2, 1, 11, 1, 2  # field numbers


def with_label(body: bytes, key: str, value: str) -> bytes:
    """kubectl and Helm send built-in kinds as protobuf too."""
    if body.startswith(_PROTOBUF):
        return _protobuf_with_label(body, key, value)
    try:
        obj = json.loads(body) if body.lstrip().startswith(b'{"') else yaml.safe_load(body)
    except (ValueError, yaml.YAMLError):
        obj = None
    if not isinstance(obj, dict) or not isinstance(obj.setdefault("metadata", {}), dict):
        raise NotAllowed("the request holds no object that could be labelled: send JSON, YAML or protobuf")
    if isinstance(obj["metadata"].get("labels") or {}, dict):  # The server refuses anything else.
        obj["metadata"]["labels"] = labels_of(obj) | {key: value}
    return json.dumps(obj, ensure_ascii=False, default=str).encode(errors="replace")


def _protobuf_with_label(body: bytes, key: str, value: str) -> bytes:
    """Protobuf merges a message that comes twice, so a second `metadata` is appended to the enveloped object."""
    extra = _field(_METADATA, _field(_LABELS, _field(_KEY, key.encode()) + _field(_VALUE, value.encode())))
    result, position = _PROTOBUF, len(_PROTOBUF)
    while position < len(body):
        tag, position = _read_varint(body, position)
        length, position = _read_varint(body, position)
        result += _field(tag >> 3, body[position : position + length] + (extra if tag >> 3 == _RAW else b""))
        position += length
    return result


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    if data[position] < 128:
        return data[position], position + 1
    rest, end = _read_varint(data, position + 1)
    return rest << 7 | data[position] & 127, end
