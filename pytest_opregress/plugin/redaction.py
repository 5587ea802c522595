"""Keeps Secret values out of the text that pytest itself makes of a test, and out of its warnings summary."""

import linecache
import warnings

import pytest

from pytest_opregress.plugin.items import ItemState
from pytest_opregress.redaction.redactor import Redactor


def redact_around_rerun(state: ItemState, text: str) -> str:
    """The rerun line is redacted by its own rule, which keeps it runnable."""
    draft = state.execution.draft
    rerun = f"rerun: {draft.clean_rerun(state.header.rerun)}"
    return rerun.join(map(draft.redactor.text, text.split(rerun)))


def redact_report(state: ItemState, report: pytest.TestReport) -> None:
    """A Python test's own source, assertions, reasons and prints can hold a Secret's value too."""
    redact = state.execution.draft.redactor.text
    if isinstance(report.longrepr, tuple):
        file, line, reason = report.longrepr
        report.longrepr = (file, line, redact(reason))
    elif report.longrepr:
        crash = getattr(report.longrepr, "reprcrash", None)
        if crash:  # The short summary and JUnit show this message, which not every traceback style includes.
            crash.message = redact_around_rerun(state, crash.message)
        if (text := redact_around_rerun(state, report.longreprtext)) != report.longreprtext:
            report.longrepr = text
    if hasattr(report, "wasxfail"):
        report.wasxfail = redact(report.wasxfail)
    report.sections = [(title, redact(content)) for title, content in report.sections]
    properties = []
    for name, value in report.user_properties:
        text = redact(str(value))
        properties.append((name, value if text == str(value) else text))  # A harmless value keeps its type.
    report.user_properties = properties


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

    @pytest.hookimpl(tryfirst=True)  # This must run before the terminal or an xdist worker takes the warning.
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        if self._redactors and nodeid == self._test:
            if (text := self.redact(str(warning_message.message))) != str(warning_message.message):
                warning_message.message = text
            source = warning_message.line or linecache.getline(warning_message.filename, warning_message.lineno)
            warning_message.line = self.redact(source)
