"""Lets the plugin change what Helm is about to send: through a post-renderer, and in a copy of `crds/`."""

import copy
import json
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

import yaml

from pytest_opregress.install import manifests
from pytest_opregress.install.charts import Helm, copy_folder
from pytest_opregress.kube.objects import Object
from pytest_opregress.scenario.documents import MANIFEST, read_text

NAME = "opregress"
_SCRIPT = """cd "$HELM_PLUGIN_DIR" && cat >rendered.part && mv rendered.part rendered || exit
until [ -e answer ]; do sleep 0.01 && [ -e rendered ] || exit; done
cat answer
"""
_DEFINITION = {
    "apiVersion": "v1",
    "type": "postrenderer/v1",
    "name": NAME,
    "version": "1.0.0",
    "runtime": "subprocess",
    "runtimeConfig": {"platformCommand": [{"command": "/bin/sh", "args": ["${HELM_PLUGIN_DIR}/exchange.sh"]}]},
}
# Helm writes YAML anew for a post-renderer. That adds lines to `>` and `|+` texts, and drops aliased annotations.
_FRAGILE = re.compile(r"[:-] (?:(?:>[-+\d]*|\|\d?\+)(?: +#.*)?$|&\S)", re.MULTILINE)


class _Dumper(yaml.CSafeDumper):
    """This dumper quotes every string, since Go takes more words for numbers and booleans than PyYAML does."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"'))


class PostRenderer:
    """The plugin's folder, for one run of Helm."""

    def __init__(self, plugins: Path) -> None:
        self._folder = plugins / NAME
        self._folder.mkdir(parents=True)
        (self._folder / "plugin.yaml").write_text(json.dumps(_DEFINITION))
        (self._folder / "exchange.sh").write_text(_SCRIPT)
        self.rendered = self._folder / "rendered"  # This file appears once Helm waits for the answer.

    def answer(self, text: str) -> None:
        part = self._folder / "answer.part"
        part.write_text(f"{text}\n# Helm takes an empty answer for a fault.\n", encoding="utf-8")
        part.rename(self._folder / "answer")

    def decline(self) -> None:
        """Give no answer, so that Helm gives up before it has recorded a release."""
        self.rendered.unlink()


def may_be_altered(text: str) -> bool:
    """Whether Helm could send other objects with a post-renderer than without one."""
    return bool(_FRAGILE.search(text))


def as_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(
        json.loads(json.dumps(objects)), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30
    )


Adapter = Callable[[list[Object]], list[Object]]


def with_adapted_crds(helm: Helm, chart: Path, adapted: Adapter, scratch: Path, has_skips: bool) -> Path:
    """The chart itself, or a copy at `scratch` where `skip` or the backend changes one of its CRDs."""
    if not has_skips and "conversionReviewVersions" not in helm.run("show", "crds", chart):
        return chart
    if chart.is_dir():
        copy_folder(chart, scratch)
    unpacked = scratch if chart.is_dir() else _unpack(chart, scratch)
    return unpacked if _adapt(helm, unpacked, adapted) else chart


def _adapt(helm: Helm, chart: Path, adapted: Adapter) -> bool:
    """Whether anything in the chart or in its subcharts was changed."""
    is_changed = False
    for file in sorted(file for file in chart.glob("crds/**/*") if file.name.endswith(manifests.SUFFIXES)):
        objects = manifests.parse(read_text(file, MANIFEST), file.name)
        if (kept := adapted(copy.deepcopy(objects))) != objects:
            is_changed = True
            file.unlink()
            if kept:
                file.write_text(as_yaml(kept), encoding="utf-8")
    for subchart in sorted(chart.glob("charts/*/Chart.yaml")):
        is_changed |= _adapt(helm, subchart.parent, adapted)
    for archive in sorted(chart.glob("charts/*.tgz")):
        holder = archive.with_suffix(".unpacked")
        if _adapt(helm, subchart := _unpack(archive, holder), adapted):
            is_changed = True
            archive.unlink()
            helm.run("package", subchart, f"--destination={archive.parent}")
        shutil.rmtree(holder)
    return is_changed


def _unpack(archive: Path, folder: Path) -> Path:
    """The chart's folder. What was packed is all meant to be used, whatever `.helmignore` says."""
    # Debian 12's Python has no `filter` for a safe `extractall`. A chart has only plain files, so those are copied.
    with tarfile.open(archive) as packed:
        for member in packed:
            target = (folder / member.name).resolve()
            if member.isfile() and target.is_relative_to(folder.resolve()) and (content := packed.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content.read())
    (file,) = folder.glob("*/Chart.yaml")
    file.with_name(".helmignore").unlink(missing_ok=True)
    return file.parent
