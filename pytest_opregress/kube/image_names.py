"""The one parser of image names. Its grammar is a kubelet's."""

import json
import re

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_DIGEST = r"(?P<algorithm>[A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*):(?P<hex>[0-9a-fA-F]{32,})"
_REFERENCE = re.compile(
    rf"(?:{_REGISTRY}/)?(?P<path>{_PART}(?:/{_PART})*)(?::\w[\w.-]{{0,127}})?(?:@{_DIGEST})?", re.ASCII
)
_DIGEST_LENGTHS = {"sha256": 64, "sha384": 96, "sha512": 128}
LONGEST_PATH = 255


def image_name_fault(image: str) -> str | None:
    """The message of a kubelet's `InvalidImageName`, if the name deserves one."""
    if not (why := _why_invalid(image)):
        return None
    quoted = json.dumps(image, ensure_ascii=False)
    return f"Failed to apply default image tag {quoted}: couldn't parse image name {quoted}: {why}"


def qualified_name(image: str) -> str:
    """The name, with the registry that a kubelet assumes for a short one."""
    return "/".join(_split_registry(image))


def name_as_pulled(image: str) -> str:
    """The name as a container runtime writes it: qualified, and with either a digest or a tag."""
    repository, version = split_version(re.sub(r"^index\.(?=docker\.io/)", "", qualified_name(image)))
    tag, _, digest = version.partition("@")
    return f"{repository}@{digest}" if digest else repository + (tag or ":latest")


def split_version(image: str) -> tuple[str, str]:
    """The repository as it is written, and the tag, the digest or both, with their signs."""
    match = re.fullmatch(r"(.*?)((?::[^:/@]+)?(?:@.+)?)", image, re.DOTALL)
    assert match
    return match[1], match[2]


def split_image(image: str) -> tuple[str, str]:
    """As `split_version`, but the repository is without Docker Hub's name, which a user may leave out."""
    repository, version = split_version(image)
    return re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", repository), version


def names_image(key: str, image: str) -> bool:
    """A key with no tag names every tag of its repository."""
    repository, version = split_image(key)
    other_repository, other_version = split_image(image)
    other_tag = other_version.partition("@")[0]
    return repository == other_repository and version in ("", other_version or ":latest", other_tag)


def registry_of(image: str) -> str:
    return _split_registry(image)[0]


def _why_invalid(image: str) -> str | None:
    if re.fullmatch(r"[a-f0-9]{64}", image):
        return f"invalid repository name ({image}), cannot specify 64-byte hexadecimal strings"
    registry, rest = _split_registry(image)
    if (path := rest.partition(":")[0]) != path.lower():
        return f"invalid reference format: repository name ({path}) must be lowercase"
    if not (match := _REFERENCE.fullmatch(full := f"{registry}/{rest}")):
        return "repository name must be lowercase" if _REFERENCE.fullmatch(full.lower()) else "invalid reference format"
    if len(match["path"]) > LONGEST_PATH:
        return f"repository name must not be more than {LONGEST_PATH} characters"
    return _why_invalid_digest(match["algorithm"], match["hex"]) if match["hex"] else None


def _split_registry(image: str) -> tuple[str, str]:
    first, slash, rest = image.partition("/")
    if not slash or not (first == "localhost" or "." in first or ":" in first or first != first.lower()):
        first, rest = "docker.io", image
    is_official = first in ("docker.io", "index.docker.io") and "/" not in rest
    return first, f"library/{rest}" if is_official else rest


def _why_invalid_digest(algorithm: str, digits: str) -> str | None:
    if algorithm not in _DIGEST_LENGTHS:
        return "unsupported digest algorithm" if algorithm.islower() else "invalid checksum digest format"
    if len(digits) != _DIGEST_LENGTHS[algorithm]:
        return "invalid checksum digest length"
    return None if digits == digits.lower() else "invalid checksum digest format"
