"""Which image stands in for which, and what each is known to be."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_opregress.kube.objects import Object, maps, walk
from pytest_opregress.scenario.shape import ImageSpec

_UNDESCRIBED = ImageSpec()


def split_image(image: str) -> tuple[str, str]:
    """The repository, without the default registry, and the tag or digest with its sign."""
    match = re.fullmatch(r"(.*?)((?::[^:/@]+)?(?:@.+)?)", image, re.DOTALL)
    assert match
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", match[1]), match[2]


def names_image(key: str, image: str) -> bool:
    (repository, tag), (other_repository, other_tag) = split_image(key), split_image(image)
    return repository == other_repository and tag in ("", other_tag or ":latest", other_tag.partition("@")[0])


def image_fields(obj: Object) -> Iterator[tuple[Object, str]]:
    """Each mapping and key that may hold an image's name: containers' own, and those handed to operators."""
    if obj.get("kind") in ("Secret", "CustomResourceDefinition"):
        return
    for mapping in walk({key: value for key, value in obj.items() if key != "metadata"}):
        places = [(mapping, key) for key in mapping if key.lower().endswith("image")]
        places += [(variable, "value") for variable in maps(mapping, "env")]
        for holder, key in places:
            if isinstance(holder.get(key), str) and re.fullmatch(r"\w[\w./:@-]{0,400}", holder[key]):
                yield holder, key


class ImagePlan:
    """One test's `images` block, with the command line's overrides."""

    def __init__(self, specs: Mapping[str, ImageSpec], folder: Path, overrides: Mapping[str, str]) -> None:
        self.folder = folder
        self.specs = dict(specs)
        self.matched_keys: set[str | None] = set()
        self.substitutes: dict[str, str] = {}
        self.aliases: dict[str, str] = {}  # the name that an image was loaded under, to its own
        for name, image in overrides.items():
            described = [key for key in specs if names_image(name, key)]
            for key in described or [name]:
                before = specs.get(key) or self.spec_of(name)
                self.specs[key] = before.model_copy(update={"use": image, "run": None, "build": None, "stand_in": None})
        self.overrides = dict(overrides)
        self.seen: set[str] = set()
        self.used_overrides: set[str] = set()
        self.substitutes |= {key: spec.use for key, spec in self.specs.items() if spec.use}

    def _key_of(self, image: str) -> str | None:
        """The most exact key for an image as the manifests name it."""
        key = max((key for key in self.specs if names_image(key, image)), key=len, default=None)
        self.matched_keys.add(key)
        return key

    def spec_of(self, image: str) -> ImageSpec:
        """For an image as a pod names it, substituted or not."""
        image = self.aliases.get(image, image)
        original = next((key for key, substitute in self.substitutes.items() if substitute == image), None)
        key = original or self._key_of(image)
        return self.specs[key] if key else _UNDESCRIBED

    def substitute(self, obj: Object) -> None:
        if not self.specs:
            return
        for holder, field in image_fields(obj):
            if field != "value":
                self.seen.add(holder[field])
            holder[field] = self._substitute_for(holder[field])
        for container in walk(obj):
            for field in ("args", "command") if "image" in container else ():
                if isinstance(container.get(field), list):
                    container[field] = [self._in_argument(argument) for argument in container[field]]

    def _substitute_for(self, image: str) -> str:
        key = self._key_of(image)
        if key not in self.substitutes:
            return image
        self.used_overrides |= {name for name in self.overrides if names_image(name, image)}
        return self.substitutes[key]

    def _in_argument(self, argument: object) -> object:
        match = (
            re.fullmatch(r"(--?[\w-]+=)?(\w[\w.@-]*[/:][\w./:@-]+)", argument) if isinstance(argument, str) else None
        )
        return (match[1] or "") + self._substitute_for(match[2]) if match else argument
