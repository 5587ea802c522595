"""What the command line asks of the audit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PULL = "pull"


@dataclass(frozen=True)
class AuditRequest:
    """The paths are as the user wrote them. `Settings` holds it."""

    operators: list[str]  # The last is the operator, and those before it are its prerequisites.
    values: list[str]
    namespace: str | None
    samples: list[str]
    images: str | None  # PULL or a file
    binary: str | None
    command: str | None  # for a shell
    profile: str | None
    export: str | None
    upgrade_from: str | None
    is_strict: bool
    baseline: str | None
    updates_baseline: bool

    def rerun_words(self) -> list[str]:
        options: dict[str, Sequence[str | None]] = {
            "--audit-operator": self.operators,
            "--scenario-var=values": self.values,
            "--scenario-var=namespace": [self.namespace],
            "--audit-images": [self.images],
            "--audit-binary": [self.binary],
            "--audit-command": [self.command],
            "--audit-profile": [self.profile],
            "--audit-sample": self.samples,
            "--audit-upgrade-from": [self.upgrade_from],
            "--audit-baseline": [self.baseline],
        }
        words = [f"{option}={value}" for option, values in options.items() for value in values if value]
        return words + (["--audit-strict"] if self.is_strict else [])


def users_path(text: str) -> Path:
    return Path(text).expanduser().resolve()
