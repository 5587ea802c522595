"""The `operator_cluster` marker and fixture."""

import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pydantic import ValidationError
from pydantic.alias_generators import to_camel, to_snake

from pytest_opregress.checks.findings import ExpectationFailed
from pytest_opregress.clusters.cluster import Request
from pytest_opregress.clusters.images import ImagePlan
from pytest_opregress.errors import HarnessError, InputError, Problem, display_path, suggest
from pytest_opregress.plugin.cases import CASE, Case
from pytest_opregress.plugin.options import FIXTURE
from pytest_opregress.plugin.run import Run
from pytest_opregress.plugin.settings import why_skipped
from pytest_opregress.runner.operator_cluster import OperatorCluster
from pytest_opregress.runner.result import Result
from pytest_opregress.runner.trial import Trial
from pytest_opregress.scenario import wording
from pytest_opregress.scenario.fields import Context
from pytest_opregress.scenario.model import ScenarioFile
from pytest_opregress.scenario.shape import ClusterSpec
from pytest_opregress.scenario.variables import Substitution
from pytest_opregress.text import one_line
from pytest_opregress.tools.versions import Version

_TOP_LEVEL = ("images", "namespace", "timeout")


@dataclass(frozen=True)
class Wish:
    """What a test's markers ask for."""

    content: ScenarioFile
    version: Version


def uses_fixture(item: pytest.Item) -> bool:
    return FIXTURE in getattr(item, "fixturenames", ())


def read_markers(run: Run, item: pytest.Item) -> Wish:
    """Markers on the module, the class and the function are merged, and the closest wins."""
    markers = list(item.iter_markers(FIXTURE))
    keys = {key: value for marker in reversed(markers) for key, value in marker.kwargs.items() if value is not None}
    known = [*ClusterSpec.model_fields, *_TOP_LEVEL]
    mistakes = [f"unknown key {key!r}: {suggest(to_snake(key), known)}" for key in keys if key not in known]
    mistakes += ["takes only keyword arguments, like profile='openshift'"] if any(m.args for m in markers) else []
    data: dict[str, Any] = {key: keys[key] for key in _TOP_LEVEL if key in keys}
    data["cluster"] = {to_camel(key): keys[key] for key in ClusterSpec.model_fields if key in keys}
    if "images" in data:
        variables = Substitution({}, {"python": sys.executable}, {})
        data["images"] = variables.fill(data["images"])
        mistakes += [message for _, message in variables.problems]
    if isinstance(keys.get("kubernetes"), float):
        mistakes.append("kubernetes: give the version as a string, since Python reads 1.30 as 1.3")
        del data["cluster"]["kubernetes"]
    try:
        content = ScenarioFile.model_validate(data, context=Context(item.path.parent))
    except ValidationError as error:
        mistakes += [message.removeprefix("cluster.") for _, message in wording.explain(error, ScenarioFile)]
    if mistakes:
        line = (item.location[1] or 0) + 1
        raise InputError(Problem(item.path, line, f"{FIXTURE} marker: {mistake}") for mistake in mistakes)
    chosen = getattr(getattr(item, "callspec", None), "params", {}).get(FIXTURE)
    return Wish(content, Version.parse(chosen) if chosen else run.settings.versions_for(content.cluster.versions)[0])


def new_case(run: Run, item: pytest.Item) -> Case:
    try:
        wish = read_markers(run, item)
    except InputError:  # raised again when the fixture is set up
        wish = Wish(ScenarioFile(), run.settings.default_version)
    name, _, parameters = item.nodeid.partition("[")
    parts = [part for part in parameters.removesuffix("]").split("-") if part != str(wish.version)]
    result = Result(
        test=item.nodeid,
        kind="fixture",
        scenario=one_line(name),
        variant=one_line("-".join(parts)),
        version=str(wish.version),
        backend=run.settings.backend,
        rerun=run.settings.rerun(
            ["::".join([display_path(item.path), *item.nodeid.split("::")[1:]])],
            wish.version,
            wish.content.cluster.versions,
            set(),
        ),
        description=inspect.getdoc(getattr(item, "function", None)) or "",
    )
    return Case(Trial(run.lab, result))


def provide(run: Run, request: pytest.FixtureRequest) -> OperatorCluster:
    __tracebackhide__ = True
    item = request.node
    wish = read_markers(run, item)
    content = wish.content
    if reason := why_skipped(wish.version, content.cluster.versions):
        pytest.skip(reason)
    case = item.stash[CASE] = new_case(run, item)
    request.addfinalizer(lambda: case.trial.finish(case.has_failed))
    images = ImagePlan(content.images, item.path.parent, run.settings.images)
    try:
        session = case.trial.start(Request(content.cluster, wish.version, images), content.namespace, content.timeout)
    except ExpectationFailed as failure:
        raise HarnessError(str(failure)) from None
    folders = [item.path.parent, Path.cwd(), run.config.rootpath]
    return OperatorCluster(case.trial, session, folders, run.config.getoption("kind_kubectl_bin", None))


def check_health(item: pytest.Item) -> None:
    """Whatever a test made of it, a cluster that died under it is an error."""
    __tracebackhide__ = True
    case = item.stash.get(CASE, None)
    if case and case.trial.result.kind == "fixture":
        try:
            case.trial.check_health()
            if sys.exception() is None:
                case.trial.require_overrides_used(set())
        except HarnessError as error:
            raise HarnessError(case.trial.clean(str(error))) from None
