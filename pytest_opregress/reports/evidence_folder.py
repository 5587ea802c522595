"""A test's folder under --scenario-evidence. Only the files that the plugin writes are ever moved or removed."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pytest_opregress.results.result import ResultHeader

FILES = ("explanation.txt", "rerun.txt", "nodes.txt", "events.txt", "objects.yaml", "logs.txt", "api-server.log")


class EvidenceFolder:
    def __init__(self, parent: Path, test: ResultHeader) -> None:
        name = "-".join(filter(None, [test.scenario, test.variant, test.version, test.backend]))
        unique = hashlib.sha256(test.test.encode()).hexdigest()[:6]
        self._path = parent / f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[-150:].lstrip('.')}-{unique}"

    def save(self, files: Mapping[str, str]) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self._path / name).write_text(f"{text}\n", encoding="utf-8")

    def clear(self) -> None:
        """Remove what an earlier run left."""
        for folder in (*self._path.glob("try-[0-9]*"), self._path):
            for file in _files_in(folder):
                file.unlink()
            with suppress(OSError):  # It is missing, or holds somebody's own files.
                folder.rmdir()

    def set_aside(self, number: int) -> None:
        """Keep the evidence of that try apart from the next one's."""
        folder = self._path / f"try-{number}"
        for file in _files_in(self._path):
            folder.mkdir(exist_ok=True)
            file.replace(folder / file.name)


def _files_in(folder: Path) -> list[Path]:
    return [folder / name for name in FILES if (folder / name).is_file()]
