"""The field types of the scenario models: how each accepts what people write."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from pytest_opregress.errors import suggest
from pytest_opregress.kube import labels
from pytest_opregress.kube.cel import CelExpression
from pytest_opregress.kube.node_conditions import refuse_contradiction
from pytest_opregress.kube.objects import Object
from pytest_opregress.scenario.quantities import Count, VersionRange, parse_duration
from pytest_opregress.scenario.references import NodeSet, ObjectRef, Selection
from pytest_opregress.scenario.scalars import Scalar, unwrap

# Any other key with nothing after it is an error, because ignoring it could weaken a check.
MAY_BE_EMPTY = ("vars", "labels", "images", "admission", "tags", "description", "cluster", "values")


@dataclass
class Context:
    """What validation needs to know about where the input stands."""

    folder: Path  # relative paths start here
    working_folder: Path = field(default_factory=Path.cwd)  # but those from the command line start here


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
    is_users_path = isinstance(value, Scalar) and value.is_users_path
    path = (context.working_folder if is_users_path else context.folder) / os.path.expanduser(text)  # noqa: PTH111
    return Path(os.path.normpath(path)) if not os.path.exists(path) else path.resolve()  # noqa: PTH110


def _argument(value: Any, info: ValidationInfo) -> str:
    """Commands run in the scenario's folder, so a path from the command line is made absolute."""
    text = as_text(value)
    if isinstance(value, Scalar) and value.is_users_path:
        path = to_path(value, info)
        return str(path) if os.path.exists(path) else text  # noqa: PTH110
    return text


def _command(value: Any) -> Any:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("must be a list, like [program, argument]; there is no shell, so for one write [sh, -c, ...]")
    return list(value)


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
Command = Annotated[list[Argument], BeforeValidator(_command)]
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
Versions = Annotated[VersionRange, parsed(VersionRange.parse, str | float)]
PodCount = Annotated[Count, parsed(Count.parse, int | str)]
Cel = Annotated[CelExpression, parsed(CelExpression.parse)]
Reference = Annotated[ObjectRef, parsed(ObjectRef.parse)]
Pods = Annotated[Selection, parsed(Selection.parse)]
Nodes = Annotated[
    NodeSet,
    PlainValidator(
        lambda value: NodeSet.parse([as_text(word) for word in listed(value)]),
        json_schema_input_type=str | list[str],
    ),
]
