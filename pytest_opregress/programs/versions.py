"""The Kubernetes versions that the plugin can run."""

import re
from dataclasses import dataclass

# Minor version to the patch release that the embedded backend is tested with.
TESTED_PATCHES = {20: 3, 21: 2, 22: 4, 23: 6, 24: 3, 25: 3, 29: 4, 30: 3, 31: 4, 32: 3, 33: 4, 34: 3}
OLDEST, NEWEST_TESTED = min(TESTED_PATCHES), max(TESTED_PATCHES)


@dataclass(frozen=True)
class Version:
    """Kubernetes 1.`minor`, at a given patch release or the usual one."""

    minor: int
    patch: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Version":
        match = re.fullmatch(r"v?1\.(\d{1,3})(?:\.(\d{1,3}))?", text.strip(), re.ASCII)
        if not match or int(match[1]) < OLDEST:
            raise ValueError(f"unknown Kubernetes version {text!r}: choose 1.{OLDEST} or later, such as {DEFAULT}")
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    @property
    def release(self) -> str:
        """The exact release where it is known, else a pattern for the newest."""
        patch = TESTED_PATCHES.get(self.minor, "*") if self.patch is None else self.patch
        return f"1.{self.minor}.{patch}"

    @property
    def known_or_first_release(self) -> str:
        """The exact release where it is known, else the first of that version."""
        return self.release.replace("*", "0")

    @property
    def is_tested(self) -> bool:
        return self.minor in TESTED_PATCHES

    def __str__(self) -> str:
        return f"1.{self.minor}" + ("" if self.patch is None else f".{self.patch}")


DEFAULT = Version(34)
