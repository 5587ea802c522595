"""pytest's hooks. Each decides cheaply whether the plugin is concerned, and only then imports the rest."""

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_opregress.plugin import defaults, stale_report
from pytest_opregress.plugin.options import COMMANDS, FIXTURE, add_options, arguments_for_files, is_asked
from pytest_opregress.plugin.summary import Summary
from pytest_opregress.scenario.file_names import is_misnamed_scenario, is_scenario_file

if TYPE_CHECKING:
    from pytest_opregress.plugin.state import PluginState
    from pytest_opregress.runner.operator_cluster import OperatorCluster

STATE = pytest.StashKey["PluginState"]()
_USES_FIXTURE = pytest.StashKey[bool]()  # whether the test that is being parametrized uses the fixture


def _state(config: pytest.Config) -> "PluginState":
    if STATE not in config.stash:
        from pytest_opregress.plugin.state import PluginState

        config.stash[STATE] = PluginState(config)
        config.add_cleanup(config.stash[STATE].close)
    return config.stash[STATE]


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    defaults.heed_no_kind(parser, pluginmanager)
    if config := pluginmanager.get_plugin("pytestconfig"):
        stale_report.remove(config)


def pytest_cmdline_main(config: pytest.Config) -> int | None:
    defaults.settle(config)
    if not any(map(config.getoption, COMMANDS)) or config.option.help:
        return None
    from pytest_opregress.plugin import standalone

    return standalone.run_command(config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{FIXTURE}(profile, kubernetes, nodes, default_node_selector, pod_security, admission, addons, images, "
        f"namespace, timeout, quiet, allow, include): the shape of the {FIXTURE} fixture's cluster",
    )
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config), "opregress-summary")
    if is_asked(config) and not config.option.help:
        _state(config)  # Bad options and bad chosen scenarios end the run here, before any worker starts.


def pytest_report_header(config: pytest.Config) -> str | None:
    return _state(config).settings.describe() if is_asked(config) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if is_asked(session.config) and (selection := _state(session.config).selection).is_exclusive:
        session.config.args = arguments_for_files(selection.project_files, session.config.invocation_params.dir)


@pytest.hookimpl(tryfirst=True)
def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Where a folder had to stand for a chosen file, nothing else in it may be collected."""
    if STATE in config.stash and (selection := config.stash[STATE].selection).is_exclusive:
        return not any(file.is_relative_to(collection_path) for file in selection.project_files)
    return None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    is_chosen = STATE in config.stash and file_path in config.stash[STATE].selection.project_files
    if not (is_chosen or is_scenario_file(file_path) or is_misnamed_scenario(file_path)):
        return None
    from pytest_opregress.plugin.collection import ScenarioModule

    return ScenarioModule.from_parent(parent, path=file_path, file=file_path, plugin=_state(config))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and STATE in collector.config.stash:
        from pytest_opregress.plugin.collection import packaged_modules

        report.result += packaged_modules(collector, _state(collector.config))
    return report


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config = metafunc.config
    has_versions = config.getoption("cluster_version") or config.getini("cluster_version")
    if FIXTURE in metafunc.fixturenames and has_versions and (versions := _state(config).settings.versions):
        metafunc.parametrize(FIXTURE, [str(version) for version in versions], indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if STATE in config.stash or any(FIXTURE in getattr(item, "fixturenames", ()) for item in items):
        from pytest_opregress.plugin import ordering

        ordering.arrange(_state(config), items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if STATE in item.config.stash:
        _state(item.config).look_ahead(item)


@pytest.fixture
def operator_cluster(request: pytest.FixtureRequest) -> "OperatorCluster":
    """A cluster in the shape that the test's `operator_cluster` marker gives."""
    __tracebackhide__ = True
    from pytest_opregress.plugin import fixture

    return fixture.provide(_state(request.config), request)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        return (yield)
    finally:
        if STATE in item.config.stash:
            from pytest_opregress.plugin import fixture

            fixture.conclude(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if STATE in item.config.stash:
        from pytest_opregress.plugin import outcomes

        outcomes.complete_report(_state(item.config), item, call, report)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if STATE in session.config.stash:
        _state(session.config).finish()


@pytest.hookimpl(specname="pytest_generate_tests", tryfirst=True)
def pytest_note_parametrized_test(metafunc: pytest.Metafunc) -> None:
    """pytest asks for the id of a parameter without saying which test it belongs to."""
    metafunc.config.stash[_USES_FIXTURE] = FIXTURE in metafunc.fixturenames


def pytest_make_parametrize_id(config: pytest.Config, val: object, argname: str) -> str | None:
    """A secret is kept out of a test's id, which is in every report and cannot be redacted."""
    if not config.stash.get(_USES_FIXTURE, False) or not isinstance(val, str | int):
        return None
    from pytest_opregress.redaction import passwords

    return argname if any(passwords.in_settings({argname: val})) else None
