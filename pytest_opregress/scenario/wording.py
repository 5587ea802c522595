"""Turns pydantic's validation errors into sentences with a remedy."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.scenario.documents import Document, Location
from pytest_opregress.scenario.fields import Context, describe_type

M = TypeVar("M", bound=BaseModel)
_WANTED = {
    "model_type": "a mapping of keys to values",
    "dict_type": "a mapping of keys to values",
    "list_type": "a list, like [a, b]",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def validated(
    model: type[M], data: Any, file: Path, document: Document, mistakes: Iterable[tuple[Location, str]] = ()
) -> M:
    """Return the data as a model. Raises InputError with the line of each mistake, the given `mistakes` included."""
    mistakes = list(mistakes)
    try:
        content = model.model_validate(data, context=Context(file.parent))
    except ValidationError as error:
        mistakes += explain(error, model)
    problems = [*document.problems, *(Problem(file, document.line_of(at), text) for at, text in mistakes)]
    if problems:
        raise InputError(problems)
    return content


def explain(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[Location, str]]:
    for detail in error.errors(include_url=False):
        location = tuple(part for part in detail["loc"] if part != "[key]")
        yield location, _sentence(detail, location, model)


def _sentence(detail: ErrorDetails, location: Location, model: type[BaseModel]) -> str:
    kind = detail["type"]
    if kind == "extra_forbidden":
        key = str(location[-1])
        return f"unknown key {key!r}{_within(location[:-1])}: {suggest(key, _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return f"the key {location[-1]!r} is missing{_within(location[:-1])}: add it"
    if kind == "value_error":
        message = str(detail["ctx"]["error"])
    elif kind in _WANTED:
        message = f"must be {_WANTED[kind]}, not {describe_type(detail['input'])}"
    elif kind == "too_short":
        message = "is empty: add an item, or remove the key"
    else:
        message = detail["msg"]
    return f"{_dotted(location)}: {message}" if location else message


def _dotted(location: Location) -> str:
    return ".".join(part for part in location if isinstance(part, str))


def _within(location: Location) -> str:
    return f" in {_dotted(location)}" if location else ""


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if isinstance(part, str) and part in fields:  # anything else is an index or the user's own key
            model = _model_in(fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
