"""What a program's CPU time between two samples says of it."""

import pytest

from pytest_opregress.processes.process import is_more_than_idling


@pytest.mark.parametrize("elapsed", [0.1, 0.5, 1.5, 3])
def test_polling_is_idling_however_far_apart_the_samples_lie(elapsed):
    assert not is_more_than_idling(0.03 * elapsed, elapsed)


def test_one_tick_of_the_clock_is_idling():
    assert not is_more_than_idling(0.01, 0.01)


@pytest.mark.parametrize("elapsed", [0.2, 0.5, 1.5, 3])
def test_computing_shows_with_a_tenth_of_a_cpu(elapsed):
    assert is_more_than_idling(0.1 * elapsed, elapsed)


def test_a_long_gap_does_not_hide_computing_that_began_at_its_end():
    assert is_more_than_idling(0.15, 60)
