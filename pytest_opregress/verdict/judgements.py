"""Which ending of a test gives which verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_opregress.results.findings import NOT_JUDGED, Finding, Standing, explain
from pytest_opregress.results.result import Verdict
from pytest_opregress.scenario.model import VariantSpec
from pytest_opregress.text import clip, one_line


@dataclass(frozen=True)
class Judgement:
    """One test's verdict with its reasons, not yet redacted."""

    verdict: Verdict
    explanation: str = ""
    findings: Sequence[Finding] = ()
    is_blocked: bool = False
    unjudged: Sequence[str] = ()


UNFINISHED = Judgement(Verdict.ERROR, "the test did not finish")


def of_error(explanation: str) -> Judgement:
    return Judgement(Verdict.ERROR, explanation)


def of_passed_steps(variant: VariantSpec, place: str) -> Judgement:
    if variant.known_issue:
        explanation = (
            f"every step passed despite the known issue {variant.known_issue}\n  {place}\n\n"
            "  hint: if it has been fixed, remove `knownIssue`"
        )
    elif variant.symptom:
        explanation = f"every step passed, but one should fail as {variant.symptom.cause}\n  {place}"
    else:
        return Judgement(Verdict.VERIFIED)
    return Judgement(Verdict.NOT_REPRODUCED, f"not reproduced: {explanation}")


def of_unused_overrides(names: Iterable[str]) -> Judgement:
    """The steps passed, but on other builds than the one under test, so the pass proves nothing."""
    return Judgement(Verdict.SKIPPED, f"its steps passed, but it uses no image of --scenario-image: {', '.join(names)}")


def of_failed_step(
    variant: VariantSpec, findings: Sequence[Finding], place: str, differences: Sequence[str]
) -> Judgement:
    """`differences` says how the failure differs from the variant's symptom."""
    explanation = explain(findings, place)
    if differences:
        explanation = f"not reproduced, a different failure: {'; '.join(differences)}\n\n{explanation}"
        return Judgement(Verdict.NOT_REPRODUCED, explanation, findings)
    if variant.known_issue:
        return Judgement(Verdict.SKIPPED, explanation, findings)
    return Judgement(Verdict.REPRODUCED if variant.symptom else Verdict.REGRESSED, explanation, findings)


def of_audit_shape(findings: Iterable[Finding], shape: str) -> Judgement:
    """Only a failing finding fails the shape. Advisory and accepted findings make it skipped."""

    def standing(finding: Finding) -> Standing:
        return finding.audit.standing if finding.audit else Standing.FAILING

    ordered = sorted(findings, key=lambda f: (standing(f).rank, f.cause.rank, f.subject, f.brief))
    if not ordered:
        return Judgement(Verdict.VERIFIED)
    failing = [finding for finding in ordered if standing(finding) is Standing.FAILING]
    explanation = explain(failing or ordered, f"shape {shape}")
    return Judgement(Verdict.REGRESSED if failing else Verdict.SKIPPED, explanation, ordered)


def of_unjudged_shape(why: str, is_blocked: bool) -> Judgement:
    return Judgement(Verdict.SKIPPED, f"{NOT_JUDGED}: {clip(one_line(why), 300)}", is_blocked=is_blocked)


def of_outcome(outcome: str, explanation: str, findings: Sequence[Finding], own: Judgement | None) -> Judgement:
    """Follows pytest's outcome. The scenario's `own` judgement stands unless a fixture or marker overruled it."""
    if own and own.verdict.outcome == outcome:
        return own
    verdicts = (Verdict.VERIFIED, Verdict.REGRESSED, Verdict.SKIPPED, Verdict.ERROR)
    return Judgement(next(verdict for verdict in verdicts if verdict.outcome == outcome), explanation, findings)
