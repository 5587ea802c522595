"""Turns what a shape has found into its verdict: each finding gets its standing, its remedy and its place."""

from collections import defaultdict
from dataclasses import replace

from pytest_opregress.audit.attribution import Attributed, Culprit
from pytest_opregress.audit.baseline import Baseline, BaselineEntry, Key
from pytest_opregress.audit.composition import Shape
from pytest_opregress.audit.places import Places
from pytest_opregress.audit.subject import Subject
from pytest_opregress.audit.survey import Outcome
from pytest_opregress.checks.scheduling import is_for_want_of_room
from pytest_opregress.errors import display_path
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import AuditDetails, Cause, Fault, Finding, Standing
from pytest_opregress.text import one_line
from pytest_opregress.verdict import judgements
from pytest_opregress.verdict.judgements import Judgement

_ABOUT_PLACEMENT = (Cause.UNSCHEDULABLE, Cause.WRONG_NODE, Cause.NODE_NOT_COVERED)
# A DaemonSet that matches no node is usually meant for hardware or an OS that the shape lacks.
_OFTEN_HARMLESS = (Fault.MATCHES_NO_NODE, Fault.REFUSED_READ_OR_EVENT, Fault.ONLY_ADVICE)


class Judge:
    """The `Auditor` holds it."""

    def __init__(self, subject: Subject, baseline: Baseline | None) -> None:
        self._request, self._baseline, self._places = subject.request, baseline, Places(subject)

    def judge(self, shape: Shape, outcome: Outcome, new: list[Attributed], draft: ResultDraft) -> Judgement:
        """`new` has those of the outcome's findings that this shape is to report."""
        if not new and (unjudged := _unjudged(shape, outcome)):
            return unjudged
        new = [replace(found, finding=_with_remedy(shape, found.finding)) for found in new]
        draft.learn_from_findings(found.finding for found in new)
        universal = _universal(new, outcome.selected)
        findings = [self._detailed(shape, found, draft, found in universal) for found in new]
        troubled = {found.culprit for found in outcome.findings} | (outcome.selected - outcome.placed)
        return replace(
            judgements.of_audit_shape(findings, shape.name),
            is_blocked=bool(outcome.obstacle or outcome.has_gaps),
            unjudged=sorted({culprit.title for culprit in troubled}),
        )

    def _detailed(self, shape: Shape, found: Attributed, draft: ResultDraft, is_universal: bool) -> Finding:
        finding, culprit = found.finding, found.culprit
        faults = sorted({one_line(draft.clean(fault)) for fault in finding.signature})
        key = (shape.name, culprit.namespace, draft.clean_workload(culprit.title), finding.cause.value)
        entry = _accepting(self._baseline, key, faults, draft.redactor) if self._baseline else None
        is_advice = shape.is_advisory or finding.fault in _OFTEN_HARMLESS
        if entry or self._request.updates_baseline:
            standing = Standing.ACCEPTED
        elif is_advice and not self._request.is_strict and not self._baseline:
            standing = Standing.ADVISORY
        else:
            standing = Standing.FAILING
        place = self._places.of(culprit.origin, culprit.namespace)
        details = AuditDetails(
            standing=standing,
            namespace=culprit.namespace,
            faults=faults,
            universal=is_universal,
            reason=one_line(entry.reason) if entry else "",
            file=display_path(place.file),
            line=place.line,
            added=standing is Standing.ACCEPTED and not entry,
        )
        return replace(finding, audit=details)


def _accepting(baseline: Baseline, key: Key, faults: list[str], redactor: Redactor) -> BaselineEntry | None:
    """An entry also counts if it differs only in what is hidden, since each release may hide other words."""

    def masked(text: str) -> str:
        return redactor.text(text, spares_names=False)

    shape, namespace, workload, cause = key
    for own in dict.fromkeys([key, (shape, namespace, masked(workload), cause)]):
        stored = {
            masked(fault): fault for entry in baseline.entries if entry.key == own for fault in entry.faults or ()
        }
        if entry := baseline.accepting(own, [stored.get(masked(fault), fault) for fault in faults]):
            return entry
    return None


def _unjudged(shape: Shape, outcome: Outcome) -> Judgement | None:
    """A shape with no finding of its own passes only if it had something to judge. Otherwise this says why not."""
    if outcome.obstacle:
        return judgements.of_unjudged_shape(outcome.obstacle, is_blocked=not outcome.is_inapplicable)
    if shape.trial or shape.judges != "workloads" or outcome.placed - {found.culprit for found in outcome.findings}:
        return None
    if outcome.findings or outcome.has_gaps or outcome.selected - outcome.exempt:
        return judgements.of_unjudged_shape("no workload gets that far", is_blocked=True)
    why = "its rule does not reach the workloads' namespace" if outcome.exempt else "there is no workload of its kind"
    return judgements.of_unjudged_shape(why, is_blocked=False)


def _with_remedy(shape: Shape, finding: Finding) -> Finding:
    is_its_own = finding.cause in ((Cause.LOOPING,) if shape.trial else _ABOUT_PLACEMENT)
    fits = shape.remedy and is_its_own and not is_for_want_of_room(finding)
    return replace(finding, hint=shape.remedy) if fits else finding


def _universal(found: list[Attributed], workloads: set[Culprit]) -> list[Attributed]:
    """The findings whose remedy every workload needs."""
    by_hint = defaultdict(list)
    for item in found:
        by_hint[item.finding.hint].append(item)
    groups = [group for group in by_hint.values() if {item.culprit for item in group} >= workloads]
    return [item for group in groups for item in group] if len(workloads) > 1 else []
