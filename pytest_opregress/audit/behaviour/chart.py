"""Whether every pod of a chart, those of its hooks included, goes where the values send it. It needs no cluster."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from pytest_opregress.audit.attribution import Attributed, attribute_to_manifest
from pytest_opregress.audit.behaviour.driver import NotJudged
from pytest_opregress.audit.behaviour.fields import MARK, Field, Kind, value_of, with_settings
from pytest_opregress.audit.behaviour.placement import CORDON, expectation_of, misplacement, ways_to_the_pool
from pytest_opregress.audit.subject import Subject
from pytest_opregress.errors import HarnessError
from pytest_opregress.install import manifests
from pytest_opregress.install.charts import HOOK, by_template, read_map
from pytest_opregress.kube.objects import Object, annotations_of, dig, pod_template
from pytest_opregress.redaction import lenient
from pytest_opregress.scenario.source_steps import Install

_KINDS = {"nodeselector": Kind.NODE_SELECTOR, "tolerations": Kind.TOLERATIONS, "affinity": Kind.AFFINITY}
_NAME = re.compile(r"(?i)(nodeselector|tolerations|^affinity)$")


def place_chart(subject: Subject, setup: list[Object]) -> Iterator[Attributed]:
    """`setup` has the steps that install the chart, which is in the last of them."""
    release = subject.operator
    chart = subject.built[release.path, release.keys.get("ref", "")].path
    values = _values(chart, release.keys.get("values", []))
    if not (fields := list(dict.fromkeys([*_in_values(values, ()), *_in_templates(chart, values)]))):
        raise NotJudged("the chart has no value for a node selector, an affinity or tolerations", is_blocked=False)
    reported, has_pods = set(), False
    for settings in ways_to_the_pool(fields):
        # Some charts take these values as text, which they pass through `tpl`.
        as_written = [(f, yaml.safe_dump(v) if isinstance(value_of([values], f), str) else v) for f, v in settings]
        keys = release.keys | {"values": [*release.keys.get("values", []), *with_settings([{}], as_written)]}
        for workload in _rendered_workloads(subject, chart, keys):
            has_pods = True
            if finding := misplacement(workload, [field for field, _ in settings], "the chart's values"):
                install = setup[-1] | {"install": setup[-1]["install"] | keys}
                steps = [*setup[:-1], CORDON, install]
                if HOOK not in annotations_of(workload):
                    steps.append(expectation_of(_placed(workload, release.namespace), finding))
                else:  # Helm waits for a hook, which only the pool could take.
                    steps += [install, {"uninstall": release.name}]
                found = attribute_to_manifest(_placed(workload, release.namespace), finding, steps)
                if found.culprit not in reported:
                    reported.add(found.culprit)
                    yield found
    if not has_pods:
        raise NotJudged("the chart has no pod of its own", is_blocked=False)


def _placed(obj: Object, namespace: str) -> Object:
    return obj | {"metadata": obj["metadata"] | {"namespace": dig(obj, "metadata", "namespace") or namespace}}


def _rendered_workloads(subject: Subject, chart: Path, keys: Object) -> Iterator[Object]:
    """A subchart has values of its own, so its pods count only if these have reached them."""
    step = Install.model_validate(keys | {"release": subject.operator.name})
    try:
        text = subject.sources.template(chart, step, subject.operator.namespace)
        parts = [(name, manifests.parse(part, name), part) for name, part in by_template(text)]
    except HarnessError as error:
        raise NotJudged(f"the chart does not render with its placement set: {error}") from None
    for name, objects, part in parts:
        if not name.startswith("charts/") or (f"{MARK}/list" in part and part.count(f"{MARK}/pool") > 1):
            yield from filter(pod_template, objects)


def _values(chart: Path, files: list[str]) -> Object:
    merged: Object = {}
    for file in (chart / "values.yaml", *map(Path, files)):
        merged = _merged(merged, read_map(file))
    return merged


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old if new is None else new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _in_values(values: Any, path: tuple[str, ...]) -> Iterator[Field]:
    for key, value in values.items() if isinstance(values, dict) else ():
        if field := _field((*path, str(key)), value):
            yield field
        else:
            yield from _in_values(value, (*path, str(key)))


def _in_templates(chart: Path, values: Object) -> Iterator[Field]:
    """A value that a template reads may stand in values.yaml only as a comment."""
    for file in sorted(chart.glob("templates/**/*.*")):
        for text in re.findall(r"\.Values\.([\w.]*\w)", lenient.read(file)):
            path = tuple(text.split("."))
            has_a_holder = isinstance(dig(values, *path[:-1]), dict)
            if has_a_holder and (field := _field(path, dig(values, *path))):
                yield field


def _field(path: tuple[str, ...], default: Any) -> Field | None:
    if not (found := _NAME.search(path[-1])):
        return None
    kind = _KINDS[found[1].lower()]
    fits = default in (None, "", {}, []) or isinstance(default, list if kind is Kind.TOLERATIONS else dict | str)
    return Field(path, kind) if fits else None
