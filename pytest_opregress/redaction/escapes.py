"""Reads text with its escapes undone, and remembers where each character came from.

Programs escape different characters and nest their encodings, so no list of a value's encoded forms is complete.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

MOST_LAYERS = 4
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_UTF_8 = r"{0}[cd]{1}{0}[89ab]{1}|{0}e{1}(?:{0}[89ab]{1}){{2}}|{0}f{1}(?:{0}[89ab]{1}){{3}}|{0}{1}{1}"
_HEX = "[0-9a-f]"


def _unescape(escape: str) -> str:
    if escape[1] == "x":
        return unquote(escape.replace("\\x", "%"))
    if escape[1] == "u":
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    return chr(int(escape[2:], 16)) if escape[1] == "U" else _LETTERS.get(escape[1], escape[1])


# Each match stands for one character.
_BACKSLASHES = (
    _UTF_8.format(r"(?-i:\\x)", _HEX),
    rf"(?-i:\\u)d[89ab]{_HEX}{{2}}(?-i:\\u)d[c-f]{_HEX}{{2}}",
    rf"(?-i:\\u){_HEX}{{4}}",
    rf"(?-i:\\U)00(?:0{_HEX}|10){_HEX}{{4}}",
    r"""(?-i:\\[abfnrtv\\/'"])""",
)
_ENCODINGS: tuple[tuple[re.Pattern[str], Callable[[str], str]], ...] = (
    (re.compile(rf"(?=\\)(?:{'|'.join(_BACKSLASHES)})", re.IGNORECASE), _unescape),  # JSON, Go's %q, Python's repr
    (re.compile(f"(?=%)(?:{_UTF_8.format('%', _HEX)})", re.IGNORECASE), unquote),
    (re.compile(r"""'"'"'|'\\''"""), lambda _: "'"),  # a shell's single quotes
)


@dataclass(frozen=True)
class Reading:
    """One way to read a text."""

    text: str
    origin: Callable[[int], int]  # from a position in this text to the one in the original


def readings(text: str) -> Iterator[Reading]:
    """The text itself, and what each order of decoding makes of it."""
    layer, seen = [Reading(text, lambda position: position)], {text}
    yield from layer
    for _ in range(MOST_LAYERS):
        decoded = (_decode(reading, *encoding) for reading in layer for encoding in _ENCODINGS)
        layer = list({reading.text: reading for reading in decoded if reading.text not in seen}.values())
        seen.update(reading.text for reading in layer)
        yield from layer


def _decode(source: Reading, pattern: re.Pattern[str], decode: Callable[[str], str]) -> Reading:
    ends, shifts = [0], [0]

    def replace(escape: re.Match[str]) -> str:
        character = decode(escape[0])
        shifts.append(shifts[-1] + len(escape[0]) - len(character))
        ends.append(escape.end() - shifts[-1])
        return character

    text = pattern.sub(replace, source.text)
    return Reading(text, lambda position: source.origin(position + shifts[bisect_right(ends, position) - 1]))
