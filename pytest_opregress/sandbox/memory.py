"""How much memory a container holds that no cgroup could reclaim."""

import mmap
import re
from contextlib import suppress
from pathlib import Path


def is_over(limit: int, proc: Path) -> bool:
    """`proc` is the container's own /proc, which lists only its processes. Raises OSError once it has ended."""
    processes = [entry for entry in proc.iterdir() if entry.name.isdigit()]
    return sum(map(_upper_bound, processes)) > limit and _anonymous_bytes(processes) > limit


def _upper_bound(process: Path) -> int:
    """This is quick to read, but counts a page once for each fork that shares it."""
    with suppress(OSError):
        _, resident, of_files, *_ = map(int, (process / "statm").read_bytes().split())
        return (resident - of_files) * mmap.PAGESIZE
    return 0


def _anonymous_bytes(processes: list[Path]) -> int:
    """Pages of files are left out, and so are those that a program has given back with MADV_FREE."""
    kilobytes: dict[object, int] = {}
    for process in processes:
        with suppress(OSError, KeyError):
            addresses, _, table = (process / "smaps_rollup").read_text().partition("\n")
            sizes = {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", table)}
            # Between vfork and exec a child has its parent's very addresses, and reports all their pages as its own.
            shares_pages = sizes["Pss_Anon"] < sizes["Anonymous"]
            kilobytes[process if shares_pages else addresses] = sizes["Pss_Anon"] - sizes["LazyFree"]
    return sum(kilobytes.values()) * 1024
