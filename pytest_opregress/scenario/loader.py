"""Reads a scenario file into its variants, reporting every mistake at once."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.kube.image_names import names_image
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import Cause
from pytest_opregress.scenario import includes, secrets, wording
from pytest_opregress.scenario.documents import Document, Location, refuse
from pytest_opregress.scenario.fields import Context, listed
from pytest_opregress.scenario.model import DEFAULT_VARIANT, ScenarioFile, Variant
from pytest_opregress.scenario.scalars import Scalar
from pytest_opregress.scenario.variables import Substitution, TooLarge, anchored

MOST_VARIANTS = 200
MOST_STEPS = 1000
BUILT_IN_VARS = ("variant", "python")


def default_name(file: Path) -> str:
    stem = re.sub(r"\.?(scenario)?\.ya?ml$", "", file.name, flags=re.IGNORECASE)
    return stem or file.absolute().parent.name


def peek_name(file: Path) -> str:
    """Return the scenario's name, however broken the rest of the file is."""
    try:
        return _name(file, includes.read(file).value)
    except InputError:
        return default_name(file)


def load(
    file: Path,
    command_line_vars: Mapping[str, str] | None = None,
    also_check: Callable[[Variant, list[Location]], Iterable[Problem]] = lambda *_: (),
) -> list[Variant]:
    def check(variant: Variant, faulty: list[Location]) -> list[Problem]:
        return [*_check_variant(variant, faulty), *also_check(variant, faulty)]

    return load_document(file, includes.read(file), command_line_vars or {}, check)


def load_document(
    file: Path,
    own: Document,
    command_line_vars: Mapping[str, str],
    check: Callable[[Variant, list[Location]], Iterable[Problem]] = lambda *_: (),
) -> list[Variant]:
    """Load a scenario's keys, which need not make a whole test: they may be a marker's, or only `images`."""
    document = includes.merged(file, own)
    problems = list(document.problems)
    names = list(_mapping(document.value.get("variants"))) or [DEFAULT_VARIANT]
    steps = document.value.get("steps")
    for key, count, most in (("variants", len(names), MOST_VARIANTS), ("steps", len(listed(steps)), MOST_STEPS)):
        if count > most:
            refuse(*document.place_of(file, (key,)), f"has more than the limit of {most} {key}: split the scenario")
    problems += [Problem(*document.place_of(file, at), text) for at, text in _check_only(steps, names)]
    variants = []
    redactor = Redactor()
    for name in names:
        try:
            variant, mistakes = _load_variant(file, document, name, names, command_line_vars, redactor)
        except TooLarge as error:
            refuse(*document.place_of(file, error.location), "the vars expand past the size limit: nest fewer of them")
        variants.append(variant)
        problems += [variant.problem(location, message) for location, message in mistakes]
        problems += check(variant, [location for location, _ in mistakes])
    if problems:
        raise InputError(redactor.problems(problems))
    return variants


def _name(file: Path, raw: Mapping[str, Any]) -> str:
    name = _text(raw.get("name"))
    return name if isinstance(name, str) and name else default_name(file)


def _text(value: Any) -> Any:
    return value.text if isinstance(value, Scalar) else value


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _only(step: Any) -> list[Any]:
    return [_text(name) for name in listed(_mapping(step).get("only") or [])]


def _check_only(steps: Any, names: list[str]) -> list[tuple[Location, str]]:
    if not isinstance(steps, list):
        return []
    return [
        (("steps", index, "only"), f"`only` names the unknown variant {name!r}: {suggest(name, names)}")
        for index, step in enumerate(steps)
        for name in _only(step)
        if isinstance(name, str) and name not in names
    ]


def _load_variant(
    file: Path,
    document: Document,
    name: str,
    names: list[str],
    command_line_vars: Mapping[str, str],
    redactor: Redactor,
) -> tuple[Variant, list[tuple[Location, str]]]:
    """Where there are mistakes, the variant holds only the sound parts, so that those can be checked further."""
    raw = document.value
    own = _mapping(raw.get("variants")).get(name)
    declared: dict[str, tuple[Any, Location]] = {}
    for block, place in ((raw, ("vars",)), (_mapping(own), ("variants", name, "vars"))):
        declared |= {key: (value, (*place, key)) for key, value in _mapping(block.get("vars")).items()}

    def folder_at(location: Location) -> Path:
        return document.place_of(file, location)[0].parent

    variables = Substitution(declared, {"variant": name, "python": sys.executable}, command_line_vars, folder_at)
    for key in BUILT_IN_VARS:
        if key in declared:
            variables.problems.append((declared[key][1], f"the var {key!r} is built in: choose another name"))

    def fill_block(block: dict[str, Any], place: Location, unfilled: tuple[str, ...]) -> dict[str, Any]:
        return {key: item if key in unfilled else variables.fill(item, (*place, key)) for key, item in block.items()}

    def in_its_folder(value: Any, location: Location) -> Any:
        return value if (folder := folder_at(location)) == file.parent else anchored(value, folder)

    merged = [key for key in ("cluster", "images") if key in raw and (key,) in document.origins]
    data = fill_block(raw, (), ("vars", "name", "steps", "variants", *merged))
    if isinstance(raw.get("variants") or {}, dict):
        data["variants"] = {name: fill_block(own, ("variants", name), ("vars",)) if isinstance(own, dict) else own}
    origins = dict(document.origins)
    for key in merged:  # From here on, a key that has a var goes by its filled name.
        data[key] = {}
        for old, item in raw[key].items():
            ((new, filled),) = variables.fill({old: item}, (key,)).items()
            origin = origins[key, new] = document.origins[key, old]
            if key == "images":  # A key with no tag would otherwise lose to an included one with a tag.
                for earlier in [other for other in data[key] if origins[key, other].file != origin.file]:
                    if names_image(str(new), str(earlier)):
                        del data[key][earlier]
            data[key][new] = in_its_folder(filled, (key, old))
    document = replace(document, origins=origins)
    numbers: list[int] = []
    if isinstance(steps := raw.get("steps"), list):
        # A step whose `only` is mistyped is kept, so that its other mistakes are reported too.
        numbers = [
            number
            for number, step in enumerate(steps)
            if name in _only(step) or not any(other in names for other in _only(step))
        ]
        data["steps"] = [in_its_folder(variables.fill(steps[n], ("steps", n)), ("steps", n)) for n in numbers]

    written = {key: value for key, (value, _) in declared.items()} | variables.filled
    folders = {key: folder_at(place) for key, (_, place) in declared.items()}
    for folder in set(folders.values()):
        secrets.learn_vars(redactor, {key: value for key, value in written.items() if folders[key] == folder}, folder)
    secrets.learn_vars(redactor, command_line_vars, file.parent)
    secrets.learn_scenario(redactor, data, file.parent)

    mistakes = list(variables.problems)
    try:
        content = ScenarioFile.model_validate(data, context=Context(file.parent))
    except ValidationError as error:
        for location, message in wording.explain(error, ScenarioFile):
            if location[:1] == ("steps",) and len(location) > 1:
                location = ("steps", numbers[int(location[1])], *location[2:])
            if not any(location[: len(place)] == place for place in variables.unresolved):
                mistakes.append((location, message))
    if mistakes:
        faulty = [location for location, _ in mistakes] + variables.unresolved
        steps = dict(zip(numbers, listed(data.get("steps")), strict=False))
        numbers = [number for number in numbers if not any(place[:2] == ("steps", number) for place in faulty)]
        sound = {key: value for key, value in data.items() if not any(place[:1] == (key,) for place in faulty)}
        sound["steps"] = [steps[number] for number in numbers]
        content = ScenarioFile.model_validate(sound, context=Context(file.parent))
    used = frozenset(variables.used)
    return Variant(_name(file, raw), name, file, content, document, tuple(numbers), used, redactor), mistakes


def _check_variant(variant: Variant, faulty: list[Location]) -> Iterator[Problem]:
    """Check the steps' names and the symptom, unless they depend on the `faulty` parts, which the variant lacks."""
    missing = {place[0] for place in faulty if place}
    if missing - {"title", "description", "bug", "tags", "namespace", "timeout", "quiet", "allow", "images"}:
        return
    steps, symptom = variant.content.steps, variant.spec.symptom

    def problem(message: str, *below: str) -> Problem:
        place = ("variants", variant.name, *below)
        line = variant.document.line_of(place if place[:2] in variant.document.lines else ("steps",))
        return Problem(variant.file, line, message)

    names = [step.name for step in steps if step.name]
    for index, step in enumerate(steps):
        earlier = [other.name for other in steps[:index] if other.name]
        if step.expect and (since := step.expect.since) and since not in earlier:
            message = f"no earlier step of the variant {variant.name!r} is named {since!r}: {suggest(since, earlier)}"
            yield variant.problem(variant.step_at(index, "expect", "since"), message)
        if step.name in earlier:
            yield variant.problem(variant.step_at(index), f"two steps are named {step.name!r}: rename one")
    if not symptom:
        if not any(step.checks_something for step in steps):
            yield problem(f"the variant {variant.name!r} checks nothing: give it an `expect` step")
    elif symptom.cause is Cause.CONTROL_PLANE_FAILED:
        if not variant.content.cluster.admission:
            yield problem("ControlPlaneFailed needs a `cluster.admission` to be refused: add it", "symptom", "cause")
        for key in sorted(symptom.model_fields_set & {"step", "log", "event"}):
            yield problem(f"ControlPlaneFailed comes before any step or pod: remove `{key}`", "symptom", key)
    elif not steps:
        yield problem(f"the variant {variant.name!r} checks nothing: give it a step that shows the symptom")
    elif symptom.step and symptom.step not in names:
        message = f"the variant {variant.name!r} has no step named {symptom.step!r}: {suggest(symptom.step, names)}"
        yield problem(message, "symptom", "step")
