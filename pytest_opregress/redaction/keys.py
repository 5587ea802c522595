"""Tells from the name of a var, a key or an option whether its value is a secret, or only refers to one."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FORMAT = r"(_(value|string|text|plain|data|base|b))*$"  # as in tokenValue and passB64, whose digits are no word
_PASSWORD = re.compile(r"pass_?(word|wd|phrase|code)s?(?=_|$)")
_SHORT_PASSWORD = re.compile(rf"(^|_|root|admin|user|bind|db|require|store|key)(pass|pwd?){_FORMAT}")
_KEY_PURPOSES = "api|access|secret|private|licen[cs]e|encryption|signing|master|account|shared|client|auth|app|session"
_OTHER_SECRET = re.compile(
    rf"(token|secret|credential|creds|masterauth|(^|_)(pin|authorization)|({_KEY_PURPOSES})_?key)s?{_FORMAT}"
)
# After "password", each of these words makes the name that of a setting or a reference.
_ABOUT_A_PASSWORD = re.compile(
    r"_(name|key|path|file|filename|dir|url|ref|secret|from|env|var|variable|source|provider|command|id|field|attribute"
    r"|label|prompt|policy|length|min|max|pattern|regex|type|mode|method|format|encryption|algorithm|scheme|auth"
    r"|authentication|enabled|required|check|reset|rotation|update|expiry|expiration|age|lifetime|timeout)s?(_|$)"
)
_REFERENCE = re.compile(
    r"(^|_)(existing(_.*)?|pull|tls|ssl|cert|certificate|ca|password|credentials?|config|env|from|external)_?secret"
    r"|(^|_)(ref|selector)(_|$)"
)
_AMOUNT = re.compile(r"(^|_)(max|min|num)_")


@lru_cache(maxsize=4096)
def names_a_password(name: str) -> bool:
    words = _words(name)
    if found := _PASSWORD.search(words):
        return not _ABOUT_A_PASSWORD.search(words, found.end())
    return bool(_SHORT_PASSWORD.search(words))


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """A password, a token or a key."""
    words = _words(name)
    is_other = _OTHER_SECRET.search(words) and not _REFERENCE.search(words) and not _AMOUNT.search(words)
    return bool(is_other) or names_a_password(name)


def names_a_reference(name: str) -> bool:
    """Such as `existingSecret`. Whatever is under it only says where to find a secret."""
    return bool(_REFERENCE.search(_words(name)))


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name[-200:])).lower()
