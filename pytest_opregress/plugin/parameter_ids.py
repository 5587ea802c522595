"""Keeps secrets out of the ids of Python tests, which are in every report and cannot be redacted later."""

import pytest

from pytest_opregress.plugin.options import FIXTURE

_USES_FIXTURE = pytest.StashKey[bool]()  # whether the test that is being parametrized uses the fixture


@pytest.hookimpl(specname="pytest_generate_tests", tryfirst=True)
def pytest_note_parametrized_test(metafunc: pytest.Metafunc) -> None:
    """pytest asks for the id of a parameter without saying which test it belongs to."""
    metafunc.config.stash[_USES_FIXTURE] = FIXTURE in metafunc.fixturenames


def pytest_make_parametrize_id(config: pytest.Config, val: object, argname: str) -> str | None:
    if not config.stash.get(_USES_FIXTURE, False) or not isinstance(val, str | int):
        return None
    from pytest_opregress.redaction import passwords

    return argname if any(passwords.in_settings({argname: val})) else None
