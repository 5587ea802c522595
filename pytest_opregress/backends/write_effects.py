"""Works out what each write changed, from an audit log that holds the server's answers."""

import json
from collections.abc import Iterable
from typing import Any

from pytest_opregress.kube.diffs import FieldChange, field_changes
from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of, dig, name_of
from pytest_opregress.kube.resources import SECRETS
from pytest_opregress.redaction import manifests
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.text import clip

MOST_FIELDS, LONGEST_VALUE = 8, 200
_NOT_THE_OBJECT = ("Status", "Scale", "PartialObjectMetadata")  # kinds of answer
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields")


class WriteEffects:
    """Compares each answer with the one before it. The `RequestLog` must give it everyone's writes."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._latest: dict[tuple[str, ...], Object] = {}

    def describe(self, events: Iterable[Object]) -> dict[str, str]:
        """Each write's effect, by its audit id. The effect is empty where it is not known."""
        writes = [event for event in events if _is_stored(event)]
        # A controller's reaction can be logged before the write that it reacts to.
        answered = iter(sorted(filter(_answer_of, writes), key=_revision_of))
        in_order = [next(answered) if _answer_of(event) else event for event in writes]
        return {event["auditID"]: self._take(event) for event in in_order}

    def _take(self, event: Object) -> str:
        target, new = event["objectRef"], _answer_of(event)
        name = name_of(new) if new else target.get("name", "")
        key = (target.get("apiGroup", ""), target.get("resource", ""), target.get("namespace", ""), name)
        old = self._latest.pop(key, None)
        if not new:
            return ""
        self._latest[key] = new
        if dig(event, "responseStatus", "code") == 201:
            return "" if name == target.get("name") else f"named {name}"
        if not old or old["apiVersion"] != new["apiVersion"] or event["verb"] == "delete":
            return ""
        changes = list(field_changes(_comparable(old), _comparable(new)))
        if not changes:
            return "changed nothing"
        for version in (old, new):  # A password in a variable is known by its name, which the change does not show.
            self._redactor.learn_values(manifests.in_object(version))
        words = [change.place if new["kind"] == SECRETS.kind else _in_words(change) for change in changes]
        more = len(words) - MOST_FIELDS
        return "; ".join(words if more <= 1 else [*words[:MOST_FIELDS], f"{more} more fields"])


def _is_stored(event: Object) -> bool:
    is_accepted = (dig(event, "responseStatus", "code") or 200) < 300
    has_content = event["level"] == "RequestResponse" and "objectRef" in event
    return has_content and is_accepted and "dryRun=" not in event["requestURI"]


def _answer_of(event: Object) -> Object | None:
    """The object as the write left it. The server leaves an answer out of the log if it is too large."""
    answer: Object = event.get("responseObject") or {}
    is_the_object = answer.get("kind") not in _NOT_THE_OBJECT and dig(answer, "metadata", "name")
    return answer if is_the_object and dig(answer, "metadata", "resourceVersion") else None


def _revision_of(event: Object) -> tuple[int, str]:
    revision: str = event["responseObject"]["metadata"]["resourceVersion"]
    return len(revision), revision


def _comparable(obj: Object) -> Object:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    metadata["annotations"] = {key: value for key, value in annotations_of(obj).items() if key != LAST_APPLIED}
    return obj | {"metadata": metadata}


def _in_words(change: FieldChange) -> str:
    return f"{change.place}: {_shown(change.old)} -> {_shown(change.new)}"


def _shown(value: Any) -> str:
    if isinstance(value, str) and len(value) > LONGEST_VALUE and " " not in value[:LONGEST_VALUE]:
        return f"({len(value)} characters)"
    return "(none)" if value is None else clip(json.dumps(value, ensure_ascii=False), LONGEST_VALUE)
