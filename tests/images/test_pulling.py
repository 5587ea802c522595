"""How the store of real images pulls and caches them, against a real registry on loopback."""

import base64
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from archives import files, hard_link, member, new_run, saved, tar
from registry import OWN_PLATFORM, crane, push_image, push_index, push_layers

from pytest_opregress import HarnessError
from pytest_opregress.images import store as store_module
from pytest_opregress.images.store import ImageStore
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.programs.cache import Programs

PULL = """
import sys
from pytest_opregress.images.store import ImageStore
from pytest_opregress.programs.cache import Programs
print(ImageStore(Programs()).pull(sys.argv[1]).root)
"""


def test_a_pull_gives_the_files_and_the_config(registry, tmp_path):
    (tmp_path / "manager").write_text("program")
    reference, said = f"{registry}/plain:1", []
    settings = {"entrypoint": ("/bin/manager", 'a,"b"'), "cmd": ("-v",), "user": "65532:65532", "workdir": "/srv"}
    digest = push_image(reference, {"/bin/manager": tmp_path / "manager"}, env={"A": "b=c,d"}, **settings)
    image = ImageStore(Programs(said.append)).pull(reference)
    assert {name: getattr(image, name) for name in settings} == settings
    assert (image.digest, image.platforms, image.env) == (digest, (OWN_PLATFORM,), {"A": "b=c,d"})
    assert files(image.root) == {"bin/manager": "program"}
    assert f"pulling the image {reference}" in said


def test_an_index_gives_all_platforms_and_this_machines_files(registry, tmp_path, opened):
    platforms = ("linux/arm/v7", f"{OWN_PLATFORM}/v9", OWN_PLATFORM, "windows/amd64", "unknown/unknown")
    parts = [f"{registry}/multi:part{number}" for number in range(len(platforms))]
    for part, platform in zip(parts, platforms, strict=True):
        push_layers(part, [tar(member("for", platform.encode()))], platform=platform)
    digest = push_index(f"{registry}/multi:1", parts)
    crane("pull", "--format=oci", f"{registry}/multi:1", tmp_path / "oci")
    packed = shutil.make_archive(tmp_path / "oci", "tar", tmp_path / "oci")
    pulled = new_run().pull(f"{registry}/multi:1")
    assert pulled.digest == digest
    for image in (pulled, opened((tmp_path / packed).read_bytes())):
        assert (image.platforms, files(image.root)) == (platforms[:-1], {"for": OWN_PLATFORM})


def test_an_image_for_another_platform_is_described_without_its_layers(front):
    push_layers(front.direct, [tar(member("version", b"1"))], platform="windows/amd64", user="guest")
    image = new_run().pull(front.reference)
    assert (image.root, image.platforms, image.user) == (None, ("windows/amd64",), "guest")
    assert not [path for path in front.paths if front.layer in path]
    with pytest.raises(HarnessError, match="built for windows/amd64 only"):
        new_run().docker_archive(image)


def test_a_tag_is_asked_for_once_in_each_run(front):
    store = new_run()
    first = store.pull(front.reference)
    push_layers(front.direct, [tar(member("version", b"2"))])
    assert store.pull(front.reference) == first
    assert files(new_run().pull(front.reference).root) == {"version": "2"}


def test_a_cached_digest_is_never_asked_for(front):
    first = new_run().pull(f"{front.reference}@{front.digest}")
    front.paths.clear()
    assert new_run().pull(f"{front.address}/app@{front.digest}") == first
    assert front.paths == []


@pytest.mark.parametrize("trouble", ["closed", "silent"])
def test_an_unreachable_registry_leaves_the_cached_image_marked_stale(front, monkeypatch, trouble):
    online, offline = new_run(), new_run()
    image = online.pull(front.reference)
    if trouble == "closed":
        front.stop()
    else:
        monkeypatch.setattr(store_module, "TAG_CHECK_SECONDS", 0.1)
        front.hold = "/"
    assert offline.pull(front.reference) == image
    assert (online.stale, offline.stale) == ({}, {front.reference: front.digest})


@pytest.mark.parametrize(("status", "remedy"), [(401, "docker login"), (404, "name and tag")])
def test_a_refusal_is_an_error_despite_the_cache_and_is_remembered(front, status, remedy):
    new_run().pull(front.reference)
    store, front.status = new_run(), status
    for _ in range(2):
        with pytest.raises(HarnessError, match=rf"(?s)cannot pull {front.reference}: .*code {status}.*{remedy}"):
            store.pull(front.reference)
        front.status = None
    assert store.stale == {}


def test_an_image_that_is_known_to_be_old_is_not_fallen_back_on(front):
    new_run().pull(front.reference)
    push_layers(front.direct, [tar(hard_link("broken", "missing"))])
    with pytest.raises(HarnessError, match="'broken' is a hard link to 'missing'"):
        new_run().pull(front.reference)
    front.stop()
    with pytest.raises(HarnessError, match=r"(?s)connection refused.*Check the network"):
        new_run().pull(front.reference)


def test_docker_credentials_are_used(front, tmp_path):
    front.password = base64.b64encode(b"user:made-up").decode()
    with pytest.raises(HarnessError, match="docker login"):
        new_run().pull(front.reference)
    (tmp_path / "config.json").write_text(json.dumps({"auths": {front.address: {"auth": front.password}}}))
    assert new_run().pull(front.reference).digest == front.digest


@pytest.mark.parametrize(
    ("reference", "reason"), [("--help=A B", "parsing reference"), ("127.0.0.1:1/a@../..", "digest is malformed")]
)
def test_a_malformed_reference_is_refused(reference, reason):
    with pytest.raises(HarnessError, match=reason):
        new_run().pull(reference)


def test_threads_and_runs_share_one_download(front):
    stores = [new_run(), new_run()] * 2
    with ThreadPoolExecutor(4) as pool:
        (root,) = set(pool.map(lambda store: store.pull(front.reference).root, stores))
    assert files(root) == {"version": "1"}
    assert sum(front.layer in path for path in front.paths) == 1
    assert sum(path.endswith("/manifests/1") for path in front.paths) == 2


def test_a_killed_pull_leaves_no_crane_and_nothing_that_is_used(front, cache, opened):
    front.hold = front.layer
    with subprocess.Popen([sys.executable, "-c", PULL, front.reference]) as run:
        try:
            assert front.holding.wait(60)
            family = psutil.Process(run.pid).children(recursive=True)
            assert "crane" in [process.name() for process in family]
            (download,) = [process for process in family if process.name() == "crane"]
        finally:
            run.kill()
    assert wait_until(lambda: not download.is_running(), 30)
    assert list(cache.rglob("*.partial"))
    opened(saved(tar(member("other"))))
    assert not list(cache.rglob("*.partial"))
    front.hold = None
    assert files(new_run().pull(front.reference).root) == {"version": "1"}


def test_an_entry_that_lost_its_files_is_pulled_again(front):
    shutil.rmtree(new_run().pull(front.reference).root)
    assert files(new_run().pull(front.reference).root) == {"version": "1"}


def test_a_full_disk_is_named(front, cache, monkeypatch, opened):
    real = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0) if path == cache else real(path))
    for fetch in (lambda: new_run().pull(front.reference), lambda: opened(saved(tar()))):
        with pytest.raises(HarnessError, match=r"is full.*OPREGRESS_CACHE_DIR"):
            fetch()


def test_the_docker_archive_holds_the_same_image(front, registry):
    store = new_run()
    archive = store.docker_archive(store.pull(front.reference))
    assert "PASS" in crane("validate", f"--tarball={archive}")
    crane("push", archive, f"{registry}/loaded:1")
    assert crane("config", f"{registry}/loaded:1") == crane("config", front.direct)
