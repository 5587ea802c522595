"""Installs conda packages into a folder, printing progress a line at a time.

Usage: python -m pytest_opregress.programs.conda_install PREFIX SPEC...

The exit status is 3 if the channel answered, but lacks a package.

It is a program of its own so that an interrupt stops it at once, and its threads stay out of pytest.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, cast

import rattler
from rattler.exceptions import SolverError


class Reporter:
    def __init__(self, total: int) -> None:
        self.total = total
        self.received: dict[int, int] = {}
        self.shown_at = time.monotonic()

    def on_download_start(self, _cache_entry: int) -> int:
        index = len(self.received)
        self.received[index] = 0
        return index

    def on_download_progress(self, index: int, received: int, _total: int | None) -> None:
        self.received[index] = received
        if time.monotonic() - self.shown_at > 2:
            self.shown_at = time.monotonic()
            print(f"{sum(self.received.values()) / 1e6:.0f} of {self.total / 1e6:.0f} MB", flush=True)

    def __getattr__(self, _other_callback: str) -> Any:
        return lambda *_: 0


async def install(prefix: Path, specs: list[str]) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        records = await rattler.solve(
            [os.environ.get("OPREGRESS_CHANNEL") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(scratch, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=Path(scratch, "packages"),
            execute_link_scripts=False,
            show_progress=False,
            reporter=cast(Any, Reporter(sum(record.size or 0 for record in records))),
        )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(Path(sys.argv[1]).absolute(), sys.argv[2:]))
    except Exception as error:  # rattler's errors share no narrower base
        print(f"error: {error}", flush=True)
        status = 3 if isinstance(error, SolverError) else 1
    os._exit(status)  # rattler's threads can crash an orderly shutdown
