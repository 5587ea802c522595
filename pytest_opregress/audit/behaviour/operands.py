"""What the samples have made, and how two such sets of objects differ."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from pytest_opregress.audit.attribution import lasting_name
from pytest_opregress.checks.view import View
from pytest_opregress.kube.diffs import FieldChange, FieldPath, Named, content_of, field_changes
from pytest_opregress.kube.objects import (
    Object,
    controller_of,
    dig,
    is_finished,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import is_built_in
from pytest_opregress.results.record import Entry, ObjectKey, Record, Request


class Key(NamedTuple):
    """An operand, in terms that are the same each time that its sample is created."""

    kind: str
    namespace: str
    name: str  # A generated name ends in `*`.
    number: int = 0  # among those with the same generated name


Operands = dict[Key, Object]


class Creations:
    """Hears of each object that a pod of the test creates. Owner references would miss the cluster-scoped ones."""

    def __init__(self, record: Record) -> None:
        self._times: dict[ObjectKey, float] = {}
        record.follow(self._take)

    def _take(self, entry: Entry) -> None:
        match entry:
            case Request(code=201, is_write=True, is_by_the_test=False, is_on_a_lock=False, subresource=""):
                self._times[entry.key] = entry.time

    def includes(self, view: View, obj: Object, since: float) -> bool:
        """Whether a pod has created this object, which may have gone, since that time."""
        resource, prefix = view.find(obj["apiVersion"], obj["kind"]), dig(obj, "metadata", "generateName")
        names = [name_of(obj), *(("", prefix) if prefix else ())]
        keys = [ObjectKey.of(resource, namespace_of(obj), name) for name in names] if resource else []
        return any(self._times.get(key, -math.inf) >= since for key in keys)

    def since(self, time: float, view: View) -> Operands:
        keys = [key for key, created in list(self._times.items()) if created >= time]
        found = []
        for resource, namespace in dict.fromkeys((key.resource, key.namespace) for key in keys):
            names = {key.name for key in keys if key.is_of(resource) and key.namespace == namespace}
            for obj in view.items(resource, namespace or None):
                # The request that creates an object does not know a name that the server generates.
                prefix, owner = dig(obj, "metadata", "generateName"), controller_of(obj)
                is_generated = prefix and names & {"", prefix} and not (owner and is_built_in(owner["apiVersion"]))
                if name_of(obj) in names or is_generated:
                    found.append(obj)
        return by_key(found)


def by_key(objects: list[Object]) -> Operands:
    operands, numbers = {}, Counter[Key]()
    for obj in sorted(objects, key=lambda obj: (is_terminating(obj), sorted(labels_of(obj).items()))):
        first = Key(obj["kind"], namespace_of(obj), lasting_name(obj))
        operands[first._replace(number=numbers[first])] = obj
        numbers[first] += 1
    return dict(sorted(operands.items()))


def lacking(before: Operands, now: Operands) -> list[Key]:
    """The operands that have gone, unless as many of their kind have come under other names."""
    kinds = Counter(key.kind for key in before) - Counter(key.kind for key in now)
    return [key for key in before if key not in now and key.kind in kinds]


@dataclass(frozen=True)
class Difference:
    """An operand that is missing has no `actual`, and one too many has no `expected`."""

    key: Key
    expected: Object | None
    actual: Object | None
    changes: tuple[FieldChange, ...] = ()


class Noise:
    """What differs between two runs of the same samples, such as passwords and addresses, and so is not compared."""

    def __init__(self, one: Operands, other: Operands) -> None:
        self._kinds_with_random_names = {key.kind for key in one.keys() ^ other.keys()}
        self._steady = one.keys() & other.keys()
        self._paths: dict[Key, list[FieldPath]] = defaultdict(list)
        for key in self._steady:
            for change in _changes(one[key], other[key]):
                has_random_item = isinstance(change.path[-1], Named) and None in (change.old, change.new)
                path = change.path[:-1] if has_random_item else change.path
                # A random item has no steady place in a sorted list, so the whole list is noise.
                self._paths[key].append(tuple(takewhile(lambda part: not isinstance(part, int), path)))

    def differences(self, expected: Operands, actual: Operands) -> Iterator[Difference]:
        for key in expected | actual:
            wanted, found = expected.get(key), actual.get(key)
            if wanted and found:
                if changes := [item for item in _changes(wanted, found) if not self._covers(key, item.path)]:
                    yield Difference(key, wanted, found, tuple(changes))
                continue
            has_steady_name = key in self._steady or key.kind not in self._kinds_with_random_names
            if has_steady_name and not (found and is_finished(found)):
                yield Difference(key, wanted, found)

    def _covers(self, key: Key, path: FieldPath) -> bool:
        return any(path[: len(noisy)] == noisy for noisy in self._paths[key])


def _changes(one: Object, other: Object) -> list[FieldChange]:
    """A Job cannot be changed, and Kubernetes fills a claim in as it binds it, so these need only be there."""
    if one["kind"] in ("Job", "PersistentVolumeClaim"):
        return []
    changes = field_changes(_in_order(content_of(one)), _in_order(content_of(other)))
    by_chance = (("metadata", "name"), ("spec", "nodeName")) if one["kind"] == "Pod" else (("metadata", "name"),)
    return [item for item in changes if item.path not in by_chance and not _has_same_lines(item)]


def _in_order(value: Any) -> Any:
    """Lists are sorted, since a program may fill them from a map, whose order is left to chance."""
    if isinstance(value, dict):
        return {key: _in_order(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(map(_in_order, value), key=lambda item: json.dumps(item, sort_keys=True))
    return value


def _has_same_lines(change: FieldChange) -> bool:
    are_texts = isinstance(change.old, str) and isinstance(change.new, str)
    return are_texts and sorted(change.old.splitlines()) == sorted(change.new.splitlines())


def says_it_waits(sample: Object) -> bool:
    """Whether the status of a custom resource says that it is not ready, in one of the usual ways."""
    status = sample.get("status")
    good = "(?i)(?<!not)(?<!un)(ready|available|success|synced)$"
    if any(
        re.search(good, str(item.get("type"))) and item.get("status") != "True" for item in maps(status, "conditions")
    ):
        return True
    phases = [phase for key in ("phase", "state", "status") if isinstance(phase := dig(status, key), str)]
    done = r"(?i)(?<!not)(?<!not )(?<!un)(running|ready|available|healthy|succe|complete|active|deployed|\bok\b)"
    return any(not re.search(done, phase) for phase in phases)
