"""Keeps Secret values out of the text that pytest itself makes of a test."""

import pytest

from pytest_opregress.plugin.items import ItemState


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
    report.user_properties = [
        (name, value if (text := redact(str(value))) == str(value) else text) for name, value in report.user_properties
    ]
