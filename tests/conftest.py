import os

import pytest
from project import Project

from pytest_opregress.tools.programs import cache_folder

# Found before pytester moves HOME, so that inner runs share the downloads.
CACHE = cache_folder()


def is_kind_run(config):
    return config.getoption("cluster_backend") == "kind"


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "kind" and not is_kind_run(config) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and is_kind_run(item.config):
        report.outcome, report.longrepr = "failed", f"no test may be skipped on kind: {report.longrepr}"
    return report


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("OPREGRESS_CACHE_DIR", str(CACHE))
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
        monkeypatch.delenv(name)
    made = Project(pytester)
    yield made
    made.stop_background_runs()
