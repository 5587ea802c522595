"""The kind backend: real nodes and real containers."""

import re
import secrets
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_opregress.backends.interface import ControlPlane, PlaneSpec
from pytest_opregress.backends.kind import layout
from pytest_opregress.backends.kind.engine import Engine
from pytest_opregress.backends.kind.plane import KindPlane
from pytest_opregress.backends.kind.provisioner import GuardedKindCluster
from pytest_opregress.backends.local_servers import LocalServers
from pytest_opregress.cluster.features import Features
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.platform import Platform
from pytest_opregress.cluster.topology import DEFAULT_ARCH
from pytest_opregress.errors import HarnessError
from pytest_opregress.images.store import ImageStore
from pytest_opregress.kube.image_names import names_image
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import can_run_control_plane, official_image, version_in_tag
from pytest_opregress.programs.versions import Version
from pytest_opregress.scenario.cluster import ClusterSpec, NodeGroup
from pytest_opregress.verdict.timing import ON_REAL_NODES, Timing


@dataclass(frozen=True)
class KindSettings:
    """pytest-kind's command-line options."""

    name: str
    image: str | None
    kind: str | None
    kubectl: str | None
    kubeconfig: Path | None


class KindBackend:
    """The `Backend` that has kind make clusters in Docker or Podman."""

    name = "kind"
    most_idle = 1
    most_at_once = 1
    can_run_trials = False

    def __init__(self, programs: Programs, options: KindSettings) -> None:
        self._programs, self._options = programs, options
        self._accepted: set[tuple[Version, str, Features]] = set()

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._programs.progress, ImageStore(self._programs))

    def timing(self, version: Version) -> Timing:
        return replace(ON_REAL_NODES, scheduler_backoff=1) if version.minor >= 33 else ON_REAL_NODES

    def plane_spec(self, cluster: ClusterSpec, platform: Platform, version: Version) -> PlaneSpec:
        # The engine's architecture is left out of the spec, so that collecting tests needs no engine.
        machines = tuple(
            NodeGroup.model_construct(name=group.name, role=group.role, count=group.count, arch=group.arch)
            for group in cluster.nodes
            if not layout.why_simulated(group, group.arch or DEFAULT_ARCH)
        )
        return PlaneSpec(version, platform, platform.admission(cluster), Features.of(cluster), machines)

    def prepare(self, spec: PlaneSpec, images: ImagePlan) -> None:
        engine = self._engine
        self._kind(spec.version)
        self._try_settings(spec)
        for name, image in images.specs.items():
            if image.build and not image.use:
                images.substitutes[name] = engine.build(name, image.build)
            elif any(names_image(overridden, name) for overridden in images.overrides):
                continue  # --scenario-image means the engine's own image, or else the node's pull
            elif image.archive:
                images.substitutes[name] = engine.load(name, engine.store.open_archive(image.archive))
            elif image.pull and image.use:
                images.substitutes[name] = engine.pull(image.use) or image.use

    def can_boot_ahead(self, spec: PlaneSpec) -> bool:
        return False

    def new_plane(self, spec: PlaneSpec) -> ControlPlane:
        options = self._options
        prefix = re.sub(r"[^a-z0-9]+", "-", options.name.lower())[:30].strip("-") or "opregress"
        name = f"{prefix}-{secrets.token_hex(4)}"
        image = options.image or official_image(spec.version)
        kind = self._kind(spec.version)
        kubectl = self._program("kubectl", options.kubectl, spec.version)
        self._programs.progress(f"creating the kind cluster {name} from {image}")
        return KindPlane(
            spec,
            self._engine,
            lambda folder: GuardedKindCluster(name, folder, image, kind, kubectl, options.kubeconfig, self._engine),
        )

    def _kind(self, version: Version) -> Path:
        return self._program("kind", self._options.kind, version_in_tag(self._options.image) or version)

    def _program(self, name: str, chosen: str | None, version: Version) -> Path:
        if chosen is None:
            return self._programs.path(name, version)
        if found := shutil.which(chosen):
            return Path(found).absolute()
        option = "--kind-bin" if name == "kind" else "--kind-kubectl-bin"
        raise HarnessError(f"{option}: {chosen} is not an executable. Correct it, or drop the option")

    def _try_settings(self, spec: PlaneSpec) -> None:
        """kind takes minutes to give up on settings that a local API server refuses at once."""
        settings = (spec.version, spec.admission.key, spec.features)
        may_be_refused = spec.admission.is_users_own or spec.features.gates or spec.features.apis
        if may_be_refused and can_run_control_plane() and settings not in self._accepted:
            with ExitStack() as stack:
                folder = RunFolder()
                stack.callback(folder.remove)
                servers = LocalServers(folder, self._programs, replace(spec, version=Version(spec.version.minor)), {})
                stack.callback(servers.stop)
                servers.start_api_server()
            self._accepted.add(settings)
