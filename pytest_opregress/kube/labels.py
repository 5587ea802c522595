"""Labels, taints and label selectors, as kubectl writes them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_opregress.errors import suggest

HOSTNAME_LABEL = "kubernetes.io/hostname"
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
CURLY_QUOTES = re.compile("[“”„‘’]")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_SET_TERM = re.compile(r"([^\s(),]+)\s+(in|notin)\s*\(([^()]*)\)")
_COMPARISON = re.compile(r"([^=!<>]*)(==|!=|=|<|>)(.*)", re.DOTALL)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", "in": "In", "notin": "NotIn", ">": "Gt", "<": "Lt"}
LONGEST_SELECTOR = 4096


def refuse_curly_quotes(text: str) -> None:
    if CURLY_QUOTES.search(text):
        raise ValueError(f'{text} has curly quotes, as pasted from a web page: use straight ones, like ""')


def check_key(key: str) -> str:
    refuse_curly_quotes(key)
    domain, slash, name = key.rpartition("/")
    good_domain = not slash or (len(domain) <= 253 and all(map(_DOMAIN_PART.fullmatch, domain.split("."))))
    if not (good_domain and _NAME.fullmatch(name)):
        raise ValueError(f"{key!r} is not a valid key: write it like `tier` or `example.com/tier`")
    return key


def check_value(value: str) -> str:
    refuse_curly_quotes(value)
    if value and not _NAME.fullmatch(value):
        raise ValueError(f"{value!r} is not a valid value: use up to 63 letters, digits, '-', '_' and '.'")
    return value


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str

    @classmethod
    def parse(cls, text: str) -> "Taint":
        refuse_curly_quotes(text)
        pair, colon, effect = text.strip().rpartition(":")
        if not colon:
            raise ValueError(f"the taint {text!r} has no effect: write key[=value]:Effect, like {text}:NoSchedule")
        if effect not in EFFECTS:
            raise ValueError(f"the taint {text!r} has the unknown effect {effect!r}: {suggest(effect, EFFECTS)}")
        key, _, value = pair.partition("=")
        return cls(check_key(key), check_value(value), effect)

    @classmethod
    def from_api(cls, taint: Mapping[str, Any]) -> "Taint":
        return cls(taint["key"], taint.get("value", ""), taint["effect"])

    def to_api(self) -> dict[str, str]:
        return {"key": self.key, "effect": self.effect, **({"value": self.value} if self.value else {})}

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @classmethod
    def from_api(cls, expression: Mapping[str, Any]) -> "Requirement":
        return cls(expression["key"], expression["operator"], tuple(expression.get("values") or ()))

    def matches(self, labels: Mapping[str, str]) -> bool:
        actual = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (actual in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (actual is not None) == (self.operator == "Exists")
        if actual is None or not all(map(_is_integer, (actual, *self.values))) or len(self.values) != 1:
            return False
        return int(actual) > int(self.values[0]) if self.operator == "Gt" else int(actual) < int(self.values[0])

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[self.operator]
            return f"{self.key}{sign}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


@dataclass(frozen=True)
class Selector:
    requirements: tuple[Requirement, ...]

    @classmethod
    def parse(cls, text: str) -> "Selector":
        refuse_curly_quotes(text)
        if len(text) > LONGEST_SELECTOR:
            raise ValueError(f"a selector may have up to {LONGEST_SELECTOR} characters: shorten it")
        try:
            return cls(tuple(_parse_term(term.strip()) for term in re.split(r",(?![^()]*\))", text)))
        except ValueError as error:
            raise ValueError(
                f"bad label selector {text!r}: {error}. Join terms like a=b, a!=b, a, !a or `a in (b,c)` with commas"
            ) from None

    @classmethod
    def from_api(cls, selector: Mapping[str, Any]) -> "Selector":
        pairs = [Requirement(key, "In", (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
        return cls((*pairs, *map(Requirement.from_api, selector.get("matchExpressions") or ())))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]{1,18}", text))


def _parse_term(term: str) -> Requirement:
    if match := _SET_TERM.fullmatch(term):
        values = [value.strip() for value in match[3].split(",")]
    elif match := _COMPARISON.fullmatch(term):
        values = [match[3].strip()]
        if match[2] in "<>" and not _is_integer(values[0]):
            raise ValueError(f"{match[2]} takes a whole number")
    elif term.startswith("!"):
        return Requirement(check_key(term[1:].strip()), "DoesNotExist")
    else:
        return Requirement(check_key(term), "Exists")
    return Requirement(check_key(match[1].strip()), _OPERATORS[match[2]], tuple(map(check_value, values)))


def parse_pairs(text: str) -> dict[str, str]:
    """A node selector as OpenShift takes it: `key=value` pairs, whose values may be empty."""
    refuse_curly_quotes(text)
    if not text.strip():
        return {}
    pairs: dict[str, str] = {}
    for term in text.split(","):
        key, equals, value = (part.strip() for part in term.partition("="))
        if not equals or key.endswith("!") or "=" in value:
            raise ValueError(f"bad node selector {text!r}: write key=value pairs, like node-role.kubernetes.io/worker=")
        if pairs.setdefault(check_key(key), check_value(value)) != value:
            raise ValueError(f"bad node selector {text!r}: {key} has two values; keep one")
    return pairs


def format_pairs(labels: Mapping[str, str]) -> str:
    """The inverse of `parse_pairs`, sorted by key."""
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
