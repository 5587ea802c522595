"""Keeps pytest's report of a test and the plugin's result in agreement."""

from subprocess import CalledProcessError

import pytest

from pytest_opregress.errors import HarnessError
from pytest_opregress.plugin import allure_results, fixture, pytest_internals, redaction
from pytest_opregress.plugin.collection import ScenarioFailed, ScenarioModule
from pytest_opregress.plugin.items import ITEM_STATE, ItemState
from pytest_opregress.plugin.options import option_path
from pytest_opregress.plugin.state import PluginState
from pytest_opregress.plugin.summary import RESULT
from pytest_opregress.reports.files import EvidenceFolder
from pytest_opregress.reports.timeline import timeline_files
from pytest_opregress.results.findings import ExpectationFailed
from pytest_opregress.results.result import EarlierTry, NoteKind, Result
from pytest_opregress.text import printable
from pytest_opregress.verdict import judgements

_EARLIER_TRIES = pytest.StashKey[list[EarlierTry]]()


def complete_report(
    plugin: PluginState, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
) -> None:
    state = _state_of(plugin, item)
    if state is None:
        return
    if call.when == "setup":
        _begin_try(plugin, item, state)
    if call.excinfo:
        _classify(state, call.excinfo, report)
    if call.when == "call" or not report.passed:
        _judge(state, call, report)
    if call.when == "setup":
        allure_results.add_parameters(item.config, state.header)
    redaction.redact_report(state, report)
    if call.when == "teardown":
        result = _publish(plugin, state, report)
        del item.stash[ITEM_STATE]
        if result.verdict.has_failed:
            failure = EarlierTry(verdict=result.verdict, cause=result.cause, explanation=result.explanation)
            item.stash[_EARLIER_TRIES] = [*result.earlier_tries, failure]
    else:
        result = state.result()  # This interim result is reported if the process dies before teardown.
    setattr(report, RESULT, result.model_dump(mode="json"))


def _state_of(plugin: PluginState, item: pytest.Item) -> ItemState | None:
    if ITEM_STATE not in item.stash:
        if isinstance(item.parent, ScenarioModule):
            item.stash[ITEM_STATE] = item.parent.new_item_state(item)
        elif fixture.uses_fixture(item):
            item.stash[ITEM_STATE] = fixture.new_item_state(plugin, item)
    return item.stash.get(ITEM_STATE, None)


def _begin_try(plugin: PluginState, item: pytest.Item, state: ItemState) -> None:
    draft = state.execution.draft
    draft.earlier_tries = item.stash.get(_EARLIER_TRIES, [])
    plugin.warnings.watch(item.nodeid, draft.redactor)
    if parent := option_path(plugin.config, "scenario_evidence"):
        folder = EvidenceFolder(parent, state.header)
        try:
            if draft.earlier_tries:
                folder.set_aside(len(draft.earlier_tries))
            else:
                folder.clear()
        except OSError as error:
            draft.note(NoteKind.WARNING, f"earlier evidence remains in {parent}: {error.strerror}")


def _classify(state: ItemState, error: pytest.ExceptionInfo[BaseException], report: pytest.TestReport) -> None:
    """Make trouble that says nothing about the operator an error, which no xfail marker can excuse."""
    if error.errisinstance((HarnessError, ScenarioFailed)):
        pytest_internals.show_message_alone(report, error)
    is_scenarios_own = error.errisinstance((ScenarioFailed, pytest.xfail.Exception, pytest.skip.Exception))
    # Any other exception is a mistake in the test, unless an xfail marker was waiting for it.
    is_a_failed_check = error.errisinstance((AssertionError, pytest.fail.Exception, CalledProcessError))
    is_tests_own = (is_a_failed_check or not report.failed) and not error.errisinstance(HarnessError)
    is_error = not (is_tests_own if state.header.kind == "fixture" else is_scenarios_own)
    if is_error and report.when == "call":
        pytest_internals.turn_into_error(report)
    if error.errisinstance(HarnessError):
        pytest_internals.undo_xfail(report)


def _judge(state: ItemState, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    if call.when == "teardown" and state.judgement.verdict.outcome != "passed":
        return  # Trouble in teardown does not replace an earlier failure or skip.
    execution = state.execution
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, ExpectationFailed | HarnessError | pytest.skip.Exception):
        explanation = str(error)
    else:
        explanation = call.excinfo.exconly() if call.excinfo else ""
    state.judgement = judgement = judgements.of_outcome(
        "error" if report.failed and report.when != "call" else report.outcome,
        explanation,
        error.findings if isinstance(error, ExpectationFailed) else (),
        state.own_judgement,
    )
    execution.gather_evidence(judgement)
    execution.learn_secrets()
    if error and not report.skipped:
        clean = printable(redaction.redact_around_rerun(state, str(error)))
        if clean != str(error):
            error.args = (clean,)  # Allure reads the exception itself.


def _publish(plugin: PluginState, state: ItemState, report: pytest.TestReport) -> Result:
    draft = state.execution.draft
    result = state.result()
    evidence = {}
    if result.verdict.has_failed or result.cause or draft.timeline:
        gathered = {name: draft.clean(text) for name, text in draft.evidence.items()}
        timeline = timeline_files(draft.timeline, result, draft.redactor) if draft.timeline else {}
        explanation = result.explanation or result.verdict.value
        evidence = {"explanation.txt": explanation, **timeline, **gathered, "rerun.txt": result.rerun}
    if evidence and (folder := option_path(plugin.config, "scenario_evidence")):
        try:
            EvidenceFolder(folder, result).save(evidence)
        except OSError as error:
            draft.note(NoteKind.WARNING, f"no evidence was saved in {folder}: {error.strerror}")
            result = state.result()
    report.user_properties += _properties(result)
    allure_results.describe(plugin.config, result, evidence, draft.redactor.text)
    return result


def _properties(result: Result) -> list[tuple[str, object]]:
    values = {
        "verdict": result.verdict.value,
        "scenario": result.scenario,
        "variant": result.variant,
        "version": result.version,
        "backend": result.backend,
        "audited": result.audited,
        "cluster": result.cluster,
        "cause": result.cause,
        "bug": " ".join(result.bugs),
        "simulated": "; ".join(result.simulated),
        "stand_ins": "; ".join(result.stand_ins),
        "not_exercised": result.notes_of(NoteKind.NOT_EXERCISED),
        "warnings": result.notes_of(NoteKind.WARNING),
    }
    return [(f"opregress.{name}", value) for name, value in values.items() if value]
