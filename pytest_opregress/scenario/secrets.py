"""Learns the secrets that a scenario or a step spells out, before validation, since an error message quotes them."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_opregress.kube.objects import dig, maps
from pytest_opregress.kube.resources import SECRETS
from pytest_opregress.redaction import commands, lenient, manifests, passwords
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.scenario.scalars import Scalar, folder_of, unwrap


def learn_vars(redactor: Redactor, variables: Mapping[str, Any], folder: Path) -> None:
    """A var that names a file, such as `secret: login.yaml`, only refers to a secret."""
    for spelling in _spellings(dict(variables)):
        _learn(redactor, (text for text in manifests.in_settings(spelling) if not _is_file(text, folder)))


def learn_scenario(redactor: Redactor, content: Mapping[str, Any], folder: Path) -> None:
    """`content` has a scenario's keys, with the vars filled in."""
    for step in maps(content, "steps"):
        learn_step(redactor, step, folder)
    images = content.get("images")
    if not isinstance(images, dict):
        return
    for image in images.values():
        for key in ("run", "entrypoint"):
            _learn_command(redactor, dig(image, key), folder)
        _learn(redactor, passwords.in_settings(dig(_as_text(image), "build", "args")))


def learn_step(redactor: Redactor, step: Mapping[str, Any], folder: Path) -> None:
    """Learn the secrets in the step itself. `Sources` learns those of the manifests and charts that the step names."""
    _learn_command(redactor, step.get("run"), folder)
    for spelling in _spellings([value for key, value in step.items() if key != "run"]):
        for keys in spelling:
            redactor.names.learn_object(keys)
            for title in (keys, dig(keys, "object"), dig(keys, "pods"), dig(keys, "of")):
                if isinstance(title, str):
                    redactor.names.learn_title(title)
            _learn(redactor, manifests.in_object(keys))
            for text in lenient.texts(keys):  # A manifest that stands where a path should is quoted as one.
                _learn(redactor, manifests.in_text(text))
            _learn(redactor, manifests.in_settings(dig(keys, "values")))
            if SECRETS.answers_to(str(dig(keys, "object")).partition("/")[0].strip()):
                _learn(redactor, (*manifests.in_secret(keys.get("merge")), *manifests.in_secret(keys.get("matches"))))


def _learn_command(redactor: Redactor, command: Any, folder: Path) -> None:
    _learn(redactor, commands.in_command(_words(_as_text(command)), folder_of(command, folder)))


def _learn(redactor: Redactor, values: Iterable[str]) -> None:
    """Where a password holds a `${`, the error about that var would quote a part of it."""
    secrets = [value for value in values if not passwords.PLACEHOLDER.fullmatch(value)]
    redactor.learn_values([*secrets, *(name for value in secrets for name in re.findall(r"\$\{[^{}$]*\}?", value))])


def _spellings(data: Any) -> list[Any]:
    """An unquoted 0123 is sent as 83 in some places, and as it is written in others."""
    return [_as_text(data), unwrap(data)]


def _as_text(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _as_text(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_as_text, data))
    if isinstance(data, Scalar):
        return data.text
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def _is_file(text: str, folder: Path) -> bool:
    return os.path.isfile(folder / text) or os.path.isfile(text)  # noqa: PTH113 - Path.is_file raises for long text


def _words(command: Any) -> list[str]:
    return [word for item in command for word in lenient.texts(item)] if isinstance(command, list) else []
