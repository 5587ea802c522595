"""pytest's hooks. Each decides cheaply whether the plugin is concerned, and only then imports the rest."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_opregress.plugin.options import FIXTURE, is_asked
from pytest_opregress.plugin.summary import Summary

if TYPE_CHECKING:
    from pytest_opregress.plugin.run import Run
    from pytest_opregress.runner.operator_cluster import OperatorCluster

RUN = pytest.StashKey["Run"]()
_SCENARIO_FILE = re.compile(r"(.+\.)?scenario\.ya?ml")


def _run(config: pytest.Config) -> "Run":
    if RUN not in config.stash:
        from pytest_opregress.plugin.run import Run

        config.stash[RUN] = Run(config)
        config.add_cleanup(config.stash[RUN].close)
    return config.stash[RUN]


def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if not any(map(config.getoption, ("scenario_list", "scenario_check", "cluster_fetch"))) or config.option.help:
        return None
    from pytest_opregress.plugin import commands

    return commands.run_command(config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{FIXTURE}(profile, kubernetes, nodes, default_node_selector, pod_security, admission, images, namespace, "
        f"timeout): the shape of the {FIXTURE} fixture's cluster",
    )
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(config), "opregress-summary")
    if is_asked(config) and not config.option.help:
        _run(config)  # bad options and bad chosen scenarios end the run here, before any worker starts


def pytest_report_header(config: pytest.Config) -> str | None:
    return _run(config).settings.describe() if is_asked(config) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    if is_asked(session.config) and (choice := _run(session.config).choice).is_exclusive:
        session.config.args = [str(file) for file in choice.project_files]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    is_chosen = RUN in config.stash and file_path in config.stash[RUN].choice.project_files
    if not is_chosen and not _SCENARIO_FILE.fullmatch(file_path.name):
        return None
    from pytest_opregress.plugin.collection import ScenarioModule

    return ScenarioModule.from_parent(parent, path=file_path, file=file_path, run=_run(config))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and RUN in collector.config.stash:
        from pytest_opregress.plugin.collection import packaged_modules

        report.result += packaged_modules(collector, _run(collector.config))
    return report


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if FIXTURE in metafunc.fixturenames and metafunc.config.getoption("cluster_version"):
        versions = _run(metafunc.config).settings.versions
        metafunc.parametrize(FIXTURE, [str(version) for version in versions], indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if RUN in config.stash or any(FIXTURE in getattr(item, "fixturenames", ()) for item in items):
        from pytest_opregress.plugin import ordering

        ordering.arrange(_run(config), items)


@pytest.fixture
def operator_cluster(request: pytest.FixtureRequest) -> "OperatorCluster":
    """A cluster in the shape that the test's `operator_cluster` marker gives."""
    __tracebackhide__ = True
    from pytest_opregress.plugin import fixture

    return fixture.provide(_run(request.config), request)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        return (yield)
    finally:
        if RUN in item.config.stash:
            from pytest_opregress.plugin import fixture

            fixture.check_health(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if RUN in item.config.stash:
        from pytest_opregress.plugin import outcomes

        outcomes.complete_report(_run(item.config), item, call, report)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if RUN in session.config.stash:
        _run(session.config).finish()
