"""Plain manifests, read as kubectl reads them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_opregress.errors import InputError, Problem
from pytest_opregress.kube.objects import (
    OPENSHIFT_SELECTOR,
    UPSTREAM_SELECTOR,
    Object,
    annotations_of,
    name_of,
)
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.documents import MANIFEST, Document, Location
from pytest_opregress.scenario.labels import parse_pairs

SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Rendered:
    """Objects to apply, and what the user should know about how they were arrived at."""

    objects: list[Object] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_path(path: Path) -> Rendered:
    rendered = _read_folder(path) if path.is_dir() else Rendered(parse(documents.read_text(path, MANIFEST), path))
    if not rendered.objects:
        remedy = "name the folder that holds the YAML or JSON files" if path.is_dir() else "add one, or drop the step"
        documents.refuse(path, None if path.is_dir() else 1, f"holds no Kubernetes object: {remedy}")
    return rendered


def _read_folder(folder: Path) -> Rendered:
    rendered, problems = Rendered(), []
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        documents.refuse(folder, None, f"cannot be read: {error.strerror}. Check its permissions")
    for entry in entries:
        if entry.is_dir():
            rendered.notes.append(f"skipped the subfolder {entry.name}/, as kubectl does")
        elif entry.suffix.lower() in SUFFIXES and not re.search(r"(^|\.)scenario\.ya?ml$", entry.name):
            try:
                rendered.objects += parse(documents.read_text(entry, MANIFEST), entry)
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(problems)
    return rendered


def parse(text: str, file: Path | str) -> list[Object]:
    objects, problems = [], []
    for document in _json_documents(text, file) or documents.parse(text, file, MANIFEST):
        for location, obj in flatten(document.value):
            objects.append(obj)
            problems += [Problem(file, document.line_of((*location, *at)), fault) for at, fault in faults(obj)]
    if problems:
        raise InputError(problems)
    return objects


def _json_documents(text: str, file: Path | str) -> list[Document] | None:
    """JSON may hold what YAML's parser cannot take: escaped emoji, or objects one after another."""
    if re.match(r'\s*\{\s*"', text) and sum(map(text.count, ",[{")) > MANIFEST.most_values:
        documents.refuse(file, 1, f"holds more than the limit of {MANIFEST.most_values:,} values: split the file")
    found: list[Document] = []
    position, line, decoder = 0, 1, json.JSONDecoder(parse_constant=str)
    while start := re.compile(r"\S").search(text, position):
        if start[0] != "{":
            return None
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return None  # YAML's parser will say where
        if _depth(value) > documents.DEEPEST:
            return None
        line += text.count("\n", position, start.start())
        found.append(Document(value, {(): line}))
        line += text.count("\n", start.start(), end)
        position = end
    return found


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def flatten(value: Any, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    """The items of a `List`, or else the value itself."""
    is_list = isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value
    if not is_list or not isinstance(value["items"] or [], list):
        yield location, value
        return
    for index, item in enumerate(value["items"] or []):
        if isinstance(item, dict) and "kind" not in item and value["kind"] != "List":
            item = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List"), **item}
        yield from flatten(item, (*location, "items", index))


def faults(obj: Any) -> Iterator[tuple[Location, str]]:
    """What makes this unfit to send at all. Everything else is the server's to judge."""
    if not isinstance(obj, dict):
        yield (
            (),
            "a manifest is a mapping with apiVersion, kind and metadata: check the `---` lines and the indentation",
        )
        return
    for key in ("apiVersion", "kind"):
        if not isinstance(obj.get(key), str) or not obj[key]:
            yield (), f"this object has no {key}: add it, or move the file away if it is not a manifest"
        elif not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", obj[key]):
            yield (
                (key,),
                f"{obj[key]!r} is not a valid {key}: write it like apps/v1 and Deployment, with no curly quotes",
            )
    if obj.get("kind") and obj.get("apiVersion") and not name_of(obj):
        yield (), f"this {obj['kind']} has no metadata.name: add it"
    if obj.get("kind") == "Namespace":
        yield from ((("metadata", "annotations"), fault) for fault in selector_faults(obj))


def selector_faults(namespace: Object) -> Iterator[str]:
    for key in (OPENSHIFT_SELECTOR, UPSTREAM_SELECTOR):
        if isinstance(value := annotations_of(namespace).get(key), str):
            try:
                parse_pairs(value)
            except ValueError as error:
                yield f"annotation {key}: {error}"
