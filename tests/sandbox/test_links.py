"""A link that a container leaves in a volume never leads to the host's files."""

import pytest

from pytest_opregress import HarnessError
from pytest_opregress.sandbox.filesystem import on_host


def chain(folder, length):
    for number in range(length):
        (folder / str(number)).symlink_to(str(number + 1) if number + 1 < length else "/etc")


def test_an_absolute_link_starts_at_the_volume(tmp_path):
    chain(tmp_path, 40)
    assert on_host(tmp_path, "0") == tmp_path / "etc"


def test_a_chain_that_is_too_long_is_not_left_for_the_host_to_follow(tmp_path):
    chain(tmp_path, 41)
    with pytest.raises(HarnessError, match="over 40 symbolic links"):
        on_host(tmp_path, "0")
