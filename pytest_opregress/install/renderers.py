"""Kustomizations and Helm charts, rendered by the real programs."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.install.charts import Helm
from pytest_opregress.install.manifests import Rendered, parse
from pytest_opregress.kube.objects import Object, annotations_of, title_of
from pytest_opregress.processes.commands import capture
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.scenario.source_steps import SourceStep

HOOK = "helm.sh/hook"


def kustomize(kubectl: Path, folder: Path) -> Rendered:
    env = os.environ | {"KUBECONFIG": os.devnull}
    return Rendered(_render(lambda: capture([kubectl, "kustomize", folder], env=env), folder))


def helm_template(
    helm: Helm, chart: Path, step: SourceStep, namespace: str, version: Version, served: Sequence[str]
) -> str:
    options = [f"--name-template={step.release or helm.name_of(chart)}", f"--namespace={namespace}"]
    options += [f"--kube-version={version.known_or_first_release}", "--include-crds", "--skip-tests"]
    options += [f"--api-versions={name}" for name in served]
    with helm.with_dependencies(chart) as whole, helm.value_options(step.values) as values:
        return helm.run("template", whole, *options, *values)


def by_template(text: str) -> list[tuple[str, str]]:
    """Each template's path within the chart, and what Helm has rendered of it."""
    _, *parts = re.split(r"(?m)^# Source: [^/\n]*/(.*)\n", text)
    return list(zip(parts[::2], parts[1::2], strict=True))


def chart_objects(template: Callable[[], str], chart: Path) -> Rendered:
    """What a first install would send."""
    rendered = Rendered()
    for obj in _render(template, chart):
        hooks = annotations_of(obj).get(HOOK)
        if hooks is None or re.search(r"(pre|post|crd)-install", str(hooks)):
            rendered.objects.append(obj)
        else:
            text = f"{title_of(obj)}: a {hooks} hook, which an install does not run"
            rendered.notes.append(Note(NoteKind.SKIPPED, text))
    return rendered


def _render(render: Callable[[], str], source: Path) -> list[Object]:
    try:
        output = render()
    except HarnessError as error:
        raise HarnessError(f"{display_path(source)}: {error}") from None
    objects = parse(output, f"{display_path(source)} (as rendered)")
    if not objects:
        raise HarnessError(f"{display_path(source)} renders no object: check its resources and values")
    return objects
