"""Gathers the results of all workers, and reports them at the end. Reporting code is imported only if needed."""

from typing import Any

import pytest

RESULT = "opregress_result"  # the report attribute that carries a result; xdist passes it along
CLOSING_LINES, IS_EMPTIED = "opregress_lines", "opregress_is_emptied"  # keys of an xdist worker's output


class Summary:
    """A pytest plugin object, registered in the main process only."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: dict[str, dict[str, Any]] = {}
        self._crashes: dict[str, list[str]] = {}  # by test: the message of each try that crashed and was rerun
        self._trouble: list[str] = []
        self.handed_over: dict[str, Any] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (result := report.__dict__.pop(RESULT, None)) is not None:
            self._results[report.nodeid] = dict(result)
            if crashes := self._crashes.get(report.nodeid):
                from pytest_opregress.plugin.report_files import add_crashed_try

                self._results[report.nodeid] = add_crashed_try(result, crashes, report)
        elif str(report.outcome) == "rerun" and str(report.when) == "???":  # xdist knows no phase for a crash.
            self._crashes.setdefault(report.nodeid, []).append(str(report.longrepr))
        elif report.failed and report.nodeid in self._results:  # The test's xdist worker has died.
            self._results[report.nodeid] |= {"verdict": "error", "cause": None, "explanation": report.longreprtext}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self.handed_over[CLOSING_LINES] = [*self.handed_over.get(CLOSING_LINES, []), *output.get(CLOSING_LINES, [])]
        self.handed_over[IS_EMPTIED] = self.handed_over.get(IS_EMPTIED) or output.get(IS_EMPTIED)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.handed_over.get(IS_EMPTIED) and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        if self._results or any(map(self._config.getoption, ("scenario_report", "scenario_markdown", "audit_sarif"))):
            from pytest_opregress.plugin import report_files

            self._trouble = report_files.conclude(session, self._results.values())

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._results:
            from pytest_opregress.plugin import terminal

            terminal.show(terminalreporter, self._results.values())
        for text in dict.fromkeys(self.handed_over.get(CLOSING_LINES, [])):
            terminalreporter.line(text)
        for text in self._trouble:
            terminalreporter.line(text, bold=True)
