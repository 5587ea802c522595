"""CEL expressions about one object, which they know as `self`.

The library wraps CEL's own C++ implementation. It is imported with the first expression, since most runs have none.
Some platforms lack it, and there every expression is refused as it is read.
"""

import json
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Self

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object
from pytest_opregress.text import clip, one_line

if TYPE_CHECKING:
    from cel_expr_python import cel

LONGEST = 4096
_EXAMPLE = "self.status.readyReplicas == 2"
_NO_LIBRARY = (
    "`cel` needs cel-expr-python, which is not installed, and is built only for Python 3.11 to 3.14 with glibc "
    "or on macOS: install the plugin on such a Python, or write the check with `matches`"
)
_MACROS = ("all", "exists", "exists_one", "filter", "map", "sortBy", "optMap", "optFlatMap")
# The library ends a string at its first NUL, and cannot take half of a surrogate pair.
_UNREADABLE = re.compile(r"[\x00\ud800-\udfff]")

# The library does not show its syntax tree, so paths are found in the text once that has compiled.
_QUOTES = ('"""', "'''", '"', "'")
_RAW_STRING = "|".join(rf"[rR]{quote}.*?{quote}" for quote in _QUOTES)
_STRING = "|".join([_RAW_STRING, *(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in _QUOTES)])
_STEP = re.compile(rf"\s*\.\s*\??\s*(?:(\w++)(?!\s*\()|`([^`]*)`)|\s*\[\s*\??\s*((?>{_STRING})|\d+)\s*\]", re.DOTALL)
_TOKEN = re.compile(
    rf"//[^\n]*|[bB]?(?:{_STRING})|`[^`]*`"
    rf"|(?P<hidden>\.\s*(?:{'|'.join(_MACROS)})\s*\(\s*self\s*,)"
    rf"|self\b(?P<steps>(?:{_STEP.pattern})*)|(?:\.\s*\??\s*)?\w+",
    re.DOTALL,
)


@dataclass(frozen=True)
class CelOutcome:
    """An expression's result for one object. `values` has each path that it names, with None for an absent one."""

    holds: bool
    error: str | None
    values: dict[str, Any]


@dataclass(frozen=True)
class CelExpression:
    """A condition on one object."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, with a remedy."""
        if not text.strip():
            raise ValueError(f"the expression is empty: write one such as {_EXAMPLE}")
        if len(text) > LONGEST:
            raise ValueError(f"the expression is over the limit of {LONGEST:,} characters: split it into several")
        if found := _UNREADABLE.search(text):
            raise ValueError(f"the expression holds the character {found[0]!a}: remove it")
        try:
            _compile(text)
        except ImportError:
            raise ValueError(_NO_LIBRARY) from None
        except RuntimeError as error:
            raise ValueError(_mistake(text, str(error))) from None
        if any(token["hidden"] for token in _TOKEN.finditer(text)):
            raise ValueError("a macro's variable is called self, which hides the object: rename it")
        if not _paths(text):
            raise ValueError(f"the expression never reads self, the object: compare a field, as in {_EXAMPLE}")
        return cls(text)

    @property
    def paths(self) -> list[list[str | int]]:
        """The keys of each path that the expression reads from `self`."""
        return list(_paths(self.text).values())

    def evaluate(self, obj: Object) -> CelOutcome:
        """Raises HarnessError if the result is not a boolean, or is beyond the library's limits."""
        values = {path: _value_at(obj, keys) for path, keys in _paths(self.text).items()}
        for path, value in values.items():
            if _is_unreadable(value):
                raise self._unusable(f"cannot be evaluated, as {path} holds a NUL or broken text: read another field")
        program = _compile(self.text)
        if (kind := program.return_type().name()) not in ("BOOL", "DYN"):
            raise self._not_boolean(kind)
        try:
            result = program.eval(data={"self": _for_library(obj)})
            # The library gives an optional the type ERROR too. Asking for its value tells the two apart.
            kind = result.type().name()
            if kind == "ERROR":
                return CelOutcome(False, _reason(result.value()), values)
        except RuntimeError as error:
            if "Unimplemented type" in str(error):
                raise self._not_boolean("optional") from None
            if "Iteration budget" in str(error):
                raise self._unusable("needs too many iterations: use shorter lists, or fewer nested macros") from None
            raise self._unusable(f"cannot be evaluated ({_reason(str(error))}): simplify it") from None
        if kind != "BOOL":
            raise self._not_boolean(kind)
        return CelOutcome(result.value() is True, None, values)

    def _not_boolean(self, kind: str) -> HarnessError:
        name = re.split("[<_]", kind)[0].lower()
        return self._unusable(f"gives a value of type {name}, not true or false: compare it, as in {_EXAMPLE}")

    def _unusable(self, why: str) -> HarnessError:
        return HarnessError(f"the CEL expression `{clip(one_line(self.text), 200)}` {why}")


@cache
def _environment() -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_lists, ext_optional, ext_strings

    # Kubernetes has these extensions too. It lacks the library's others.
    extensions = [ext_lists.ExtLists(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"self": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)}, extensions=extensions)


@lru_cache(maxsize=256)
def _compile(text: str) -> "cel.Expression":
    return _environment().compile(text)


def _mistake(text: str, report: str) -> str:
    """The first of the compiler's complaints, with a remedy."""
    if "recursion limit" in report:
        return "the expression is nested too deeply: split it into several"
    if unknown := re.findall(r"undeclared reference to '\.?([\w.]+)'", report):
        # An unknown macro makes its variables unknown too, so a function is named first.
        if function := next((name for name in unknown if re.search(rf"\b{re.escape(name)}\s*\(", text)), None):
            if function in _MACROS:
                return f"the macro {function!r} takes one variable: write it as self.items.{function}(item, ...)"
            return f"unknown function {function!r}: use CEL's standard, string, list and optional functions"
        name = unknown[0].partition(".")[0]
        return f"unknown variable {name!r}: the object is self, so write self.{name}, or quote it if it is text"
    found = re.search(r"<input>:(\d+):(\d+): (.*)", report)
    fault = f"line {found[1]}, column {found[2]} of the expression: {found[3]}" if found else report
    remedy = (
        "convert a value with int(), double(), string() or orValue()"
        if "no matching overload" in fault
        else f"correct it to CEL such as {_EXAMPLE}"
    )
    return f"{clip(one_line(fault), 300)}: {remedy}"


def _reason(report: str) -> str:
    reason = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", one_line(report))
    reason = reason.replace("Key not found in map :", "no such key:")
    reason = reason.replace("Applying SELECT to non-message type", "a field was read from a value that is not a map")
    return clip(reason, 300)


@lru_cache(maxsize=256)
def _paths(text: str) -> dict[str, list[str | int]]:
    """The keys of each path from `self`. A path ends at a call, or at an index that is not a literal."""
    paths = {}
    for token in _TOKEN.finditer(text):
        if token["steps"] is not None:
            path, keys = "self", []
            for field, quoted, literal in _STEP.findall(token["steps"]):
                key = field or quoted or _compile(literal).eval(data={}).value()
                keys.append(key)
                path += f".{field}" if field else f"[{json.dumps(key, ensure_ascii=False)}]"
            paths[path] = keys
    return paths


def _value_at(value: Any, keys: list[str | int]) -> Any:
    for key in keys:
        if isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_unreadable(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_unreadable, (*value, *value.values())))
    if isinstance(value, list):
        return any(map(_is_unreadable, value))
    return isinstance(value, str) and bool(_UNREADABLE.search(value))


def _for_library(value: Any) -> Any:
    """A copy that the library can convert. It converts the whole object, even fields that are never read."""
    match value:
        case dict():
            return {_for_library(key): _for_library(item) for key, item in value.items()}
        case list():
            return list(map(_for_library, value))
        case str():
            return _UNREADABLE.sub("\ufffd", value)
        case int() if not -(2**63) <= value < 2**63:
            return float(value)  # Kubernetes reads such a number as a double too.
    return value
