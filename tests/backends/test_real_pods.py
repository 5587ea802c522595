"""An image that lacks a node's platform is the operator's fault. Any other failed pull is no verdict."""

import pytest
from builders import pod
from fakes import FakeView, placed

from pytest_opregress.backends.real_pods import require_pulled
from pytest_opregress.errors import HarnessError

FOR_ANOTHER_PLATFORM = {
    "containerd": 'failed to pull and unpack image "a.test/app:1": no match for platform in manifest: not found',
    "CRI-O, OCI index": 'choosing image instance: no image found in image index for architecture "arm64", OS "linux"',
    "CRI-O, Docker list": "choosing image instance: no image found in manifest list for architecture arm64, OS linux",
    "Docker, list": "no matching manifest for windows/amd64 10.0.17763 in the manifest list entries",
    "Docker, one image": 'image operating system "linux" cannot be used on this platform',
}


def view_of(reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    image = "a.test/app:1"
    return FakeView(placed(pod("a", image=image), phase="Pending", ready=False, image=image, state=state))


@pytest.mark.parametrize("words", FOR_ANOTHER_PLATFORM.values(), ids=FOR_ANOTHER_PLATFORM)
@pytest.mark.parametrize(
    ("reason", "start"),
    [("ErrImagePull", "rpc error: "), ("ImagePullBackOff", 'Back-off pulling image "a.test/app:1": ErrImagePull: ')],
)
def test_an_image_for_another_platform_cannot_start(reason, start, words):
    view = view_of(reason, start + words)
    require_pulled(view, "Push it")
    assert view.causes(pods="pod/a") == ["CannotStart"]


@pytest.mark.parametrize(
    "words",
    [
        "reading manifest 1 in a.test/app: manifest unknown",
        "manifest for a.test/app:1 not found: manifest unknown",
        "choosing an image from manifest list docker://a.test/app:1: unexpected EOF",
        "copying system image from manifest list: writing blob: no space left on device",
    ],
)
def test_other_trouble_with_a_manifest_is_an_error(words):
    with pytest.raises(HarnessError, match="cannot be pulled"):
        require_pulled(view_of("ErrImagePull", words), "Push it")
