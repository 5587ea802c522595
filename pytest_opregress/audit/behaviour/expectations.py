"""The expectations with which a finding's scenario ends."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_opregress.audit.behaviour.driver import step_on
from pytest_opregress.audit.behaviour.operands import Difference
from pytest_opregress.kube.diffs import FieldPath, Named
from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import Object, controller_of, dig, labels_of, namespace_of
from pytest_opregress.kube.resources import kind_with_group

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
        is_plain = all(isinstance(part, str) for part in change.path)
        selector = "self" + "".join(f"[{json.dumps(part)}]" for part in change.path)
        if expected["kind"] == "Secret" and change.old is not None:  # Its value must not be written down.
            yield expect_object(expected, **({"cel": f"{selector} != null"} if is_plain else {}))
        elif is_plain and isinstance(change.old, list) and len(change.new or ()) > len(change.old):
            yield expect_object(expected, cel=f"size({selector}) == {len(change.old)}")
        else:
            yield expect_object(expected, matches=_pattern(change.path, change.old))


def _pattern(path: FieldPath, value: Any) -> Any:
    for part in reversed(path):
        if isinstance(part, str):
            value = {part: value}
        elif value is None:
            value = []  # No pattern says that a list lacks one item, so this asks for none.
        else:
            value = [{"name": part.name} | value if isinstance(part, Named) else value]
    return value
