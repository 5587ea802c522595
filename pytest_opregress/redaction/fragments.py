"""Finds what is left of a value where text was cut.

Text is often shortened before the Secret in it is known, and pytest shortens without asking.
Pieces are sought only beside a cut, since elsewhere they are just words that a value happens to hold.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache

SHORTEST_END = 4
SHORTEST_MIDDLE = 8
_BROKEN_ESCAPE = re.compile(r"""[\\'" %ux0-9a-fA-F]*""")  # A cut can leave this between itself and the piece.
_LONGEST_ESCAPE = 6
_EDGE = "\0"
_MANY_CUTS = 20  # From here on an index is cheaper than a search of every value for each cut.
_CUT = re.compile(r""" ?\.\.\.|['"]\n[E -]*b?['"]""")  # an ellipsis, or where pprint wraps a string
# Once pytest skips the identical characters of two strings, each line of its diff can begin within a value.
_SKIPPING = re.compile(r"Skipping \d+ identical")
_DIFF_LINE = re.compile(r"^E? +(?:- )?", re.MULTILINE)


def find(text: str, values: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The start and end of each piece. The caller has made a space of each plus."""
    cuts = [*_CUT.finditer(text), *(_DIFF_LINE.finditer(text) if _SKIPPING.search(text) else ())]
    if not cuts:
        return
    is_known = _search(values, is_indexed=len(cuts) >= _MANY_CUTS)
    for cut in cuts:
        if cut.re is _CUT and (length := _length(text, cut.start(), -1, is_known)):
            yield cut.start() - length, cut.start()
        if length := _length(text, cut.end(), 1, is_known):
            yield cut.end(), cut.end() + length


def _search(values: Sequence[str], is_indexed: bool) -> Callable[[str], bool]:
    """Tells whether a value holds a piece. An edge before or after the piece ties it to that end of the value."""
    joined = _EDGE.join(["", *values, ""])
    if not is_indexed:
        return joined.__contains__
    size = SHORTEST_END + len(_EDGE)
    index = {joined[start : start + size] for start in range(len(joined))}
    return cache(lambda piece: piece[:size] in index and piece[-size:] in index and piece in joined)


def _length(text: str, cut: int, direction: int, is_known: Callable[[str], bool]) -> int:
    """How far a piece reaches from the cut, forwards (1) or backwards (-1)."""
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
