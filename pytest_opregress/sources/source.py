"""Tells the kinds of source apart by their content, and turns any of them into objects."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from pytest_opregress.errors import HarnessError, InputError, Problem, display_path, suggest
from pytest_opregress.kube.objects import Object, containers_of, name_of, pod_template, title_of
from pytest_opregress.scenario.documents import refuse
from pytest_opregress.scenario.steps import Apply
from pytest_opregress.sources import manifests, olm, renderers
from pytest_opregress.sources.exported import strip_server_fields
from pytest_opregress.sources.manifests import Rendered
from pytest_opregress.tools.programs import Programs
from pytest_opregress.tools.versions import Version

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PLACEHOLDER = re.compile(r"\$\{\w+\}|\{\{[^{}]*\}\}|^\$[A-Z_]{3,}$")


class Format(Enum):
    MANIFESTS = auto()
    KUSTOMIZATION = auto()
    CHART = auto()


def identify(path: Path) -> tuple[Format, Path]:
    if path.is_file() and path.name in (*_KUSTOMIZATIONS, "Chart.yaml"):
        return (Format.CHART if path.name == "Chart.yaml" else Format.KUSTOMIZATION), path.parent
    if path.name.endswith((".tgz", ".tar.gz")) or os.path.isfile(path / "Chart.yaml"):  # noqa: PTH113
        return Format.CHART, path
    if any(os.path.isfile(path / name) for name in _KUSTOMIZATIONS):  # noqa: PTH113
        return Format.KUSTOMIZATION, path
    inner = path / "manifests"
    if os.path.isdir(inner) and (  # noqa: PTH112
        (path / "metadata" / "annotations.yaml").is_file() or any(map(_names_service_version, inner.glob("*.y*ml")))
    ):
        return Format.MANIFESTS, inner
    return Format.MANIFESTS, path


def _names_service_version(file: Path) -> bool:
    return file.is_file() and b"ClusterServiceVersion" in file.read_bytes().replace(b"\0", b"")


def absence(path: Path) -> str | None:
    """Why the path cannot be used, with a remedy; None if it is there."""
    if os.path.exists(path):  # noqa: PTH110 - Path.exists raises where a parent is unreadable
        return None
    try:
        remedy = suggest(path.name, sorted(entry.name for entry in path.parent.iterdir()))
    except OSError:
        remedy = "correct the path"
    return f"{display_path(path)} does not exist: {remedy}"


def read_plain(path: Path) -> Rendered:
    files = sorted(path.glob("*")) if path.is_dir() else [path]
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists())
    text, notes = _read_plain(path, stamps)
    return Rendered(json.loads(text), list(notes))


@lru_cache(maxsize=32)
def _read_plain(path: Path, _stamps: object) -> tuple[str, tuple[str, ...]]:
    """Kept as JSON text: each reader gets its own copy, with no alias shared between objects."""
    rendered = manifests.read_path(path)
    return json.dumps(rendered.objects), tuple(rendered.notes)


class Sources:
    def __init__(self, programs: Programs, version: Version) -> None:
        self._programs, self._version = programs, version

    def render(self, step: Apply, default_namespace: str, served: Callable[[], Sequence[str]] = tuple) -> Rendered:
        """`served` lists the cluster's APIs, for charts that ask."""
        rendered = self._read(step, default_namespace, served)
        if any(map(olm.is_service_version, rendered.objects)) and step.path:
            rendered = olm.expand(rendered, step.path, step.namespace, default_namespace)
        kept = []
        for obj in rendered.objects:
            if {obj["kind"].lower(), title_of(obj).lower()} & {entry.lower() for entry in step.skip}:
                rendered.notes.append(f"skipped {title_of(obj)}, as `skip` asks")
            else:
                strip_server_fields(obj)
                rendered.notes += _placeholders(obj)
                kept.append(obj)
        return Rendered(kept, rendered.notes)

    def check(self, step: Apply, default_namespace: str) -> None:
        """Raise what `render` would, as far as can be told without a cluster."""
        try:
            self.render(step, default_namespace)
        except HarnessError:
            kind, path = identify(step.path or Path())
            if kind is not Format.CHART or not _asks_for_apis(path):
                raise

    def _read(self, step: Apply, default_namespace: str, served: Callable[[], Sequence[str]]) -> Rendered:
        if step.path is None:
            objects = [obj for item in step.objects or () for _, obj in manifests.flatten(item)]
            if problems := [Problem("objects", None, fault) for obj in objects for _, fault in manifests.faults(obj)]:
                raise InputError(problems)
            return Rendered(json.loads(json.dumps(objects)))
        for path in (step.path, step.values):
            if isinstance(path, Path) and (reason := absence(path)):
                refuse("apply", None, reason)
        kind, path = identify(step.path)
        if kind is Format.CHART:
            namespace = step.namespace or default_namespace
            return renderers.helm_template(self._programs.path("helm"), path, step, namespace, self._version, served())
        if step.values is not None or step.release:
            refuse(
                path,
                None,
                "is not a Helm chart: remove `values` and `release`, or name the folder with Chart.yaml",
            )
        if kind is Format.KUSTOMIZATION:
            return renderers.kustomize(self._programs.path("kubectl"), path)
        return read_plain(path)


def _asks_for_apis(chart: Path) -> bool:
    """Such a chart may refuse to render until it is told what the cluster serves."""
    files = [file for file in chart.glob("**/templates/**/*") if file.is_file()]
    texts = [file.read_bytes() for file in files]
    return any(b"APIVersions" in text and re.search(rb"\b(fail|required)\b", text) for text in texts)


def _placeholders(obj: Object) -> Iterator[str]:
    values = [name_of(obj), obj["metadata"].get("namespace")]
    for container in containers_of(pod_template(obj) or {}):
        values.append(container.get("image"))
        variables = container.get("env") if isinstance(container.get("env"), list) else []
        values += [item.get("value") for item in variables or () if isinstance(item, dict)]
    for value in dict.fromkeys(value for value in values if isinstance(value, str)):
        if found := _PLACEHOLDER.search(value):
            yield f"warning: {title_of(obj)} holds the unreplaced placeholder {found[0]}; manifests are never templated"
