"""The options that do one job and exit, with no cluster."""

import os
import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_opregress.audit.request import users_path
from pytest_opregress.backends.embedded.reuse import stop_parked
from pytest_opregress.cluster.forecast import check_node_sets
from pytest_opregress.errors import HarnessError, InputError, display_path
from pytest_opregress.install.sources import Format, identify, is_bundle
from pytest_opregress.install.validation import load_checked
from pytest_opregress.plugin.pytest_internals import terminal_writer
from pytest_opregress.plugin.selection import argument_paths, project_folders
from pytest_opregress.plugin.settings import Settings, as_usage_error
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.packages import CONTROL_PLANE_PROGRAMS, can_run_control_plane
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.catalog import BUILT_IN, Catalog, misnamed_under
from pytest_opregress.text import one_line, printable, table


def run_command(config: pytest.Config) -> int:
    if config.getoption("cluster_stop"):
        stopped = stop_parked()
        _say(f"stopped {stopped} kept control plane{'' if stopped == 1 else 's'}")
        return pytest.ExitCode.OK
    programs = Programs(_say)
    if config.getoption("scenario_init"):
        with as_usage_error():
            return _init(config, programs)
    settings = Settings(config, programs)
    with as_usage_error():
        if config.getoption("cluster_fetch"):
            return _fetch(settings, programs)
        files = _files(config)
    return _check(files, settings) if config.getoption("scenario_check") else _list(files, settings)


def _say(text: str) -> None:
    terminal_writer().write(f"{text}\n", flush=True)


def _init(config: pytest.Config, programs: Programs) -> int:
    """The audit's options choose what the project's layout does not tell."""
    from pytest_opregress.scaffold.draft import Draft
    from pytest_opregress.scaffold.project import Project, find_operator

    folder, option = users_path(config.getoption("scenario_init")), config.option
    if folder != Path.cwd() and (identify(folder)[0] is not Format.MANIFESTS or is_bundle(folder)):
        raise HarnessError(
            f"--scenario-init: DIR is where it writes, and {display_path(folder)} holds what is to be installed: "
            "name that with --audit-operator=PATH"
        )
    project = Project.around(Path.cwd())
    option.audit_operator = option.audit_operator or [display_path(find_operator(Path.cwd()))]
    if not (option.audit_binary or option.audit_images) and (binary := project.binary_path()):
        option.audit_binary = str(binary)
    settings = Settings(config, programs)
    assert settings.audit
    draft = Draft(project, settings.audit, programs, settings.first_version)
    written = draft.write(folder)
    lines = [f"found {draft.summary}", *(f"wrote {display_path(file)}" for file in written)]
    if draft.gaps:
        lines += ["", "left for you:", *(f"  {one_line(gap)}" for gap in draft.gaps)]
    commands = filter(None, [draft.build_command, _command_to_run(config, folder)])
    _say(printable("\n".join([*lines, "", "next:", *(f"  {command}" for command in commands)])))
    return pytest.ExitCode.OK


def _command_to_run(config: pytest.Config, folder: Path) -> str:
    """Plain pytest looks only in its `testpaths`, and passes over the folders of `norecursedirs`."""
    searched = [Path.cwd() / path for path in config.args] if not argument_paths(config) else []
    below = [folder.relative_to(path).parts for path in searched if folder.is_relative_to(path)]
    skipped = config.getini("norecursedirs")
    is_found = any(not any(fnmatch(name, pattern) for name in names for pattern in skipped) for names in below)
    return "pytest" if is_found else shlex.join(["pytest", os.path.relpath(folder)])


def _files(config: pytest.Config) -> list[Path]:
    named = argument_paths(config)
    for path in named:
        if not path.exists():
            raise HarnessError(f"{display_path(path)} does not exist: correct the path")
    if wanted := config.getoption("scenario"):
        return Catalog(named, project_folders(config)).select(wanted)
    paths = named or project_folders(config)
    if not named and config.getoption("scenario_check"):
        # Plain pytest would also collect the scenarios that lie elsewhere under its paths.
        paths += [config.invocation_params.dir / path for path in config.args]
    if problems := misnamed_under(paths):
        raise InputError(problems)
    catalog = Catalog(paths)
    return catalog.project_files if named else list(catalog.names)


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
    if not files:
        _say("no scenario files found")
        return pytest.ExitCode.NO_TESTS_COLLECTED
    _say(f"{len(files)} scenario file{' is' if len(files) == 1 else 's are'} valid")
    return pytest.ExitCode.OK


def _list(files: list[Path], settings: Settings) -> int:
    rows = [("scenario", "variants", "title", "tags", "file")]
    for file in files:
        place = "built in" if file.is_relative_to(BUILT_IN) else display_path(file)
        try:
            variants = loader.load(file, settings.variables, also_check=check_node_sets)
        except InputError:
            rows.append((loader.peek_name(file), "-", "INVALID: run --scenario-check", "", place))
        else:
            content = variants[0].content
            names = ", ".join(variant.name for variant in variants)
            title = variants[0].secrets.text(content.title)
            rows.append((variants[0].scenario, names, title, ", ".join(content.tags), place))
    _say("\n".join(table([tuple(map(one_line, row)) for row in rows])))
    return pytest.ExitCode.OK


def _fetch(settings: Settings, programs: Programs) -> int:
    backend = settings.backend_options
    servers = CONTROL_PLANE_PROGRAMS if backend.needs_control_plane and can_run_control_plane() else ()
    for version in settings.versions or [settings.default_version]:
        for program in (*servers, "kubectl"):
            programs.path(program, version)
        for program in backend.extra_programs:
            programs.path(program, backend.image_version or version)
    optional = () if programs.supplied else backend.optional_programs
    for program in ("kubectl", "helm", *optional):
        programs.path(program)
    _say(f"the programs are in {programs.supplied or programs.cache}")
    return pytest.ExitCode.OK
