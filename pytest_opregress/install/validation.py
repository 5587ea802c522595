"""Checks what a scenario's steps point at, before any cluster starts."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_opregress.cluster.forecast import check_node_sets
from pytest_opregress.errors import InputError, Problem, absence
from pytest_opregress.install import manifests
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.install.sources import (
    Format,
    Source,
    check_files,
    identify,
    misplaced_keys,
    plain_source,
)
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.documents import Location
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.source_steps import Apply, SourceStep
from pytest_opregress.scenario.steps import Step


def load_checked(file: Path, command_line_vars: Mapping[str, str] | None = None) -> list[Variant]:
    """Load a scenario together with its manifests. Charts and kustomizations are rendered only when it runs."""
    return loader.load(file, command_line_vars, also_check=_check)


def _check(variant: Variant, faulty: list[Location]) -> list[Problem]:
    return [*check_node_sets(variant, faulty), *_check_sources(variant)]


def _check_sources(variant: Variant) -> Iterator[Problem]:
    may_be_generated = False
    for index, step in enumerate(variant.content.steps):
        may_be_generated |= bool(step.run)
        if step.patch:
            for fault in manifests.selector_faults(step.patch.merge):
                yield variant.problem(variant.step_at(index, "patch", "merge"), fault)
        if step.apply:
            yield from _check_objects(variant, index, step.apply)
        if step.source and not may_be_generated:
            yield from _check_paths(variant, index, step.action, step.source)
        if step.uninstall and not any(map(_may_install, variant.content.steps[:index])):
            message = "no `install` step comes before this one: add it, or use `delete` for what `apply` made"
            yield variant.problem(variant.step_at(index, "uninstall"), message)


def _may_install(step: Step) -> bool:
    """`apply` installs a chart or a bundle. What its path holds is known only when the test runs."""
    return bool(step.install or (step.apply and step.apply.path))


def _check_objects(variant: Variant, index: int, step: Apply) -> Iterator[Problem]:
    for number, item in enumerate(step.objects or ()):
        for location, obj in manifests.flatten(item, ("apply", "objects", number)):
            for below, fault in manifests.faults(obj):
                yield variant.problem(variant.step_at(index, *location, *below), fault)


def _check_paths(variant: Variant, index: int, action: str, step: SourceStep) -> Iterator[Problem]:
    def problem(message: str, *below: str) -> Problem:
        return variant.problem(variant.step_at(index, action, *below), message)

    # A ref is looked up when its test starts, so that the other variants still run in a clone that lacks it.
    own = [] if step.ref else [("path", step.path)]
    for key, path in (*own, *(("values", item) for item in step.values)):
        if isinstance(path, Path) and (reason := absence(path)):
            yield problem(reason, key)
            return
    if step.path and not step.ref:
        kind, path = identify(step.path)
        try:
            check_files(step, kind, path)
            source = plain_source(path) if kind is Format.MANIFESTS else Source(kind, path, Rendered())
        except InputError as error:
            yield from (found if found.line else problem(str(found), "path") for found in error.problems)
            return
        # Only its rendering tells whether a kustomization holds a ClusterServiceVersion.
        if (kind is not Format.KUSTOMIZATION or step.values) and (reason := misplaced_keys(step, source)):
            yield problem(reason)
