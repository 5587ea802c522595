import subprocess
import sys
import zipfile

import pytest
from project import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]


def test_the_wheel_carries_the_built_in_scenarios_and_the_shapes(project, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={project.path / 'dist'}"]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    site = project.path / ".site"
    zipfile.ZipFile(next(project.path.glob("dist/*.whl"))).extractall(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert len(list(site.glob("pytest_opregress/audit/shapes/*.yaml"))) == 33
    (site / "pytest_opregress/builtin/descheduler-missing-asset").rename(
        site / "pytest_opregress/builtin/from-the-wheel"
    )
    outcome = project.run("--scenario=from-the-wheel")
    assert outcome.verdicts == {("from-the-wheel", "buggy"): "reproduced", ("from-the-wheel", "fixed"): "verified"}
    assert outcome.results["from-the-wheel", "fixed"]["test"].startswith("built-in/from-the-wheel::")
