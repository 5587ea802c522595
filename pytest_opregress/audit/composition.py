"""A shape and the audit's subject make an ordinary scenario."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field

from pytest_opregress.audit.subject import Subject
from pytest_opregress.kube.objects import Object, name_of, namespace_of
from pytest_opregress.kube.resources import kind_with_group
from pytest_opregress.scenario.documents import Document
from pytest_opregress.scenario.fields import Model
from pytest_opregress.scenario.model import DEFAULT_VARIANT, ScenarioFile, Variant

SHAPES = Path(__file__).parent / "shapes"
SECONDS_WITH_AN_OPERATOR = 90
EARLIER_RELEASE_STARTS = "the earlier release starts"
_SETTLED = {"pods": "all", "state": ["Running", "Succeeded"], "allowEmpty": True}


class Shape(Model):
    """A file in `shapes`. It has a scenario's keys, but no step that installs."""

    name: str
    title: str
    description: str
    bug: str | list[str]
    tags: list[str]
    cluster: Object
    before: list[Object] = Field(default_factory=list)
    """The steps that come before the install. Like every step with a name, they only set the scene."""
    then: Literal["upgrade", "uninstall"] | None = None
    steps: list[Object] = Field(default_factory=list)
    judges: Literal["workloads", "APIs", "the release"] = "workloads"
    pods_bear: str = ""
    """An annotation. The shape's rule has not been applied to a pod that lacks it."""
    is_namespaced: bool = False
    """The rule holds only where `before` applies it: in the namespaces of the operator and of the samples."""
    needs_kind: str = ""
    """The shape proves nothing if an object of this kind was left out for its removed API."""
    image_needs: str = ""
    """A platform. A pod whose images are known to be built for it may land anywhere."""
    remedy: str = ""
    """This replaces the hint about a pod's placement, which would name the shape's own labels and taints."""

    @property
    def is_plain(self) -> bool:
        return "baseline" in self.tags

    @property
    def is_advisory(self) -> bool:
        return "advisory" in self.tags


@dataclass(frozen=True)
class Composed:
    """The `Auditor` holds one for each shape."""

    file: Path
    shape: Shape
    keys: Object  # those of a scenario file, but for `images`
    variant: Variant


def read_shapes() -> dict[Path, Shape]:
    return {file: Shape.model_validate(yaml.safe_load(file.read_bytes())) for file in sorted(SHAPES.glob("*.yaml"))}


def compose(file: Path, shape: Shape, subject: Subject) -> Composed:
    keys = shape.model_dump(include={"name", "title", "description", "bug", "tags"})
    keys["namespace"] = subject.operator.namespace
    keys |= {"timeout": f"{SECONDS_WITH_AN_OPERATOR}s"} if subject.images else {}
    keys["cluster"] = shape.cluster | ({"addons": subject.addons} if subject.addons else {})
    keys["steps"] = [*_scene(shape, subject), *_installation(shape, subject), *_removal(shape, subject), *shape.steps]
    content = ScenarioFile.model_validate(keys | {"variants": {DEFAULT_VARIANT: {}}})
    content = content.model_copy(update={"images": subject.scenario_images})
    numbers = tuple(range(len(content.steps)))
    variant = Variant(
        shape.name, DEFAULT_VARIANT, subject.folder / file.name, content, Document(), numbers, frozenset()
    )
    return Composed(file, shape, keys, variant)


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
    return [*steps, *operator.steps(), *([] if shape.judges == "APIs" else _samples(subject))]


def _samples(subject: Subject) -> list[Object]:
    started = {"name": "the operator starts", "expect": {"pods": "deployment/*", "allowEmpty": True}}
    made = [
        {"apply": keys | {"namespace": subject.sample_namespace, "missingNamespaces": "stub"}}
        for keys, _ in subject.samples
    ]
    return [started, *made] if made else []


def _removal(shape: Shape, subject: Subject) -> list[Object]:
    """The samples go first, or it would be a race whether the operator lives to remove their finalizers."""
    if shape.then != "uninstall":
        return []
    steps: list[Object] = [{"name": "all has started", "expect": _SETTLED}]
    for sample in reversed([obj for _, objects in subject.samples for obj in objects if obj["metadata"].get("name")]):
        place = {"namespace": namespace_of(sample) or subject.sample_namespace}
        steps.append({"delete": {"object": f"{kind_with_group(sample)}/{name_of(sample)}", **place}})
    return steps + [{"uninstall": release.name} for release in reversed(subject.releases)]
