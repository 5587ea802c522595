"""A shape and the audit's subject make an ordinary scenario."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import yaml
from pydantic import Field

from pytest_opregress.audit.behaviour.driver import START_TIMEOUT
from pytest_opregress.audit.behaviour.placement import NODES
from pytest_opregress.audit.subject import Subject
from pytest_opregress.install.sources import Format
from pytest_opregress.kube.objects import Object, name_of, namespace_of
from pytest_opregress.kube.resources import kind_with_group
from pytest_opregress.scenario.cluster import Profile
from pytest_opregress.scenario.documents import Document
from pytest_opregress.scenario.fields import Model
from pytest_opregress.scenario.model import DEFAULT_VARIANT, ScenarioFile, Variant
from pytest_opregress.scenario.steps import Step

SHAPES = Path(__file__).parent / "shapes"
SECONDS_WITH_AN_OPERATOR = 90
SECONDS_FOR_A_TIMER = 35  # Some operators act only on a timer, whose usual period is 30 s.
EARLIER_RELEASE_STARTS = "the earlier release starts"
_SETTLED = {"pods": "all", "state": ["Running", "Succeeded"], "allowEmpty": True}
_STARTED = {"name": "the operator starts", "expect": {"pods": "deployment/*", "allowEmpty": True}}


class Shape(Model):
    """A file in `shapes`. It has a scenario's keys, but no step that installs."""

    name: str
    title: str
    description: str
    bug: str | list[str]
    tags: list[str]
    cluster: Object = Field(default_factory=dict)
    """A shape that judges behaviour names no nodes, since all of those have the same."""
    before: list[Object] = Field(default_factory=list)
    """The steps that come before the install. Like every step with a name, they only set the scene."""
    then: Literal["upgrade", "uninstall"] | None = None
    steps: list[Object] = Field(default_factory=list)
    trial: str = ""
    """In place of steps: one of `behaviour.trials`, which needs the operator to run."""
    is_long: bool = False
    """It is started early, so that the audit does not end on it alone."""
    needs_samples: bool = True
    """For a trial."""
    compared_with: str = ""
    """For a trial: the shape whose findings it does not repeat. The other shapes are compared with the plain one."""
    judges: Literal["workloads", "APIs", "the release", "the chart"] = "workloads"
    pods_bear: str = ""
    """An annotation. The shape's rule has not been applied to a pod that lacks it."""
    is_namespaced: bool = False
    """The rule holds only where `before` applies it: in the namespaces of the operator and of the samples."""
    needs_kind: str = ""
    """The shape proves nothing if an object of this kind was left out for its removed API."""
    image_needs: str = ""
    """A platform. A pod whose images are known to be built for it may land anywhere."""
    not_in_a_suite: str = ""
    """What it does that takes live operands, and so cannot be judged from the templates of a suite's run."""
    remedy: str = ""
    """This replaces a hint about placement or a loop, which knows nothing of what the shape stands for."""

    @property
    def is_plain(self) -> bool:
        return "baseline" in self.tags

    @property
    def is_advisory(self) -> bool:
        return "advisory" in self.tags

    @property
    def is_about_behaviour(self) -> bool:
        return "behaviour" in self.tags

    @property
    def reports_loops(self) -> bool:
        """Whether this is the shape that watches the operator on a plain cluster, with or without samples."""
        return not self.needs_samples and not self.compared_with

    def applies_to(self, subject: Subject) -> bool:
        if self.judges == "the chart":
            return subject.operator.source.kind is Format.CHART
        if self.trial:
            return bool(subject.images)
        return self.then != "upgrade" or bool(subject.earlier)


@dataclass(frozen=True)
class Composed:
    """The `Auditor` holds one for each shape."""

    file: Path
    shape: Shape
    keys: Object  # those of a scenario file, but for `images` and `steps`
    setup: list[Object]  # the steps that install
    own_steps: list[Object]
    variant: Variant

    @property
    def parsed_setup(self) -> list[Step]:
        return self.variant.content.steps[: len(self.setup)]

    @property
    def parsed_own_steps(self) -> list[Step]:
        return self.variant.content.steps[len(self.setup) :]

    @cached_property
    def installation(self) -> str:
        """Shapes for which this is the same can follow each other on one installation."""
        return json.dumps([self.keys["cluster"], self.setup], default=str)


def read_shapes() -> dict[Path, Shape]:
    return {file: Shape.model_validate(yaml.safe_load(file.read_bytes())) for file in sorted(SHAPES.glob("*.yaml"))}


def compose(file: Path, shape: Shape, subject: Subject) -> Composed:
    keys = shape.model_dump(include={"name", "title", "description", "bug", "tags"})
    keys["namespace"] = subject.operator.namespace
    if subject.images:
        keys["timeout"] = f"{SECONDS_FOR_A_TIMER if shape.trial else SECONDS_WITH_AN_OPERATOR}s"
    keys["cluster"] = _cluster(shape, subject)
    setup, own = [*_scene(shape, subject), *_installation(shape, subject)], [*_removal(shape, subject), *shape.steps]
    content = ScenarioFile.model_validate(keys | {"steps": [*setup, *own], "variants": {DEFAULT_VARIANT: {}}})
    content = content.model_copy(update={"images": subject.scenario_images})
    numbers = tuple(range(len(content.steps)))
    variant = Variant(
        shape.name, DEFAULT_VARIANT, subject.folder / file.name, content, Document(), numbers, frozenset()
    )
    return Composed(file, shape, keys, setup, own, variant)


def _cluster(shape: Shape, subject: Subject) -> Object:
    cluster = {"nodes": NODES} | shape.cluster
    if addons := [*subject.addons, *cluster.get("addons", ())]:
        cluster["addons"] = addons
    # Each profile has all that those before it have, so the later one serves both the shape and the user.
    if profiles := list(filter(None, (cluster.get("profile"), subject.request.profile))):
        cluster["profile"] = max(profiles, key=get_args(Profile).index)
    return cluster


def _scene(shape: Shape, subject: Subject) -> list[Object]:
    if not shape.is_namespaced or subject.sample_namespace == subject.operator.namespace:
        return shape.before
    again = [
        {"name": f"{step['name']}, for the samples", "apply": step["apply"] | {"namespace": subject.sample_namespace}}
        for step in shape.before
    ]
    return [*shape.before, *again]


def _installation(shape: Shape, subject: Subject) -> list[Object]:
    *prerequisites, operator = subject.releases
    steps: list[Object] = []
    for number, release in enumerate(prerequisites, 1):
        steps += release.steps()
        steps += [{"name": f"prerequisite {number} starts", "expect": _SETTLED}] if subject.images else []
    if shape.then == "upgrade" and (earlier := subject.earlier):
        scene = [*earlier.steps(), *_samples(subject)]
        steps += [step | {"name": f"the earlier release ({number})"} for number, step in enumerate(scene, 1)]
        steps.append({"name": EARLIER_RELEASE_STARTS, "expect": _SETTLED})
        return [*steps, *replace(operator, is_server_side=earlier.is_server_side).steps()]
    steps += operator.steps()
    if shape.trial:  # The trial creates the custom resources, as often as it needs.
        supporting = [_apply(subject, {"objects": subject.supporting_samples})] if subject.supporting_samples else []
        return [*steps, _STARTED | {"timeout": START_TIMEOUT}, *supporting]
    return steps if shape.judges == "the chart" else [*steps, *_samples(subject)]


def _samples(subject: Subject) -> list[Object]:
    steps = [_STARTED, *(_apply(subject, samples.keys) for samples in subject.samples)]
    return steps if subject.samples or subject.request.command else []


def _apply(subject: Subject, keys: Object) -> Object:
    return {"apply": keys | {"namespace": subject.sample_namespace, "missingNamespaces": "stub"}}


def _removal(shape: Shape, subject: Subject) -> list[Object]:
    """The samples go first, or it would be a race whether the operator lives to remove their finalizers."""
    if shape.then != "uninstall":
        return []
    steps: list[Object] = [{"name": "all has started", "expect": _SETTLED}]
    for sample in reversed([obj for obj in subject.sample_objects if obj["metadata"].get("name")]):
        place = {"namespace": namespace_of(sample) or subject.sample_namespace}
        steps.append({"delete": {"object": f"{kind_with_group(sample)}/{name_of(sample)}", **place}})
    return steps + [{"uninstall": release.name} for release in reversed(subject.releases)]
