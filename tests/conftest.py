import os
import shutil
import tempfile

import pytest
from project import Project
from registry import running_registry

from pytest_opregress.cluster.addons import Addons
from pytest_opregress.programs.cache import cache_folder
from pytest_opregress.sandbox.network import PodNetwork, SandboxUnavailable

# Found before pytester moves HOME, so that inner runs share the downloads.
CACHE = cache_folder()
PARKING = "TEST_PARKING_FOLDER"


def pytest_configure(config):
    """Inner runs hand their control planes on to each other, through a folder whose removal ends them all."""
    if PARKING not in os.environ:  # The workers inherit it.
        os.environ[PARKING] = folder = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_heavy = {"operator_cluster", "pytester", "registry", "sandbox"} & set(item.fixturenames)
        if item.path.suffix == ".py" and not is_heavy and not item.get_closest_marker("slow"):
            item.add_marker("quick")


def is_kind_run(config):
    return config.getoption("cluster_backend") == "kind"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and is_kind_run(item.config):
        report.outcome, report.longrepr = "failed", f"no test may be skipped on kind: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def sandbox():
    """Skips where user namespaces are forbidden, unless REQUIRE_SANDBOX is set."""
    try:
        PodNetwork().close()
    except SandboxUnavailable as error:
        if os.environ.get("REQUIRE_SANDBOX"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def registry():
    with running_registry() as address:
        yield address


@pytest.fixture
def no_addon_thread(monkeypatch):
    """Whatever then gets done, the barriers have done."""
    monkeypatch.setattr(Addons, "_run", lambda _: None)


@pytest.fixture
def project(pytester, monkeypatch, request):
    monkeypatch.setenv("OPREGRESS_CACHE_DIR", str(CACHE))
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST")]:
        monkeypatch.delenv(name)
    made = Project(pytester, reuses_planes=not request.node.get_closest_marker("own_planes"))
    if made.reuses_planes:
        monkeypatch.setenv("TMPDIR", os.environ[PARKING])
    yield made
    made.stop_background_runs()


@pytest.fixture
def backend_options(request):
    """The options that put an inner run on the backend of this one."""
    image = request.config.getoption("kind_image")
    return (
        ["--cluster-backend=kind", *([f"--kind-image={image}"] if image else [])] if is_kind_run(request.config) else []
    )
