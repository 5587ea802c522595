"""Follows a log whose files are renamed as it grows."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class Tail:
    def __init__(self, *parts: Path) -> None:
        """The oldest part comes first."""
        self._parts = parts
        self._files: dict[int, BinaryIO] = {}  # by inode, which is not given out again while its file is open

    def read(self) -> bytes:
        """What has been added since the last call."""
        present = self._open()
        data = b"".join(file.read() for file in self._files.values())
        for inode in self._files.keys() - present:
            self._files.pop(inode).close()
        return data

    def skip_to_end(self) -> None:
        self._open()
        for file in self._files.values():
            file.seek(0, os.SEEK_END)

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _open(self) -> set[int]:
        present = set()
        for part in self._parts:
            with suppress(FileNotFoundError):
                file = part.open("rb")
                present.add(inode := os.fstat(file.fileno()).st_ino)
                if self._files.setdefault(inode, file) is not file:
                    file.close()
        return present
