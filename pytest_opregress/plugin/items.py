"""What the plugin knows about one pytest item."""

import time
from dataclasses import dataclass, field

import pytest

from pytest_opregress.live.draft import build_result
from pytest_opregress.results.result import Result, ResultHeader
from pytest_opregress.runner.execution import Execution
from pytest_opregress.verdict.judgements import UNFINISHED, Judgement


@dataclass
class ItemState:
    """The state of one test. The item's stash holds it from the test's setup to its teardown."""

    header: ResultHeader
    execution: Execution
    own_judgement: Judgement | None = None  # the judgement of a scenario's steps; a Python test has none
    judgement: Judgement = UNFINISHED  # the final judgement, which takes pytest's outcome into account
    started: float = field(default_factory=time.monotonic)

    def result(self) -> Result:
        return build_result(self.header, self.execution.draft, self.judgement, time.monotonic() - self.started)

    def finish(self) -> None:
        has_failed = self.judgement is not UNFINISHED and self.judgement.verdict.has_failed
        self.execution.note_what_was_not_real()
        self.execution.finish(has_failed)


ITEM_STATE = pytest.StashKey[ItemState]()
