"""The file and line at which an audited object is written."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_opregress.audit.releases import AuditedRelease
from pytest_opregress.audit.subject import Subject
from pytest_opregress.errors import HarnessError
from pytest_opregress.install import manifests
from pytest_opregress.install.charts import by_template, kustomize
from pytest_opregress.install.git_refs import workspace
from pytest_opregress.install.sources import Format, identify
from pytest_opregress.kube.objects import Object, annotations_of, maps, name_of, pod_template
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.documents import MANIFEST
from pytest_opregress.scenario.source_steps import Install

_DEPLOYMENTS_OF_A_CSV = ("spec", "install", "spec", "deployments")


@dataclass(frozen=True)
class Place:
    file: Path
    line: int = 1


Entry = tuple[tuple[str, str], str, Place]  # an object's kind and name, its namespace if it names one, and its place


class Places:
    """Reads the sources only once there is a finding to place. The `Auditor` holds it."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def of(self, origin: tuple[str, str], namespace: str) -> Place:
        """What was not written down, such as an operand with no owner, is placed at the operator's first workload."""
        operator = self._subject.operator
        first = next(((obj["kind"], name_of(obj)) for obj in operator.objects if pod_template(obj)), None)
        for wanted in (origin, first):
            named = [(own, place) for key, own, place in self._entries if key == wanted]
            here = [(own, place) for own, place in named if own in ("", namespace)]
            for _, place in here or named:
                return place
        return _main_file(operator.source.path)

    @cached_property
    def _entries(self) -> list[Entry]:
        entries: list[Entry] = []
        for release in reversed(self._subject.releases):
            with suppress(HarnessError):  # Some charts render only for a live cluster.
                entries += self._in_chart(release) if release.source.kind is Format.CHART else self._in(release.path)
        for samples in self._subject.samples:
            if "path" in samples.keys:
                entries += self._in(Path(samples.keys["path"]))
        return entries

    def _in(self, given: Path) -> Iterator[Entry]:
        kind, path = identify(given)
        if kind is Format.KUSTOMIZATION:
            yield from self._in_kustomization(path)
        elif kind is Format.MANIFESTS and path.is_dir():
            for file in sorted(path.iterdir()):
                if file.name.lower().endswith(manifests.SUFFIXES):
                    yield from _in_file(file)
        elif kind is Format.MANIFESTS:
            yield from _in_file(path)

    def _in_kustomization(self, folder: Path) -> Iterator[Entry]:
        """Kustomize names each object's file if a kustomization around the user's asks it to."""
        with TemporaryDirectory(dir=workspace().path) as scratch:
            outer = Path(scratch).resolve()
            asking = {"resources": [os.path.relpath(folder, outer)], "buildMetadata": ["originAnnotations"]}
            (outer / "kustomization.yaml").write_text(json.dumps(asking))
            objects = kustomize(self._subject.programs.path("kubectl"), outer).objects
        files: dict[Path, list[Entry]] = {}
        for obj in objects:
            origin = documents.parse(annotations_of(obj).get("config.kubernetes.io/origin", ""), folder, MANIFEST)
            written = origin[0].value if origin else {}
            file = Path(os.path.normpath(outer / (written.get("path") or written.get("configuredIn") or ".")))
            if "repo" not in written and file.is_file():
                if file not in files:
                    files[file] = list(_in_file(file))
                # A kustomization can put a prefix or a suffix on the name.
                alike = [
                    (len(name), at)
                    for (kind, name), _, at in files[file]
                    if kind == obj["kind"] and name in name_of(obj)
                ]
                yield _entry(obj, max(alike, key=lambda item: item[0])[1] if alike else Place(file))

    def _in_chart(self, release: AuditedRelease) -> Iterator[Entry]:
        chart, subject = release.source.path, self._subject
        step = Install.model_validate(release.keys | {"release": release.name})
        text = subject.sources.template(chart, step, release.namespace)
        rendered: dict[Path, list[Object]] = defaultdict(list)
        for name, part in by_template(text):
            rendered[chart / name] += manifests.parse(part, name)
        for file, objects in rendered.items():
            for obj in objects:
                yield _entry(obj, _in_template(file, obj, objects) if file.is_file() else _main_file(chart))


def _entry(obj: Object, place: Place) -> Entry:
    return (obj["kind"], name_of(obj)), obj["metadata"].get("namespace") or "", place


def _in_file(file: Path) -> Iterator[Entry]:
    with suppress(HarnessError):  # The file is no manifest, and the install has left it out.
        for document in manifests.documents_in(documents.read_text(file, MANIFEST), file):
            for location, obj in manifests.flatten(document.value):
                if not any(manifests.faults(obj)):
                    yield _entry(obj, Place(file, document.line_of((*location, "kind"))))
                    listed = maps(obj, *_DEPLOYMENTS_OF_A_CSV) if SERVICE_VERSIONS.is_kind_of(obj) else []
                    for number, item in enumerate(listed):
                        line = document.line_of((*location, *_DEPLOYMENTS_OF_A_CSV, number))
                        yield ("Deployment", str(item.get("name"))), "", Place(file, line)


def _in_template(file: Path, obj: Object, rendered: list[Object]) -> Place:
    """Where a template writes a kind as often as it renders it, the order tells which is which."""
    text = documents.read_text(file, MANIFEST)
    starts = [found.start() for found in re.finditer(rf"(?m)^kind: *[\"']?{re.escape(obj['kind'])}\b", text)]
    alike = [item for item in rendered if item["kind"] == obj["kind"]]
    start = starts[alike.index(obj)] if len(starts) == len(alike) else next(iter(starts), 0)
    return Place(file, text.count("\n", 0, start) + 1)


def _main_file(path: Path) -> Place:
    files = sorted(path.glob("[!.]*.*")) if path.is_dir() else []
    main = [file for file in files if file.stem.lower() in ("chart", "kustomization") and file.suffix != ".lock"]
    return Place(next(iter(main or files), path))
