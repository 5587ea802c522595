"""Keeps Secret values, tokens and keys out of text."""

import base64
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pytest_opregress.errors import Problem
from pytest_opregress.kube.objects import LAST_APPLIED, Object, annotations_of
from pytest_opregress.redaction import manifests, passwords
from pytest_opregress.redaction.object_names import ObjectNames
from pytest_opregress.redaction.occurrences import base64_cores, find_fragments, find_in_base64, unescaped_readings

HIDDEN = "[hidden]"
SHORTEST_VALUE = 4  # hiding every "1" or "yes" would leave nothing readable
SHORTEST_LINE = 8
_SWITCHES = ("true", "false", "dHJ1ZQ==", "ZmFsc2U=")  # These stay visible, since kubeadm's own Secret holds one.
_CREDENTIALS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?"
    r"|LS0tLS1CRUdJTi[A-Za-z0-9+/=]{100,}"  # PEM in base64, as a kubeconfig holds it
    r"|(?<=Bearer )[\w.~+/=-]{16,}",
    re.DOTALL,
)


class Redactor:
    """Learns one test's secrets, and hides them in text. The test's `ResultDraft` holds it."""

    def __init__(self) -> None:
        self.names = ObjectNames()
        self._values: set[str] = set()
        self._forms: set[str] = set()
        self._base64_cores: set[str] = set()

    def learn_value(self, value: str) -> None:
        """Take note of a secret, and of the passwords inside it."""
        self.learn_values([value])

    def learn_values(self, values: Iterable[str]) -> None:
        for _ in range(passwords.MOST_LAYERS):
            new = set(values) - self._values
            for value in new:
                self._add_forms(value)
            values = [password for value in new for password in passwords.in_secret(value)]
            self._values |= new

    def learn(self, obj: Object) -> None:
        """Take note of the object's secrets, and of the names that must stay whole."""
        self.names.learn_object(obj)
        self.learn_secrets_in(obj)

    def learn_secrets_in(self, obj: Object) -> None:
        self.learn_values(manifests.in_object(obj))

    def learn_from(self, other: "Redactor") -> None:
        self.names.learn_from(other.names)
        self._values |= other._values
        self._forms |= other._forms
        self._base64_cores |= other._base64_cores

    def _add_forms(self, value: str) -> None:
        # YAML takes a leading * for an alias, and its error quotes the rest.
        whole = set(filter(_can_be_hidden, {value, value.strip(), " ".join(value.split()), value.lstrip("*")}))
        lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= SHORTEST_LINE]
        # A message is often put on one line, which squeezes its whitespace, but not what it has escaped.
        squeezed = [re.sub(gap, " ", text) for text in (*whole, *lines) for gap in (r"\s+", " +")]
        for text in filter(_can_be_hidden, {*whole, *lines, *squeezed}):
            # A str's repr is the one place where \x stands for a character and not for a byte.
            self._forms |= {text, base64.b64encode(text.encode(errors="replace")).decode(), repr(text)[1:-1]}
        if whole:
            self._base64_cores |= base64_cores(value.strip())

    def text(self, text: str, spares_names: bool = True) -> str:
        return _CREDENTIALS.sub(HIDDEN, self._without_values(text, spares_names, keeps_lines=False))

    def each(self, texts: Iterable[str]) -> dict[str, str]:
        """Each text, redacted and on one line. For thousands of texts, this is much faster than `text`."""
        distinct = list(dict.fromkeys(texts))
        joined = self._without_values("\n".join(" ".join(text.split()) for text in distinct), True, keeps_lines=True)
        return {text: _CREDENTIALS.sub(HIDDEN, line) for text, line in zip(distinct, joined.split("\n"), strict=False)}

    def lines(self, lines: list[str]) -> list[str]:
        """Redact the lines as one text, since a private key spans several, and return as many."""
        joined = self._without_values("\n".join(lines), True, keeps_lines=True)
        return _CREDENTIALS.sub(lambda found: HIDDEN + "\n" * found[0].count("\n"), joined).split("\n")[: len(lines)]

    def _without_values(self, text: str, spares_names: bool, keeps_lines: bool) -> str:
        parts, position = [], 0
        for start, end in sorted(set(self._places(text))):
            if spares_names and self.names.covers(text, start, end):
                continue
            if start >= position:
                parts += [text[position:start], HIDDEN]
            if keeps_lines:
                parts.append("\n" * text.count("\n", max(start, position), end))
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def is_within_a_value(self, text: str) -> bool:
        return _can_be_hidden(text) and any(text in form for form in set(self._forms))

    def _places(self, text: str) -> Iterator[tuple[int, int]]:
        # The sets are copied, since a watch's thread adds to them. A query string has a plus for each space.
        forms = [form.replace("+", " ") for form in set(self._forms)]
        cores = set(self._base64_cores)
        if not forms:
            return
        for reading in unescaped_readings(text):
            read = reading.text.replace("+", " ")
            whole = [place for form in forms for place in _occurrences(form, read)]
            for start, end in (*whole, *find_fragments(read, forms), *find_in_base64(reading.text, cores)):
                yield reading.origin(start), reading.origin(end)

    def value(self, value: Any) -> Any:
        """Return a copy of JSON data with its strings redacted, and the content of Secrets hidden whatever it is."""
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return self.text(value) if isinstance(value, str) else value
        copy = {key: item if self.names.is_name(key, item) else self.value(item) for key, item in value.items()}
        if value.get("kind") == "Secret":
            for field in {"data", "stringData"} & copy.keys():
                entries = value[field] if isinstance(value[field], dict) else {}
                copy[field] = {key: HIDDEN for key, item in entries.items() if item is not None}
            annotations_of(copy).pop(LAST_APPLIED, None)
        return copy

    def problems(self, problems: Iterable[Problem]) -> list[Problem]:
        return [replace(problem, message=self.text(problem.message)) for problem in problems]


def _can_be_hidden(text: str) -> bool:
    return len(text.strip()) >= SHORTEST_VALUE and text.strip() not in _SWITCHES


def _occurrences(form: str, text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while (start := text.find(form, end)) >= 0:
        end = start + len(form)
        yield start, end
