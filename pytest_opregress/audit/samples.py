"""The custom resources that an audit creates: those that it is given, or else the project's own."""

import json
from dataclasses import dataclass
from pathlib import Path

from pytest_opregress.audit.releases import FALLBACK, AuditedRelease
from pytest_opregress.errors import display_path
from pytest_opregress.install import installers, manifests
from pytest_opregress.install.sources import Format, Sources, identify
from pytest_opregress.kube.objects import Object, annotations_of, name_of
from pytest_opregress.kube.resources import SERVICE_VERSIONS, is_built_in
from pytest_opregress.scenario.documents import refuse
from pytest_opregress.scenario.source_steps import Apply


@dataclass(frozen=True)
class Samples:
    """What one `apply` step creates."""

    keys: Object  # those of the step
    objects: list[Object]

    @classmethod
    def at(cls, path: Path, sources: Sources) -> "Samples":
        keys = {"path": str(path)}
        return cls(keys, installers.preview(sources, Apply.model_validate(keys), FALLBACK))

    def __str__(self) -> str:
        return display_path(Path(self.keys["path"])) if "path" in self.keys else "its alm-examples"


def default_samples(operator: AuditedRelease, sources: Sources) -> list[Samples]:
    if examples := _examples_of(operator):
        return [Samples({"objects": examples}, examples)]
    if not (folder := _samples_folder(operator.path)):
        return []
    if identify(folder)[0] is Format.KUSTOMIZATION:
        return [Samples.at(folder, sources)]
    # With no kustomization to choose among them, the files are mostly alternatives. The plainest has the shortest name.
    chosen: list[Samples] = []
    files = [file for file in folder.iterdir() if file.name.lower().endswith(manifests.SUFFIXES)]
    for file in sorted(files, key=lambda file: (len(file.name), file.name)):
        samples = Samples.at(file, sources)
        taken = {obj["kind"] for item in chosen for obj in item.objects if not is_built_in(obj["apiVersion"])}
        if taken.isdisjoint(obj["kind"] for obj in samples.objects):
            chosen.append(samples)
    return sorted(chosen, key=lambda item: not all(is_built_in(obj["apiVersion"]) for obj in item.objects))


def _samples_folder(path: Path) -> Path | None:
    """That of the kubebuilder project in which the path lies."""
    for folder in (path, *path.parents):
        is_project = (folder / "PROJECT").is_file() or path.is_relative_to(folder / "config")
        if is_project and (folder / "config/samples").is_dir():
            return folder / "config/samples"
    return None


def _examples_of(release: AuditedRelease) -> list[Object]:
    csv = next(filter(SERVICE_VERSIONS.is_kind_of, release.source.content.objects), {})
    try:
        examples = json.loads(annotations_of(csv).get("alm-examples") or "[]")
        faults = [fault for example in examples for _, fault in manifests.faults(example)]
    except (ValueError, TypeError) as error:
        faults = [f"it is no JSON list ({error})"]
    if faults:
        refuse(release.path, None, f"alm-examples of {name_of(csv)}: {faults[0]}. Correct it, or give --audit-sample")
    return list(examples)
