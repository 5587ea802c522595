"""The real Helm, kept apart from the user's settings, and the charts that it is given."""

import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.install.git_refs import workspace
from pytest_opregress.install.manifests import Rendered, parse
from pytest_opregress.kube.objects import Object, annotations_of, maps
from pytest_opregress.processes.commands import capture
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.scenario import documents
from pytest_opregress.scenario.source_steps import Install, SourceStep

ARCHIVES = (".tgz", ".tar.gz")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_downloads: dict[tuple[str, str], Path] = {}  # by address and version
HOOK = "helm.sh/hook"


def isolated(env: dict[str, str]) -> dict[str, str]:
    """The user's plugins and storage driver could change a verdict, and their caches must stay as they are."""
    kept = {name: value for name, value in env.items() if not name.startswith("HELM_")}
    return kept | {f"HELM_{name}_HOME": str(workspace().path / "helm") for name in ("CACHE", "CONFIG", "DATA")}


def copy_folder(source: Path, target: Path) -> None:
    """The copy can be changed even where the original is read-only."""
    ignored = shutil.ignore_patterns(".git")
    try:
        shutil.copytree(source, target, ignore=ignored, copy_function=shutil.copyfile, dirs_exist_ok=True)
    except OSError as error:
        raise HarnessError(f"cannot copy {display_path(source)}: {error}") from None
    finally:
        for folder, _, _ in os.walk(target):
            Path(folder).chmod(stat.S_IRWXU)


class Helm:
    """The commands that need no cluster."""

    def __init__(self, programs: Programs) -> None:
        self.program, self._progress = programs.path("helm"), programs.progress

    def run(self, *arguments: str | Path, **env: str) -> str:
        return capture([self.program, *arguments], env=isolated(dict(os.environ)) | {"KUBECONFIG": os.devnull} | env)

    def name_of(self, chart: Path) -> str:
        """The chart's name, made fit for a release."""
        is_folder = chart.is_dir()
        file = chart / "Chart.yaml"
        found = read_map(file) if is_folder else _parse_map(self.run("show", "chart", chart), file)
        return re.sub(r"[^a-z0-9.]+", "-", str(found.get("name") or "release").lower())[:53].strip("-.")

    @contextmanager
    def value_options(self, values: Sequence[Object | Path]) -> Iterator[list[str]]:
        """Helm would split a path at its commas, and cannot read every encoding, so it gets copies."""
        with TemporaryDirectory(dir=workspace().path) as scratch:
            copies = {Path(scratch, f"{number}-values.yaml"): item for number, item in enumerate(values)}
            for copy, item in copies.items():
                copy.write_text(_values_text(item), encoding="utf-8")
            try:
                yield [f"--values={copy}" for copy in copies]
            except HarnessError as error:
                if scratch not in (message := str(error)):
                    raise
                for copy, item in copies.items():
                    message = message.replace(str(copy), display_path(item) if isinstance(item, Path) else "the values")
                raise HarnessError(message) from None

    @contextmanager
    def with_dependencies(self, chart: Path) -> Iterator[Path]:
        """The chart itself if it holds all that it needs, and otherwise a copy in which Helm has built the rest."""
        if not _lacks_dependencies(chart):
            yield chart
            return
        with TemporaryDirectory(dir=workspace().path) as scratch:
            yield self._build(chart, Path(scratch), ())

    def download(self, step: Install) -> Path:
        """An archive of the step's `chart`."""
        address = str(step.chart).rstrip("/")
        if (key := (address, step.version)) not in _downloads:
            self._progress(f"fetching the chart {step}")
            folder = workspace().new_path("chart", "")
            folder.mkdir()
            try:
                self._pull(address, [f"--destination={folder}", f"--version={step.version}"])
            except HarnessError as error:
                why = re.sub(r"(?<=://)[^/\s@]*@", "", str(error))
                raise HarnessError(f"cannot fetch the chart {step}: check its address and version. {why}") from None
            (_downloads[key],) = folder.iterdir()
        return _downloads[key]

    def _pull(self, address: str, options: list[str]) -> None:
        repository, _, name = address.rpartition("/")
        known = self._users_repositories([repository])
        if known:  # Helm finds the login for an address through the repository's index.
            self._run_with_logins(["repo", "update"], known)
        if address.startswith("oci://") or urlsplit(address).path.endswith(ARCHIVES):
            chart = ["--", address]
        else:
            chart = ["--", f"{known[0].get('name')}/{name}"] if known else [f"--repo={repository}", "--", name]
        self._run_with_logins(["pull", *options, *chart], known, [address])

    def _build(self, chart: Path, scratch: Path, dependents: tuple[Path, ...]) -> Path:
        """The copies lie as the originals do, so that each file:// address leads from one copy to another."""
        copy = scratch / chart.relative_to(chart.anchor)
        if chart in dependents:
            raise HarnessError(f"{display_path(chart)} depends on itself: remove that dependency")
        copy_folder(chart, copy)
        if not _lacks_dependencies(chart):
            return copy
        repositories = [str(item.get("repository") or "") for item in _dependencies(chart)]
        for place in (text.removeprefix("file://") for text in repositories if re.match("file://[^/]", text)):
            if not (other := Path(os.path.normpath(chart / place))).is_dir():
                raise HarnessError(
                    f"{display_path(chart / 'Chart.yaml')}: its dependency file://{place} leads to "
                    f"{display_path(other)}, which does not exist: correct the path"
                )
            self._build(other, scratch, (*dependents, chart))
        known = self._users_repositories(repositories)
        urls = {text.rstrip("/") for text in repositories if text.startswith("http")}
        unknown = sorted(urls - {str(entry.get("url")).rstrip("/") for entry in known})
        known += [{"name": f"opregress-{number}", "url": url} for number, url in enumerate(unknown)]
        try:
            self._run_with_logins(["dependency", "build", str(copy)], known, repositories)
        except HarnessError as error:
            why = str(error).replace(str(scratch), "")
            raise HarnessError(f"cannot build the dependencies of {display_path(chart)}: {why}") from None
        return copy

    @cached_property
    def _users_settings(self) -> dict[str, str]:
        return dict(re.findall(r'^(HELM_\w+)="(.*)"$', capture([self.program, "env"]), re.MULTILINE))

    def _users_repositories(self, addresses: Sequence[str]) -> list[Object]:
        """Only the repositories that these addresses name are returned, or Helm would refresh them all."""
        wanted = {re.sub(r"^(@|alias:)", "", address).rstrip("/") for address in addresses}
        entries = maps(read_map(Path(self._users_settings["HELM_REPOSITORY_CONFIG"])), "repositories")
        return [entry for entry in entries if wanted & {entry.get("name"), str(entry.get("url")).rstrip("/")}]

    def _run_with_logins(self, words: list[str], repositories: list[Object], addresses: Sequence[str] = ()) -> None:
        listing = workspace().new_path("repositories", ".yaml")
        workspace().write(listing, json.dumps({"repositories": repositories}))
        logins = self._users_settings["HELM_REGISTRY_CONFIG"]
        env = {"HELM_REPOSITORY_CONFIG": str(listing), "HELM_REGISTRY_CONFIG": logins}
        registries = [urlsplit(address).hostname for address in addresses if address.startswith("oci://")]
        try:
            self.run(*words, **env)
        except HarnessError as error:
            # As with Docker, only a registry on this machine may do without TLS.
            if "HTTP response to HTTPS client" not in str(error) or not set(registries) <= set(_LOOPBACK):
                raise
            self.run(*words[:2], "--plain-http", *words[2:], **env)


def _values_text(values: Object | Path) -> str:
    if isinstance(values, Path):
        return documents.read_text(values, documents.MANIFEST)
    return json.dumps(values, ensure_ascii=False)


def _dependencies(chart: Path) -> list[Object]:
    files = (chart / "Chart.yaml", chart / "requirements.yaml") if chart.is_dir() else ()
    return [item for file in files for item in maps(read_map(file), "dependencies")]


def _lacks_dependencies(chart: Path) -> bool:
    present = {read_map(file).get("name") for file in chart.glob("charts/*/Chart.yaml")}
    present |= {re.sub(r"(-v?\d+\.\d+.*)?\.tgz$", "", file.name) for file in chart.glob("charts/*.tgz")}
    return any(item.get("repository") and item.get("name") not in present for item in _dependencies(chart))


def read_map(file: Path) -> Object:
    return _parse_map(documents.read_text(file, documents.MANIFEST), file) if file.is_file() else {}


def _parse_map(text: str, file: Path) -> Object:
    found = documents.parse(text, file, documents.MANIFEST)
    return found[0].value if found and isinstance(found[0].value, dict) else {}


def kustomize(kubectl: Path, folder: Path) -> Rendered:
    env = os.environ | {"KUBECONFIG": os.devnull}
    return Rendered(_render(lambda: capture([kubectl, "kustomize", folder], env=env), folder))


def helm_template(helm: Helm, chart: Path, step: SourceStep, namespace: str, version: Version) -> str:
    options = [f"--name-template={step.release or helm.name_of(chart)}", f"--namespace={namespace}"]
    options += [f"--kube-version={version.known_or_first_release}", "--include-crds", "--skip-tests"]
    with helm.with_dependencies(chart) as whole, helm.value_options(step.values) as values:
        return helm.run("template", whole, *options, *values)


def by_template(text: str) -> list[tuple[str, str]]:
    """Each template's path within the chart, and what Helm has rendered of it."""
    _, *parts = re.split(r"(?m)^# Source: [^/\n]*/(.*)\n", text)
    return list(zip(parts[::2], parts[1::2], strict=True))


def chart_objects(template: Callable[[], str], chart: Path) -> list[Object]:
    """What a first install would send."""

    def is_installed(obj: Object) -> bool:
        hooks = annotations_of(obj).get(HOOK)
        return hooks is None or bool(re.search(r"(pre|post|crd)-install", str(hooks)))

    return list(filter(is_installed, _render(template, chart)))


def _render(render: Callable[[], str], source: Path) -> list[Object]:
    try:
        output = render()
    except HarnessError as error:
        raise HarnessError(f"{display_path(source)}: {error}") from None
    objects = parse(output, f"{display_path(source)} (as rendered)")
    if not objects:
        raise HarnessError(f"{display_path(source)} renders no object: check its resources and values")
    return objects
