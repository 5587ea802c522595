"""Manifests are read as the real kubectl reads them."""

import json
import os
import subprocess

import pytest
from project import REPOSITORY

from pytest_opregress.sources import manifests
from pytest_opregress.tools.programs import Programs

CORPUS = REPOSITORY.parent / "shared" / "corpus"
HEAD = "apiVersion: example.test/v1\nkind: Widget\nmetadata: {name: a}\n"
OBJECT = {"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "a"}}
TRICKY = """\
spec:
  numbers: [0440, 0o17, 0x1F, 0b11, 1_000, +7, -0, 089, 1.0, 1.50, .5, 1e3, 1.5e-3, 12:30, 1.2.3, 0x, -, +]
  words: [yes, No, ON, off, y, N, tRuE, ~, null, Null, nil, =, <<x, 2001-12-14, 2001-12-14T21:59:43Z]
  tagged: [!!str 1, !!int "2", !!binary aGk=, !local x, "3", '04']
  keys: {1: a, yes: b, 0x10: c, 1.5: d, "no": e}
  twice: 1
  twice: 2
  base: &base {a: 1, b: 2}
  after: {<<: *base, a: 3}
  before: {a: 3, <<: *base}
  several: {<<: [{a: 0}, *base]}
  empty:
  block: |
    on
  emoji: "\\U0001F600 😀"
"""


def as_kubectl_reads(file):
    command = [Programs().path("kubectl"), "patch", "--local", "--type=merge", "-p={}", "-o=json", "-f", file]
    done = subprocess.run(command, capture_output=True, text=True, env={"KUBECONFIG": os.devnull}, check=True)
    return manifests.parse(done.stdout, "kubectl")


def test_scalars_keys_and_merges(tmp_path):
    (file := tmp_path / "tricky.yaml").write_text(HEAD + TRICKY)
    ours, theirs = manifests.read_path(file).objects, as_kubectl_reads(file)
    assert json.dumps(ours, sort_keys=True, indent=0) == json.dumps(theirs, sort_keys=True, indent=0)


@pytest.mark.parametrize(
    "content",
    [
        HEAD.encode("utf-8-sig"),
        HEAD.replace("\n", "\r\n").encode("utf-16"),
        f"---\n---\n# a comment\n--- # another\n{HEAD}---\n".encode(),
        json.dumps(OBJECT, indent="\t").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}).encode(),
        b"apiVersion: example.test/v1\nkind: WidgetList\nitems:\n- metadata: {name: a}\n",
    ],
)
def test_same_as_the_clean_form(tmp_path, content):
    (folder := tmp_path / "mes opérateurs").mkdir()
    (folder / "app.yml").write_bytes(content)
    (folder / "README.md").write_text("not: [a manifest")
    assert manifests.read_path(folder).objects == [OBJECT]


@pytest.mark.skipif(not CORPUS.is_dir(), reason="no corpus of real manifests beside the checkout")
def test_real_manifests():
    files = [
        file
        for file in sorted(CORPUS.rglob("*.yaml"))
        if "before" not in file.parts and not file.name.startswith(("kustomiz", "scenario", "annotations"))
        if "\nmetadata:" in file.read_text()
    ]
    assert len(files) > 50
    assert [file for file in files if manifests.read_path(file).objects != as_kubectl_reads(file)] == []
