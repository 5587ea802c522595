"""What the plugin knows about one pytest item."""

import time
from dataclasses import dataclass, field

import pytest

from pytest_opregress.runner.trial import Trial


@dataclass
class Case:
    trial: Trial
    started: float = field(default_factory=time.monotonic)
    is_judged: bool = False  # whether the result already has its verdict and explanation
    has_failed: bool = False


CASE = pytest.StashKey[Case]()
