"""Which ending gives which verdict, and what the result may show."""

import pytest
from builders import pod, thing
from fakes import FakeView, placed, stored, unschedulable

from pytest_opregress import Cause, ExpectationFailed, Finding
from pytest_opregress.live.draft import ResultDraft, build_result
from pytest_opregress.results.result import NoteKind, Result, ResultHeader
from pytest_opregress.scenario.model import VariantSpec
from pytest_opregress.verdict import judgements
from pytest_opregress.verdict.symptoms import StepSymptom

STUCK = [Finding(Cause.UNSCHEDULABLE, "pod a", "lacks label zone")]
HEADER = ResultHeader(test="t", kind="scenario", scenario="s", variant="v", version="1.34", backend="b", rerun="r")
ISSUE = {"knownIssue": "https://example.test/1"}


def judge(findings, view=None, **variant):
    spec = VariantSpec.model_validate(variant)
    if not findings:
        return judgements.of_passed_steps(spec, "here")
    differences = (
        StepSymptom(spec.symptom, "web").differences(findings, (view or FakeView()).health()) if spec.symptom else []
    )
    return judgements.of_failed_step(spec, findings, "here", list(differences))


@pytest.mark.parametrize(
    ("variant", "if_passed", "if_failed"),
    [
        ({}, "verified", "regressed"),
        (ISSUE, "not reproduced", "skipped"),
        (ISSUE | {"symptom": {"cause": "Unschedulable"}}, "not reproduced", "skipped"),
        (ISSUE | {"symptom": {"cause": "Rejected"}}, "not reproduced", "not reproduced"),
        ({"symptom": {"cause": "Unschedulable", "step": "web", "text": "zone"}}, "not reproduced", "reproduced"),
        ({"symptom": {"cause": "Missing"}}, "not reproduced", "not reproduced"),
        ({"symptom": {"cause": "Unschedulable", "step": "other"}}, "not reproduced", "not reproduced"),
        ({"symptom": {"cause": "Unschedulable", "text": ["zone", "taint"]}}, "not reproduced", "not reproduced"),
        ({"symptom": {"cause": "Unschedulable", "text": {"anyOf": ["zone", "x"]}}}, "not reproduced", "reproduced"),
        ({"symptom": {"cause": "Unschedulable", "event": "Panic"}}, "not reproduced", "not reproduced"),
        ({"symptom": {"cause": "Unschedulable", "log": "panic"}}, "not reproduced", "not reproduced"),
    ],
)
def test_a_variants_verdict(variant, if_passed, if_failed):
    assert (judge([], **variant).verdict, judge(STUCK, **variant).verdict) == (if_passed, if_failed)


def test_a_reproduction_stands_only_while_pytest_agrees():
    own = judge(STUCK, symptom={"cause": "Unschedulable"})
    assert judgements.of_outcome("passed", "", (), own) is own
    assert judgements.of_outcome("error", "a teardown failed", (), own) == judgements.of_error("a teardown failed")


def test_the_result_is_redacted_marks_the_symptoms_step_and_survives_a_worker():
    draft = ResultDraft()
    draft.redactor.learn_value("lacks label")
    draft.note(NoteKind.WARNING, "it lacks label\x1b")
    with pytest.raises(ExpectationFailed), draft.step("expect lacks label", 3):
        raise ExpectationFailed(STUCK)
    result = build_result(HEADER, draft, judge(STUCK, symptom={"cause": "Unschedulable"}), 1)
    assert (result.cause, result.steps[0].status) == ("Unschedulable", "reproduced")
    assert list(map(str, result.notes)) == ["warning: it [hidden]\\x1b"]
    assert "lacks label" not in result.model_dump_json()
    assert Result.model_validate(result.model_dump(mode="json")) == result


@pytest.mark.parametrize(
    ("text", "is_reproduced"),
    [("Pending", True), ("data.phase", True), ('expected "NotDegraded", actual "Pending"', True), ("Degraded", False)],
)
def test_a_symptoms_text_is_sought_in_what_was_observed(text, is_reproduced):
    view = FakeView(stored(thing("ConfigMap", "s", data={"phase": "Pending"})))
    findings = view.check(object="configmap/s", matches={"data": {"phase": "NotDegraded"}})
    assert (judge(findings, symptom={"cause": "Mismatch", "text": text}).verdict == "reproduced") is is_reproduced


@pytest.mark.parametrize("text", ["tls-cert", "tolerate"])
def test_a_symptoms_text_is_not_sought_in_hints_or_in_other_causes(text):
    findings = [
        Finding(Cause.UNSCHEDULABLE, "a", "no node", hint="tolerate it"),
        Finding(Cause.CANNOT_START, "b", "tls-cert"),
    ]
    judgement = judge(findings, symptom={"cause": "Unschedulable", "text": text})
    assert (judgement.verdict, f"{text!r} is only in" in judgement.explanation) == ("not reproduced", True)


def test_a_crashed_operator_reproduces_missing_only_with_its_log():
    down = placed(pod("op"), state={"waiting": {}}, lastState={"terminated": {"exitCode": 1}})
    view, findings = (
        FakeView(down, logs={"op": "panic"}).installed(down),
        [Finding(Cause.MISSING, "cm/a", "never appeared")],
    )
    assert judge(findings, view, symptom={"cause": "Missing"}).verdict == "not reproduced"
    assert judge(findings, view, symptom={"cause": "Missing", "log": "panic"}).verdict == "reproduced"


def test_an_operator_that_never_started_does_not_reproduce_missing():
    stuck = unschedulable(pod("op", nodeSelector={"a": "b"}, restartPolicy="Always"))
    view = FakeView(stuck).installed(stuck)
    view.has_program = lambda *_: True
    judgement = judge([Finding(Cause.MISSING, "cm/a", "never appeared")], view, symptom={"cause": "Missing"})
    assert (judgement.verdict, "pod/op: Unschedulable" in judgement.explanation) == ("not reproduced", True)
