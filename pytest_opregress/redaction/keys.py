"""Tells from the name of a var, a key or an option whether its value is a secret, or only refers to one."""

import re
from functools import lru_cache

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


@lru_cache(maxsize=4096)
def names_a_password(name: str) -> bool:
    """For manifests, where a key that ends in "secret" or "credentials" nearly always holds an object's name."""
    return _is_password(name) or bool(_NEVER_AN_OBJECT.search(_words(name)) and names_a_secret(name))


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """A password, a token or a key."""
    words = _words(name)
    is_other = _OTHER_SECRET.search(words) and not _REFERENCE.search(words) and not _AMOUNT.search(words)
    is_annotation = "/" in name  # such as checksum/secret
    return bool(is_other and not is_annotation) or _is_password(name)


def names_a_reference(name: str) -> bool:
    """Such as `existingSecret`. Whatever is under it only says where to find a secret."""
    return bool(_REFERENCE.search(_words(name)))


def names_a_setting(name: str) -> bool:
    """Such as `backend` or `mountPath`, which can stand among secrets."""
    return bool(_ABOUT_A_SECRET.search(f"_{_words(name)}"))


def _is_password(name: str) -> bool:
    words = _words(name)
    if found := _PASSWORD.search(words):
        return not _ABOUT_A_SECRET.search(words, found.end()) and not _SWITCH.match(name)
    return bool(_SHORT_PASSWORD.search(words))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name[-200:])).lower()
