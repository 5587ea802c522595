"""The expectations with which a finding's scenario ends."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_opregress.audit.behaviour.driver import step_on
from pytest_opregress.audit.behaviour.operands import Difference
from pytest_opregress.kube.diffs import FieldChange, FieldPath, Named
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, controller_of, dig, labels_of, namespace_of
from pytest_opregress.kube.resources import kind_with_group
from pytest_opregress.redaction.redactor import HIDDEN

STARTED = ["Running", "Succeeded"]


def expect_object(obj: Object, **keys: object) -> Object:
    """An object with a generated name is known by its labels."""
    if not dig(obj, "metadata", "generateName"):
        return {"expect": step_on(obj, **keys)}
    selected = step_on(obj) | {"object": step_on(obj)["object"].partition("/")[0]}
    return {"expect": selected | ({"labels": labels_of(obj)} if labels_of(obj) else {"count": ">=1"}) | keys}


def deletion_of(obj: Object) -> Object:
    if not dig(obj, "metadata", "generateName"):
        return {"delete": step_on(obj)}
    place = [f"--namespace={namespace_of(obj)}"] if namespace_of(obj) else []
    selection = f"--selector={format_pairs(labels_of(obj))}" if labels_of(obj) else "--all"
    return {"run": ["kubectl", "delete", kind_with_group(obj), selection, *place]}


def by_lasting_name(obj: Object, key: str) -> Object:
    """The keys that name the object, or its owner if it is a passing one or its name is generated."""
    owner = controller_of(obj)
    if owner and (dig(obj, "metadata", "generateName") or obj["kind"] in ("Job", "Pod")):
        obj = owner | {"metadata": {"name": owner["name"], "namespace": namespace_of(obj)}}
    return step_on(obj, key)


def expect_pods(workload: Object, **keys: object) -> Object:
    return {"expect": by_lasting_name(workload, "pods") | {"state": STARTED, **keys}}


def expect_as_before(difference: Difference) -> Iterator[Object]:
    """Expectations that the operand is as it was expected to be."""
    expected, actual = difference.expected, difference.actual
    if not expected:
        assert actual
        if dig(actual, "metadata", "generateName"):
            yield expect_object(actual, count=f"<={difference.key.number}")
        else:
            yield expect_object(actual, absent=True)
    elif not actual:
        yield expect_object(expected, **({"count": f">{difference.key.number}"} if difference.key.number else {}))
    for change in difference.changes:
        assert expected
        yield expect_object(expected, **_as_before(expected, change))


def _as_before(obj: Object, change: FieldChange) -> Object:
    """A pattern cannot say that a list has no further item, so that takes CEL."""
    is_one_too_many = isinstance(change.path[-1], Named) and change.old is None
    if is_one_too_many:
        name = json.dumps(dig(change.new, "name"))
        return {"cel": f"!{selector_of(change.path[:-1])}.exists(item, item.name == {name})"}
    is_secret = obj["kind"] == "Secret" and change.old is not None  # Its value must not be written down.
    if is_secret and change.new is None:
        return {"cel": f"{selector_of(change.path)} != null"}
    if isinstance(change.old, list) and isinstance(change.new, list) and len(change.new) > len(change.old):
        return {"cel": f"size({selector_of(change.path)}) == {len(change.old)}"}
    pattern: Any = HIDDEN if is_secret else change.old
    for part in reversed(change.path):
        if isinstance(part, str):
            pattern = {part: pattern}
        else:
            pattern = [{"name": part.name} | pattern if isinstance(part, Named) else pattern]
    return {"matches": pattern}


def selector_of(path: FieldPath) -> str:
    parts = [
        f".filter(item, item.name == {json.dumps(part.name)})[0]"
        if isinstance(part, Named)
        else f"[{json.dumps(part)}]"
        for part in path
    ]
    return "self" + "".join(parts)
