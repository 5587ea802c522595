"""The kind backend: real nodes and real containers."""

import re
import secrets
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_opregress.clusters.admission import Admission
from pytest_opregress.clusters.cluster import Cluster, Request
from pytest_opregress.clusters.embedded.plane import ControlPlane
from pytest_opregress.clusters.kind import layout
from pytest_opregress.clusters.kind.cluster import KindBackedCluster
from pytest_opregress.clusters.kind.engine import Engine
from pytest_opregress.clusters.kind.provisioner import GuardedKindCluster
from pytest_opregress.errors import HarnessError
from pytest_opregress.scenario.shape import ClusterSpec
from pytest_opregress.scenario.topology import DEFAULT_ARCH
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.programs import Programs
from pytest_opregress.tools.versions import Version


@dataclass(frozen=True)
class KindOptions:
    """pytest-kind's command-line options."""

    name: str
    image: str | None
    kind: str | None
    kubectl: str | None
    kubeconfig: Path | None


class KindBackend:
    most_idle = 1

    def __init__(self, programs: Programs, options: KindOptions) -> None:
        self._programs, self._options = programs, options
        self._accepted: set[tuple[Version, str]] = set()

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._programs.progress)

    @staticmethod
    def key(spec: ClusterSpec, version: Version) -> str:
        groups = [
            (group.name, group.role, group.count, group.arch)
            for group in spec.nodes
            if not layout.why_simulated(group, group.arch or DEFAULT_ARCH)
        ]
        return f"{version} {spec.profile} {Admission.of(spec).key} {groups}"

    def prepare(self, request: Request) -> None:
        engine = self._engine
        self._program("kind", self._options.kind, request.version)
        self._try_admission(request)
        images = request.images
        for name, spec in images.specs.items():
            if spec.build and not spec.use:
                images.substitutes[name] = engine.build(name, spec.build)

    def new_cluster(self, request: Request) -> Cluster:
        options = self._options
        prefix = re.sub(r"[^a-z0-9]+", "-", options.name.lower())[:30].strip("-") or "opregress"
        name = f"{prefix}-{secrets.token_hex(4)}"
        image = options.image or layout.official_image(request.version)
        kind = self._program("kind", options.kind, request.version)
        kubectl = self._program("kubectl", options.kubectl, request.version)
        self._programs.progress(f"creating the kind cluster {name} from {image}")
        return KindBackedCluster(
            request,
            self._engine,
            lambda folder: GuardedKindCluster(name, folder, image, kind, kubectl, options.kubeconfig),
        )

    def _program(self, name: str, chosen: str | None, version: Version) -> Path:
        if chosen is None:
            return self._programs.path(name, version)
        if found := shutil.which(chosen):
            return Path(found).absolute()
        option = "--kind-bin" if name == "kind" else "--kind-kubectl-bin"
        raise HarnessError(f"{option}: {chosen} is not an executable. Correct it, or drop the option")

    def _try_admission(self, request: Request) -> None:
        """kind takes minutes to give up on settings that a local API server refuses at once."""
        admission = Admission.of(request.spec)
        if admission.is_users_own and (request.version, admission.key) not in self._accepted:
            with ExitStack() as stack:
                folder = RunFolder()
                stack.callback(folder.remove)
                plane = ControlPlane(folder, self._programs, Version(request.version.minor), admission)
                stack.callback(plane.stop)
                plane.start_api_server()
            self._accepted.add((request.version, admission.key))
