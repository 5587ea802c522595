"""What is audited, read and checked before any cluster starts."""

import copy
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pytest_opregress import leaves
from pytest_opregress.audit.binary import Binary, built_binary
from pytest_opregress.audit.releases import (
    FALLBACK,
    FOR_SAMPLES,
    AuditedRelease,
    can_watch_all,
    is_a_namespace,
    namespace_for,
    watches_everywhere,
)
from pytest_opregress.audit.request import PULL, AuditRequest, users_path
from pytest_opregress.audit.samples import Samples, default_samples
from pytest_opregress.cluster.images import is_for_ko
from pytest_opregress.errors import HarnessError, InputError, Problem, absence
from pytest_opregress.install.manifests import with_their_crds
from pytest_opregress.install.sources import Format, Source, Sources, identify
from pytest_opregress.kube.crds import STUB_SCHEMA
from pytest_opregress.kube.image_names import names_image
from pytest_opregress.kube.objects import (
    Object,
    containers_of,
    dig,
    identity_of,
    maps,
    pod_template,
    walk,
)
from pytest_opregress.kube.resources import CRDS, SERVICE_VERSIONS, group_of, is_built_in
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.commands import in_command
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.scenario import documents, includes, loader
from pytest_opregress.scenario.documents import SCENARIO, Document, refuse
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.secrets import learn_scenario

_NO_IMAGES = "must hold one `images` block, like `controller: {files: {/manager: bin/manager}}`"
Built = dict[tuple[Path | None, str | None], Source]  # by the `path` and `ref` of a step


class Subject:
    """The operator, with its prerequisites, images and samples. Raises HarnessError for a mistake in any of them."""

    def __init__(
        self,
        request: AuditRequest,
        overrides: dict[str, str],
        programs: Programs,
        version: Version,
        secrets: Redactor,
        build: Binary | None = None,
    ) -> None:
        """A `build` takes the place of the request's binary."""
        self.request, self.overrides, self.programs, self.version = request, overrides, programs, version
        self.secrets, self.sources = secrets, Sources(programs, version, secrets)
        self._store = leaves.image_store(programs)
        _check_request(request)
        read = [AuditedRelease.read(keys, self.sources) for keys in _sources(request)]
        self.releases = _placed(read, request.namespace)
        self.objects = [obj for release in self.releases for obj in release.objects]
        self.earlier = self._earlier_release()
        self.images, self._binary_choice = self._images(), ""
        if build := build or (built_binary(users_path(request.binary)) if request.binary else None):
            parts = [obj for item in self.releases if item.namespace == self.operator.namespace for obj in item.objects]
            name, spec, self._binary_choice = build.image_in(parts)
            others = {key: old for key, old in self.images.items() if not names_image(key, name)}
            self.images = others | {name: spec}
        self.samples = [Samples.at(users_path(path), self.sources) for path in request.samples]
        if self.images and not (self.samples or request.command):
            self.samples = default_samples(self.operator, self.sources)
        self.sample_objects = [obj for samples in self.samples for obj in samples.objects]
        commands = {name: spec.model_dump(include={"run", "entrypoint", "build"}) for name, spec in self.images.items()}
        learn_scenario(secrets, {"images": commands}, self.folder)
        if request.command:
            secrets.learn_values(in_command(["sh", "-c", request.command], Path.cwd()))
        for obj in (*self.objects, *self.sample_objects):
            secrets.learn(obj)

    @property
    def operator(self) -> AuditedRelease:
        return self.releases[-1]

    @cached_property
    def custom_samples(self) -> list[Object]:
        """The samples that the operator acts on. Of two with one name, the later one would replace the earlier."""
        custom = [obj for obj in self.sample_objects if self._is_custom(obj) and dig(obj, "metadata", "name")]
        return list({identity_of(obj): obj for obj in custom}.values())

    @cached_property
    def supporting_samples(self) -> list[Object]:
        """What comes with them, such as a Secret that they name."""
        return [obj for obj in self.sample_objects if not self._is_custom(obj)]

    def _is_custom(self, obj: Object) -> bool:
        return (
            not is_built_in(obj["apiVersion"]) and leaves.addon_defining(group_of(obj["apiVersion"])) not in self.addons
        )

    @cached_property
    def sample_namespace(self) -> str:
        """Users keep their resources apart if they can, where the rules of the operator's own namespace do not hold."""
        groups = {group_of(obj["apiVersion"]) for obj in self.custom_samples}
        return FOR_SAMPLES if groups and watches_everywhere(self.objects, groups) else self.operator.namespace

    @property
    def folder(self) -> Path:
        """Where an image's `run` starts."""
        given = self.request.images
        return users_path(given).parent if given and given != PULL else Path.cwd()

    @property
    def addons(self) -> list[str]:
        """A program that runs needs real certificates and volumes, where stubs do for one that does not."""
        return self.needed_addons if self.images else []

    @property
    def needed_addons(self) -> list[str]:
        brought = {
            leaves.addon_defining(str(dig(obj, "spec", "group")))
            for obj in self.objects
            if obj["kind"] == "CustomResourceDefinition"
        }
        used = {leaves.addon_defining(group_of(obj["apiVersion"])) for obj in (*self.objects, *self.sample_objects)}
        return [*sorted(filter(None, used - brought)), "network-storage"]

    @cached_property
    def scenario_images(self) -> dict[str, ImageSpec]:
        """A `ko://` image gets a key, by which an installer names it as ko would."""
        releases = filter(None, (*self.releases, self.earlier))
        named = images_in(obj for release in releases for obj in release.objects)
        return {image: ImageSpec() for image in named if is_for_ko(image)} | self.images

    @cached_property
    def built(self) -> Built:
        """Manifests are read, kustomizations rendered and the dependencies of charts built once for all the shapes."""
        releases = [item for item in (*self.releases, self.earlier) if item and item.source.kind is not Format.BUNDLE]
        return {(release.path, release.keys.get("ref", "")): release.built(self.programs) for release in releases}

    @cached_property
    def built_lightly(self) -> Built:
        """The same with smaller CRDs, since the server takes seconds for each megabyte of them."""
        built = copy.deepcopy(self.built)
        for obj in (obj for source in built.values() for obj in source.content.objects if CRDS.is_kind_of(obj)):
            for version in maps(obj, "spec", "versions"):
                # With no program and no custom resource, nothing depends on the schema.
                if not self.images and not with_their_crds(self.objects):
                    version["schema"] = {"openAPIV3Schema": STUB_SCHEMA}
                for schema in walk(version.get("schema"), skipped=("default", "enum")):
                    if isinstance(schema.get("description"), str):
                        del schema["description"]
        return built

    def __str__(self) -> str:
        request = self.request
        *prerequisites, operator = request.operators
        details = {
            "after": ", ".join(prerequisites),
            "with the values": ", ".join(request.values),
            "running": "its real images" if request.images == PULL else request.images,
            "running the binary": self._binary_choice,
            "with the samples": ", ".join(request.samples or map(str, self.samples)),
            "driven by": request.command and self.secrets.text(request.command),
            "on the profile": request.profile,
            "upgraded from": request.upgrade_from,
        }
        parts = [f"{operator} in namespace {self.operator.namespace}"]
        return ", ".join([*parts, *(f"{words} {value}" for words, value in details.items() if value)])

    def notes(self) -> list[Note]:
        notes = [note for release in self.releases for note in release.notes()]
        if not (self.samples or self.request.command):
            option = "--audit-sample" if self.images else "--audit-binary or --audit-images"
            notes.append(Note(NoteKind.NOT_EXERCISED, f"what the operator makes of a custom resource: add {option}"))
        return notes

    def is_built_for(self, spec: ImageSpec, image: str, platform: str) -> bool:
        """The answer is also False where the image's platforms are not known."""
        if spec.is_real and "platforms" not in spec.model_fields_set:
            stored = self._store.open_archive(spec.archive) if spec.archive else self._store.pull(image)
            spec = spec.model_copy(update={"platforms": list(stored.platforms)})
        return "platforms" in spec.model_fields_set and spec.supports(*platform.split("/"))

    def _earlier_release(self) -> AuditedRelease | None:
        if not (given := self.request.upgrade_from):
            return None
        new = self.operator
        keys = new.keys | ({"path": str(users_path(given))} if os.path.lexists(users_path(given)) else {"ref": given})
        try:
            if "ref" in keys and not re.fullmatch(r"[^\s:^-][^\s:]*", given):
                raise HarnessError("that is no name of a git tag, branch or commit")
            old = AuditedRelease.read(keys, self.sources)
        except HarnessError as error:
            reading = f"there is no path {given}, so it was taken for a git ref: " if "ref" in keys else ""
            raise HarnessError(f"--audit-upgrade-from: {reading}{error}") from None
        if (old.is_for_kubectl, old.source.may_be_a_bundle) != (new.is_for_kubectl, new.source.may_be_a_bundle):
            raise HarnessError(
                f"--audit-upgrade-from: {given} needs another installer: name a release in the operator's format"
            )
        return replace(
            old, name=new.name, namespace=new.namespace, is_server_side=old.is_server_side or new.is_server_side
        )

    def _images(self) -> dict[str, ImageSpec]:
        if self.request.images != PULL:
            return read_images(users_path(self.request.images)) if self.request.images else {}
        releases = filter(None, (*self.releases, self.earlier))
        if named := images_in(obj for release in releases for obj in release.objects):
            return {image: ImageSpec(pull=True) for image in named}
        raise HarnessError("--audit-images=pull: no image can be seen in the manifests: name them in a file instead")


def _check_request(request: AuditRequest) -> None:
    paths = {
        "--audit-operator": request.operators,
        "--scenario-var values": request.values,
        "--audit-sample": request.samples,
        "--audit-binary": [request.binary] if request.binary else [],
        "--audit-images": [request.images] if request.images and request.images != PULL else [],
    }
    problems = [
        Problem(option, None, reason)
        for option, texts in paths.items()
        for text in texts
        if (reason := absence(users_path(text)))
    ]
    if request.namespace is not None and not is_a_namespace(request.namespace):
        problems.append(Problem("--scenario-var namespace", None, "write it in lower-case letters, digits and '-'"))
    if problems:
        raise InputError(problems)


def _sources(request: AuditRequest) -> list[Object]:
    """The values are for the last chart."""
    sources: list[Object] = [{"path": str(users_path(text))} for text in request.operators]
    if request.values:
        charts = [keys for keys in sources if identify(Path(keys["path"]))[0] is Format.CHART]
        (charts or sources)[-1]["values"] = [str(users_path(text)) for text in request.values]
    return sources


def _placed(releases: list[AuditedRelease], asked: str | None) -> list[AuditedRelease]:
    """A prerequisite with pods keeps its own namespace. The other paths are parts of the operator."""
    apart = [release for release in releases[:-1] if any(map(pod_template, release.objects))]
    parts = [obj for release in releases if release not in apart for obj in release.objects]
    shared = asked or namespace_for(parts) or FALLBACK
    placed: list[AuditedRelease] = []
    for release in releases:
        namespace = (namespace_for(release.objects) if release in apart else None) or shared
        if release in apart and namespace == shared and _need_two_groups(release, releases[-1]):
            namespace = f"prerequisite-{len(placed) + 1}"
        is_taken = any(other.name == release.name for other in placed)  # Two folders can both be named `default`.
        name = f"{release.name[:50]}-{len(placed) + 1}" if is_taken else release.name
        placed.append(replace(release, name=name, namespace=namespace))
    return placed


def _need_two_groups(*releases: AuditedRelease) -> bool:
    """A namespace has one OperatorGroup, which cannot suit a bundle that watches all namespaces and one that cannot."""
    csvs = [csv for item in releases for csv in item.source.content.objects if SERVICE_VERSIONS.is_kind_of(csv)]
    return len(set(map(can_watch_all, csvs))) > 1


def images_in(objects: Iterable[Object]) -> list[str]:
    """The images of the manifests' own containers. An operand with another image only appears to run."""
    named = [item.get("image") for pod in filter(None, map(pod_template, objects)) for item in containers_of(pod)]
    return [image for image in named if isinstance(image, str) and image]


def read_images(file: Path) -> dict[str, ImageSpec]:
    """The file is one that a scenario could include, or holds only what stands under `images`. Raises InputError."""
    found = documents.parse(documents.read_text(file, SCENARIO), file, SCENARIO)
    if len(found) != 1 or not isinstance(found[0].value, dict):
        refuse(file, 1, _NO_IMAGES)
    (document,) = found
    if document.value.keys().isdisjoint(("images", "include", "steps")):
        lines = {("images", *location): line for location, line in document.lines.items()}
        document = Document({"images": document.value}, lines, document.problems)
    whole = includes.merged(file, document)
    whole.value = {key: whole.value[key] for key in ("vars", "images") if key in whole.value}
    return loader.load_document(file, whole, {})[0].content.images or refuse(file, 1, _NO_IMAGES)
