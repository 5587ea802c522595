"""The field types of the scenario models: how each accepts what people write."""

import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from pytest_opregress.errors import suggest
from pytest_opregress.kube import labels
from pytest_opregress.kube.cel import CelExpression
from pytest_opregress.kube.node_conditions import refuse_contradiction
from pytest_opregress.kube.objects import Object
from pytest_opregress.programs.versions import NEWEST_TESTED, OLDEST, Version
from pytest_opregress.scenario.references import NodeSet, ObjectRef, Selection
from pytest_opregress.scenario.scalars import IncludedCommand, Scalar, unwrap

# Any other key with nothing after it is an error, because ignoring it could weaken a check.
MAY_BE_EMPTY = ("vars", "labels", "images", "admission", "tags", "description", "cluster", "values")
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"({_NUMBER}) ?(ms|s|m|h) ?")
_COMPARISONS = {"": operator.eq, "=": operator.eq, "==": operator.eq, ">=": operator.ge}
_COMPARISONS |= {"<=": operator.le, ">": operator.gt, "<": operator.lt, "!=": operator.ne}
LONGEST_SECONDS = 24 * 3600


@dataclass
class Context:
    """What validation needs to know about where the input stands."""

    folder: Path  # relative paths start here


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=to_camel, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in MAY_BE_EMPTY}
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_empty(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("has no value: give one, or remove the key")
        return value


def as_text(value: Any) -> str:
    if isinstance(value, Scalar):
        return value.text
    if isinstance(value, str | int | float | os.PathLike) and not isinstance(value, bool):
        return str(value)
    if value is None:
        raise ValueError("has no value: give one, or remove the key")
    raise ValueError(f"must be text, not {describe_type(value)}: put quotes around it if it has a colon or brackets")


def describe_type(value: Any) -> str:
    names = {dict: "a mapping", list: "a list", type(None): "empty", bool: "true or false", str: "text"}
    return names.get(type(unwrap(value)), "a number")


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def empty_if_none(value: Any) -> Any:
    return {} if value is None else value


def parsed(parse: Callable[[str], Any], written_as: Any = str) -> PlainValidator:
    return PlainValidator(lambda value: parse(as_text(value)), json_schema_input_type=written_as)


def short_for(key: str, model: type[Model]) -> BeforeValidator:
    """Lets a lone value stand for a mapping that has only this key."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value}, json_schema_input_type=str | model
    )


def one_of(*choices: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if (text := as_text(value)) not in choices:
            labels.refuse_curly_quotes(text)
            raise ValueError(f"unknown value {text!r}: {suggest(text, choices)}")
        return text

    return check


def matching(pattern: str, remedy: str) -> AfterValidator:
    def check(text: str) -> str:
        labels.refuse_curly_quotes(text)
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not valid: {remedy}")
        return text

    return AfterValidator(check)


def whole_number(lowest: int, highest: int) -> PlainValidator:
    def check(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"must be a whole number from {lowest} to the limit of {highest:,}, not {text!r}")
        return int(text)

    return parsed(check, int | str)


def to_path(value: Any, info: ValidationInfo) -> Path:
    text = as_text(value)
    if not text or "\0" in text:
        raise ValueError("needs a path")
    labels.refuse_curly_quotes(text[0])
    context: Context = info.context or Context(Path.cwd())
    folder = value.folder if isinstance(value, Scalar) else None
    path = (folder or context.folder) / os.path.expanduser(text)  # noqa: PTH111
    return path.resolve() if os.path.exists(path) else Path(os.path.normpath(path))  # noqa: PTH110


def _argument(value: Any, info: ValidationInfo) -> str:
    """A command runs in its file's folder, so a path from the command line or from another file is made absolute."""
    text = as_text(value)
    if isinstance(value, Scalar) and value.folder:
        path = to_path(value, info)
        return str(path) if os.path.exists(path) else text  # noqa: PTH110
    return text


def _command(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("must be a list, like [program, argument]; there is no shell, so for one write [sh, -c, ...]")
    words = validate(list(value))
    return IncludedCommand(words, value.folder) if isinstance(value, IncludedCommand) else words


def parse_timeout(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("must be longer than 0: write it like 45s")
    return seconds


def _sought(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty, and so would match anything: give the text to look for")
    if labels.CURLY_QUOTES.match(text) and labels.CURLY_QUOTES.match(text[-1]):
        labels.refuse_curly_quotes(text)
    return text


def _distinct(taints: list[labels.Taint]) -> list[labels.Taint]:
    if len({(taint.key, taint.effect) for taint in taints}) < len(taints):
        raise ValueError("two taints have the same key and effect: keep one")
    return taints


ONE_OR_MORE = BeforeValidator(listed, json_schema_input_type=str | list[str])
Text = Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | float | bool)]
SoughtText = Annotated[Text, AfterValidator(_sought)]
Texts = Annotated[list[Text], ONE_OR_MORE]
Flag = Annotated[bool, BeforeValidator(unwrap)]
Json = Annotated[Object, BeforeValidator(unwrap)]
FilePath = Annotated[Path, PlainValidator(to_path, json_schema_input_type=str)]
Argument = Annotated[str, PlainValidator(_argument, json_schema_input_type=str | float | bool)]
Command = Annotated[list[Argument], WrapValidator(_command)]


def parse_duration(text: str) -> float:
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_PART.pattern}){{1,4}}", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise ValueError(f"{text!r} is not a duration: write it like 45, 45s, 500ms, 2m or 1m30s")
    if seconds > LONGEST_SECONDS:
        raise ValueError(f"{text!r} is over the limit of 24h: shorten it")
    return seconds


Duration = Annotated[float, parsed(parse_duration, str | float)]
Timeout = Annotated[float, parsed(parse_timeout, str | float)]
DnsLabel = Annotated[
    Text, matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "use up to 63 lower-case letters, digits and '-'")
]
Name = Annotated[Text, matching(r"\w[\w .+-]{0,199}", "use letters, digits, spaces, '-', '_', '+' and '.'")]
LabelKey = Annotated[str, AfterValidator(labels.check_key)]
Labels = dict[LabelKey, Annotated[Text, AfterValidator(labels.check_value)] | None]
Taints = Annotated[
    list[Annotated[labels.Taint, parsed(labels.Taint.parse)]],
    AfterValidator(_distinct),
    AfterValidator(refuse_contradiction),
]
SelectorPairs = Annotated[dict[str, str], parsed(labels.parse_pairs)]


@dataclass(frozen=True)
class VersionRange:
    """A range of minor versions: `<=1.25` and `1.25` both take in every 1.25.x."""

    text: str
    clauses: tuple[tuple[str, int], ...]  # each a sign and a minor version

    @classmethod
    def parse(cls, text: str) -> "VersionRange":
        clauses = []
        for clause in text.split(","):
            match = re.fullmatch(r"(>=|<=|==|!=|=|>|<|)\s*v?(1\.[0-9]{1,3})(\.([0-9]+|x|\*))?", clause.strip())
            if not match:
                raise ValueError(f'{text!r} is not a version range: write it like "1.30" or ">=1.25,<1.33"')
            if match[3] and match[1] not in ("", "=", "==") and match[3] != ".0":
                raise ValueError(f"a range compares minor versions: write {match[1]}{match[2]}")
            clauses.append((match[1], int(match[2].removeprefix("1."))))
        if not (parsed := cls(text, tuple(clauses))).minors:
            raise ValueError(f"no Kubernetes version fits {text!r}: choose 1.{OLDEST} or later")
        return parsed

    @property
    def minors(self) -> tuple[int, ...]:
        """The minor versions in the range. An open range ends one past the newest version that is tested or named."""
        last = max(NEWEST_TESTED, *(minor for _, minor in self.clauses)) + 1
        return tuple(minor for minor in range(OLDEST, last + 1) if self.allows(Version(minor)))

    def allows(self, version: Version) -> bool:
        return all(_COMPARISONS[sign](version.minor, minor) for sign, minor in self.clauses)

    def choose(self, preferred: Version) -> Version:
        if self.allows(preferred):
            return preferred
        known = [Version(minor) for minor in self.minors if minor <= NEWEST_TESTED]
        # Of later versions, the first is the likeliest to have been released.
        return max(known, key=lambda version: (version.is_tested, version.minor), default=Version(self.minors[0]))


Versions = Annotated[VersionRange, parsed(VersionRange.parse, str | float)]


@dataclass(frozen=True)
class Count:
    sign: str
    number: int

    @classmethod
    def parse(cls, text: str) -> "Count":
        match = re.fullmatch(r"(>=|<=|==|=|>|<|)\s*([0-9]{1,9})", text.strip())
        if not match or (match[1], int(match[2])) == ("<", 0):
            raise ValueError(f'{text!r} is not a count: write it like 3 or ">=2"')
        return cls(match[1], int(match[2]))

    def allows(self, count: int) -> bool:
        return bool(_COMPARISONS[self.sign](count, self.number))

    @property
    def has_upper_limit(self) -> bool:
        return not self.sign.startswith(">")

    def is_exceeded_by(self, count: int) -> bool:
        return not self.allows(count) and count >= self.number and self.has_upper_limit

    @property
    def is_zero(self) -> bool:
        return self.allows(0) and not self.allows(1)

    def __str__(self) -> str:
        return f"{self.sign}{self.number}"


def _selector(value: Any) -> labels.Selector:
    if isinstance(value, dict):
        value = ",".join(f"{key}={labels.check_value(as_text(item))}" for key, item in value.items())
    return labels.Selector.parse(as_text(value))


PodCount = Annotated[Count, parsed(Count.parse, int | str)]
Cel = Annotated[CelExpression, parsed(CelExpression.parse)]
Reference = Annotated[ObjectRef, parsed(ObjectRef.parse)]
ReferenceOrKind = Annotated[ObjectRef, parsed(ObjectRef.parse_or_kind)]
LabelSelector = Annotated[labels.Selector, PlainValidator(_selector, json_schema_input_type=str | dict[str, str])]
Pods = Annotated[Selection, parsed(Selection.parse)]
Nodes = Annotated[
    NodeSet,
    PlainValidator(
        lambda value: NodeSet.parse([as_text(word) for word in listed(value)]),
        json_schema_input_type=str | list[str],
    ),
]
