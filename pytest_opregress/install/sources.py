"""Tells the kinds of source apart by their content, and reads them."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_opregress.errors import HarnessError, InputError, Problem, absence, display_path
from pytest_opregress.install import manifests
from pytest_opregress.install.charts import ARCHIVES, Helm, by_template, helm_template, kustomize
from pytest_opregress.install.git_refs import at_ref
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.live.context import StepContext
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction import lenient
from pytest_opregress.redaction import manifests as secrets
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario.documents import MANIFEST, read_text, refuse, refuse_odd_spaces
from pytest_opregress.scenario.source_steps import Apply, Install, SourceStep


class Format(Enum):
    MANIFESTS = auto()
    KUSTOMIZATION = auto()
    CHART = auto()
    BUNDLE = auto()


def identify(path: Path) -> tuple[Format, Path]:
    """Only the names of files decide here, so a bundle counts as manifests until `plain_source` has read it."""
    if path.is_file() and path.name in (*secrets.KUSTOMIZATIONS, "Chart.yaml"):
        return (Format.CHART if path.name == "Chart.yaml" else Format.KUSTOMIZATION), path.parent
    if path.name.endswith(ARCHIVES) or os.path.isfile(path / "Chart.yaml"):  # noqa: PTH113
        return Format.CHART, path
    if any(os.path.isfile(path / name) for name in secrets.KUSTOMIZATIONS):  # noqa: PTH113
        return Format.KUSTOMIZATION, path
    return Format.MANIFESTS, path / "manifests" if _is_in_bundle(path / "manifests") else path


def is_bundle(folder: Path) -> bool:
    return _is_in_bundle(folder / "manifests")


def _is_in_bundle(folder: Path) -> bool:
    """Whether this is the folder of an OLM bundle's manifests."""
    if folder.name != "manifests" or not os.path.isdir(folder):  # noqa: PTH112
        return False
    has_metadata = os.path.isfile(folder.parent / "metadata" / "annotations.yaml")  # noqa: PTH113
    return has_metadata or any(map(_names_service_version, folder.glob("[!.]*.y*ml")))


def _names_service_version(file: Path) -> bool:
    try:
        return SERVICE_VERSIONS.kind in read_text(file, MANIFEST)
    except InputError:
        return False  # If the folder is read after all, that reports the file.


def plain_source(path: Path) -> "Source":
    """A folder that looks like a bundle's is one only if it holds a ClusterServiceVersion."""
    source = Source(Format.MANIFESTS, path, read_plain(path))
    csvs = [obj for obj in source.content.objects if obj["kind"] == SERVICE_VERSIONS.kind]
    if not csvs or not _is_in_bundle(path):
        return source
    for csv in csvs:  # OLM goes by the kind alone, and published bundles have all sorts of API versions.
        csv["apiVersion"] = SERVICE_VERSIONS.api_version
    return replace(source, kind=Format.BUNDLE)


def is_for_an_installer(step: Apply) -> bool:
    """Whether the step names a chart or a bundle. Any trouble with the path is left for the step to report."""
    with suppress(HarnessError):
        if step.path:
            kind, path = identify(locate(step)[0])
            return kind is Format.CHART or (_is_in_bundle(path) and plain_source(path).needs_an_installer)
    return False


def read_plain(path: Path) -> Rendered:
    files = sorted(path.glob("*")) if path.is_dir() else [path]
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists())
    text, notes = _read_plain(path, _is_in_bundle(path), stamps)
    return Rendered(json.loads(text), list(notes))


@lru_cache(maxsize=32)
def _read_plain(path: Path, is_bundle: bool, _stamps: object) -> tuple[str, tuple[Note, ...]]:
    """The objects are cached as JSON, so that each reader gets its own copy, with no alias shared between them."""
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


def misplaced_keys(step: SourceStep, source: "Source") -> str | None:
    """Why the step's keys do not fit its source, with the remedy."""
    if source.kind is not Format.CHART and step.values:
        return "`values` is for Helm charts: remove that, or name the folder with Chart.yaml"
    if isinstance(step, Apply) and step.release and not (source.needs_an_installer or source.may_be_a_bundle):
        return "`release` is for Helm charts and OLM bundles: remove that, or use `install`"
    if isinstance(step, Apply) and step.repeat and source.needs_an_installer:
        return "`repeat` is for manifests, since a chart or a bundle is installed as a release: remove it"
    if isinstance(step, Install) and step.server_side and source.needs_an_installer:
        return "`serverSide` is for kubectl, which installs neither a chart nor a bundle: remove it"
    if isinstance(step, Install) and (step.install_mode or step.target_namespaces) and not source.may_be_a_bundle:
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


@dataclass(frozen=True)
class Source:
    """What a step names, found and told apart. A chart is not yet rendered, since that can need a cluster."""

    kind: Format
    path: Path
    content: Rendered

    @property
    def may_be_a_bundle(self) -> bool:
        """Manifests that hold a ClusterServiceVersion are a bundle too, on a cluster that does not know that kind."""
        return self.kind is Format.BUNDLE or any(map(SERVICE_VERSIONS.is_kind_of, self.content.objects))

    @property
    def needs_an_installer(self) -> bool:
        return self.kind in (Format.CHART, Format.BUNDLE)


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
        if kind is Format.MANIFESTS:
            source = plain_source(path)
        else:
            rendered = kustomize(self.programs.path("kubectl"), path) if kind is Format.KUSTOMIZATION else Rendered()
            source = Source(kind, path, rendered)
        source.content.notes[:0] = notes
        for obj in source.content.objects:
            self._redactor.learn(obj)
        if reason := misplaced_keys(step, source):
            refuse(path, None, reason)
        return source

    def template(self, chart: Path, step: SourceStep, default_namespace: str) -> str:
        namespace = step.namespace or default_namespace
        try:
            text = helm_template(Helm(self.programs), chart, step, namespace, self.version)
        except HarnessError:
            defaults = lenient.parse(lenient.read(chart / "values.yaml"))
            self._redactor.learn_values(secrets.in_unrendered(chart, [*defaults, *_values_of(step)]))
            raise
        self._redactor.learn_values(secrets.in_text(text))
        for name, part in by_template(text):
            refuse_odd_spaces(part, f"{display_path(chart / name)} (as rendered)")
        return text

    def learn_secrets(self, step: SourceStep, default_namespace: str) -> None:
        """Learn the secrets of a step that cannot be checked yet. Its errors are reported when it is performed."""
        self._redactor.learn_values(secrets.in_settings(_values_of(step)))
        with suppress(HarnessError):
            # A remote chart is fetched only once in a run, and an earlier step may have yet to publish it.
            if step.path and (source := self.open(step)).kind is Format.CHART:
                self.template(source.path, step, default_namespace)

    def _fetch(self, step: SourceStep) -> tuple[Path, list[Note]]:
        return (Helm(self.programs).download(step), []) if isinstance(step, Install) and step.chart else locate(step)


def sources_of(context: StepContext) -> Sources:
    return Sources(context.programs, context.client.version, context.draft.redactor)


def _values_of(step: SourceStep) -> list[Any]:
    values: list[Any] = []
    for given in step.values:
        values += lenient.parse(lenient.read(given)) if isinstance(given, Path) else [given]
    return values


def inline_objects(step: Apply) -> list[Object]:
    objects = [obj for item in step.objects or () for _, obj in manifests.flatten(item)]
    if problems := [Problem("objects", None, fault) for obj in objects for _, fault in manifests.faults(obj)]:
        raise InputError(problems)
    copies: list[Object] = json.loads(json.dumps(objects))
    return copies
