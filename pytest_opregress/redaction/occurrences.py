"""Finds a value in text where it is escaped, cut short, or part of a longer base64."""

import base64
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from urllib.parse import unquote

MOST_LAYERS = 4
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_UTF_8 = r"{0}[cd]{1}{0}[89ab]{1}|{0}e{1}(?:{0}[89ab]{1}){{2}}|{0}f{1}(?:{0}[89ab]{1}){{3}}|{0}{1}{1}"
_HEX = "[0-9a-f]"
SHORTEST_END = 4
SHORTEST_MIDDLE = 8
_BROKEN_ESCAPE = re.compile(r"""[\\'" %ux0-9a-fA-F]*""")  # A cut can leave this between itself and the piece.
_LONGEST_ESCAPE = 6
_EDGE = "\0"
_MANY_CUTS = 20  # With this many cuts, an index is cheaper than a search of every value for each cut.
_CUT = re.compile(r""" ?\.\.\.|['"]\n[E -]*b?['"]""")  # an ellipsis, or where pprint wraps a string
# Once pytest skips the identical characters of two strings, each line of its diff can begin within a value.
_SKIPPING = re.compile(r"Skipping \d+ identical")
_DIFF_LINE = re.compile(r"^E? +(?:- )?", re.MULTILINE)
_GAP = re.compile(r"(?m)^E(?= )|\s+")  # pytest starts each line of an error with an E.
_RUN = re.compile(r"(?m)(?!^E )[\w+/-]+={0,2}")
_URL_SAFE = str.maketrans("-_", "+/")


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


def unescaped_readings(text: str) -> Iterator[Reading]:
    """Yield the text itself, and what each order of decoding makes of it."""
    layer = [Reading(text, lambda position: position)]
    seen = {text}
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


def find_fragments(text: str, values: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each piece of a value next to a cut. The caller has replaced each + with a space."""
    cuts = [*_CUT.finditer(text), *(_DIFF_LINE.finditer(text) if _SKIPPING.search(text) else ())]
    if not cuts:
        return
    is_known = _piece_test(values, is_indexed=len(cuts) >= _MANY_CUTS)
    for cut in cuts:
        if cut.re is _CUT and (length := _length(text, cut.start(), -1, is_known)):
            yield cut.start() - length, cut.start()
        if length := _length(text, cut.end(), 1, is_known):
            yield cut.end(), cut.end() + length


def _piece_test(values: Sequence[str], is_indexed: bool) -> Callable[[str], bool]:
    """Return a test of whether some value holds a piece. _EDGE beside the piece ties it to that end of the value."""
    joined = _EDGE.join(["", *values, ""])
    if not is_indexed:
        return lambda piece: piece in joined
    size = SHORTEST_END + len(_EDGE)
    index = {joined[start : start + size] for start in range(len(joined))}
    return cache(lambda piece: piece[:size] in index and piece[-size:] in index and piece in joined)


def _length(text: str, cut: int, direction: int, is_known: Callable[[str], bool]) -> int:
    """Return how far a piece of a value reaches from the cut, forwards (1) or backwards (-1)."""
    room = len(text) - cut if direction > 0 else cut

    def piece(near: int, far: int) -> str:
        return text[cut + near : cut + far] if direction > 0 else text[cut - far : cut - near]

    def reach(gap: int) -> int:
        least = gap + SHORTEST_MIDDLE
        if least > room or not is_known(piece(gap, least)):
            return 0
        far = least - 1 + bisect_left(range(least, room + 1), True, key=lambda far: not is_known(piece(gap, far)))
        return far if len(piece(gap, far).strip()) >= SHORTEST_END else 0

    def is_end(gap: int, far: int) -> bool:
        return far <= room and is_known(piece(gap, far) + _EDGE if direction > 0 else _EDGE + piece(gap, far))

    nearest = piece(0, min(room, _LONGEST_ESCAPE))[::direction]
    gaps = [gap for gap in range(len(nearest) + 1) if _BROKEN_ESCAPE.fullmatch(nearest[:gap])]
    ends = [gap + size for gap in gaps for size in range(SHORTEST_END, SHORTEST_MIDDLE) if is_end(gap, gap + size)]
    return max([*map(reach, gaps), *ends])


def base64_cores(value: str) -> set[str]:
    """Return the base64 characters that depend on the value alone, for each of its three offsets in a 3-byte group."""
    raw = value.encode(errors="replace")
    return {
        base64.b64encode(bytes(shift) + raw).decode()[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        for shift in range(3)
    }


def find_in_base64(text: str, known: Collection[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each whole run of base64 with part of a core, since its neighbours leak a few bits."""
    joined = _GAP.sub("", text).translate(_URL_SAFE)
    if not (present := [core for core in known if core in joined]):
        return
    runs = list(_RUN.finditer(text))
    joined = "".join(run[0] for run in runs).translate(_URL_SAFE)
    ends = list(accumulate(len(run[0]) for run in runs))
    for core in present:
        for found in re.finditer(re.escape(core), joined):
            first, last = bisect_right(ends, found.start()), bisect_right(ends, found.end() - 1)
            if last + 1 < len(runs) and re.fullmatch(r".{,3}=", runs[last + 1][0]):
                last += 1
            yield runs[first].start(), runs[last].end()
