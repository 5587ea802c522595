"""What a step's action is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from pytest_opregress.backends.interface import Cluster
from pytest_opregress.checks.view import View
from pytest_opregress.cluster.addons import Addons
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import Object
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.live.interruptions import Interruptions
from pytest_opregress.live.view import LiveView
from pytest_opregress.live.waiting import Waiter
from pytest_opregress.live.writer import Writer
from pytest_opregress.programs.cache import Programs
from pytest_opregress.results.result import NoteKind
from pytest_opregress.verdict.policy import Goal
from pytest_opregress.verdict.symptoms import StepSymptom

if TYPE_CHECKING:
    from pytest_opregress.install.sources import Source


@dataclass
class Release:
    """One release, as its installer last left it. `Releases` holds it."""

    name: str
    namespace: str
    remove: Callable[["StepContext"], None]  # raises ExpectationFailed
    file_name: str = ""  # Manifests that were given no name also answer to their path.


class Releases:
    """The releases of one test. Its `StepContext` holds it."""

    def __init__(self) -> None:
        self._installed: dict[tuple[str, str], Release] = {}

    def __iter__(self) -> Iterator[Release]:
        return iter(self._installed.values())

    def get(self, namespace: str, name: str) -> Release | None:
        return self._installed.get((namespace, name))

    def only_elsewhere(self, namespace: str, name: str) -> Release | None:
        """A release of that name in another namespace, if this namespace has none."""
        others = (release for release in self._installed.values() if release.name == name)
        return None if self.get(namespace, name) else next(others, None)

    def add(self, release: Release) -> None:
        self._installed[release.namespace, release.name] = release

    def forget(self, release: Release) -> None:
        del self._installed[release.namespace, release.name]

    def find(self, name: str, namespace: str | None) -> Release:
        candidates = [release for release in self._installed.values() if namespace in (None, release.namespace)]
        found = [release for release in candidates if release.name == name]
        if not found and (file_name := PurePath(name).name):
            found = [release for release in candidates if release.file_name == file_name]
        if not found:
            where = f" in namespace {namespace}" if namespace else ""
            remedy = suggest(name, [release.name for release in candidates])
            raise HarnessError(f"this test has no release {name!r}{where}: {remedy}")
        if len(found) > 1:
            places = " and ".join(release.namespace for release in found)
            raise HarnessError(f"the release {name!r} is installed in {places}: add `namespace`")
        return found[0]


@dataclass(frozen=True)
class StepContext:
    """All that an action may use. The `Execution` holds one, and gives each step a copy with its own settings."""

    cluster: Cluster
    programs: Programs
    draft: ResultDraft
    waiter: Waiter
    writer: Writer
    addons: Addons
    releases: Releases
    interruptions: Interruptions
    namespace: str  # for objects and steps that name none
    timeout: float
    symptom: StepSymptom | None = None
    built: dict[tuple[Path | None, str | None], "Source"] = field(default_factory=dict)  # by a step's `path` and `ref`

    @property
    def client(self) -> KubeClient:
        return self.cluster.client

    @property
    def images(self) -> ImagePlan:
        return self.cluster.request.images

    def view(self) -> View:
        return LiveView(self.cluster)

    def wait(self, goal: Goal) -> None:
        """Raises ExpectationFailed."""
        if not (view := self.view()).can_run_programs:  # No look then reads the requests, which say who deleted what.
            self.cluster.pods.update_record(view)
        self.waiter.wait(goal, self.symptom)

    def await_rest(self, description: str) -> None:
        """Return once the cluster is at rest. Pods that get nowhere are left for an expectation to find."""
        self.waiter.wait(Goal(description, lambda _: [], self.timeout, needs_rest=True, is_judged_at_rest=True), None)

    def learn_new_kinds(self) -> None:
        self.waiter.hurry_controllers(only_for_new_kinds=True)

    def prepare(self, objects: list[Object], is_for_an_installer: bool = False) -> None:
        """Do what must come before any object, or a patch, is sent: learn its Secrets, and put its images in place."""
        for obj in objects:
            self.draft.redactor.learn(obj)
            self.images.substitute(obj)
            for reference in self.images.resolve_as_ko(obj, needs_a_key=is_for_an_installer):
                self.draft.note(NoteKind.WARNING, f"the image {reference} runs only once ko has built it and named it")
        self.cluster.provide_images(objects)
