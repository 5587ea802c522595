"""What a Dockerfile says of its image, as far as that can be known without building it."""

import copy
import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, join, normpath

from pytest_opregress.scenario.documents import MANIFEST, read_text

_VARIABLE = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<name>\w+)(?::?(?P<sign>[-+])(?P<other>[^}]*))?\})")
_HEREDOC = re.compile(r"""(?m)^(?P<instruction>.*<<-?["']?(?P<end>\w+).*)\n(?:.*\n)*?\t*(?P=end)$""")


@dataclass
class Stage:
    """What one `FROM`, and the instructions after it, make."""

    entrypoint: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    user: str = ""
    workdir: str = "/"
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)  # each path in the image, with its source in the project
    built_files: list[str] = field(default_factory=list)  # the paths that are copied from another stage
    commands: list[str] = field(default_factory=list)  # those of `RUN`


def read_stages(file: Path) -> list[Stage]:
    """The last stage is the image. Each `ARG` has its default, and one without stays as it is written."""
    text = re.sub(r"(?m)^\s*#.*\n?", "", read_text(file, MANIFEST).replace("\r\n", "\n"))
    text = _HEREDOC.sub(r"\g<instruction>", text)
    stages: list[Stage] = []
    named: dict[str, Stage] = {}
    defaults: dict[str, str] = {}
    for instruction, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*)", re.sub(r"\\[ \t]*\n", " ", text)):
        instruction, values = instruction.upper(), defaults | (stages[-1].environment if stages else {})
        words = _words(rest if instruction in ("ENTRYPOINT", "CMD") else _expanded(rest, values))
        if instruction == "ARG":
            defaults |= _pairs(words)
        elif instruction == "FROM" and (names := [word.lower() for word in words if not word.startswith("--")]):
            stages.append(copy.deepcopy(named.get(names[0], Stage())))
            named |= dict.fromkeys(names[2:], stages[-1])
        elif instruction == "RUN" and stages:
            stages[-1].commands.append(_expanded(rest, values))
        elif stages and words:
            _follow(stages[-1], instruction, words, file.parent)
    return stages


def _follow(stage: Stage, instruction: str, words: list[str], context: Path) -> None:
    match instruction:
        case "ENTRYPOINT":
            stage.entrypoint = words
        case "CMD":
            stage.arguments = words
        case "USER":
            stage.user = words[0]
        case "WORKDIR":
            stage.workdir = normpath(join(stage.workdir, words[0]))
        case "ENV":
            stage.environment |= _pairs(words) if "=" in words[0] else {words[0]: " ".join(words[1:])}
        case "COPY" | "ADD":
            _copy(stage, words, context)


def _copy(stage: Stage, words: list[str], context: Path) -> None:
    paths = [word for word in words if not word.startswith("--")]
    for source in paths[:-1]:
        local = Path(normpath(context / source.lstrip("/")))
        is_into_a_folder = basename(paths[-1]) in ("", ".") and not local.is_dir()
        target = normpath(join(stage.workdir, paths[-1], basename(source) if is_into_a_folder else ""))
        if any(word.startswith("--from=") for word in words):
            stage.built_files.append(target)
        else:
            stage.files[target] = local


def _words(text: str) -> list[str]:
    """An instruction's arguments, which are either a JSON list or words as in a shell."""
    flags, rest = re.findall(r"((?:--\S+\s+)*)(.*)", text.strip())[0]
    with suppress(ValueError):
        if isinstance(found := json.loads(rest), list):
            return [*flags.split(), *map(str, found)]
    with suppress(ValueError):
        return shlex.split(text)
    return text.split()


def _pairs(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words if "=" in word)


def _expanded(text: str, values: dict[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        value = values.get(found["bare"] or found["name"], "")
        if found["sign"] == "+":
            return found["other"] if value else ""
        return value or found["other"] or ("" if found["sign"] else found[0])

    return _VARIABLE.sub(value_of, text)
