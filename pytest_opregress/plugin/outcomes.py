"""Keeps pytest's report of a test and the plugin's result in agreement."""

import time

import pytest

from pytest_opregress.checks.findings import ExpectationFailed
from pytest_opregress.errors import HarnessError
from pytest_opregress.plugin import allure_results, fixture
from pytest_opregress.plugin.cases import CASE, Case
from pytest_opregress.plugin.collection import ScenarioFailed, ScenarioModule
from pytest_opregress.plugin.options import option_path
from pytest_opregress.plugin.run import Run
from pytest_opregress.plugin.summary import RESULT
from pytest_opregress.reports.files import save_evidence
from pytest_opregress.runner.result import Result, Verdict


def complete_report(run: Run, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    case = _case_of(run, item)
    if case is None:
        return
    result = case.trial.result
    if call.excinfo and call.excinfo.errisinstance((HarnessError, ScenarioFailed)):
        report.longrepr = shown = call.excinfo.getrepr(style="value", chain=False)
        if shown.reprcrash:  # the short summary has room for the cause, or for the class's name
            shown.reprcrash.message = str(call.excinfo.value)
    if call.excinfo and call.when == "call" and _is_error(case, call.excinfo.value):
        # This is how the terminal, JUnit and Allure all come to call it an error. No xfail marker may excuse it.
        report.when, report.outcome = "setup", "failed"
    if call.excinfo and call.excinfo.errisinstance(HarnessError):
        report.outcome = "failed"
        report.__dict__.pop("wasxfail", None)
    if call.when == "call" or not report.passed:
        _settle_verdict(case, call, report)
    if call.when == "setup":
        allure_results.add_parameters(item.config, result)
    _redact(case, report)
    if call.when == "teardown":
        result.seconds = round(time.monotonic() - case.started, 3)
        _publish(run, case, report)
        del item.stash[CASE]
    setattr(report, RESULT, result.to_dict())


def _case_of(run: Run, item: pytest.Item) -> Case | None:
    if CASE not in item.stash:
        if isinstance(item.parent, ScenarioModule):
            item.stash[CASE] = item.parent.new_case(item)
        elif fixture.uses_fixture(item):
            item.stash[CASE] = fixture.new_case(run, item)
    return item.stash.get(CASE, None)


def _is_error(case: Case, error: BaseException) -> bool:
    if case.trial.result.kind == "fixture":
        return isinstance(error, HarnessError)
    return not isinstance(error, ScenarioFailed | pytest.xfail.Exception | pytest.skip.Exception)


def _settle_verdict(case: Case, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    trial, result = case.trial, case.trial.result
    error = call.excinfo.value if call.excinfo else None
    if call.when == "teardown" and result.verdict.outcome != "passed":
        return  # the first trouble stands
    if report.skipped:
        verdict = Verdict.SKIPPED
    elif report.failed:
        verdict = Verdict.REGRESSED if report.when == "call" else Verdict.ERROR
    else:
        verdict = Verdict.VERIFIED
    if not case.is_judged or verdict.outcome != result.verdict.outcome:
        result.verdict = verdict
        result.cause = error.cause.value if isinstance(error, ExpectationFailed) else None
        is_ours = isinstance(error, ExpectationFailed | HarnessError | pytest.skip.Exception)
        result.explanation = str(error) if is_ours else call.excinfo.exconly() if call.excinfo else ""
    case.has_failed = result.verdict.outcome in ("failed", "error")
    if case.has_failed or result.cause:
        trial.gather_evidence()
    trial.learn_secrets()
    trial.seal()
    if call.excinfo and error and not report.skipped and (clean := trial.clean(str(error))) != str(error):
        error.args = (clean,)  # Allure reads the exception itself


def _redact(case: Case, report: pytest.TestReport) -> None:
    """A Python test's own source, assertions and prints can hold a Secret's value too."""
    redact = case.trial.redactor.text
    if report.failed and (text := redact(report.longreprtext)) != report.longreprtext:
        report.longrepr = text
    report.sections = [(title, redact(content)) for title, content in report.sections]


def _publish(run: Run, case: Case, report: pytest.TestReport) -> None:
    result = case.trial.result
    evidence = {}
    if case.has_failed or result.cause:
        evidence = {"explanation.txt": result.explanation, **case.trial.evidence, "rerun.txt": result.rerun}
    report.user_properties += _properties(result)
    allure_results.describe(run.config, result, evidence)
    if evidence and (folder := option_path(run.config, "scenario_evidence")):
        try:
            save_evidence(folder, result, evidence)
        except OSError as error:
            result.notes.append(f"warning: no evidence was saved in {folder}: {error.strerror}")


def _properties(result: Result) -> list[tuple[str, object]]:
    values = {
        "verdict": result.verdict.value,
        "scenario": result.scenario,
        "variant": result.variant,
        "version": result.version,
        "backend": result.backend,
        "cause": result.cause,
        "bug": " ".join(result.bugs),
        "simulated": "; ".join(result.simulated),
        "stand_ins": "; ".join(result.stand_ins),
    }
    return [(f"opregress.{name}", value) for name, value in values.items() if value]
