"""Reads a scenario file, and merges into it the files that it includes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_opregress.errors import Problem, absence, display_path, suggest
from pytest_opregress.scenario import documents, wording
from pytest_opregress.scenario.documents import Document, Location, Origin, refuse
from pytest_opregress.scenario.fields import describe_type
from pytest_opregress.scenario.file_names import is_misnamed_scenario, is_scenario_file
from pytest_opregress.scenario.model import ScenarioFile

MOST_FILES = 50
_BLOCKS = {"vars": dict, "cluster": dict, "images": dict, "steps": list}
_SHARED_KEYS = ("version", "include", *_BLOCKS)


def read(file: Path) -> Document:
    found = documents.parse(documents.read_text(file, documents.SCENARIO), file, documents.SCENARIO)
    if not found:
        refuse(file, 1, "the file is empty: a scenario needs at least `steps`, with an `expect` among them")
    if len(found) > 1:
        refuse(file, found[1].line_of(()), "a second document starts here: keep one scenario in a file")
    if not isinstance(found[0].value, dict):
        shape = describe_type(found[0].value)
        refuse(file, found[0].line_of(()), f"a scenario is a mapping with a `steps` key, not {shape}")
    return found[0]


def merged(file: Path, own: Document) -> Document:
    """Each file's steps come before those of the file that includes it, and of two equal keys the later one wins."""
    included: dict[Path, Document] = {}
    _gather(file, own, [file.resolve()], included)
    if not included:
        return own
    value = {key: item for key, item in own.value.items() if key != "include"}
    whole = Document(value, {at: line for at, line in own.lines.items() if len(at) < 2 or at[0] not in _BLOCKS})
    for part, document in (*included.items(), (file, own)):
        whole.problems += [*document.problems, *_misshapen_blocks(part, document)]
    for key, shape in _BLOCKS.items():
        parts: dict[str | int, Origin] = {}
        for part, document in (*included.items(), (file, own)):
            if isinstance(block := document.value.get(key), shape):
                whole.origins[(key,)] = Origin(part, document, (key,))
                _add(parts, block, whole.origins[(key,)])
        items = {name: origin.document.value[key][origin.location[1]] for name, origin in parts.items()}
        value[key] = list(items.values()) if shape is list else items
        whole.origins |= {(key, name): origin for name, origin in parts.items()}
    for at, origin in whole.origins.items():
        whole.lines[at] = own.line_of(origin.location if origin.document is own else ("include",))
    return whole


def _add(parts: dict[str | int, Origin], block: Any, start: Origin) -> None:
    def origin(name: str | int) -> Origin:
        return start._replace(location=(*start.location, name))

    if isinstance(block, list):
        parts |= {len(parts) + number: origin(number) for number in range(len(block))}
        return
    for name in block:
        parts.pop(name, None)  # The keys stay in the order of their files.
        parts[name] = origin(name)


def _gather(file: Path, document: Document, chain: list[Path], included: dict[Path, Document]) -> None:
    """`chain` has the files that lead to this one. A file that is named twice counts once, at its first place."""
    keys = {key: document.value[key] for key in ("version", "include") if key in document.value}
    if "include" not in keys and len(chain) == 1:
        return
    for number, path in enumerate(wording.validated(ScenarioFile, keys, file, Document(lines=document.lines)).include):
        if reason := _why_not(path, chain, len(included)):
            refuse(file, document.line_of(("include", number)), f"include: {reason}")
        if path not in included:
            part = read(path)
            part.problems += [Problem(path, part.line_of(at), text) for at, text in _unshared_keys(part)]
            _gather(path, part, [*chain, path], included)
            included[path] = part


def _why_not(path: Path, chain: list[Path], count: int) -> str | None:
    shown = display_path(path)
    if path in chain:
        circle = " -> ".join(map(display_path, [*chain[chain.index(path) :], path]))
        return f"the files include each other ({circle}): break the circle"
    if count + len(chain) > MOST_FILES:
        return f"that is more than the limit of {MOST_FILES} included files: join some of them"
    if reason := absence(path):
        return f"{shown} has a var, which cannot choose a file: write the path itself" if "${" in str(path) else reason
    if not path.is_file():
        return f"{shown} is not a file: name one, like common.yaml"
    if is_scenario_file(path) or is_misnamed_scenario(path):
        return f"pytest would take {shown} for a scenario: give what is shared a name like common.yaml"
    return None


def _unshared_keys(part: Document) -> Iterator[tuple[Location, str]]:
    for key in part.value.keys() - set(_SHARED_KEYS):
        if key in ScenarioFile.model_fields:
            yield (key,), f"`{key}` cannot be included: move it to the scenario"
        else:
            yield (key,), f"unknown key {key!r}: {suggest(key, _SHARED_KEYS)}"


def _misshapen_blocks(file: Path, document: Document) -> Iterator[Problem]:
    """A var cannot stand for a whole block either, since the blocks are merged before any var is known."""
    for key, shape in _BLOCKS.items():
        if (block := document.value.get(key)) is not None and not isinstance(block, shape):
            message = f"{key}: must be {describe_type(shape())} where files are included, not {describe_type(block)}"
            yield Problem(file, document.line_of((key,)), message)
