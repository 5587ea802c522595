"""Finds passwords by what stands around them: the key above them, a URL, or the form of a login."""

import base64
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from pytest_opregress.redaction import lenient

MOST_LAYERS = 4  # of files within files
PLACEHOLDER = re.compile(r"\$\{[^{}]*\}|\$\([^()]*\)|\{\{.*\}\}")
_NOTHING = ("", "~", "null", "none", "nil")
_VARIABLE_OR_FILE = re.compile(r"\$[A-Z_]+|(~|\.*)(/[a-z0-9_.-]+){2,}|[\w./-]+\.(key|pem|json|ya?ml|txt)")
_CONTENT_KEYS = ("value", "plain", "text", "data", "stringData")  # as in `password: {value: x}`
# Text that has none of these words is not searched further.
_HINT = re.compile("pass|pw|token|secret|cred|key|auth|pin|identified|basic|bearer|@")
_ADDRESSES = (
    re.compile(r'://[^\s:/@"]{0,200}:((?:(?!://)[^\s"]){1,500})@'),  # up to the last @, since one may be unescaped
    re.compile(r"://[^\s:/@]{0,200}:([^\s@]{1,500})@"),
    re.compile(r"://([\w-]{20,500})(?::[\w-]*)?@"),  # a token in the place of the user
    re.compile(r"(?<![^\s\"'=])[\w.-]{1,200}:(?!//)(\S{1,500})@(?!sha\d+:)[\w(]"),  # Go's user:password@tcp(host)
    re.compile(r"jdbc:oracle:\w+:\w+/(\S{1,500})@"),
)
_QUOTED = r""""(?P<double>(?:[^"\\\n]|\\.){0,2000})"|'(?P<single>(?:[^'\n]|''){0,2000})'"""
_KEY = r"(?<![\w.-])(?P<key>[\w.-]{2,100})"
_ASSIGNMENTS = (
    re.compile(rf"""{_KEY}["']?[ \t]*=>?[ \t]*"""),
    re.compile(rf"""(?m)(?:^|[{{,;"'(\[])[ \t-]{{0,100}}{_KEY}["']?[ \t]*:[ \t]*"""),  # not a colon within prose
)
_ASSIGNED = re.compile(
    rf"{_QUOTED}|(?<==)\{{(?P<braced>[^{{}}\n]{{1,500}})\}}|(?P<bare>(?!\$\()[^\s{{\[|>].{{0,2000}})"
)
# Formats disagree on what ends a value, so each pattern gives one reading. A space after a-z may be in a passphrase.
_ENDS = tuple(map(re.compile, (";", "&", ",", "[\"']", r"\s+(#|-|[\w.-]+=)", r"(?<![a-z])\s", r"\r|$")))
_SPELLINGS = (
    re.compile(rf"{_KEY}[ \t]+(?:{_QUOTED})"),  # SQL's PASSWORD 'x'
    re.compile(rf"(?m)^[ \t]*{_KEY}[ \t]+(?P<bare>[^\s=:]\S*)[ \t\r]*$"),  # redis.conf
    re.compile(r"\blogin\s+\S+\s+(?P<key>password)\s+(?P<bare>\S+)"),  # .netrc
    re.compile(r"(?<!\S)(?P<key>--[\w-]{2,100})[ \t]+(?P<bare>[^\s\"'-]\S*)"),
    re.compile(r"<(?P<key>[\w.:-]{2,100})(?: [^<>]*)?>\s*(?:<!\[CDATA\[)?(?P<bare>[^<]{1,500}?)(?:\]\]>)?\s*</"),
)
_OPTION = re.compile(r"--[\w.-]+")
_IDENTIFIED = re.compile(rf"(?i)\bidentified\s+(?:with\s+\w+\s+)?by\s+(?:{_QUOTED})")
_AUTHORIZATION = re.compile(r"\b(?:Basic|Bearer) ([\w.~+/=-]{7,}[\w=])")
_LOGINS = (
    # An htpasswd file has this form, and so do host:port and image:version, which are left out.
    re.compile(r"(?m)^[\w.@$+-]{1,200}:(?!//|(?:\d{1,5}|v?\d+\.[\d.]+)(?:[,/;:]|\r?$))(\S.{0,500}?)\r?$"),
    re.compile(r"(?m)^[^\s:]+:(?:\d+|\*):[^\s:]+:[^\s:]+:(.+?)\r?$"),  # .pgpass
    re.compile(r'(?m)^"[^"\n]+"[ \t]+"(.+)"'),  # PgBouncer's list of users
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FORMAT = r"(_(value|string|text|plain|data|base|b))*$"  # as in tokenValue and passB64, whose digits are no word
_PASSWORD = re.compile(r"pass_?(word|wd|phrase|code)s?(?=_|$)")
_SHORT_PASSWORD = re.compile(rf"(^|(?<!proxy)_|root|admin|user|bind|db|require|store|key)(pass|pwd?){_FORMAT}")
_KEY_PURPOSES = "api|access|secret|private|licen[cs]e|encryption|signing|master|account|shared|client|auth|app|session"
_OTHER_SECRET = re.compile(
    rf"(token|secret|credential|creds|masterauth|(^|_)(pin|authorization)|({_KEY_PURPOSES})_?key)s?{_FORMAT}"
)
_NEVER_AN_OBJECT = re.compile(rf"(token|client_?secret|(api|secret_?access|licen[cs]e)_?key){_FORMAT}")
# After "password" or under `secrets`, each of these words makes the name that of a setting or a reference.
_ABOUT_A_SECRET = re.compile(
    r"_(name|namespace|key|path|file|filename|dir|url|ref|secret|from|env|var|variable|source|provider|backend|store"
    r"|controller|command|id|field|attribute|label|annotation|prompt|policy|length|min|max|pattern|regex|type|mode"
    r"|method|driver|stdin|format|encryption|algorithm|scheme|auth|authentication|enabled|required|check|reset|rotation|update"
    r"|interval|expiry|expiration|age|lifetime|timeout)s?(_|$)"
)
_REFERENCE = re.compile(
    r"(^|_)(existing(_.*)?|pull|tls|ssl|cert|certificate|ca|password|credentials?|config|env|from|external)_?secret"
    r"|(^|_)(ref|selector)(_|$)"
)
_AMOUNT = re.compile(r"(^|_)(max|min|num)_")
_SWITCH = re.compile(r"--(no|ask|skip)-")


def in_secret(value: str) -> Iterator[str]:
    """Yield the passwords inside a value that is itself a secret."""
    for text in (value, decoded(value)):
        yield from in_text(text)
        yield from in_login(text)


def in_login(text: str) -> Iterator[str]:
    return (found[1] for pattern in _LOGINS for found in pattern.finditer(text))


def in_addresses(text: str) -> Iterator[str]:
    if "@" not in text:
        return
    for pattern in _ADDRESSES:
        for found in pattern.finditer(text):
            yield from filter(_could_be_password, (found[1], unquote(found[1])))


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """True if a setting of this name holds a password, a token or a key."""
    words = _words(name)
    is_other = _OTHER_SECRET.search(words) and not _REFERENCE.search(words) and not _AMOUNT.search(words)
    is_annotation = "/" in name  # such as checksum/secret
    return bool(is_other and not is_annotation) or _is_password(name)


def in_text(text: str, is_secret: Callable[[str], bool] = names_a_secret, layer: int = 0) -> Iterator[str]:
    """Yield the passwords in a URL, a connection string or a configuration file of any common format."""
    if layer > MOST_LAYERS or not re.search(r"[:=<\s]", text):
        return
    yield from in_addresses(text)
    if not _HINT.search(text.lower()):
        return
    yield from (found[1] for found in _AUTHORIZATION.finditer(text) if not found[1].isalpha() or decoded(found[1]))
    values = [*_IDENTIFIED.finditer(text)]
    values += [found for pattern in _SPELLINGS for found in pattern.finditer(text) if is_secret(found["key"])]
    for key in (found for pattern in _ASSIGNMENTS for found in pattern.finditer(text)):
        if is_secret(key["key"]) and (value := _ASSIGNED.match(text, key.end())):
            values.append(value)
    yield from filter(_could_be_password, (reading for value in values for reading in _readings(value)))
    if ":" in text:
        for document in lenient.parse(text):
            if isinstance(document, dict | list):
                yield from in_settings(document, is_secret, layer + 1)


def in_settings(data: Any, is_secret: Callable[[str], bool] = names_a_secret, layer: int = 0) -> Iterator[str]:
    """Yield the values whose keys name a secret, and the passwords inside the other values."""
    return (password for *_, password in places([data], is_secret, layer))


def places(data: Any, is_secret: Callable[[str], bool], layer: int = 0) -> Iterator[tuple[Any, Any, str]]:
    """Yield (collection, index or key, password) for each password within a list or a mapping."""
    stack: list[tuple[Any, Any, str, bool]] = [([data], 0, "", False)]
    while stack:
        holder, place, key, is_hidden = stack.pop()
        value = holder[place]
        if isinstance(value, list | tuple):
            for index, (before, item) in enumerate(pairwise(["", *value])):
                follows_option = isinstance(before, str) and bool(_OPTION.fullmatch(before)) and is_secret(before)
                stack.append((value, index, key, is_hidden or (follows_option and not str(item).startswith("-"))))
        elif isinstance(value, dict):
            for name, item in value.items():
                if item in (None, "") and re.search("[:=]", str(name)):  # YAML reads {password:x} as one key.
                    yield from ((value, name, password) for password in in_text(str(name), is_secret, layer))
                elif not isinstance(item, dict) or not names_a_reference(str(name)):
                    is_held = is_hidden and _holds_content(key, str(name))
                    stack.append((value, name, str(name), is_held or _is_secret_entry(value, str(name), is_secret)))
        elif isinstance(value, str | int | float) and not isinstance(value, bool) and _could_be_password(str(value)):
            text = str(value)
            if is_hidden or (key == "auth" and ":" in decoded(text)):  # The latter is a docker config's login.
                yield holder, place, text
            else:
                inner = in_addresses(text) if key == "description" else in_text(text, is_secret, layer)
                yield from ((holder, place, password) for password in inner)


def decoded(text: str) -> str:
    """Decode base64 that holds printable text. Returns "" for anything else."""
    with suppress(ValueError):
        plain = base64.b64decode("".join(text.split()), validate=True).decode()
        if "".join(plain.split()).isprintable():
            return plain
    return ""


def _is_secret_entry(mapping: dict[Any, Any], key: str, is_secret: Callable[[str], bool]) -> bool:
    if key == "value":  # as in a container's `env`
        return is_secret(str(mapping.get("name") or mapping.get("key")))
    if key == "secrets" and isinstance(mapping[key], list):  # the names of Secrets, or the verbs of a rule
        return False
    if key == "secretKey" and (mapping.get("secretName") or mapping.get("existingSecret") or "remoteRef" in mapping):
        return "accessKey" in mapping  # Otherwise it names a key of that Secret.
    return key.count(" ") < 2 and is_secret(key)  # Prose with a colon in it is YAML too.


def _holds_content(parent: str, key: str) -> bool:
    """Each entry of `passwords` is a secret, while `secret` and `credentials` have settings and user names too."""
    is_collection = parent.lower().endswith(("passwords", "tokens", "secrets", "keys", "data"))
    return key in _CONTENT_KEYS or (is_collection and not names_a_setting(key))


def _readings(value: re.Match[str]) -> Iterator[str]:
    written = value.groupdict()
    if bare := written.get("bare"):
        cuts = {bare[: end.start()].strip() for pattern in _ENDS if (end := pattern.search(bare))}
        texts = cuts | set(map(unquote, cuts))
    else:
        texts = {written.get("double") or written.get("braced") or (written.get("single") or "").replace("''", "'")}
    for text in texts:
        yield from (text, re.sub(r"\\(.)", r"\1", text))


def _could_be_password(text: str) -> bool:
    text = text.strip()
    is_path = text.startswith("/") and os.path.exists(text)  # noqa: PTH110 - Path.exists raises for long text
    return not (text.lower() in _NOTHING or PLACEHOLDER.fullmatch(text) or _VARIABLE_OR_FILE.fullmatch(text) or is_path)


@lru_cache(maxsize=4096)
def names_a_password(name: str) -> bool:
    """A stricter test for manifests, where a key that ends in "secret" or "credentials" mostly names an object."""
    return _is_password(name) or bool(_NEVER_AN_OBJECT.search(_words(name)) and names_a_secret(name))


def names_a_reference(name: str) -> bool:
    """True for a key like `existingSecret`, whose content only says where to find a secret."""
    return bool(_REFERENCE.search(_words(name)))


def names_a_setting(name: str) -> bool:
    """True for a key like `backend` or `mountPath`, which can stand among secrets without being one."""
    return bool(_ABOUT_A_SECRET.search(f"_{_words(name)}"))


def _is_password(name: str) -> bool:
    words = _words(name)
    if found := _PASSWORD.search(words):
        return not _ABOUT_A_SECRET.search(words, found.end()) and not _SWITCH.match(name)
    return bool(_SHORT_PASSWORD.search(words))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name[-200:])).lower()
