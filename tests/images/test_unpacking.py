"""How the store of real images reads archives and unpacks layers."""

import gzip
import os
import shutil
import stat
import tarfile

import pytest
from archives import config_of, files, hard_link, member, new_run, saved, saved_by_docker_25, symlink, tar
from registry import crane, push_layers

from pytest_opregress import HarnessError


def test_a_disk_that_fills_while_unpacking_is_named(cache, monkeypatch, opened):
    def fail(*arguments):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(shutil, "copyfileobj", fail)
    with pytest.raises(HarnessError, match=r"No space left.*OPREGRESS_CACHE_DIR"):
        opened(saved(tar()))
    assert not list(cache.rglob("*.partial"))


def test_whiteouts_hide_only_what_lower_layers_hold(registry):
    lower = tar(*(member(name, b"old") for name in ("gone", "tree/a", "opaque/a", "opaque/sub/a", "again", "kept")))
    upper = tar(
        *(member(name, b"new") for name in ("opaque/sub/b", "again")),
        *(member(name) for name in (".wh.gone", ".wh.tree", "opaque/.wh..wh..opq", ".wh.again", "none/.wh.a")),
    )
    push_layers(f"{registry}/whiteouts:1", [lower, upper])
    assert files(new_run().pull(f"{registry}/whiteouts:1").root) == {
        "again": "new",
        "kept": "old",
        "opaque/sub/b": "new",
    }


def test_links_mean_what_they_do_inside_the_image(opened):
    lower = tar(member("usr/lib/a", b"old"), hard_link("twin", "usr/lib/a"), symlink("lib", "/usr/lib"))
    root = opened(saved(lower, tar(member("lib/a", b"new")))).root
    assert str((root / "lib").readlink()) == "/usr/lib"
    assert [(root / name).read_text() for name in ("twin", "usr/lib/a")] == ["old", "new"]


def test_modes_suit_any_user(opened):
    layer = tar(
        member("locked", kind=tarfile.DIRTYPE, mode=0),
        member("locked/secret", mode=0, uid=7),
        member("setuid", mode=0o6755, mtime=1234),
        member("theirs", mode=0o010),
        member("null", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        hard_link("null2", "null"),
    )
    root = opened(saved(layer)).root
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*")}
    assert modes == {"locked": 0o700, "secret": 0o400, "setuid": 0o755, "theirs": 0o510}
    assert ((root / "locked/secret").stat().st_uid, (root / "setuid").stat().st_mtime) == (os.getuid(), 1234)


ESCAPES = {
    "dots": lambda outside: [member("../../../../../../outside/file", b"x")],
    "absolute": lambda outside: [member(f"{outside}/file", b"x")],
    "absolute parent": lambda outside: [symlink("a", outside), member("a/file", b"x")],
    "relative parent": lambda outside: [symlink("a", "../../../../../../outside"), member("a/file", b"x")],
    "swapped parent": lambda outside: [member("a/b"), symlink("a", outside), member("a/file", b"x")],
    "over a symlink": lambda outside: [symlink("a", outside / "file"), member("a", b"x")],
    "folder's mode": lambda outside: [symlink("a", outside), member("a", kind=tarfile.DIRTYPE, mode=0)],
    "linked symlink": lambda outside: [symlink("a", outside / "file"), hard_link("b", "a")],
    "hard link": lambda outside: [member(f"{outside}/file"), hard_link("b", outside / "file")],
    "whiteout": lambda outside: [symlink("a", outside), member("a/.wh.file"), member("a/.wh..wh..opq")],
    "whiteout of dots": lambda outside: [member(".wh..."), member(".wh.."), member(".wh.")],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_layer_changes_nothing_outside_its_root(tmp_path, opened, escape):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    before = outside.stat().st_mode
    assert opened(saved(tar(*ESCAPES[escape](outside)))).root.is_dir()
    assert (files(outside), outside.stat().st_mode, (outside / "file").stat().st_nlink) == ({"file": "mine"}, before, 1)


@pytest.mark.parametrize("layout", ["legacy", "tarball"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_an_archive_of_cranes_is_read(front, tmp_path, opened, layout, compress):
    crane("pull", f"--format={layout}", front.direct, tmp_path / "pulled.tar")
    assert files(opened(compress((tmp_path / "pulled.tar").read_bytes())).root) == {"version": "1"}


@pytest.mark.parametrize("has_index", [True, False])
def test_an_archive_may_hold_two_tags_but_not_two_images(opened, has_index):
    one, two = tar(member("version", b"1")), tar(member("version", b"2"))
    image = opened(saved_by_docker_25({"a:1": one, "a:latest": one}, has_index))
    assert (files(image.root), image.user, image.cmd, image.stop_signal) == ({"version": "1"}, "7", (), "SIGQUIT")
    with pytest.raises(HarnessError, match=r"image\.tar: it holds 2 images \(a:1, b:1\)\. .*for one image"):
        opened(saved_by_docker_25({"a:1": one, "b:1": two}, has_index))


def test_an_archive_is_known_by_its_content(tmp_path):
    store, first, second = new_run(), tmp_path / "first.tar", tmp_path / "second.tar"
    for file in (first, second):
        file.write_bytes(saved(tar(member("version", b"1"))))
    assert store.open_archive(first) == store.open_archive(second)
    first.write_bytes(gzip.compress(saved(tar(member("version", b"2")))))
    assert files(store.open_archive(first).root) == {"version": "2"}


LAYER = tar(member("file", b"x" * 5000))
BAD_ARCHIVES = {
    "no tar": (b"text", "cannot be unpacked"),
    "cut short": (gzip.compress(saved(LAYER))[:-40], "cannot be unpacked"),
    "docker export": (LAYER, "lists no image"),
    "malformed": (tar(member("manifest.json", b"{")), "malformed"),
    "wrong layer": (saved(tar(), config=config_of([LAYER])), "layer 1 does not have the digest"),
    "missing layer": (saved(config=config_of([LAYER])), "has 0 layers"),
    "file outside": (tar(member("manifest.json", b'[{"Config": "../../../../../config.json"}]')), "it lacks"),
    "loop": (saved(tar(symlink("a", "a"), member("a/b"))), "loop of symlinks"),
    "deep": (saved(tar(member("a/" * 1500 + "b"))), "folders deep"),
}


@pytest.mark.parametrize("case", BAD_ARCHIVES)
def test_a_bad_archive_is_explained_and_not_cached(cache, opened, case):
    content, reason = BAD_ARCHIVES[case]
    with pytest.raises(HarnessError, match=rf"image\.tar: .*{reason}.*docker save"):
        opened(content)
    assert not list(cache.rglob("root"))


def test_a_missing_archive_is_explained(tmp_path):
    with pytest.raises(HarnessError, match=r"none\.tar: there is no such file"):
        new_run().open_archive(tmp_path / "none.tar")


def test_a_zstd_layer_needs_the_zstd_program(opened, monkeypatch):
    # A zstd frame with one block that is stored as it is.
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + (len(LAYER) << 3 | 1).to_bytes(3, "little") + LAYER
    content = saved(frame, config=config_of([LAYER]))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        with pytest.raises(HarnessError, match="Install the `zstd` program"):
            opened(content)
    if shutil.which("zstd"):
        assert files(opened(content).root) == {"file": "x" * 5000}
