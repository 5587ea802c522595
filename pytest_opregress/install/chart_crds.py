"""A chart's `crds/`, which Helm installs without showing them to a post-renderer."""

import copy
import shutil
from pathlib import Path

from pytest_opregress.install import manifests
from pytest_opregress.install.charts import Helm, copy_folder
from pytest_opregress.install.post_renderer import as_yaml
from pytest_opregress.install.preparation import Preparation
from pytest_opregress.scenario.documents import MANIFEST, read_text


def with_adapted_crds(helm: Helm, chart: Path, preparation: Preparation, scratch: Path, has_skips: bool) -> Path:
    """The chart itself, or a copy at `scratch` where `skip` or the backend changes one of its CRDs."""
    if not has_skips and "conversionReviewVersions" not in helm.run("show", "crds", chart):
        return chart
    if chart.is_dir():
        copy_folder(chart, scratch)
    unpacked = scratch if chart.is_dir() else _unpack(chart, scratch)
    return unpacked if _adapt(helm, unpacked, preparation) else chart


def _adapt(helm: Helm, chart: Path, preparation: Preparation) -> bool:
    """Whether anything in the chart or in its subcharts was changed."""
    is_changed = False
    for file in sorted(file for file in chart.glob("crds/**/*") if file.name.endswith(manifests.SUFFIXES)):
        objects = manifests.parse(read_text(file, MANIFEST), file.name)
        if (adapted := preparation.adapted(copy.deepcopy(objects))) != objects:
            is_changed = True
            file.unlink()
            if adapted:
                file.write_text(as_yaml(adapted), encoding="utf-8")
    for subchart in sorted(chart.glob("charts/*/Chart.yaml")):
        is_changed |= _adapt(helm, subchart.parent, preparation)
    for archive in sorted(chart.glob("charts/*.tgz")):
        holder = archive.with_suffix(".unpacked")
        if _adapt(helm, subchart := _unpack(archive, holder), preparation):
            is_changed = True
            archive.unlink()
            helm.run("package", subchart, f"--destination={archive.parent}")
        shutil.rmtree(holder)
    return is_changed


def _unpack(archive: Path, folder: Path) -> Path:
    """The chart's folder. What was packed is all meant to be used, whatever `.helmignore` says."""
    shutil.unpack_archive(archive, folder, "gztar", filter="data")
    (file,) = folder.glob("*/Chart.yaml")
    file.with_name(".helmignore").unlink(missing_ok=True)
    return file.parent
