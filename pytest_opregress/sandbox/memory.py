"""How much memory a container holds that no cgroup could reclaim."""

import re
from contextlib import suppress
from pathlib import Path

# The sandbox keeps a container's written files in memory too, but a node would have those on its disk.
_SHARED_MEMORY = re.compile(rb" (?:/dev/zero|/dev/shm/|/memfd:|/SYSV).*\n(?:.*\n)*?Pss: +(\d+) kB")


def is_over(limit: int, proc: Path) -> bool:
    """`proc` is the container's own /proc, which lists only its processes. Raises OSError once it has ended."""
    processes = [entry for entry in proc.iterdir() if entry.name.isdigit()]
    return sum(map(_upper_bound, processes)) * 1024 > limit and _anonymous_kilobytes(processes) * 1024 > limit


def _upper_bound(process: Path) -> int:
    """This is quick to read, but counts a page once for each process that shares it."""
    with suppress(OSError, KeyError):
        sizes = _sizes_in((process / "status").read_bytes())
        return sizes[b"RssAnon"] + sizes[b"RssShmem"]
    return 0


def _anonymous_kilobytes(processes: list[Path]) -> int:
    """Pages of files are left out, and so are those that a program has given back with MADV_FREE."""
    kilobytes: dict[object, int] = {}
    for process in processes:
        with suppress(OSError, KeyError):
            addresses, _, table = (process / "smaps_rollup").read_bytes().partition(b"\n")
            sizes = _sizes_in(table)
            shared = _SHARED_MEMORY.findall((process / "smaps").read_bytes()) if sizes[b"Pss_Shmem"] else []
            # Between vfork and exec a child has its parent's very addresses, and reports all their pages as its own.
            is_a_fork = sizes[b"Pss_Anon"] < sizes[b"Anonymous"]
            own = sizes[b"Pss_Anon"] - sizes[b"LazyFree"] + sum(map(int, shared))
            kilobytes[process if is_a_fork else addresses] = own
    return sum(kilobytes.values())


def _sizes_in(table: bytes) -> dict[bytes, int]:
    return {name: int(size) for name, size in re.findall(rb"(\w+):\s+(\d+) kB", table)}
