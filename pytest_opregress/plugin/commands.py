"""The options that do one job and exit, with no cluster."""

import sys
from pathlib import Path

import pytest

from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.plugin.choice import argument_paths, project_folders
from pytest_opregress.plugin.settings import Settings, as_usage_error
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.catalog import BUILT_IN, Catalog
from pytest_opregress.sources.validation import load_checked
from pytest_opregress.text import one_line, printable, table
from pytest_opregress.tools.programs import SERVER_PROGRAMS, Programs


def run_command(config: pytest.Config) -> int:
    programs = Programs(_say)
    settings = Settings(config, programs)
    with as_usage_error():
        if config.getoption("cluster_fetch"):
            return _fetch(settings, programs)
        files = _files(config)
    return _check(files, settings) if config.getoption("scenario_check") else _list(files, settings)


def _say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _files(config: pytest.Config) -> list[Path]:
    named = argument_paths(config)
    for path in named:
        if not path.exists():
            raise HarnessError(f"{display_path(path)} does not exist: correct the path")
    if wanted := config.getoption("scenario"):
        return Catalog([*named, *project_folders(config)]).select(wanted)
    if named:
        return Catalog(named).project_files
    # Plain pytest would also collect those that lie elsewhere under its paths.
    searched = (
        [config.invocation_params.dir / path for path in config.args] if config.getoption("scenario_check") else []
    )
    return list(Catalog([*project_folders(config), *searched]).names)


def _check(files: list[Path], settings: Settings) -> int:
    problems = []
    for file in files:
        try:
            load_checked(file, settings.variables)
        except InputError as error:
            problems += error.problems
    if problems:
        _say(printable(str(InputError(problems))))
        return pytest.ExitCode.TESTS_FAILED
    _say(
        f"{len(files)} scenario file{' is' if len(files) == 1 else 's are'} valid"
        if files
        else "no scenario files found"
    )
    return pytest.ExitCode.OK if files else pytest.ExitCode.NO_TESTS_COLLECTED


def _list(files: list[Path], settings: Settings) -> int:
    rows = [("scenario", "variants", "title", "tags", "file")]
    for file in files:
        place = "built in" if file.is_relative_to(BUILT_IN) else display_path(file)
        try:
            variants = loader.load(file, settings.variables)
        except InputError:
            rows.append((loader.peek_name(file), "-", "INVALID: run --scenario-check", "", place))
        else:
            content, names = variants[0].content, ", ".join(variant.name for variant in variants)
            rows.append((variants[0].scenario, names, content.title, ", ".join(content.tags), place))
    _say("\n".join(table([tuple(map(one_line, row)) for row in rows])))
    return pytest.ExitCode.OK


def _fetch(settings: Settings, programs: Programs) -> int:
    for version in settings.versions or [settings.default_version]:
        for program in (*SERVER_PROGRAMS, "kubectl"):
            programs.path(program, version)
    for program in ("etcd", "kubectl", "helm", *(["kind"] if settings.backend == "kind" else [])):
        programs.path(program)
    _say(f"the programs are in {programs.supplied or programs.cache}")
    return pytest.ExitCode.OK
