"""Which image stands in for which, and what each is known to be."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from pytest_opregress.kube.image_names import names_image, split_image
from pytest_opregress.kube.objects import Object, containers_of, dig, maps, pod_template, walk
from pytest_opregress.kube.resources import SERVICE_VERSIONS
from pytest_opregress.scenario.images import ImageSpec

_UNDESCRIBED = ImageSpec()
_KO = "ko://"
_IMAGE = r"\w[\w./:@-]{0,400}"
_LABEL_MAPS = ("labels", "matchLabels", "selector", "nodeSelector")
_NAMES_AN_IMAGE = re.compile(r"(image|img)([_-]?(name|ref|repo|repository|url))?$|^related_image_", re.IGNORECASE)
_NAMES_A_LOGIN = re.compile(r"user|pass|login|auth|cred|secret|dsn|host|addr|endpoint", re.IGNORECASE)


def image_references(obj: Object, known: Collection[str] = ()) -> Iterator["ImageReference"]:
    """Each place that names an image: containers' own, and those handed to operators.

    `known` are images that the test uses, by which a bare `name:16` is told from a host and its port.
    """
    if obj.get("kind") in ("Secret", "CustomResourceDefinition"):
        return
    mappings = list(walk({key: value for key, value in obj.items() if key != "metadata"}, _LABEL_MAPS))
    fields = [
        ImageReference(mapping, key, "", mapping[key], is_field=True)
        for mapping in mappings
        for key in mapping
        if key.lower().endswith("image") and isinstance(mapping[key], str) and re.fullmatch(_IMAGE, mapping[key])
    ]
    known = {*known, *(reference.image for reference in fields)}
    yield from fields
    for mapping in mappings:
        for variable in maps(mapping, "env"):
            if _is_image(str(variable.get("name")), variable.get("value"), known):
                yield ImageReference(variable, "value", "", variable["value"])
        for words in (mapping.get("command"), mapping.get("args")):
            if isinstance(words, list) and "image" in mapping:
                yield from _in_arguments(words, known)


def _in_arguments(words: list[Any], known: Collection[str]) -> Iterator["ImageReference"]:
    for index, (before, word) in enumerate(itertools.pairwise(["", *words])):
        if isinstance(word, str) and (match := re.fullmatch(r"((--?[\w-]+)=)?(.*)", word)):
            flag = match[2] or (before if str(before).startswith("-") and "=" not in str(before) else "")
            if _is_image(str(flag), match[3], known):
                yield ImageReference(words, index, match[1] or "", match[3])


def _is_image(name: str, value: object, known: Collection[str]) -> bool:
    """Whether the value of a variable or flag of this name is an image, and not a word that looks like one."""
    if not isinstance(value, str) or not re.fullmatch(_IMAGE, value):
        return False
    tag = split_image(value)[1]
    if "/" in value or "@sha256:" in tag or _NAMES_AN_IMAGE.search(name):
        return True
    could_be_a_port_or_password = tag[1:].isdigit() or _NAMES_A_LOGIN.search(name)
    return bool(tag) and (value in known or "image" in name.lower() or not could_be_a_port_or_password)


@dataclass(frozen=True)
class ImageReference:
    """One place in an object that names an image."""

    holder: Any  # a mapping or a list
    key: str | int
    prefix: str  # such as "--image="
    image: str
    is_field: bool = False  # as opposed to a variable or an argument

    def replace_with(self, image: str) -> None:
        self.holder[self.key] = self.prefix + image


def is_for_ko(image: object) -> bool:
    return isinstance(image, str) and image.startswith(_KO)


def _is_near(key: str, image: str) -> bool:
    """Whether the two names differ only by their tag, by their registry and path, or by a typing mistake."""
    place, _, name = split_image(key)[0].rpartition("/")
    other_place, _, other_name = split_image(image)[0].rpartition("/")
    if name == other_name:
        return True
    changes = SequenceMatcher(None, name, other_name).get_opcodes()
    edits = sum(max(end - start, to - other) for kind, start, end, other, to in changes if kind != "equal")
    is_slip = edits <= (2 if min(len(name), len(other_name)) > 5 else 1) or sorted(name) == sorted(other_name)
    return place == other_place and is_slip


class ImagePlan:
    """One test's `images` block, with the command line's overrides. The test's `Cluster` holds it."""

    def __init__(
        self,
        specs: Mapping[str, ImageSpec],
        folder: Path,
        overrides: Mapping[str, str],
        included: Mapping[str, Path] | None = None,
        shared: Collection[str] = (),
    ) -> None:
        """Of the keys that are `included` from one file, this test need use only one; of the `shared` keys, none."""
        self._needed: dict[str | Path, list[str]] = defaultdict(list)  # One key of each list must be used.
        for key, spec in specs.items():
            if spec.has_program and key not in shared:
                self._needed[(included or {}).get(key, key)].append(key)
        self.folder = folder
        self.specs = dict(specs)
        self.matched_keys: set[str | None] = set()
        self.substitutes: dict[str, str] = {}
        self.aliases: dict[str, str] = {}  # the name that an image was loaded under, to its own
        for name, image in overrides.items():
            described = [key for key in specs if names_image(name, key)]
            for key in described or [name]:
                before = specs.get(key) or self.spec_of(name)
                # The other keys describe the build that this one replaces.
                kept = {"platforms": before.platforms} if "platforms" in before.model_fields_set else {}
                self.specs[key] = ImageSpec.model_validate({"use": image, "pull": True, **kept})
        self.overrides = dict(overrides)
        self.seen: set[str] = set()
        self.used_overrides: set[str] = set()
        self.substitutes |= {key: spec.use for key, spec in self.specs.items() if spec.use}

    @property
    def needs_sandbox(self) -> bool:
        return any(spec.is_sandboxed for spec in self.specs.values())

    def _key_of(self, image: str) -> str | None:
        """The most exact key for an image as the manifests name it."""
        key = max((key for key in self.specs if names_image(key, image)), key=len, default=None)
        self.matched_keys.add(key)
        return key

    def spec_of(self, image: str) -> ImageSpec:
        """The image is as a pod names it, so it may be a substitute."""
        image = self.aliases.get(image, image)
        original = next((key for key, substitute in self.substitutes.items() if substitute == image), None)
        key = original or self._key_of(image)
        return self.specs[key] if key else _UNDESCRIBED

    def note_use(self, image: str) -> None:
        """A pod or a manifest names this image."""
        self.spec_of(image)
        self.seen.add(image)

    def substitute(self, obj: Object) -> None:
        if not self.specs:
            return
        for reference in list(image_references(obj, {*self.specs, *self.seen})):
            if reference.is_field:
                self.seen.add(reference.image)
            if (key := self._key_of(reference.image)) in self.substitutes:
                self.used_overrides |= {name for name in self.overrides if names_image(name, reference.image)}
                reference.replace_with(self.substitutes[key])

    def resolve_as_ko(self, obj: Object, needs_a_key: bool) -> list[str]:
        """Name `ko://` images as `ko apply` would. Returns the references that it has replaced."""
        references = []
        pods = [pod_template(obj)]
        if obj.get("kind") == SERVICE_VERSIONS.kind:
            pods = [dig(entry, "spec", "template") for entry in maps(obj, "spec", "install", "spec", "deployments")]
        for container in (container for pod in maps(pods) for container in containers_of(pod)):
            if is_for_ko(image := container.get("image")):
                name = f"ko.local/{str(image).removeprefix(_KO).lower()}"
                if self._key_of(str(image)):
                    self.aliases[name] = str(image)
                if name in self.aliases or self._key_of(name) or not needs_a_key:
                    container["image"] = name
                    references.append(str(image))
        return references

    def unused_programs(self) -> Iterator[tuple[str, Path | None]]:
        """Each key that should have been used, with the file that it is included from."""
        for source, keys in self._needed.items():
            if self.matched_keys.isdisjoint(keys):
                yield keys[0], source if isinstance(source, Path) else None

    def spared_programs(self) -> list[str]:
        """The keys that nothing used, and that are excused by another key of their included file."""
        return [key for keys in self._needed.values() for key in keys if key not in self.matched_keys]

    def mistyped_keys(self) -> Iterator[tuple[str, str]]:
        """Each key that nothing used, with an image near it that was used with no key."""
        without_key = sorted(image for image in tuple(self.seen) if self.spec_of(image) is _UNDESCRIBED)
        for key in self.specs:
            if key not in self.matched_keys:
                yield from ((key, image) for image in without_key if _is_near(key, image))
