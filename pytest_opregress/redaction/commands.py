"""Finds the secrets in a command line, and in the scripts and files that it names."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from pytest_opregress.redaction import lenient, manifests, passwords
from pytest_opregress.redaction.passwords import names_a_secret

MOST_LAYERS = 4  # of scripts that run scripts
_STDIN = "/dev/stdin"
_SHORT_OPTIONS = {"login": "-p", "mongosh": "-p", "redis-cli": "-a"}  # a command's option for a password
_SHELL = re.compile(r"(.*/)?(ba|da|a|k|z)?sh")
_SHEBANG = re.compile(rb"#!.*\b(ba|da|a|k|z)?sh\b")
_HERE_DOCUMENT = re.compile(r"""(?ms)<<-?[ \t]*["']?(\w+)\b["']?([^\n]{0,500})\n(.*?)^\s*\1[ \t]*$""")
_WORD = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|\$\([^()]*\)|\\.|[^\s;&|()<>"'\\])+"""
_TOKEN = re.compile(rf"(?s)#[^\n]*|(?P<word>{_WORD})|(?P<end>[;&|()\n])")
_ECHOED = re.compile(
    rf"""\b(?:echo|printf)(?:\s+(?:-\w+|["']?%s(?:\\n)?["']?))*\s+({_WORD})\s*(?:\|(?!\|)|>(?!&)|\))"""
)
_TAKES_ECHOED = re.compile(r"--from-(env-)?file|--from-literal\S*\$\(|-stdin\b|\bbase64\b(?! +(-d|--decode))")
_LITERAL_IN_CODE = re.compile(r"""["']--from-literal=[\w.-]+=([^"']+)""")  # in a program's list of arguments
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-([^{}]*))?\}|(\w+))")
_FILE_CONTENT = re.compile(r"\$\((?:cat |<) *([^\s()]+)\)")
_SETTING_SEPARATOR = re.compile(r"(?<!\\),(?![^{]*\})")  # Helm's: not an escaped comma, nor one in a {list}


def in_command(words: Sequence[str], folder: Path, stdin: str = "", layer: int = 0) -> Iterator[str]:
    """Yield the secrets of a command that runs in `folder`. `layer` counts the scripts that led to the command."""
    yield from manifests.in_text(stdin)
    for before, word in pairwise(["", *words]):
        is_script = bool(re.fullmatch(r"-[a-z]*c", before)) and any(map(_SHELL.fullmatch, words))
        yield from _in_word(word, is_script)
        if layer < MOST_LAYERS:
            read = lenient.read if before in (".", "source") else _script_at
            script = word if is_script or "create secret" in word else read(folder / word)
            yield from _in_script(script, folder, layer + 1)
    if {"mysql", "mysqladmin", "mysqldump", "mariadb"} & set(words):
        yield from (word[2:] for word in words if word.startswith("-p"))
    for option, value in _options(words):
        if any(_SHORT_OPTIONS.get(word) == option for word in words):
            yield value
        elif names_a_secret(option):
            yield from passwords.in_settings({option: value})
        elif option in ("-H", "--header"):
            yield from passwords.in_text(value)
        elif option in ("-u", "--user"):
            yield from passwords.in_login(value)
        elif option in ("-f", "--filename", "-k", "--kustomize"):
            yield from manifests.at_path(folder / value)
    if any(re.match(r"(?i)secrets?(/|$)", word) for word in words):
        yield from _for_a_secret(words, folder, stdin)
    if any(Path(word).name == "helm" for word in words):
        yield from _for_helm(words, folder)


def _in_word(word: str, is_script: bool) -> Iterator[str]:
    """Neither a whole script nor prose, such as the text of `echo "token: expired"`, is read as a setting."""
    is_setting = re.match(r"[\w.-]+ ?=|\S+$|\s*\{|(?i:authorization:|(create|alter) (user|role) )", word)
    yield from passwords.in_text(word) if is_setting and not is_script else passwords.in_addresses(word)
    yield from _LITERAL_IN_CODE.findall(word)
    yield from manifests.in_text(word.replace("\\n", "\n"))


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in pairwise([*words, "-"]):
        option, equals, value = word.partition("=")
        if word.startswith("-") and (equals or not following.startswith("-")):
            yield option, value if equals else following


def _for_a_secret(words: Sequence[str], folder: Path, stdin: str) -> Iterator[str]:
    """Yield the values of `create secret`, `patch secret` and oc's `set data secret/NAME`, whatever the program."""
    for option, value in _options(words):
        if option == "--from-literal":
            yield manifests.literal_value(value)
        elif option == "--from-file":
            for source in value.split(","):
                yield from [stdin] if source.endswith(_STDIN) else manifests.file_values(source, folder)
        elif option == "--from-env-file":
            for name in value.split(","):
                yield from manifests.env_values(stdin if name == _STDIN else lenient.read(folder / name))
        elif option in ("-p", "--patch", "--patch-file"):
            for patch in lenient.parse(lenient.read(folder / value) if option == "--patch-file" else value):
                yield from manifests.in_patch(patch)
    if ("set", "data") in pairwise(words):
        yield from (manifests.literal_value(word) for word in words if re.match(r"\w[\w.-]*=", word))


def _for_helm(words: Sequence[str], folder: Path) -> Iterator[str]:
    given = [values for option, value in _options(words) for values in _helm_values(option, value, folder)]
    yield from manifests.in_settings(given)
    for chart in filter(manifests.is_chart, (folder / word for word in words)):
        yield from manifests.in_chart(chart)
        yield from manifests.in_unrendered(chart, given)


def _helm_values(option: str, value: str, folder: Path) -> Iterator[object]:
    if option in ("-f", "--values"):
        for name in value.split(","):
            yield from lenient.parse(lenient.read(folder / name))
    elif option == "--set-json" and value.startswith("{"):
        yield from lenient.parse(value)
    elif option.startswith("--set"):
        for setting in [value] if option in ("--set-literal", "--set-json") else _SETTING_SEPARATOR.split(value):
            path, _, text = setting.partition("=")
            values: object = text if option == "--set-literal" else re.sub(r"\\(.)", r"\1", text)
            if option == "--set-file":
                values = lenient.read(folder / text)
            elif option == "--set-json":
                values = next(iter(lenient.parse(text)), text)
            for key in reversed(path.split(".")[: lenient.DEEPEST]):
                values = {key: values}
            yield values


def _script_at(file: Path) -> str:
    """Return the file's text if it is a shell script. The shebang is checked first, since most programs are large."""
    try:
        if not file.is_file():
            return ""
        with file.open("rb") as opened:
            return lenient.read(file) if file.suffix == ".sh" or _SHEBANG.match(opened.read(100)) else ""
    except (OSError, ValueError):
        return ""


def _in_script(script: str, folder: Path, layer: int) -> Iterator[str]:
    """Nothing is run, so of a shell's work only quotes, variables, `cd` and `$(cat FILE)` are followed."""
    variables = dict(os.environ) if script else {}
    for tokens in _commands(_HERE_DOCUMENT.sub(r"\2", script).replace("\\\n", "")):
        words = [_with_files(_expand(token, variables), folder) for token in tokens]
        variables |= {found[1]: found[2] for word in words if (found := re.fullmatch(r"(?s)(\w+)=(.*)", word))}
        if len(words) == 2 and words[0] == "cd":
            folder /= words[1]
        yield from in_command(words, folder, layer=layer)
    for document in _HERE_DOCUMENT.finditer(script):
        text = _substitute(document[3], variables)
        yield from manifests.in_text(text)
        yield from passwords.in_text(text)
    if _TAKES_ECHOED.search(script):
        for echoed in _ECHOED.finditer(script):
            text = _expand(echoed[1], variables)
            if not passwords.PLACEHOLDER.fullmatch(text):
                yield from (text, manifests.literal_value(text))


def _commands(script: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in _TOKEN.finditer(f"{script}\n"):
        if token["word"]:
            words.append(token["word"])
        elif token["end"] and words:
            yield words
            words = []


def _expand(token: str, variables: dict[str, str]) -> str:
    """Return the word that a shell would make of the token."""
    parts = re.findall(r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*"|(?:\\.|[^'"\\])+""", token)
    return "".join(part[1:-1] if part[0] == "'" else _substitute(_unquote(part), variables) for part in parts)


def _with_files(word: str, folder: Path) -> str:
    return _FILE_CONTENT.sub(lambda found: lenient.read(folder / found[1]).rstrip("\n") or found[0], word)


def _unquote(part: str) -> str:
    return " ".join(shlex.split(part)).replace("\\$", "$")


def _substitute(text: str, variables: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[3]) or found[2] or found[0], text)
