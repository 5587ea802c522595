"""Finds the secrets in objects, manifest files, kustomizations and charts, without running a program."""

import base64
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_opregress.redaction import lenient, passwords
from pytest_opregress.redaction.passwords import names_a_password

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
SUFFIXES = (".yaml", ".yml", ".json")
_SECRET_KIND = re.compile(r"""kind["']?\s*:\s*["']?Secret(List)?\b""")
_OTHER_KIND = re.compile(r"(?m)^kind: (?!CustomResourceDefinition)")
_DOCUMENT_START = re.compile(r"(?m)^---")


def in_object(obj: Any) -> Iterator[str]:
    """Yield the values of every Secret in the object, such as a List. Other kinds yield only obvious passwords."""
    if not isinstance(obj, dict) or obj.get("kind") == "CustomResourceDefinition":
        return
    for item in lenient.mappings(obj):
        if item.get("kind") in ("Secret", "SecretList"):
            for secret in lenient.within(item):
                yield from in_secret(secret)
    yield from passwords.in_settings(obj, names_a_password)


def in_secret(secret: Any) -> Iterator[str]:
    """Yield a Secret's values. Patches and malformed Secrets count too, since the server quotes what it refuses."""
    if not isinstance(secret, dict):
        return
    data, plain = secret.get("data"), secret.get("stringData")
    if secret.get("type") == "kubernetes.io/service-account-token" and isinstance(data, dict):
        data = data.get("token")
    for value in lenient.texts(data):
        yield value
        with suppress(ValueError):
            yield base64.b64decode(value).decode(errors="replace")
    yield from lenient.texts(plain)
    for key in (key for field in (data, plain) if isinstance(field, dict) for key in field):
        yield from re.findall("[:=](.+)", str(key))  # YAML reads {a:b} as one key.


def in_patch(patch: Any) -> Iterator[str]:
    """Yield the values in a merge patch or a JSON patch of a Secret."""
    yield from in_secret(patch)
    if isinstance(patch, list):
        for operation in patch:
            if isinstance(operation, dict) and (field := re.match(r"/(\w+)", str(operation.get("path")))):
                yield from in_secret({field[1]: operation.get("value")})


def in_text(text: str) -> Iterator[str]:
    """Only the documents that hold a Secret or speak of a password are parsed, since the others can have megabytes."""
    for part in _DOCUMENT_START.split(text):
        if _SECRET_KIND.search(part) or (_OTHER_KIND.search(part) and "passw" in part.lower()):
            for document in lenient.parse(part):
                yield from in_object(document)


def in_settings(data: Any) -> Iterator[str]:
    """Yield the secrets in vars or Helm values, which can hold whole manifests as objects or as text."""
    yield from passwords.in_settings(data)
    yield from in_object({"items": data})
    for text in lenient.texts(data):
        yield from in_text(text)


def at_path(path: Path) -> Iterator[str]:
    """Yield the secrets in a file or a folder of manifests, a kustomization, or a chart."""
    if is_chart(path):
        yield from in_chart(path)
        return
    for file in files_of(path):
        text = lenient.read(file)
        yield from in_text(text)
        if file.name in KUSTOMIZATIONS:
            yield from _in_kustomization(text, file.parent)


def is_chart(path: Path) -> bool:
    return os.path.isfile(path if path.name.endswith((".tgz", ".tar.gz")) else path / "Chart.yaml")  # noqa: PTH113


def files_of(path: Path) -> list[Path]:
    """Return the YAML and JSON files at the path, and those that its kustomizations lead to."""
    found: dict[Path, None] = {}
    seen: set[Path] = set()
    places = [path]
    while places:
        place = places.pop()
        entries = lenient.files_at(place)
        kustomizations = [file for file in entries if file.name in KUSTOMIZATIONS]
        files = [file for file in kustomizations or entries if file == path or _is_manifest(file)]
        found |= dict.fromkeys(files)
        for file in kustomizations:
            named = {Path(os.path.realpath(file.parent / text)) for text in _paths_in(file)}
            places += sorted(named - seen)
            seen |= named
    return list(found)


def _is_manifest(file: Path) -> bool:
    return file.name in KUSTOMIZATIONS or file.name.lower().endswith(SUFFIXES)


def _paths_in(kustomization: Path) -> Iterator[str]:
    for content in lenient.parse(lenient.read(kustomization)):
        for key in ("resources", "bases", "components", "patches", "patchesStrategicMerge", "patchesJson6902"):
            texts = lenient.texts(content.get(key)) if isinstance(content, dict) else ()
            yield from (text for text in texts if text and os.path.exists(kustomization.parent / text))  # noqa: PTH110


def _in_kustomization(text: str, folder: Path) -> Iterator[str]:
    yield from passwords.in_addresses(text)
    for content in lenient.mappings(lenient.parse(text)):
        for generator in lenient.mappings(content.get("secretGenerator")):
            yield from map(literal_value, lenient.texts(generator.get("literals")))
            for source in lenient.texts(generator.get("files")):
                yield from file_values(source, folder)
            for name in lenient.texts([generator.get("envs"), generator.get("env")]):
                yield from env_values(lenient.read(folder / name))
        if isinstance(target := content.get("target"), dict) and target.get("kind") == "Secret":
            for patch in lenient.parse(str(content.get("patch") or lenient.read(folder / str(content.get("path"))))):
                yield from in_patch(patch)
        for patch_text in lenient.texts([content.get("patch"), content.get("patchesStrategicMerge")]):
            yield from in_text(patch_text)


def literal_value(pair: str) -> str:
    """Return the value of KEY=VALUE. Text without a key is all value, since kubectl quotes it when refusing it."""
    return (pair.partition("=")[2] or pair.strip("=")).strip("\"'")


def file_values(source: str, folder: Path) -> Iterator[str]:
    """Yield the contents of the files that [KEY=]PATH puts in a Secret."""
    return map(lenient.read, lenient.files_at(folder / (source.partition("=")[2] or source)))


def env_values(text: str) -> Iterator[str]:
    """Yield the values of an env file. A line with only a name takes its value from the environment."""
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            yield os.environ.get(line) or literal_value(line)


def in_chart(chart: Path) -> Iterator[str]:
    """Yield the secrets in the values.yaml of a chart and its subcharts. The chart is a folder or an archive."""
    if os.path.isdir(chart):  # noqa: PTH112
        yield from in_settings(lenient.parse(lenient.read(chart / "values.yaml")))
        yield from passwords.in_addresses(lenient.read(chart / "Chart.yaml"))
        for subchart in chart.glob("charts/*"):
            yield from in_chart(subchart)
        return
    with suppress(OSError, EOFError, tarfile.TarError), tarfile.open(chart) as archive:
        for member in archive:
            if member.name.endswith("/values.yaml") and (file := archive.extractfile(member)):
                yield from in_settings(lenient.parse(lenient.decode(file.read(lenient.MOST_BYTES))))


def in_unrendered(chart: Path, given: list[Any]) -> Iterator[str]:
    """Yield the given values that the chart's templates would put in a Secret, without rendering the chart."""
    templates = (part for file in chart.glob("templates/**/*") for part in _DOCUMENT_START.split(lenient.read(file)))
    for template in filter(_SECRET_KIND.search, templates):
        for content in re.findall(r"(?ms)^(?:data|stringData):(.*?)(?=^\w|\Z)", template):
            for path in re.findall(r"\.Values\.([\w.]+)", content):
                for values in given:
                    for key in path.split("."):
                        values = values.get(key) if isinstance(values, dict) else None
                    yield from lenient.texts(values)
