"""Writes the first scenario, and the file that it includes."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pytest_opregress import leaves
from pytest_opregress.audit import export
from pytest_opregress.audit.behaviour.expectations import STARTED
from pytest_opregress.audit.binary import LASTING_WORKLOADS, UnclearContainer
from pytest_opregress.audit.composition import SECONDS_WITH_AN_OPERATOR
from pytest_opregress.audit.releases import FALLBACK, AuditedRelease
from pytest_opregress.audit.request import AuditRequest, users_path
from pytest_opregress.audit.subject import Subject
from pytest_opregress.errors import display_path
from pytest_opregress.install import stubs
from pytest_opregress.install.sources import Format
from pytest_opregress.kube.image_names import split_version
from pytest_opregress.kube.objects import Object, dig, name_of, namespace_of, title_of
from pytest_opregress.kube.resources import CRDS, SERVICE_VERSIONS, group_of, is_built_in
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.scaffold.expectations import expectation_for, is_placeholder, sample_named_by
from pytest_opregress.scaffold.project import Project
from pytest_opregress.text import one_line

SCENARIO, SHARED = "smoke.scenario.yaml", "common.yaml"
_HOW_TO_RUN = "To run it, give its image `files` and `entrypoint`, or `pull: true`, under `images`."
_Commented = tuple[str, Object]  # a comment, and the keys or the step below it


class Draft:
    """The two files for one project, and what could not be worked out. Raises HarnessError for a mistake in it."""

    def __init__(self, project: Project, request: AuditRequest, programs: Programs, version: Version) -> None:
        self._project = project
        self.gaps: list[str] = []
        self.binary = users_path(request.binary) if request.binary else None
        arguments = (replace(request, binary=None), dict[str, str](), programs, version, Redactor())
        try:
            self._subject = Subject(*arguments, project.binary(self.binary) if self.binary else None)
        except UnclearContainer as error:
            self.gaps.append(f"There is no telling where {display_path(self.binary or '')} goes: {error.reason}.")
            self._subject, self.binary = Subject(*arguments), None
        if self.binary:
            self.gaps += project.gaps_in_the_image()
        if not self._subject.images:
            self.gaps.append(f"The operator's code does not run, so only its install is tested. {_HOW_TO_RUN}")
        self._sample_steps = list(self._samples()) if self._subject.images else []

    @property
    def summary(self) -> str:
        return self._subject.secrets.text(str(self._subject))

    @property
    def build_command(self) -> str | None:
        """None if the binary is there."""
        if not self.binary or self.binary.is_file():
            return None
        return self._project.build_command(self.binary) or f"# build {display_path(self.binary)}, for Linux"

    def write(self, folder: Path) -> list[Path]:
        """Raises HarnessError, having written nothing, if that would change a file."""
        source = self._subject.operator.source
        if source.kind is Format.CHART and folder.is_relative_to(source.path):
            self.gaps.append("This folder is in the chart: list it in .helmignore, or it is packaged too.")
        texts = {folder / SCENARIO: self._scenario(folder), folder / SHARED: self._shared(folder)}
        return export.write(texts, folder, "--scenario-init")

    def _scenario(self, folder: Path) -> str:
        subject = self._subject
        if self._sample_steps:
            title = "The operator installs, starts and takes its samples"
        else:
            title = (
                "The operator installs and starts" if subject.images else "The operator installs; its code is not run"
            )
        head: Object = {"title": title, "include": SHARED, "namespace": subject.sample_namespace}
        if subject.images:
            head["timeout"] = f"{SECONDS_WITH_AN_OPERATOR}s"
        about = "A first test, to keep and to copy. The steps of the included file come before those here."
        last = "Every pod runs. After the last step, each operator that has a program must also be healthy and at rest."
        steps = [*self._sample_steps, (last, {"expect": {"pods": "all", "state": STARTED}})]
        gaps = "".join(_comment(f"TODO: {gap}") for gap in self.gaps)
        return _yaml([(about, head)], steps, folder) + (f"\n{gaps}" if gaps else "")

    def _shared(self, folder: Path) -> str:
        subject = self._subject
        cluster: Object = {"profile": subject.request.profile} if subject.request.profile else {}
        cluster["addons"] = subject.needed_addons
        about = "What a cluster must have, simulated. Add `nodes` here, or in a scenario, for other nodes."
        parts = [(about, {"cluster": cluster})]
        specs = subject.scenario_images
        if not subject.request.images:  # With no tag, the binary's key still fits after the next release.
            specs = {split_version(name)[0]: spec for name, spec in specs.items()}
        if images := export.images_block(specs, subject.folder, folder, subject.secrets):
            about = "How to run each image, by its name in the manifests. The pods of other images only appear to run."
            about += " Nothing here builds the binary: do that after each change." if self.binary else ""
            parts.append((about, {"images": images}))
        steps = [step for release in subject.releases for step in self._installation(release)]
        head = _comment("What your scenarios share: each takes it with `include`, and may override its keys.")
        return f"{head}\n{_yaml(parts, steps, folder)}"

    def _installation(self, release: AuditedRelease) -> Iterator[_Commented]:
        """The audit stubs whatever is missing. A test may stub only what is missing today, or it would hide a loss."""
        lacking = self._lacking(release)
        unused = {"missingCRDs", "missingSecrets", "missingNamespaces", "missingVolumes", "unservedAPIs"} - set(lacking)
        if len(self._subject.releases) == 1:
            unused.add("release")
        about = " ".join(["Install it as its users do.", *(note.text + "." for note in release.notes())])
        if lacking:
            about += f" These are not in the manifests, and get stubs: {', '.join(chain(*lacking.values()))}."
        for step in release.steps():
            if "install" in step:
                step["install"] = {key: value for key, value in step["install"].items() if key not in unused}
            yield about, step
            about = ""
        for kind in LASTING_WORKLOADS:
            if any(obj["kind"] == kind and dig(obj, "spec", "replicas") != 0 for obj in release.objects):
                yield f"Wait until each {kind} is ready.", {"expect": {"pods": f"{kind.lower()}/*"}}

    def _lacking(self, release: AuditedRelease) -> dict[str, list[str]]:
        """What the release needs and nothing brings, by the key that stubs it."""
        subject = self._subject
        defined = {dig(crd, "spec", "group") for crd in filter(CRDS.is_kind_of, subject.objects)}
        if release.source.may_be_a_bundle:  # Its installer brings OLM's own kinds.
            defined.add(SERVICE_VERSIONS.group)
        foreign = [obj for obj in release.objects if not is_built_in(obj["apiVersion"])]
        kinds = {
            obj["kind"]
            for obj in foreign
            if (group := group_of(obj["apiVersion"])) not in defined
            and leaves.addon_defining(group) not in subject.needed_addons
        }
        secrets = {name_of(obj) for obj in subject.objects if obj["kind"] == "Secret"}
        secrets |= {dig(obj, "spec", "secretName") for obj in subject.objects if obj["kind"] == "Certificate"}
        needed = stubs.secrets(release.objects, release.namespace, lambda *_: None)
        namespaces = {name_of(obj) for obj in subject.objects if obj["kind"] == "Namespace"}
        namespaces |= {"", "default", "kube-system", FALLBACK, release.namespace}
        found = {
            "missingCRDs": [f"the kind {kind}" for kind in sorted(kinds)],
            "missingSecrets": [title_of(secret) for secret in needed if name_of(secret) not in secrets],
            "missingNamespaces": [
                f"namespace/{name}" for name in sorted(set(map(namespace_of, release.objects)) - namespaces)
            ],
        }
        return {key: names for key, names in found.items() if names}

    def _samples(self) -> Iterator[_Commented]:
        subject = self._subject
        empty = list(filter(is_placeholder, subject.custom_samples))
        filled = [sample for sample in subject.custom_samples if sample not in empty]
        self.gaps += [f"The sample {title_of(sample)} has no spec, and is left out: fill it in." for sample in empty]
        if not filled:
            self.gaps.append(
                "No sample is applied, so nothing tests what the operator makes. "
                "Add `apply: FILE` and `expect: {pods: KIND/NAME}`, or start again with --audit-sample=FILE."
            )
            return
        for samples in subject.samples:
            keys = dict(samples.keys)
            if skipped := [title_of(obj) for obj in samples.objects if obj in empty]:
                keys["skip"] = skipped
            if set(map(namespace_of, samples.objects)) - {"", subject.sample_namespace, subject.operator.namespace}:
                keys["missingNamespaces"] = "stub"
            if len(skipped) < len(samples.objects):
                yield "Create what a user would.", {"apply": keys}
        for sample in filled:
            if other := sample_named_by(sample, filled):
                self.gaps.append(
                    f"{title_of(sample)} may wait for the application of {title_of(other)}, which only appears to run, "
                    "so nothing is expected of it: add an `expect`."
                )
            elif not (expect := expectation_for(sample, subject.objects, self._project.kinds_with_a_controller)):
                self.gaps.append(f"Nothing shows what the operator makes of {title_of(sample)}: add an `expect`.")
            elif "pods" in expect:
                yield f"The operator makes pods that {title_of(sample)} owns.", {"expect": expect}
            else:
                yield f"The operator answers {title_of(sample)}. Say more exactly how.", {"expect": expect}


def _yaml(parts: list[_Commented], steps: list[_Commented], folder: Path) -> str:
    blocks = [_comment(about) + export.dump(keys, folder) for about, keys in parts]
    listed = "".join(_comment(about) + export.dump([export.portable(step)], folder) for about, step in steps)
    return "\n".join([*blocks, f"steps:\n{textwrap.indent(listed, '  ')}"])


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(one_line(text), 114, break_on_hyphens=False))
