"""What each backend makes of the command line. No other part of the plugin asks which backend was chosen.

Only the chosen backend is imported, since each import is slow.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pytest

from pytest_opregress.backends.interface import Backend
from pytest_opregress.errors import HarnessError
from pytest_opregress.plugin.options import option_path
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import version_in_tag
from pytest_opregress.programs.versions import DEFAULT, Version

if TYPE_CHECKING:
    from pytest_opregress.backends.existing.connection import Connection


class BackendOptions(ABC):
    """One backend's options. `Settings` holds those of the chosen one."""

    needs_control_plane = True  # whether --cluster-fetch downloads the control plane's programs
    image_version: Version | None = None  # the node image's version; its patch number decides the release of kind
    extra_programs: tuple[str, ...] = ()  # for --cluster-fetch
    optional_programs: tuple[str, ...] = ()  # Only some scenarios need these, so OPREGRESS_BIN_DIR may lack them.
    can_reuse = False
    cluster = ""  # the server and context, where the plugin does not make the cluster

    def __init__(self, config: pytest.Config, programs: Programs) -> None:
        self._config, self._programs = config, programs
        self.fixed_version: Version | None = None  # the only version that the backend can run with these options

    def stray_options(self) -> Iterator[str]:
        """Refuse options of another backend. Ignoring one could make users believe that their cluster was tested."""
        for option in ("--cluster-kubeconfig", "--cluster-context", "--cluster-allow-disruption"):
            if self._config.getoption(option):
                yield f"{option} goes only with --cluster-backend existing: add that, or drop it"

    @abstractmethod
    def problems(self, versions: Sequence[Version]) -> Iterator[str]:
        """Yield what is wrong with running these versions, and the other options, on this backend."""

    def default_version(self) -> Version:
        return self.fixed_version or DEFAULT

    def rerun_words(self) -> list[str]:
        return []

    @abstractmethod
    def create(self) -> Backend: ...


class EmbeddedOptions(BackendOptions):
    optional_programs = ("bwrap", "crane")
    can_reuse = True

    def problems(self, versions: Sequence[Version]) -> Iterator[str]:
        if self._config.getoption("cluster_reuse") and self._config.getoption("keep_cluster", False):
            yield "--cluster-reuse resets the control plane, and --keep-cluster leaves it as it is: drop one of them"

    def default_version(self) -> Version:
        return self._programs.supplied_version() or DEFAULT

    def create(self) -> Backend:
        from pytest_opregress.backends.embedded.backend import EmbeddedBackend

        return EmbeddedBackend(self._programs, self._config.getoption("cluster_reuse"))


class KindOptions(BackendOptions):
    """The kind backend takes the options of the pytest-kind plugin."""

    extra_programs = ("kind",)
    optional_programs = ("crane",)

    def __init__(self, config: pytest.Config, programs: Programs) -> None:
        super().__init__(config, programs)
        self._image: str | None = config.getoption("kind_image", None)
        self._image_problem = ""
        try:
            self.image_version = version_in_tag(self._image)
        except ValueError as error:
            self._image_problem = f"--kind-image: {error}"
        self.fixed_version = self.image_version and Version(self.image_version.minor)

    def problems(self, versions: Sequence[Version]) -> Iterator[str]:
        if self._image_problem:
            yield self._image_problem
        if (fixed := self.fixed_version) and any(version.minor != fixed.minor for version in versions):
            yield f"--kind-image holds Kubernetes {fixed}: drop it, or name only that --cluster-version"

    def rerun_words(self) -> list[str]:
        names = ("--kind-image", "--kind-bin", "--kind-kubectl-bin")
        given = {name: self._config.getoption(name, None) for name in names}
        return ["--cluster-backend=kind", *(f"{name}={value}" for name, value in given.items() if value)]

    def create(self) -> Backend:
        from pytest_opregress.backends.kind.backend import KindBackend, KindSettings

        option = self._config.getoption
        settings = KindSettings(
            name=option("cluster_name", "pytest-kind"),
            image=self._image,
            kind=option("kind_bin", None),
            kubectl=option("kind_kubectl_bin", None),
            kubeconfig=option_path(self._config, "kubeconfig"),
        )
        return KindBackend(self._programs, settings)


class ExistingOptions(BackendOptions):
    """Checking these options connects to the cluster, since its version is part of each test's name."""

    needs_control_plane = False
    _connection: "Connection"

    def stray_options(self) -> Iterator[str]:
        option = self._config.getoption
        if option("audit_operator"):
            yield "--audit-operator needs clusters of many shapes, and cannot reshape an existing one: drop the backend"
        if option("keep_cluster", False):
            yield "--keep-cluster: nothing is left on an existing cluster. Use --scenario-pause"
        if option("numprocesses", None) or option("tx", None):
            yield "tests on an existing cluster would share names, so they run one at a time: add --numprocesses=0"

    def problems(self, versions: Sequence[Version]) -> Iterator[str]:
        from pytest_opregress.backends.existing.connection import Connection
        from pytest_opregress.backends.existing.kubectl_proxy import Console

        option = self._config.getoption
        runs_no_test = option("scenario_list") or option("scenario_check") or option("cluster_fetch")
        if not (file := option_path(self._config, "cluster_kubeconfig")):
            yield "--cluster-backend existing needs --cluster-kubeconfig=FILE: KUBECONFIG is never read"
        elif not runs_no_test and not any(self.stray_options()):
            console = Console()
            self._config.add_cleanup(console.close)
            try:
                self._connection = Connection(file, option("cluster_context"), self._programs.path("kubectl"), console)
                self._config.add_cleanup(self._connection.close)
                actual = self._connection.version()
            except HarnessError as error:
                yield f"--cluster-kubeconfig: {error}"
                return
            self.cluster = str(self._connection)
            self.fixed_version = Version(actual.minor)
            if any(version not in (actual, self.fixed_version) for version in versions):
                yield f"--cluster-version: the cluster runs Kubernetes {actual}. Drop the option"

    def rerun_words(self) -> list[str]:
        file, context = self._config.getoption("cluster_kubeconfig"), self._connection.context
        words = ["--cluster-backend=existing", f"--cluster-kubeconfig={file}", f"--cluster-context={context}"]
        return words + (["--cluster-allow-disruption"] if self._config.getoption("cluster_allow_disruption") else [])

    def create(self) -> Backend:
        from pytest_opregress.backends.existing.plane import ExistingBackend

        allows_disruption = self._config.getoption("cluster_allow_disruption")
        return ExistingBackend(self._connection, allows_disruption, self._programs.progress)


BACKENDS: dict[str, type[BackendOptions]] = {
    "embedded": EmbeddedOptions,
    "kind": KindOptions,
    "existing": ExistingOptions,
}
