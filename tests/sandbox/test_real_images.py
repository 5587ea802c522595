"""Real images, from a registry on loopback or an archive. They hold nothing but this machine's shell."""

import re
import shutil
import subprocess

import pytest
from builders import apply, deployment, expect, pod, thing
from registry import OWN_PLATFORM, crane, push_image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox")]
REPORT = 'read who </etc/who; echo "$who $PWD $GREETING $0"; while read key id _; do echo $key$id; done </proc/1/status'
WRITE = "echo changed >/etc/who && test ! -e /usr/bin/env"


@pytest.fixture(scope="module")
def image(registry, tmp_path_factory):
    folder, shell = tmp_path_factory.mktemp("image"), shutil.which("sh")
    (folder / "who").write_text("original\n")
    (folder / "passwd").write_text("app:x:1234:56::/:/bin/sh\n")
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", shell], text=True))
    files = {"/bin/sh": shell, "/etc": folder, **{path: path for path in libraries}}
    settings = {"entrypoint": ["/bin/sh", "-c"], "cmd": [REPORT, "its-own"], "env": {"GREETING": "hello"}}
    push_image(name := f"{registry}/shell:1", files, user="app", workdir="/etc", **settings)
    return name


def once(name, image, container=None, **spec):
    step = apply(pod(name, image=image, restartPolicy="Never", container=container, **spec))
    return [step, expect(pods=f"pod/{name}", state="Succeeded")]


def test_it_brings_its_own_files_user_and_command_and_what_it_writes_is_lost(project, image):
    archive = project.path / "image.tar"
    crane("pull", image, archive)
    ways = {
        "pull": (image, {"pull": True}),
        "use": ("example.test/app", {"pull": True, "use": image}),
        "archive": ("example.test/app", {"archive": str(archive)}),
    }
    for way, (name, spec) in ways.items():
        steps = [*once("writer", name, {"args": [WRITE]}), *once("reader", name)]
        logs = [expect(log=text, of="pod/reader") for text in ("original /etc hello its-own", "Uid:1234", "Gid:56")]
        project.scenario(way, *steps, *logs, images={name: spec})
    outcome = project.run()
    assert outcome.verdicts == {(way, "default"): "verified" for way in ways}, outcome.text


def test_what_the_image_says_of_itself_counts(project, image):
    foreign = "amd64" if OWN_PLATFORM.endswith("arm64") else "arm64"
    read_only = {"args": [WRITE], "securityContext": {"readOnlyRootFilesystem": True}}
    cases = {
        "platform": (once("a", image), "no match for platform", {"nodes": [{"name": "worker", "arch": foreign}]}),
        "user": (once("a", image, {"securityContext": {"runAsNonRoot": True}}), "non-numeric user (app)", {}),
        "command": (once("a", image, {"command": ["python"]}), "python", {}),
        "root": (once("a", image, read_only), "Read-only file system", {}),
    }
    for name, (steps, _, cluster) in cases.items():
        project.scenario(name, *steps, images={image: {"pull": True}}, cluster=cluster)
    outcome = project.run()
    for name, (_, words, _) in cases.items():
        result = outcome.results[name, "default"]
        assert (result["verdict"], words in result["explanation"]) == ("regressed", True), result


def test_a_mount_follows_no_link_of_the_image_onto_the_host(project, registry, image, tmp_path):
    (tmp_path / "layer").mkdir()
    (tmp_path / "host").mkdir()
    (tmp_path / "layer/config").symlink_to(tmp_path / "host")
    subprocess.run(["tar", "-cf", tmp_path / "layer.tar", "-C", tmp_path / "layer", "config"], check=True)
    crane("append", f"--base={image}", f"--new_layer={tmp_path}/layer.tar", f"--new_tag={registry}/linked:1")
    container = {"args": ["test -f /config/app/a"], "volumeMounts": [{"name": "c", "mountPath": "/config/app"}]}
    steps = once("a", f"{registry}/linked:1", container, volumes=[{"name": "c", "configMap": {"name": "c"}}])
    config = apply(thing("ConfigMap", "c", data={"a": "1"}))
    project.scenario("a", config, *steps, images={f"{registry}/linked": {"pull": True}})
    outcome = project.run()
    assert (outcome.verdicts, list((tmp_path / "host").iterdir())) == ({("a", "default"): "verified"}, []), outcome.text


def test_a_failed_pull_is_an_error_whoever_names_the_image(project, registry):
    absent = f"{registry}/absent:1"
    keys = {"images": {absent: {"pull": True}}, "variants": {"a": {"symptom": {"cause": "CannotStart"}}}}
    project.scenario("applied", apply(deployment("a", image=absent)), expect(pods="all"), **keys)
    project.scenario("created", {"run": ["kubectl", "run", "a", f"--image={absent}"]}, expect(pods="all"), **keys)
    outcome = project.run()
    assert outcome.verdicts == {("applied", "a"): "error", ("created", "a"): "error"}
    assert all(absent in result["explanation"] for result in outcome.results.values())
