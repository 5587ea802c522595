"""Runs the shapes against one operator, and reports each finding once."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pytest_opregress.audit.attribution import Attributed, Culprit
from pytest_opregress.audit.baseline import Baseline, BaselineEntry, Key
from pytest_opregress.audit.composition import Shape, compose, read_shapes
from pytest_opregress.audit.places import Places
from pytest_opregress.audit.request import AuditRequest, users_path
from pytest_opregress.audit.subject import Subject
from pytest_opregress.audit.survey import Survey
from pytest_opregress.errors import HarnessError, display_path
from pytest_opregress.live.draft import ResultDraft
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.results.findings import AuditDetails, Cause, Fault, Finding, Standing
from pytest_opregress.runner.execution import Execution, SharedResources
from pytest_opregress.text import one_line
from pytest_opregress.verdict import judgements
from pytest_opregress.verdict.judgements import Judgement

_ABOUT_PLACEMENT = (Cause.UNSCHEDULABLE, Cause.WRONG_NODE, Cause.NODE_NOT_COVERED)
# A DaemonSet that matches no node is usually meant for hardware or an OS that the shape lacks.
_OFTEN_HARMLESS = (Fault.MATCHES_NO_NODE, Fault.REFUSED_READ_OR_EVENT)


class Auditor:
    """Judges each shape by what it adds to the plain install's findings. The `ScenarioSelection` holds it.

    Making it raises HarnessError for any mistake in what the audit is given.
    """

    def __init__(self, request: AuditRequest, overrides: dict[str, str], programs: Programs, version: Version) -> None:
        shapes = read_shapes()
        self._request, self._overrides = request, overrides
        self._baseline = Baseline(users_path(request.baseline), request.updates_baseline) if request.baseline else None
        if self._baseline:
            self._baseline.require_shapes([shape.name for shape in shapes.values()])
        secrets = Redactor()
        try:
            self.subject = subject = Subject(request, programs, version, secrets)
        except HarnessError as error:
            raise HarnessError(secrets.text(str(error))) from None
        wanted = {file: shape for file, shape in shapes.items() if shape.then != "upgrade" or subject.earlier}
        self.shapes = {file: compose(file, shape, subject) for file, shape in wanted.items()}
        self._places = Places(subject)
        self._on_any_cluster: dict[Version, list[Attributed]] = {}

    def run(self, execution: Execution, file: Path, version: Version) -> Judgement:
        shape = self.shapes[file].shape
        execution.draft.redactor.learn_from(self.subject.secrets)  # The plain install can fail first, and quote one.
        try:
            known = [] if shape.is_plain else self._plain_findings(execution.shared, version)
            survey = self._survey(execution, file, version, known)
        except HarnessError as error:
            return judgements.of_error(str(error))
        new = [found for found in survey.findings if not _is_among(found, known)]
        if not new and (unjudged := _unjudged(shape, survey)):
            return unjudged
        execution.learn_secrets()
        new = [replace(found, finding=_with_remedy(shape, found.finding)) for found in new]
        execution.draft.learn_names(found.finding for found in new)
        universal = _universal(new, survey.selected)
        findings = [self._detailed(shape, found, execution.draft, found in universal) for found in new]
        troubled = {found.culprit for found in survey.findings} | (survey.selected - survey.placed)
        return replace(
            judgements.of_audit_shape(findings, shape.name),
            is_blocked=bool(survey.obstacle or survey.has_gaps),
            unjudged=sorted({culprit.title for culprit in troubled}),
        )

    def _plain_findings(self, shared: SharedResources, version: Version) -> list[Attributed]:
        """The plain shape is run here if another xdist worker ran it, or -k left it out."""
        if version not in self._on_any_cluster:
            plain = next(composed for composed in self.shapes.values() if composed.shape.is_plain)
            execution = Execution(shared, f"the audit's {plain.shape.name}")
            try:
                self._survey(execution, plain.file, version, known=[])
            finally:
                execution.finish(has_failed=False)
        return self._on_any_cluster[version]

    def _survey(self, execution: Execution, file: Path, version: Version, known: list[Attributed]) -> Survey:
        survey = Survey(execution, self.shapes[file], self.subject)
        survey.run(version, self._overrides, known)
        if self.shapes[file].shape.is_plain:
            self._on_any_cluster[version] = survey.findings
        return survey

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


def _unjudged(shape: Shape, survey: Survey) -> Judgement | None:
    """A shape with no finding of its own passes only if it had something to judge. Otherwise this says why not."""
    if survey.obstacle:
        return judgements.of_unjudged_shape(survey.obstacle, is_blocked=True)
    if shape.judges != "workloads" or survey.placed - {found.culprit for found in survey.findings}:
        return None
    if survey.findings or survey.has_gaps or survey.selected - survey.exempt:
        return judgements.of_unjudged_shape("no workload gets that far", is_blocked=True)
    why = "its rule does not reach the workloads' namespace" if survey.exempt else "there is no workload of its kind"
    return judgements.of_unjudged_shape(why, is_blocked=False)


def _with_remedy(shape: Shape, finding: Finding) -> Finding:
    return replace(finding, hint=shape.remedy) if shape.remedy and finding.cause in _ABOUT_PLACEMENT else finding


def _universal(found: list[Attributed], workloads: set[Culprit]) -> list[Attributed]:
    """The findings whose remedy every workload needs."""
    by_hint = defaultdict(list)
    for item in found:
        by_hint[item.finding.hint].append(item)
    groups = [group for group in by_hint.values() if {item.culprit for item in group} >= workloads]
    return [item for group in groups for item in group] if len(workloads) > 1 else []


def _is_among(new: Attributed, known: list[Attributed]) -> bool:
    return any(
        old.key == new.key
        and (old.finding.signature <= new.finding.signature or old.finding.fault is Fault.MATCHES_NO_NODE)
        for old in known
    )
