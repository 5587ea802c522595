"""Kustomizations and Helm charts, rendered by the real programs."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.kube.objects import Object, annotations_of, title_of
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.steps import Apply
from pytest_opregress.sources.manifests import Rendered, parse
from pytest_opregress.tools.process import Command, capture
from pytest_opregress.tools.versions import Version


def kustomize(kubectl: Path, folder: Path) -> Rendered:
    return Rendered(_render([kubectl, "kustomize", folder], folder, os.environ | {"KUBECONFIG": os.devnull}))


def helm_template(
    helm: Path, chart: Path, step: Apply, namespace: str, version: Version, served: Sequence[str]
) -> Rendered:
    with tempfile.TemporaryDirectory() as scratch:
        env = {key: value for key, value in os.environ.items() if not key.startswith("HELM_")}
        env |= {f"HELM_{name}_HOME": scratch for name in ("CACHE", "CONFIG", "DATA")} | {"KUBECONFIG": os.devnull}
        command: list[str | Path] = [
            helm,
            "template",
            f"--name-template={step.release or _chart_name(helm, chart)}",
        ]
        command += [chart, f"--namespace={namespace}", f"--kube-version={version.release.replace('*', '0')}"]
        command += ["--include-crds", "--skip-tests", *(f"--api-versions={name}" for name in served)]
        if step.values is not None:
            values = Path(scratch, "values.json")
            values.write_text(_values_text(step.values), encoding="utf-8")
            command.append(f"--values={values}")
        try:
            objects = _render(command, chart, env)
        except HarnessError as error:
            named = display_path(step.values) if isinstance(step.values, Path) else "the values"
            raise HarnessError(str(error).replace(f"{scratch}/values.json", named)) from None
    rendered = Rendered()
    for obj in objects:
        hooks = annotations_of(obj).get("helm.sh/hook")
        if hooks is None or re.search(r"(pre|post|crd)-install", str(hooks)):
            rendered.objects.append(obj)
        else:
            rendered.notes.append(f"skipped {title_of(obj)}: a {hooks} hook, which an install does not run")
    return rendered


def _values_text(values: Object | Path) -> str:
    if isinstance(values, Path):
        return documents.read_text(values, documents.MANIFEST)
    return json.dumps(values, ensure_ascii=False)


def _chart_name(helm: Path, chart: Path) -> str:
    file = chart / "Chart.yaml"
    text = documents.read_text(file, documents.MANIFEST) if chart.is_dir() else capture([helm, "show", "chart", chart])
    found = documents.parse(text, file, documents.MANIFEST)
    name = found[0].value.get("name") if found and isinstance(found[0].value, dict) else None
    return re.sub(r"[^a-z0-9.]+", "-", str(name or "release").lower())[:53].strip("-.")


def _render(command: Command, source: Path, env: dict[str, str]) -> list[Object]:
    try:
        output = capture(command, env=env)
    except HarnessError as error:
        raise HarnessError(f"{display_path(source)}: {error}") from None
    objects = parse(output, f"{display_path(source)} (as rendered)")
    if not objects:
        raise HarnessError(f"{display_path(source)} renders no object: check its resources and values")
    return objects
