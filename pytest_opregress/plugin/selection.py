"""Which scenario files and variants the command line asks for."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_opregress.errors import InputError, Problem, suggest
from pytest_opregress.install.validation import load_checked
from pytest_opregress.kube.image_names import names_image
from pytest_opregress.plugin.settings import Settings
from pytest_opregress.programs.cache import Programs
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.catalog import BUILT_IN, Catalog, is_unasked_built_in
from pytest_opregress.scenario.file_names import is_misnamed_scenario, misnaming
from pytest_opregress.scenario.model import Variant

if TYPE_CHECKING:
    from pytest_opregress.audit.auditor import Auditor


def project_folders(config: pytest.Config) -> list[Path]:
    # Without an ini file, rootdir follows the arguments, so the working directory is searched too.
    bases = [config.rootpath] if config.inipath else [config.invocation_params.dir, config.rootpath]
    return [base / folder for base in bases for folder in config.getini("scenario_paths")]


def argument_paths(config: pytest.Config) -> list[Path]:
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        return []
    return [Path(os.path.normpath(config.invocation_params.dir / text.partition("::")[0])) for text in config.args]


class ScenarioSelection:
    """The chosen scenario files, each loaded once. The `PluginState` holds it."""

    def __init__(self, config: pytest.Config, settings: Settings, programs: Programs) -> None:
        self._config, self._settings = config, settings
        self._is_someones_cluster = bool(settings.backend_options.cluster)
        self.loaded: dict[Path, list[Variant]] = {}
        self.project_files: list[Path] = []  # collected as pytest collects any file, conftest and all
        self.packaged_files: list[Path] = []
        self.to_be_run: list[Variant] = []  # what is left after -k and the like, in any shard
        self.auditor: Auditor | None = None
        if settings.audit:
            from pytest_opregress.audit import auditor

            self.auditor = auditor.Auditor(settings.audit, settings.images, programs, settings.first_version)
            self.loaded = {file: [composed.variant] for file, composed in self.auditor.shapes.items()}
            self.packaged_files = list(self.loaded)
        elif wanted := config.getoption("scenario"):
            catalog = Catalog(argument_paths(config), project_folders(config))
            files = catalog.select(wanted, is_someones_cluster=self._is_someones_cluster)
            for file in files:
                is_packaged = file.is_relative_to(BUILT_IN) and file not in catalog.project_files
                (self.packaged_files if is_packaged else self.project_files).append(file)
            self.load_all(files)
            self.check_options()

    @property
    def is_exclusive(self) -> bool:
        """True if scenarios were chosen, in which case no other test may run."""
        return bool(self.project_files or self.packaged_files)

    def load(self, file: Path) -> list[Variant]:
        if file not in self.loaded:
            if file not in self.project_files and is_misnamed_scenario(file):
                raise InputError([misnaming(file)])
            self.loaded[file] = load_checked(file, self._settings.variables)
        return self.loaded[file]

    def load_all(self, files: Iterable[Path]) -> None:
        problems = []
        for file in files:
            try:
                self.load(file)
            except InputError as error:
                problems += error.problems
        if problems:
            raise InputError(problems)

    def is_wanted(self, variant: Variant) -> bool:
        settings = self._settings
        # In the plugin's own checkout, plain pytest comes across the built-in scenarios.
        is_guarded = self._is_someones_cluster and not self.is_exclusive
        if is_guarded and is_unasked_built_in(variant.file, argument_paths(self._config)):
            return False
        if settings.variants:
            return variant.name in settings.variants
        # A var or an image override means another build, which is not expected to show the symptom.
        return not (variant.spec.symptom and (settings.variables or settings.images))

    def check_options(self, of_markers: Iterable[Variant] = ()) -> None:
        """Refuse a variant or var that nothing uses, or the user would believe that another build was tested."""
        settings = self._settings
        every = [variant for variants in self.loaded.values() for variant in variants]
        wanted = [variant for variant in every if self.is_wanted(variant)]
        names = list(dict.fromkeys(variant.name for variant in every))
        used = sorted(
            {name for variant in (*wanted, *of_markers) for name in variant.vars_used}
            - {"KUBECONFIG", *loader.BUILT_IN_VARS}
        )
        problems = [
            Problem("--scenario-variant", None, f"no chosen scenario has a variant {name!r}: {suggest(name, names)}")
            for name in settings.variants
            if name not in names
        ]
        if every and not wanted and not problems:
            message = "every variant has a symptom, and with another build only the others run: name one"
            problems.append(Problem("--scenario-variant", None, message))
        if not problems and not settings.audit:
            problems += [
                Problem("--scenario-var", None, f"no chosen variant uses a var {name!r}: {suggest(name, used)}")
                for name in settings.variables
                if name not in used
            ]
        if problems:
            raise InputError(problems)

    def images_meant_for_others(self, variant: Variant) -> frozenset[str]:
        def declares(candidate: Variant, name: str) -> bool:
            return any(names_image(name, key) or names_image(key, name) for key in candidate.content.images)

        names, others = self._settings.images, self.to_be_run
        return frozenset(n for n in names if not declares(variant, n) and any(declares(other, n) for other in others))
