"""What a test has installed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING

from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.objects import Object

if TYPE_CHECKING:
    from pytest_opregress.live.context import StepContext


@dataclass
class Release:
    """One release, as its installer last left it. `Releases` holds it."""

    name: str
    namespace: str
    remove: Callable[["StepContext"], None]  # raises ExpectationFailed
    objects: list[Object] = field(default_factory=list)  # for an installer that keeps no record in the cluster
    file_name: str = ""  # Manifests that were given no name also answer to their path.


class Releases:
    """The releases of one test. Its `StepContext` holds it."""

    def __init__(self) -> None:
        self._installed: dict[tuple[str, str], Release] = {}
        self.applied_charts: set[tuple[str, str]] = set()  # the namespace and release of each chart that `apply` sent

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
        found = found or [release for release in candidates if release.file_name == PurePath(name).name != ""]
        if not found:
            where = f" in namespace {namespace}" if namespace else ""
            remedy = suggest(name, [release.name for release in candidates])
            raise HarnessError(f"this test has no release {name!r}{where}: {remedy}")
        if len(found) > 1:
            places = " and ".join(release.namespace for release in found)
            raise HarnessError(f"the release {name!r} is installed in {places}: add `namespace`")
        return found[0]
