"""The `operator_cluster` marker and fixture."""

import inspect
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from pydantic.alias_generators import to_camel, to_snake

from pytest_opregress.backends.interface import ClusterUnfit
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError, InputError, Problem, display_path, suggest
from pytest_opregress.plugin.items import ITEM_STATE, ItemState
from pytest_opregress.plugin.options import FIXTURE
from pytest_opregress.plugin.settings import why_skipped
from pytest_opregress.plugin.state import PluginState
from pytest_opregress.programs.versions import Version
from pytest_opregress.results.findings import ExpectationFailed
from pytest_opregress.results.result import ResultHeader
from pytest_opregress.runner.execution import Execution
from pytest_opregress.runner.operator_cluster import OperatorCluster
from pytest_opregress.scenario import loader, secrets
from pytest_opregress.scenario.cluster import ClusterSpec
from pytest_opregress.scenario.documents import Document
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.variables import escaped
from pytest_opregress.text import one_line
from pytest_opregress.verdict.allowances import Syntax

_TOP_LEVEL = ("include", "images", "namespace", "timeout", "quiet", "allow")


@dataclass(frozen=True)
class MarkerSettings:
    """What a test's markers ask for."""

    variant: Variant  # Its steps are those of the included files.
    version: Version


def uses_fixture(item: pytest.Item) -> bool:
    return FIXTURE in getattr(item, "fixturenames", ())


def _marker_keys(item: pytest.Item) -> dict[str, Any]:
    """Markers on the module, the class and the function are merged, and the closest wins."""
    markers = reversed(list(item.iter_markers(FIXTURE)))
    return {key: value for marker in markers for key, value in marker.kwargs.items() if value is not None}


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


def read_markers(plugin: PluginState, item: pytest.Item) -> MarkerSettings:
    keys = _marker_keys(item)
    known = [*ClusterSpec.model_fields, *_TOP_LEVEL]
    mistakes = [f"unknown key {key!r}: {suggest(to_snake(key), known)}" for key in keys if key not in known]
    if any(marker.args for marker in item.iter_markers(FIXTURE)):
        mistakes.append("takes only keyword arguments, like profile='openshift'")
    data = {key: keys[key] if key == "images" else escaped(keys[key]) for key in _TOP_LEVEL if key in keys}
    data["cluster"] = {to_camel(key): escaped(keys[key]) for key in ClusterSpec.model_fields if key in keys}
    if isinstance(keys.get("kubernetes"), float):
        mistakes.append("kubernetes: give the version as a string, since Python reads 1.30 as 1.3")
        del data["cluster"]["kubernetes"]
    problems = []
    try:
        variables = plugin.settings.variables if "include" in keys else {}
        (variant,) = loader.load_document(item.path, Document(data), variables)
    except InputError as error:
        mistakes += [found.message.removeprefix("cluster.") for found in error.problems if found.file == item.path]
        problems = [found for found in error.problems if found.file != item.path]
    line = (item.location[1] or 0) + 1
    if problems := [*problems, *(Problem(item.path, line, f"{FIXTURE} marker: {text}") for text in mistakes)]:
        raise InputError(problems)
    chosen = _parameters(item).get(FIXTURE)
    version = Version.parse(chosen) if chosen else plugin.settings.versions_for(variant.content.cluster.versions)[0]
    return MarkerSettings(variant, version)


def new_item_state(plugin: PluginState, item: pytest.Item) -> ItemState:
    try:
        marked = read_markers(plugin, item)
    except InputError:  # The error is raised again when the fixture is set up.
        marked = MarkerSettings(loader.load_document(item.path, Document({}), {})[0], plugin.settings.default_version)
    variant = marked.variant
    file, separator, within = item.nodeid.partition("::")  # The file's path may hold a bracket too.
    function, _, parameters = within.partition("[")
    name = file + separator + function
    parts = [part for part in parameters.removesuffix("]").split("-") if part != str(marked.version)]
    argument = "::".join([display_path(item.path), *item.nodeid.split("::")[1:]])
    header = ResultHeader(
        test=item.nodeid,
        kind="fixture",
        scenario=one_line(name),
        variant=one_line("-".join(parts)),
        version=str(marked.version),
        backend=plugin.settings.backend,
        cluster=plugin.settings.backend_options.cluster,
        rerun=plugin.settings.rerun([argument], marked.version, variant.content.cluster.versions, variant.vars_used),
        description=inspect.getdoc(getattr(item, "function", None)) or "",
    )
    execution = Execution(plugin.shared, item.nodeid)
    execution.draft.redactor.learn_from(variant.secrets)
    secrets.learn_vars(execution.draft.redactor, _parameters(item), item.path.parent)
    secrets.learn_scenario(execution.draft.redactor, _marker_keys(item), item.path.parent)
    return ItemState(header, execution)


def provide(plugin: PluginState, request: pytest.FixtureRequest) -> OperatorCluster:
    __tracebackhide__ = True
    item = request.node
    marked = read_markers(plugin, item)
    variant, content = marked.variant, marked.variant.content
    if reason := why_skipped(marked.version, content.cluster.versions):
        pytest.skip(reason)
    state = item.stash[ITEM_STATE] = new_item_state(plugin, item)
    request.addfinalizer(state.finish)
    folders = [item.path.parent, Path.cwd(), plugin.config.rootpath]
    cluster = OperatorCluster(state.execution, folders, plugin.config.getoption("kind_kubectl_bin", None))
    own = {key for mark in item.own_markers if mark.name == FIXTURE for key, value in mark.kwargs.items() if value}
    included = variant.included_images
    shared = [key for key in content.images if ("include" if key in included else "images") not in own]
    images = ImagePlan(content.images, item.path.parent, plugin.settings.images, included, shared)
    try:
        state.execution.start(content, marked.version, images, Syntax.PYTHON, cluster._may_have_own_operator)
    except ClusterUnfit as error:
        pytest.skip(str(error))
    except ExpectationFailed as failure:
        raise HarnessError(str(failure)) from None
    for index, step in enumerate(content.steps):
        try:
            state.execution.with_redacted_errors(partial(state.execution.perform, step))
        except (ExpectationFailed, HarnessError) as error:
            raise HarnessError(f"{variant.place_of_step(index)}: {error}") from None
    return cluster


def conclude(item: pytest.Item) -> None:
    """Run the checks that follow a Python test's body. A cluster that died is an error, even if the test passed."""
    __tracebackhide__ = True
    state = item.stash.get(ITEM_STATE, None)
    if state and state.header.kind == "fixture":
        execution = state.execution
        has_passed = sys.exception() is None

        def check() -> None:
            execution.check_health()
            if has_passed and execution.is_active:  # A project may have put its own fixture in the place of ours.
                execution.close()
                execution.require_right_names(has_passed=True)
                execution.require_overrides_used()

        execution.with_redacted_errors(check)
