"""Whether a status was written for the object as it is now."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_opregress.checks.matching import differences
from pytest_opregress.checks.workloads import CONTROLLERS
from pytest_opregress.kube.cel import CelExpression
from pytest_opregress.kube.objects import Object, dig, is_observed, walk
from pytest_opregress.kube.resources import Resource, is_built_in

_KEY = "observedGeneration"


def staleness(resource: Resource, obj: Object, pattern: Object, cel: CelExpression | None) -> str | None:
    """Why the part of the status that an expectation reads is out of date.

    An expectation that names `observedGeneration` is left to judge that by itself.
    """
    expression = cel.text if cel else ""
    if "status" not in pattern and not re.search(r"\bstatus\b", expression):
        return None
    if resource.kind in ("Job", "Pod") and is_built_in(resource.api_version):  # Their generations are not tracked.
        return None
    generation = dig(obj, "metadata", "generation") or 0
    if resource.kind in CONTROLLERS and is_built_in(resource.api_version) and not is_observed(obj):
        return f"its status is older than its latest change: status.{_KEY} is behind generation {generation}"
    if _KEY in expression or any(_KEY in mapping for mapping in walk(pattern)):
        return None
    # Without the subresource, writing the status is itself a new generation.
    oldest = generation if resource.has_status else generation - 1
    for path, part in _parts_read(obj, pattern, expression):
        if type(observed := part.get(_KEY)) is int and 0 < observed < oldest:
            return (
                f"its status is older than its latest change: {path}.{_KEY} is {observed}, of generation {generation}"
            )
    return None


def _parts_read(obj: Object, pattern: Object, expression: str) -> Iterator[tuple[str, Object]]:
    """The status, and each part of it that the expectation picks out, such as a condition."""
    status = obj.get("status")
    if isinstance(status, dict):
        yield from _matched_parts(pattern.get("status") or {}, status, "status")
        typed = [item for item in walk(status) if isinstance(item.get("type"), str)]
        named = [item for item in typed if re.search(rf"""["']{re.escape(item["type"])}["']""", expression)]
        for item in named or (typed if "conditions" in expression else []):
            yield f"status.conditions[{item['type']}]", item


def _matched_parts(pattern: Any, actual: Any, path: str) -> Iterator[tuple[str, Object]]:
    if isinstance(pattern, dict) and isinstance(actual, dict):
        yield path, actual
        for key, wanted in pattern.items():
            yield from _matched_parts(wanted, actual.get(key), f"{path}.{key}")
    elif isinstance(pattern, list) and isinstance(actual, list):
        for wanted in pattern:
            matching = [(index, item) for index, item in enumerate(actual) if not any(differences(wanted, item))]
            # A list that keeps a history is judged by its newest match.
            for index, item in sorted(matching, key=lambda entry: _observed_by(entry[1]))[-1:]:
                yield from _matched_parts(wanted, item, f"{path}[{index}]")


def _observed_by(item: Any) -> int:
    observed = dig(item, _KEY)
    return observed if isinstance(observed, int) else 0
