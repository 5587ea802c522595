"""A scenario file, and one variant of it ready to run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from pytest_opregress.errors import Problem, display_path
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import Cause
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.scenario.documents import Document, Location
from pytest_opregress.scenario.fields import (
    ONE_OR_MORE,
    DnsLabel,
    FilePath,
    Model,
    Name,
    SoughtText,
    Text,
    Texts,
    Timeout,
    as_text,
    empty_if_none,
    listed,
    matching,
    one_of,
)
from pytest_opregress.scenario.images import Images
from pytest_opregress.scenario.steps import Step

FORMAT_VERSION = 1
DEFAULT_VARIANT = "default"
VAR_NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"

Vars = dict[Annotated[str, matching(VAR_NAME, "name a var with letters, digits, '_', '-' and '.'")], Any]


class Wording(Model):
    """What the explanation must say."""

    all_of: list[SoughtText] = Field(default_factory=list)
    any_of: list[SoughtText] = Field(default_factory=list)

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.all_of and not self.any_of:
            raise ValueError("is empty, and so would match anything: give the text to look for")
        return self


def _wording(value: Any) -> Any:
    return value if isinstance(value, dict) else {"allOf": listed(value)}


def _format_version(value: Any) -> int:
    if (text := as_text(value)) != str(FORMAT_VERSION):
        raise ValueError(f"this release reads format version {FORMAT_VERSION}, not {text}: upgrade pytest-opregress")
    return FORMAT_VERSION


_Cause = Annotated[Cause, BeforeValidator(one_of(*(cause.value for cause in Cause)))]
_Wording = Annotated[Wording, BeforeValidator(_wording, json_schema_input_type=str | list[str] | Wording)]


class Allowance(Model):
    cause: _Cause
    text: _Wording | None = None
    """As in a symptom. Without it, every fault of that cause is allowed."""

    def covers(self, cause: Cause, shows: Callable[[str], bool]) -> bool:
        if cause is not self.cause:
            return False
        if not self.text:
            return True
        return all(map(shows, self.text.all_of)) and (not self.text.any_of or any(map(shows, self.text.any_of)))


class Symptom(Model):
    cause: _Cause
    step: Text | None = None
    """The name of the step that must fail."""
    text: _Wording | None = None
    """A string, a list that must all occur in what was observed, or {anyOf: [...]}."""
    log: SoughtText | None = None
    """Text that must occur in a pod's log."""
    event: SoughtText | None = None
    """Text that must occur in an Event."""


class VariantSpec(Model):
    vars: Vars = Field(default_factory=dict)
    symptom: Symptom | None = None
    """The variant passes only when a step fails in this way."""
    known_issue: SoughtText | None = None
    """A link. The variant is a strict expected failure; with a symptom, only that failure is expected."""
    stand_in: Text | None = None
    """Set where the variant only simulates the real bug, to say so in every result."""


class ScenarioFile(Model):
    version: Annotated[int, PlainValidator(_format_version, json_schema_input_type=Literal[1])] = FORMAT_VERSION
    name: Name | None = None
    """What --scenario selects. Default: the folder's name, or the NAME of NAME.scenario.yaml."""
    title: Text = ""
    description: Text = ""
    bug: Texts = Field(default_factory=list)
    """A link to the bug report, or a list of them."""
    tags: Texts = Field(default_factory=list)
    namespace: DnsLabel = "default"
    """For objects and expectations that name none. It is created first."""
    timeout: Timeout | None = None
    """Per waiting step. Default: 30s on embedded, 120s on kind."""
    quiet: Timeout | None = None
    """How long programs must do nothing to be at rest. Default: 2s."""
    allow: list[Allowance] = Field(default_factory=list)
    """The faults of its operators that this test puts up with."""
    include: Annotated[list[FilePath], ONE_OR_MORE] = Field(default_factory=list)
    """A file, or a list, of shared `images`, `cluster`, `vars` and leading `steps`. This file's own keys win."""
    vars: Vars = Field(default_factory=dict)
    cluster: ClusterSpec = Field(default_factory=ClusterSpec)
    images: Images = Field(default_factory=dict)
    """Keyed by the image name in the manifests; a key without a tag matches any tag."""
    steps: list[Step] = Field(default_factory=list)
    variants: dict[
        Name,
        Annotated[VariantSpec, BeforeValidator(empty_if_none, json_schema_input_type=VariantSpec | None)],
    ] = Field(default_factory=dict)
    """Each variant is one test."""


@dataclass(frozen=True)
class Variant:
    """One test: the file as this variant sees it, with its vars filled in and only its own steps."""

    scenario: str
    name: str
    file: Path
    content: ScenarioFile
    document: Document
    step_numbers: tuple[int, ...]  # each step's place among all those of the file and of what it includes
    vars_used: frozenset[str]
    secrets: Redactor = field(default_factory=Redactor, compare=False)  # the secrets known before the test starts

    @property
    def spec(self) -> VariantSpec:
        return self.content.variants[self.name]

    @property
    def included_images(self) -> dict[str, Path]:
        """The `images` keys that come from an included file, each with that file."""
        files = {key: self.document.place_of(self.file, ("images", key))[0] for key in self.content.images}
        return {key: file for key, file in files.items() if file != self.file}

    def step_at(self, index: int, *below: str | int) -> Location:
        return ("steps", self.step_numbers[index], *below)

    def line_of_step(self, index: int, *below: str | int) -> int:
        """The line in the scenario's own file, which for an included step is that of `include`."""
        return self.document.line_of(self.step_at(index, *below))

    def place(self, location: Location) -> str:
        file, line = self.document.place_of(self.file, location)
        return f"{display_path(file)}:{line}"

    def place_of_step(self, index: int) -> str:
        name = self.content.steps[index].name
        step = f'"{name}"' if name else index + 1
        return f"{self.place(self.step_at(index))}, step {step}"

    def problem(self, location: Location, message: str) -> Problem:
        return Problem(*self.document.place_of(self.file, location), message)
