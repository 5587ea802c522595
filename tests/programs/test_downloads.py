"""The program cache, against a conda channel of the test's own on loopback."""

import bz2
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler

import pytest
import rattler
from archives import member, tar
from builders import expect
from loopback import serving

from pytest_opregress import HarnessError
from pytest_opregress.programs.cache import Programs

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

PROGRAM = b"#!/bin/sh\n#" + random.Random(0).randbytes(100_000)
FETCH = [sys.executable, "-c", "from pytest_opregress.programs.cache import Programs; print(Programs().path('etcd'))"]


def package():
    index = {"name": "etcd", "version": "3.4.16", "build": "0", "build_number": 0, "depends": []}
    files = {"info/index.json": json.dumps(index).encode(), "info/files": b"bin/etcd\n", "bin/etcd": PROGRAM}
    data = bz2.compress(tar(*(member(name, content, mode=0o755) for name, content in files.items())))
    return data, index | {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "timestamp": 1_700_000_000_000}


class Channel(BaseHTTPRequestHandler):
    def do_GET(self):
        data, record = package()
        server = self.server
        if self.path.endswith("/repodata.json"):
            is_ours = self.path.startswith(f"/{rattler.Subdir.current()}/")
            data = json.dumps({"packages": {"etcd-3.4.16-0.tar.bz2": record} if is_ours else {}}).encode()
        elif not self.path.endswith(".tar.bz2"):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.path.endswith(".tar.bz2"):
            server.downloads += 1
            data = server.tamper(data)
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def channel(tmp_path, monkeypatch):
    with serving(Channel) as server:
        server.downloads, server.tamper, server.cache = 0, bytes, tmp_path / "cache"
        monkeypatch.setenv("OPREGRESS_CHANNEL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OPREGRESS_CACHE_DIR", str(server.cache))
        monkeypatch.delenv("OPREGRESS_BIN_DIR", raising=False)
        yield server


def test_runs_at_once_share_one_download(channel):
    runs = [subprocess.Popen(FETCH, stdout=subprocess.PIPE) for _ in range(3)]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert (Programs().path("etcd").read_bytes(), channel.downloads) == (PROGRAM, 1)


@pytest.mark.parametrize(
    "tamper", [lambda data: data[:50_000], lambda data: data[:-9] + b"different"], ids=["cut", "changed"]
)
def test_a_bad_download_is_never_used(channel, tamper):
    channel.tamper = tamper
    with pytest.raises(HarnessError, match=r"(?s)could not download etcd.*OPREGRESS_BIN_DIR"):
        Programs().path("etcd")
    assert not list(channel.cache.glob("**/bin/etcd"))
    channel.tamper = bytes
    assert Programs().path("etcd").read_bytes() == PROGRAM


def test_a_killed_download_is_never_used(channel):
    def kill_the_run(data):
        run.kill()
        run.wait()
        return data[:50_000]

    channel.tamper = kill_the_run
    run = subprocess.Popen(FETCH)
    assert run.wait() != 0
    assert Programs().at_hand("etcd") is None
    channel.tamper = bytes
    assert Programs().path("etcd").read_bytes() == PROGRAM


def test_a_program_damaged_in_the_cache_is_fetched_again(channel):
    Programs().path("etcd").write_bytes(PROGRAM[::-1])
    assert (Programs().path("etcd").read_bytes(), channel.downloads) == (PROGRAM, 2)


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_cache_with_other_file_times_is_hashed_once(channel, monkeypatch, is_read_only):
    def refuse(*arguments, **keywords):
        raise PermissionError

    os.utime(Programs().path("etcd"), (1, 1))
    hashed, digest, run = [], hashlib.file_digest, Programs()
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: hashed.append(1) or digest(*arguments))
    if is_read_only:
        monkeypatch.setattr(os, "utime", refuse)
    for programs in (run, run, run, Programs()):
        programs.path("etcd")
    assert (len(hashed), channel.downloads) == (1 + is_read_only, 1)


def test_a_failed_download_is_an_error_and_not_a_reproduction(project, channel):
    project.scenario("a", expect(pods="all"), variants={"a": {"symptom": {"cause": "Missing"}}})
    outcome = project.run()
    outcome.assert_outcomes(errors=1)
    assert "could not download kubernetes-server" in outcome.text
    assert ("The channel has no usable build" in outcome.text, "Check the network" in outcome.text) == (True, False)


@pytest.mark.parametrize("variable", ["OPREGRESS_CACHE_DIR", "TMPDIR"])
def test_a_full_disk_gets_a_clear_error(project, variable):
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    project.scenario("a", expect(pods="all"))
    for program in ("etcd", "kube-apiserver"):
        Programs().path(program)
    with tempfile.TemporaryDirectory(dir="/tmp") as disk:
        script = f'mount -t tmpfs -o size=4m small {disk} && {variable}={disk} "$0" -m pytest'
        done = subprocess.run([*unshare, "sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert "1 error" in done.stdout
    assert f"the disk that holds {disk} is full" in done.stdout
    assert f"set {variable} to a folder on another disk" in done.stdout
