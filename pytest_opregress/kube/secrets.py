"""Keeps Secret values, tokens and keys out of text."""

import base64
import json
import re
from typing import Any
from urllib.parse import quote, quote_plus

from pytest_opregress.kube.objects import Object, annotations_of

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
    def __init__(self) -> None:
        self._forms: set[str] = set()

    def learn_value(self, value: str) -> None:
        lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_LINE]
        for text in {value, value.strip(), *lines}:
            if len(text.strip()) >= SHORTEST_VALUE and text.strip() not in _SWITCHES:
                raw = text.encode(errors="replace")
                escaped = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text), repr(raw)[1:])
                self._forms |= {text, base64.b64encode(raw).decode(), quote(raw, safe=""), quote_plus(raw)}
                self._forms |= {form[1:-1] for form in escaped}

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
        for form in sorted((form for form in tuple(self._forms) if form in text), key=len, reverse=True):
            text = text.replace(form, HIDDEN)
        return _CREDENTIALS.sub(HIDDEN, text)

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
            annotations_of(copy).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        return copy


def _entries(secret: Object, field: str) -> list[tuple[str, str]]:
    found = secret.get(field)
    return [(key, str(value)) for key, value in found.items() if value is not None] if isinstance(found, dict) else []
