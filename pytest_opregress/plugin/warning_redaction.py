"""Keeps Secret values out of pytest's warnings summary."""

import linecache
import warnings

import pytest

from pytest_opregress.redaction.redactor import Redactor


class WarningRedaction:
    """A pytest plugin object. pytest hands over a test's warnings only after the teardown of its last try."""

    def __init__(self) -> None:
        self._test = ""
        self._redactors: set[Redactor] = set()

    def watch(self, test: str, redactor: Redactor) -> None:
        if test != self._test:
            self._test, self._redactors = test, set()
        self._redactors.add(redactor)

    def redact(self, text: str) -> str:
        """Hide the secrets of each try of the latest test."""
        for redactor in self._redactors:
            text = redactor.text(text)
        return text

    @pytest.hookimpl(tryfirst=True)  # This must precede the terminal, and an xdist worker's sending it on.
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        if self._redactors and nodeid == self._test:
            if (text := self.redact(str(warning_message.message))) != str(warning_message.message):
                warning_message.message = text
            source = warning_message.line or linecache.getline(warning_message.filename, warning_message.lineno)
            warning_message.line = self.redact(source)
