"""The guides, followed in order on the Go example."""

import pytest
from manual import GUIDES
from project import REPOSITORY
from reader import Reader
from registry import push_image

pytestmark = pytest.mark.usefixtures("sandbox")


def test_a_reader_can_follow_the_guides(project, registry):
    clone = project.path / "pytest-opregress"
    clone.mkdir()
    (clone / "examples").symlink_to(REPOSITORY / "examples")
    files = {"/manager": REPOSITORY / "examples/go-operator/bin/fixed/manager"}
    push_image(f"{registry}/store-operator:1.4-rc1", files, entrypoint=["/manager"], user="65532:65532")

    reader = Reader(clone, {"registry.example.com": registry})
    for page in GUIDES:
        reader.follow(page)

    sign_off = (reader.folder / "sign-off.md").read_text()
    assert f"the container of {registry}/store-operator:1.4-rc1" in sign_off
    assert "not exercised: the image of deployment/orders" in sign_off
