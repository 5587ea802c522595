"""Plain manifests, read as kubectl reads them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_opregress import leaves
from pytest_opregress.errors import InputError, Problem
from pytest_opregress.kube.labels import parse_pairs
from pytest_opregress.kube.objects import (
    LAST_APPLIED,
    Object,
    annotations_of,
    dig,
    labels_of,
    maps,
    name_of,
)
from pytest_opregress.kube.resources import group_of, is_built_in
from pytest_opregress.kube.volumes import SELECTED_NODE
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.documents import MANIFEST, Document, Location

SUFFIXES = (".yaml", ".yml", ".json")
# macOS keeps a file's attributes, and Emacs its lock, under these prefixes. kubectl would fail on them.
_LITTER = ("._", ".#")
_SERVER_METADATA = (
    *("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_SERVER_ANNOTATIONS = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    SELECTED_NODE,
)
_JOB_LABELS = (
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    "job-name",
    "batch.kubernetes.io/job-name",
)


@dataclass
class Rendered:
    """Objects to apply, and what the user should know about how they were arrived at."""

    objects: list[Object] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


def read_path(path: Path, is_bundle: bool = False) -> Rendered:
    if path.is_dir():
        return _read_folder(path, is_bundle)
    if not (objects := parse(documents.read_text(path, MANIFEST), path)):
        documents.refuse(path, 1, "holds no Kubernetes object: add one, or drop the step")
    return Rendered(objects)


def _read_folder(folder: Path, is_bundle: bool) -> Rendered:
    """kubectl takes hidden files, and minds the case of a suffix. In a bundle, OLM does neither."""
    rendered, problems = Rendered(), []
    remedy = "name the folder that holds the YAML or JSON files"
    try:
        entries = sorted(
            entry for entry in folder.iterdir() if not entry.name.startswith("." if is_bundle else _LITTER)
        )
    except OSError as error:
        documents.refuse(folder, None, f"cannot be read: {error.strerror}. Check its permissions")
    for entry in entries:
        if entry.is_dir():
            if not entry.name.startswith("."):
                rendered.notes.append(Note(NoteKind.SKIPPED, f"the subfolder {entry.name}/, as kubectl does"))
        elif not entry.name.lower().endswith(SUFFIXES) or re.search(r"(^|\.)scenario\.ya?ml$", entry.name):
            continue
        elif is_bundle or entry.name.endswith(SUFFIXES):
            try:
                _read_entry(entry, rendered)
            except InputError as error:
                problems += error.problems
        else:
            stem, _, suffix = entry.name.rpartition(".")
            remedy = f"{entry.name} is left out, as kubectl leaves it out: rename it to {stem}.{suffix.lower()}"
            rendered.notes.append(Note(NoteKind.WARNING, remedy))
    if problems:
        raise InputError(problems)
    if not rendered.objects:
        documents.refuse(folder, None, f"holds no Kubernetes object: {remedy}")
    return rendered


def _read_entry(file: Path, rendered: Rendered) -> None:
    text = documents.read_text(file, MANIFEST)
    if file.name.startswith(".") and not re.search(r'^kind:|"kind"|apiVersion', text, re.MULTILINE):
        # The file holds the settings of some other tool, such as a linter.
        rendered.notes.append(Note(NoteKind.SKIPPED, f"{file.name}, which holds no Kubernetes object"))
    else:
        rendered.objects += parse(text, file)


def parse(text: str, file: Path | str, leaves_faults_to_installer: bool = False) -> list[Object]:
    objects, problems = [], []
    for document in documents_in(text, file):
        for location, obj in flatten(document.value):
            objects.append(obj)
            problems += [Problem(file, document.line_of((*location, *at)), fault) for at, fault in faults(obj)]
    if problems and not leaves_faults_to_installer:
        raise InputError(problems)
    return objects


def documents_in(text: str, file: Path | str) -> list[Document]:
    return _json_documents(text, file) or documents.parse(text, file, MANIFEST)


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
            return None  # YAML's parser will report the line.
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
    """What makes an object unfit to send at all. Everything else is the server's to judge."""
    if not isinstance(obj, dict):
        remedy = "check the `---` lines and the indentation"
        yield (), f"a manifest is a mapping with apiVersion, kind and metadata: {remedy}"
        return
    for key in ("apiVersion", "kind"):
        if not isinstance(obj.get(key), str) or not obj[key]:
            yield (), f"this object has no {key}: add it, or move the file away if it is not a manifest"
        elif not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", obj[key]):
            remedy = "write it like apps/v1 and Deployment, with no curly quotes"
            yield (key,), f"{obj[key]!r} is not a valid {key}: {remedy}"
    if obj.get("kind") and obj.get("apiVersion") and not name_of(obj):
        yield (), f"this {obj['kind']} has no metadata.name: add it"
    if obj.get("kind") == "Namespace":
        yield from ((("metadata", "annotations"), fault) for fault in selector_faults(obj))


def selector_faults(namespace: Object) -> Iterator[str]:
    for key in dict.fromkeys(platform.selector_annotation for platform in leaves.platforms().values()):
        if isinstance(value := annotations_of(namespace).get(key), str):
            try:
                parse_pairs(value)
            except ValueError as error:
                yield f"annotation {key}: {error}"


def strip_server_fields(obj: Object) -> None:
    metadata = obj["metadata"]
    if metadata.get("uid") or metadata.get("resourceVersion"):
        # Its owners are in the other cluster, so here the garbage collector would delete it.
        metadata.pop("ownerReferences", None)
        for key in _SERVER_ANNOTATIONS:
            annotations_of(obj).pop(key, None)
        _strip_assignments(obj)
    for key in _SERVER_METADATA:
        metadata.pop(key, None)
    if obj["kind"] != "Node" and is_built_in(obj["apiVersion"]):
        obj.pop("status", None)  # A custom resource may have no status subresource, so it keeps its status.


def _strip_assignments(obj: Object) -> None:
    spec = obj["spec"] if isinstance(obj.get("spec"), dict) else {}
    match obj["apiVersion"], obj["kind"]:
        case "v1", "Service" if spec.get("clusterIP") != "None":
            spec.pop("clusterIP", None)
            spec.pop("clusterIPs", None)
        case "v1", "Pod":
            if any(item.get("type") == "PodScheduled" for item in maps(obj, "status", "conditions")):
                spec.pop("nodeName", None)
            spec.pop("priority", None)
        case "v1", "PersistentVolumeClaim":
            spec.pop("volumeName", None)
        case "v1", "ServiceAccount":
            obj.pop("secrets", None)
        case "batch/v1", "Job" if not spec.get("manualSelector"):
            spec.pop("selector", None)
            for key in _JOB_LABELS:
                labels_of(obj).pop(key, None)
                labels_of(dig(spec, "template") or {}).pop(key, None)


def with_their_crds(objects: list[Object]) -> list[Object]:
    """The custom objects whose CRD is among the same objects."""
    definitions = [obj for obj in objects if obj["kind"] == "CustomResourceDefinition"]
    defined = [(dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")) for crd in definitions]
    return [obj for obj in objects if (group_of(obj["apiVersion"]), obj["kind"]) in defined]
