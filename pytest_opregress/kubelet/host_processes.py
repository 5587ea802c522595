"""Containers whose image has a `run` command."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import Resource
from pytest_opregress.kubelet.environment import container_environment, is_token_mount, request_token
from pytest_opregress.processes.commands import find_executable
from pytest_opregress.processes.folders import RunFolder, unwritable
from pytest_opregress.processes.process import Process
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.scalars import folder_of
from pytest_opregress.scenario.variables import KUBECONFIG

# What a toolchain needs from the host. The rest stays out, as it would from a container.
_INHERITED = re.compile(
    r"PATH|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|VIRTUAL_ENV|JAVA_HOME"
    r"|(PYTHON|PYENV_|COVERAGE_|CARGO_|RUSTUP_|CGO_)\w+|GO(?!OGLE)[A-Z0-9]+"
)
# A container has a HOME of its own, so toolchains are told where their files are in the real one.
# Go finds GOENV and GOCACHE through XDG. Setting GOCACHE would override what `go env -w` has stored.
_TOOLCHAIN_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "GOPATH": "go",
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "PYTHONUSERBASE": ".local",
}
# These variables are set only if their path exists, since a tool may otherwise look in a second place.
_TOOLCHAIN_EXTRAS = {
    "PYENV_ROOT": ".pyenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "MAVEN_USER_HOME": ".m2",
    "NPM_CONFIG_CACHE": ".npm",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "GIT_CONFIG_GLOBAL": ".gitconfig",
    "NETRC": ".netrc",
}


class HostProcesses:
    """The `Runtime` that runs an image's `run` command on the host, as the pod's ServiceAccount."""

    def __init__(self, api: Api, folder: RunFolder, images: ImagePlan) -> None:
        self._api, self._folder, self._images = api, folder, images

    def has_program(self, container: Object) -> bool:
        spec = self._images.spec_of(container["image"])
        return bool(spec.run) and spec.stands_for(container["name"])

    def describe_image(self, container: Object) -> ImageSpec:
        return self._images.spec_of(container["image"])

    def sync(self, pod: Object) -> None:
        """A host process has no volumes to keep current."""

    def remove(self, pod: Object) -> None:
        """The pod's files are removed with the cluster's folder."""

    def start(self, pod: Object, container: Object, node: PlannedNode) -> Process:
        def look_up(resource: Resource, name: str) -> Object | None:
            return self._api.get(resource, namespace_of(pod), name)

        token = request_token(self._api, pod) if any(map(is_token_mount, maps(container, "volumeMounts"))) else None
        home = self._home(pod, container)
        endpoint = self._api.endpoint.with_token(token)
        kubeconfig = self._folder.write(home / ".kube" / "config", endpoint.kubeconfig(namespace_of(pod)))
        words = self._images.spec_of(container["image"]).run or ()
        program, *arguments = (word.replace(KUBECONFIG, str(kubeconfig)) for word in words)
        env = host_environment() | container_environment(pod, container, look_up, node.capacity, services={})
        # A manifest's HOME is overridden too: its /root could be the user's real home, with their own kubeconfig.
        env |= {
            "HOME": str(home),
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(self._folder.path / "kubectl-cache"),
        }
        folder = folder_of(words, self._images.folder)
        command = [find_executable(program, folder), *arguments]
        return Process(command, self._folder, f"{name_of(pod)}-{container['name']}", env=env, cwd=folder)

    def _home(self, pod: Object, container: Object) -> Path:
        home = self._folder.path / f"{uid_of(pod)}-{container['name']}.home"
        try:
            home.mkdir(exist_ok=True)
        except OSError as error:
            raise unwritable(self._folder.path.parent, error, "TMPDIR") from None
        return home


def host_environment() -> dict[str, str]:
    """The variables that a container's program gets from the host. HOME is not among them."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    chosen = {name: os.environ[name] for name in _TOOLCHAIN_FOLDERS | _TOOLCHAIN_EXTRAS if os.environ.get(name)}
    return inherited | _toolchain_defaults() | chosen | {"PYTHONUNBUFFERED": "1"}


def _toolchain_defaults() -> dict[str, str]:
    try:
        home = Path.home()
    except RuntimeError:
        return {}  # The user has no home, so no toolchain is in it.
    places = {name: home / place for name, place in _TOOLCHAIN_FOLDERS.items()}
    for name, place in _TOOLCHAIN_EXTRAS.items():
        with suppress(OSError):
            if (home / place).exists():
                places[name] = home / place
    go_settings = os.environ.get("GOENV") or Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "go", "env")
    with suppress(OSError):
        if re.search(rb"^GOPATH=.", Path(go_settings).read_bytes(), re.MULTILINE):
            del places["GOPATH"]  # The variable would override the user's stored choice.
    return {name: str(path) for name, path in places.items()}
