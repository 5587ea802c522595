"""Finds a value in the base64 of a longer text, such as `user:password`, also where its lines are wrapped."""

import base64
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import accumulate

_GAP = re.compile(r"(?m)^E(?= )|\s+")  # pytest starts each line of an error with an E.
_RUN = re.compile(r"(?m)(?!^E )[\w+/-]+={0,2}")
_URL_SAFE = str.maketrans("-_", "+/")


def cores(value: str) -> set[str]:
    """The characters that depend on the value alone, for each of the three places at which it can start in a group."""
    raw = value.encode(errors="replace")
    return {
        base64.b64encode(bytes(shift) + raw).decode()[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        for shift in range(3)
    }


def find(text: str, known: Collection[str]) -> Iterator[tuple[int, int]]:
    """The start and end of each run of base64 that holds some of a core. Its neighbours give away a few bits."""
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
