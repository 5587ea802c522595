"""What a build requires on each platform. `ci/check_installable.py` asks the index whether that can be had."""

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging import tags
from packaging.requirements import Requirement
from project import REPOSITORY

GLIBC = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_17_x86_64", "linux_x86_64"]


@pytest.mark.parametrize(
    ("python", "platform_tags", "has_cel"),
    [
        ("3.11", GLIBC, True),
        ("3.14", GLIBC, True),
        ("3.13", ["manylinux_2_28_aarch64", "manylinux_2_26_aarch64"], True),
        ("3.13", list(tags.mac_platforms((15, 0), "arm64")), True),
        ("3.13", list(tags.mac_platforms((13, 0), "x86_64")), True),
        ("3.15", GLIBC, False),
        ("3.13", ["musllinux_1_2_x86_64", "linux_x86_64"], False),
        ("3.13", ["manylinux_2_28_s390x"], False),
    ],
)
def test_the_cel_library_is_required_wherever_it_has_a_wheel(monkeypatch, python, platform_tags, has_cel):
    monkeypatch.setattr(tags, "platform_tags", lambda: iter(platform_tags))
    declared = map(Requirement, ProjectMetadata(str(REPOSITORY), PluginManager()).core.dependencies)
    names = {item.name for item in declared if not item.marker or item.marker.evaluate({"python_version": python})}
    assert ("pytest" in names, "cel-expr-python" in names) == (True, has_cel)
