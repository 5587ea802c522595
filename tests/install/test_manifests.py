"""Manifests are read as the real kubectl reads them."""

import json
import os
import subprocess

import pytest
from project import REPOSITORY

from pytest_opregress.errors import InputError
from pytest_opregress.install import manifests
from pytest_opregress.install import sources as source
from pytest_opregress.programs.cache import Programs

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


def fill(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text(json.dumps(OBJECT | {"metadata": {"name": name}}))


def names_in(rendered):
    return [obj["metadata"]["name"] for obj in rendered.objects]


def test_a_folders_files_are_chosen_as_kubectl_chooses(tmp_path):
    fill(tmp_path, "b.yaml", "B.yml", "a.json", ".hidden.yaml", ".yaml", "app.YAML", "c.Json", "d.yaml~", "yaml")
    rendered = source.read_plain(tmp_path)
    assert rendered.objects == as_kubectl_reads(tmp_path)
    assert [str(note) for note in rendered.notes] == [
        "warning: app.YAML is left out, as kubectl leaves it out: rename it to app.yaml",
        "warning: c.Json is left out, as kubectl leaves it out: rename it to c.json",
    ]


def test_a_folder_of_only_such_files_says_why_it_is_empty(tmp_path):
    fill(tmp_path, "app.YAML")
    with pytest.raises(InputError, match=r"rename it to app\.yaml"):
        source.read_plain(tmp_path)


def test_droppings_and_other_tools_settings_do_not_break_a_run(tmp_path):
    fill(tmp_path, "a.yaml", "#a.yaml#")
    (tmp_path / "._a.yaml").write_bytes(b"\0\5\26\7\xff")
    (tmp_path / ".#a.yaml").symlink_to("someone@host.1")
    (tmp_path / ".golangci.yml").write_text("linters: {}\n")
    (tmp_path / ".git").mkdir()
    rendered = source.read_plain(tmp_path)
    assert names_in(rendered) == ["a.yaml"]
    assert [str(note) for note in rendered.notes] == ["skipped .golangci.yml, which holds no Kubernetes object"]


def test_a_broken_hidden_manifest_is_reported(tmp_path):
    fill(tmp_path, "a.yaml")
    (tmp_path / ".b.yaml").write_text("kind: Widget\n")
    with pytest.raises(InputError, match="has no apiVersion"):
        source.read_plain(tmp_path)


def test_a_bundles_files_are_chosen_as_olm_chooses(tmp_path):
    fill(tmp_path / "metadata", "annotations.yaml")
    fill(tmp_path / "manifests", "a.YAML", ".old.yaml")
    assert names_in(source.read_plain(source.identify(tmp_path)[1])) == ["a.YAML"]


def test_a_hidden_file_does_not_make_a_folder_a_bundle(tmp_path):
    fill(tmp_path / "manifests")
    (tmp_path / "manifests" / ".old.yaml").write_text("kind: ClusterServiceVersion\n")
    assert source.identify(tmp_path)[1] == tmp_path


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


def test_a_merge_key_may_bear_its_tag_as_helm_writes_it():
    text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: &own {a: b}}, data: {!!merge <<: *own}}"
    assert manifests.parse(text, "a")[0]["data"] == {"a": "b"}
