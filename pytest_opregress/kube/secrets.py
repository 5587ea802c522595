"""Keeps Secret values, tokens and keys out of text."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from pytest_opregress.kube import escapes, fragments
from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of

HIDDEN = "[hidden]"
SHORTEST_VALUE = 4  # hiding every "1" or "yes" would leave nothing readable
SHORTEST_LINE = 8
_SWITCHES = ("true", "false", "dHJ1ZQ==", "ZmFsc2U=")  # kubeadm's own Secret holds one
_CREDENTIALS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?"
    r"|LS0tLS1CRUdJTi[A-Za-z0-9+/=]{100,}"  # PEM in base64, as a kubeconfig holds it
    r"|(?<=Bearer )[\w.~+/=-]{16,}",
    re.DOTALL,
)


class Redactor:
    """Learns the values of one test's Secrets, and hides them in text. The test's `Record` holds it."""

    def __init__(self) -> None:
        self._forms: set[str] = set()

    def learn_value(self, value: str) -> None:
        lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_LINE]
        for text in {value, value.strip(), " ".join(value.split()), *lines}:
            if len(text.strip()) >= SHORTEST_VALUE and text.strip() not in _SWITCHES:
                raw = text.encode(errors="replace")
                # A str's repr is the one place where \x stands for a character and not for a byte.
                self._forms |= {text, base64.b64encode(raw).decode(), repr(text)[1:-1]}

    def learn(self, obj: Object) -> None:
        """Take note of the object's values, if it is a Secret."""
        if obj.get("kind") != "Secret":
            return
        is_token = obj.get("type") == "kubernetes.io/service-account-token"
        for key, value in _entries(obj, "data"):
            if not is_token or key == "token":
                self.learn_value(value)
                try:
                    self.learn_value(base64.b64decode(value).decode(errors="replace"))
                except ValueError:
                    continue  # the server will refuse it, and may quote it as it stands
        for _, value in _entries(obj, "stringData"):
            self.learn_value(value)

    def text(self, text: str) -> str:
        parts, position = [], 0
        for start, end in sorted(self._places(text)):
            if start >= position:
                parts += [text[position:start], HIDDEN]
            position = max(position, end)
        return _CREDENTIALS.sub(HIDDEN, "".join([*parts, text[position:]]))

    def is_within_a_value(self, text: str) -> bool:
        return len(text) >= SHORTEST_VALUE and text not in _SWITCHES and any(text in form for form in set(self._forms))

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        # A copy, since a watch's thread adds to them. A query string has a plus for each space.
        forms = [form.replace("+", " ") for form in set(self._forms)]
        for reading in escapes.readings(text) if forms else ():
            read = reading.text.replace("+", " ")
            whole = [place for form in forms for place in _occurrences(form, read)]
            for start, end in (*whole, *fragments.find(read, forms)):
                yield reading.origin(start), reading.origin(end)

    def value(self, value: Any) -> Any:
        """A copy of JSON data with its strings redacted, and the content of Secrets hidden whatever it is."""
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return self.text(value) if isinstance(value, str) else value
        copy = {key: self.value(item) for key, item in value.items()}
        if value.get("kind") == "Secret":
            for field in {"data", "stringData"} & copy.keys():
                copy[field] = {key: HIDDEN for key, _ in _entries(value, field)}
            annotations_of(copy).pop(LAST_APPLIED, None)
        return copy


def _occurrences(form: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(form, end)) >= 0:
        yield start, (end := start + len(form))


def _entries(secret: Object, field: str) -> list[tuple[str, str]]:
    found = secret.get(field)
    return [(key, str(value)) for key, value in found.items() if value is not None] if isinstance(found, dict) else []
