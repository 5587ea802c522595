"""What a test's pods have been doing, as far as a backend can tell."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Activity:
    """One reading. A backend's `Pods` takes it, and the wait policy compares it with the one before."""

    changes: Mapping[str, int] = field(default_factory=dict)  # each thing that was changed, and how often so far
    runs: frozenset[Hashable] = frozenset()  # an entry for each program, which changes when it starts or exits
    is_computing: bool = False
    cpu_seconds: float = 0
    awaits_leadership: bool = False
