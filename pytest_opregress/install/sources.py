"""Tells the kinds of source apart by their content, and turns any of them into objects."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_opregress.errors import HarnessError, InputError, Problem, absence, display_path
from pytest_opregress.install import manifests
from pytest_opregress.install.charts import ARCHIVES, Helm, by_template, chart_objects, helm_template, kustomize
from pytest_opregress.install.differences import unlike_helm, unlike_kubectl
from pytest_opregress.install.git_refs import at_ref
from pytest_opregress.install.manifests import Rendered, strip_server_fields
from pytest_opregress.kube.objects import Object, containers_of, name_of, pod_template, title_of
from pytest_opregress.olm.bundle import is_service_version
from pytest_opregress.olm.expansion import expand
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction import lenient
from pytest_opregress.redaction import manifests as secrets
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.documents import MANIFEST, read_text, refuse, refuse_odd_spaces
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep

_PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{[^{}]*\}\}|^\$[A-Z_]{3,}$")


class Format(Enum):
    MANIFESTS = auto()
    KUSTOMIZATION = auto()
    CHART = auto()


def identify(path: Path) -> tuple[Format, Path]:
    if path.is_file() and path.name in (*secrets.KUSTOMIZATIONS, "Chart.yaml"):
        return (Format.CHART if path.name == "Chart.yaml" else Format.KUSTOMIZATION), path.parent
    if path.name.endswith(ARCHIVES) or os.path.isfile(path / "Chart.yaml"):  # noqa: PTH113
        return Format.CHART, path
    if any(os.path.isfile(path / name) for name in secrets.KUSTOMIZATIONS):  # noqa: PTH113
        return Format.KUSTOMIZATION, path
    return Format.MANIFESTS, path / "manifests" if _is_in_bundle(path / "manifests") else path


def _is_in_bundle(folder: Path) -> bool:
    """Whether this is the folder of an OLM bundle's manifests."""
    if folder.name != "manifests" or not os.path.isdir(folder):  # noqa: PTH112
        return False
    has_metadata = os.path.isfile(folder.parent / "metadata" / "annotations.yaml")  # noqa: PTH113
    return has_metadata or any(map(_names_service_version, folder.glob("[!.]*.y*ml")))


def _names_service_version(file: Path) -> bool:
    try:
        return "ClusterServiceVersion" in read_text(file, MANIFEST)
    except InputError:
        return False  # If the folder is read after all, that reports the file.


def read_plain(path: Path) -> Rendered:
    files = sorted(path.glob("*")) if path.is_dir() else [path]
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists())
    text, notes = _read_plain(path, _is_in_bundle(path), stamps)
    return Rendered(json.loads(text), list(notes))


@lru_cache(maxsize=32)
def _read_plain(path: Path, is_bundle: bool, _stamps: object) -> tuple[str, tuple[Note, ...]]:
    """Kept as JSON text: each reader gets its own copy, with no alias shared between objects."""
    rendered = manifests.read_path(path, is_bundle)
    return json.dumps(rendered.objects), tuple(rendered.notes)


def locate(step: SourceStep) -> tuple[Path, list[Note]]:
    """The step's path, at its ref. Raises HarnessError if that or a values file is not there."""
    assert step.path
    path, notes = step.path, []
    if step.ref:
        past = at_ref(path, step.ref)
        path, notes = past.path, [Note(NoteKind.INFO, f"{step.ref} is the commit {past.commit[:12]}")]
    for place in (path, *step.values):
        if isinstance(place, Path) and (reason := absence(place)):
            raise HarnessError(reason)
    return path, notes


def misplaced_keys(step: SourceStep, kind: Format, is_bundle: bool) -> str | None:
    """Why the step's keys do not fit its source, with the remedy."""
    if kind is not Format.CHART and (step.values or (step.release and isinstance(step, Apply))):
        keys = "`values` and `release` are" if isinstance(step, Apply) else "`values` is"
        return f"{keys} for Helm charts: remove that, or name the folder with Chart.yaml"
    if isinstance(step, Install) and step.server_side and (kind is Format.CHART or is_bundle):
        return "`serverSide` is for kubectl, which installs neither a chart nor a bundle: remove it"
    if isinstance(step, Install) and (step.install_mode or step.target_namespaces) and not is_bundle:
        return "`installMode` and `targetNamespaces` are for OLM bundles: remove that, or name a bundle's folder"
    return None


def check_files(step: SourceStep, kind: Format, path: Path) -> None:
    """Raise InputError for a mistake in the files that Helm or kustomize will read.

    They silently lose a key that a no-break space indents, and Helm's syntax errors quote the value.
    """
    for file in (given for given in step.values if isinstance(given, Path)):
        manifests.documents_in(read_text(file, MANIFEST), file)
    files = []
    if kind is Format.CHART:
        files = [path / "values.yaml", *path.glob("charts/*/values.yaml")]
    elif kind is Format.KUSTOMIZATION:
        files = secrets.files_of(path)
    if not step.ref:  # A release of the past cannot be corrected.
        for file in files:
            refuse_odd_spaces(lenient.read(file), file)


def without_skipped(rendered: Rendered, step: SourceStep) -> Rendered:
    kept = Rendered(notes=list(rendered.notes))
    for obj in rendered.objects:
        if {obj["kind"].lower(), title_of(obj).lower()} & {entry.lower() for entry in step.skip}:
            kept.notes.append(Note(NoteKind.SKIPPED, f"{title_of(obj)}, as `skip` asks"))
        else:
            kept.notes += _placeholders(obj)
            kept.objects.append(obj)
    return kept


@dataclass(frozen=True)
class Source:
    """What a step names, found and told apart. A chart is not yet rendered, since that can need a cluster."""

    kind: Format
    path: Path
    content: Rendered

    @property
    def is_bundle(self) -> bool:
        return any(map(is_service_version, self.content.objects))


class Sources:
    """Reads what an `apply` or `install` step names, for one Kubernetes version.

    The redactor learns a source's secrets before a program can quote them, and before any object is left out.
    """

    def __init__(self, programs: Programs, version: Version, redactor: Redactor) -> None:
        self.programs, self.version, self._redactor = programs, version, redactor

    def open(self, step: SourceStep) -> Source:
        self._redactor.learn_values(secrets.in_settings(_values_of(step)))
        located, notes = self._fetch(step)
        kind, path = identify(located)
        self._redactor.learn_values(secrets.at_path(path))
        check_files(step, kind, path)
        content = read_plain(path) if kind is Format.MANIFESTS else Rendered()
        if kind is Format.KUSTOMIZATION:
            content = kustomize(self.programs.path("kubectl"), path)
        for obj in content.objects:
            self._redactor.learn(obj)
        source = Source(kind, path, Rendered(content.objects, [*notes, *content.notes]))
        if reason := misplaced_keys(step, kind, source.is_bundle):
            refuse(path, None, reason)
        return source

    def render(self, step: SourceStep, default_namespace: str, served: Callable[[], Sequence[str]] = tuple) -> Rendered:
        """The objects as `apply` sends them. `served` lists the cluster's APIs, for charts that ask."""
        if isinstance(step, Apply) and step.path is None:
            rendered = _inline(step)
        else:
            rendered = self._flatten(self.open(step), step, default_namespace, served)
        kept = without_skipped(rendered, step)
        for obj in kept.objects:
            strip_server_fields(obj)
        return kept

    def template(self, chart: Path, step: SourceStep, default_namespace: str, served: Sequence[str] = ()) -> str:
        namespace = step.namespace or default_namespace
        try:
            text = helm_template(Helm(self.programs), chart, step, namespace, self.version, served)
        except HarnessError:
            defaults = lenient.parse(lenient.read(chart / "values.yaml"))
            self._redactor.learn_values(secrets.in_unrendered(chart, [*defaults, *_values_of(step)]))
            raise
        self._redactor.learn_values(secrets.in_text(text))
        for name, part in by_template(text):
            refuse_odd_spaces(part, f"{display_path(chart / name)} (as rendered)")
        return text

    def learn_secrets(self, step: SourceStep, default_namespace: str) -> None:
        """For a step that cannot be checked yet. If its trouble lasts until it is performed, it is reported then."""
        self._redactor.learn_values(secrets.in_settings(_values_of(step)))
        with suppress(HarnessError):
            # A remote chart is fetched only once in a run, and an earlier step may have yet to publish it.
            if step.path and (source := self.open(step)).kind is Format.CHART:
                self.template(source.path, step, default_namespace)

    def check(self, step: SourceStep, default_namespace: str) -> None:
        """Raise what `render` would, as far as can be told without a cluster."""
        try:
            self.render(step, default_namespace)
        except HarnessError:
            kind, path = identify(locate(step)[0])
            if kind is not Format.CHART or not _asks_for_apis(path):
                raise

    def _fetch(self, step: SourceStep) -> tuple[Path, list[Note]]:
        return (Helm(self.programs).download(step), []) if isinstance(step, Install) and step.chart else locate(step)

    def _flatten(
        self, source: Source, step: SourceStep, default_namespace: str, served: Callable[[], Sequence[str]]
    ) -> Rendered:
        path, content = source.path, source.content
        if source.kind is Format.CHART:
            chart = chart_objects(lambda: self.template(path, step, default_namespace, served()), path)
            content = Rendered(chart.objects, [*content.notes, *chart.notes])
        if any(map(is_service_version, content.objects)):
            return expand(content, path, step.namespace, default_namespace)
        is_chart = source.kind is Format.CHART
        differences = unlike_helm(path, content.objects) if is_chart else unlike_kubectl(content.objects)
        return Rendered(content.objects, [*content.notes, *differences])


def _values_of(step: SourceStep) -> list[Any]:
    values: list[Any] = []
    for given in step.values:
        values += lenient.parse(lenient.read(given)) if isinstance(given, Path) else [given]
    return values


def _inline(step: Apply) -> Rendered:
    objects = [obj for item in step.objects or () for _, obj in manifests.flatten(item)]
    if problems := [Problem("objects", None, fault) for obj in objects for _, fault in manifests.faults(obj)]:
        raise InputError(problems)
    return Rendered(json.loads(json.dumps(objects)))


def _asks_for_apis(chart: Path) -> bool:
    """Such a chart may refuse to render until it is told what the cluster serves."""
    files = [file for file in chart.glob("**/templates/**/*") if file.is_file()]
    texts = [file.read_bytes() for file in files]
    return any(b"APIVersions" in text and re.search(rb"\b(fail|required)\b", text) for text in texts)


def _placeholders(obj: Object) -> Iterator[Note]:
    values = [name_of(obj), obj["metadata"].get("namespace")]
    for container in containers_of(pod_template(obj) or {}):
        values.append(container.get("image"))
        variables = container.get("env") if isinstance(container.get("env"), list) else []
        values += [item.get("value") for item in variables or () if isinstance(item, dict)]
    for value in dict.fromkeys(value for value in values if isinstance(value, str)):
        if found := _PLACEHOLDER.search(value):
            text = f"{title_of(obj)} holds the unreplaced placeholder {found[0]}; manifests are never templated"
            yield Note(NoteKind.WARNING, text)
