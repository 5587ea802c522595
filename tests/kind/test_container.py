"""The recipe in docs/mac.md, on the lab's engine. It starts no kind cluster."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pexpect
import pytest
from manual import MAC, blocks_of, lines_not_printed
from project import REPOSITORY, git
from registry import PROGRAMS

pytestmark = pytest.mark.exhaustive

BUILD, FUNCTION, GO_BUILD, COMMAND, OUTPUT = (block.text for block in blocks_of(MAC))
USER, GROUP = 501, 20  # a Mac's first user, whom the image does not know
# The lab has no registry and no package index, so its small Python gets git and this environment's packages.
LAB_BASE = """
FROM python:3.13-slim
COPY root /
ENV PYTHONPATH=/packages PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_BREAK_SYSTEM_PACKAGES=1
"""
FROM_AN_ARCHIVE = """
cluster: {addons: [cert-manager]}
images: {controller: {archive: a.tar}}
steps:
  - install: {path: config/default, ref: v1}
  - apply: config/samples/store.yaml
  - expect: {pods: deployment/orders, count: 3}
"""


def shell(script, folder=None):
    subprocess.run(["bash", "-euc", script], cwd=folder, check=True)


def build_base(name, folder):
    root = folder / "root"
    plugin = shutil.ignore_patterns("*pytest_opregress*")
    shutil.copytree(sysconfig.get_path("purelib"), root / "packages", ignore=plugin)
    program = shutil.which("git")
    libraries = re.findall(r"=> (\S+)", subprocess.check_output(["ldd", program], text=True))
    (root / "usr/local/bin").mkdir(parents=True)
    shutil.copy(program, root / "usr/local/bin")
    for library in libraries:
        (copy := root / library.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    script = Path(sys.executable).with_name("pytest").read_text()
    (root / "usr/local/bin/pytest").write_text(f"#!/usr/bin/python3\n{script}")
    (root / "usr/local/bin/pytest").chmod(0o755)
    (folder / "Dockerfile").write_text(LAB_BASE)
    shell(f"docker build --quiet -t {name} .", folder)


@pytest.fixture(scope="module")
def function(tmp_path_factory):
    """The page's function, with an image and a filled cache volume under a name of this run's own."""
    name = f"opregress-{uuid.uuid4().hex[:8]}"
    build = BUILD.strip().replace("-t opregress", f"-t {name}").replace("/path/to/pytest-opregress", str(REPOSITORY))
    try:
        if "LAB_NODE_IMAGE" in os.environ:
            build_base(f"{name}:base", tmp_path_factory.mktemp("base"))
            build += f" --build-arg BASE={name}:base"
        shell(build)
        packages = [PROGRAMS.path(program).parents[1] for program in ("etcd", "kube-apiserver", "kubectl", "bwrap")]
        mounts = " ".join(f"-v {package}:/from/{package.name}:ro" for package in packages)
        shell(f"docker run --rm -v {name}:/cache {mounts} --entrypoint sh {name} -c 'cp -a /from/* /cache'")
        yield FUNCTION.replace("opregress-cache:", f"{name}:").replace('opregress "$@"', f'{name} "$@"')
    finally:
        subprocess.run(["docker", "volume", "rm", name], check=False)
        subprocess.run(["docker", "image", "rm", name, f"{name}:base"], check=False)


@pytest.fixture
def run(function, tmp_path):
    for folder in ("config", "bin/fixed"):
        shutil.copytree(REPOSITORY / "examples/go-operator" / folder, tmp_path / folder)
    tmp_path.chmod(0o777)

    def run(command, without=()):
        text = function
        for option in without:
            assert f"--security-opt {option}=unconfined" in text
            text = text.replace(f"--security-opt {option}=unconfined", "")
        identity = f'id() {{ [ "$1" = -u ] && echo {USER} || echo {GROUP}; }}'
        terminal = pexpect.spawn(
            "bash", ["-c", f"{identity}\n{text}{command}"], cwd=tmp_path, timeout=600, encoding="utf-8"
        )
        printed = re.sub(r"\x1b\[[\d;]*\w", "", terminal.read())
        return terminal.wait(), printed

    return run


def test_the_operator_runs_in_the_sandbox(run):
    assert re.search(r" -o (\S+)", GO_BUILD)[1] == re.search(r"--audit-binary=(\S+)", COMMAND)[1]
    status, printed = run(COMMAND)
    assert (status, lines_not_printed(OUTPUT, printed)) == (0, []), printed


def test_a_real_image_runs_from_a_git_ref_of_another_users_repository(run, tmp_path):
    image, dockerfile = f"opregress-{uuid.uuid4().hex[:8]}", REPOSITORY / "examples/go-operator/Dockerfile"
    shell(f"docker build -q -t {image} -f {dockerfile} . && docker save {image} >a.tar && docker rmi {image}", tmp_path)
    for words in (["init"], ["add", "config"], ["commit", "-m1"], ["tag", "v1"]):
        git(tmp_path, *words)
    (tmp_path / "real.scenario.yaml").write_text(FROM_AN_ARCHIVE)
    status, printed = run("opregress")
    assert (status, lines_not_printed("real default verified", printed)) == (0, []), printed


@pytest.mark.parametrize("option", ["seccomp", "systempaths"])
def test_the_sandbox_needs_the_option(run, option):
    status, printed = run(COMMAND, without=[option])
    assert status != 0
    assert "a sandbox needs user namespaces" in printed


def test_manifests_need_none_of_the_options(run):
    command = "opregress --audit-operator=config/default -k plain-install"
    status, printed = run(command, without=["seccomp", "systempaths", "apparmor"])
    assert (status, lines_not_printed("plain-install - ok", printed)) == (0, []), printed
