"""Checks what a scenario's steps point at, before any cluster starts."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_opregress.errors import InputError, Problem
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.steps import Apply
from pytest_opregress.sources import manifests, source


def load_checked(file: Path, command_line_vars: Mapping[str, str] | None = None) -> list[Variant]:
    """Load a scenario together with its manifests. Charts and kustomizations are rendered only when it runs."""
    return loader.load(file, command_line_vars, also_check=check_sources)


def check_sources(variant: Variant) -> Iterator[Problem]:
    may_be_generated = False
    for index, step in enumerate(variant.content.steps):
        may_be_generated |= bool(step.run)
        if step.patch:
            for fault in manifests.selector_faults(step.patch.merge):
                yield Problem(variant.file, variant.line_of_step(index, "patch", "merge"), fault)
        if step.apply:
            yield from _check_objects(variant, index, step.apply)
            if not may_be_generated:
                yield from _check_paths(variant, index, step.apply)


def _check_objects(variant: Variant, index: int, step: Apply) -> Iterator[Problem]:
    for number, item in enumerate(step.objects or ()):
        for location, obj in manifests.flatten(item, ("apply", "objects", number)):
            for below, fault in manifests.faults(obj):
                yield Problem(variant.file, variant.line_of_step(index, *location, *below), fault)


def _check_paths(variant: Variant, index: int, step: Apply) -> Iterator[Problem]:
    for key, path in (("path", step.path), ("values", step.values)):
        if isinstance(path, Path) and (reason := source.absence(path)):
            yield Problem(variant.file, variant.line_of_step(index, "apply", key), reason)
            return
    if step.path:
        kind, path = source.identify(step.path)
        if kind is not source.Format.CHART and (step.values is not None or step.release):
            message = "`values` and `release` are for Helm charts: remove them, or name the folder with Chart.yaml"
            yield Problem(variant.file, variant.line_of_step(index, "apply"), message)
        if kind is source.Format.MANIFESTS:
            try:
                source.read_plain(path)
            except InputError as error:
                for problem in error.problems:
                    line = variant.line_of_step(index, "apply", "path")
                    yield problem if problem.line else Problem(variant.file, line, str(problem))
