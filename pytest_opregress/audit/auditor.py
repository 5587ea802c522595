"""Runs the shapes against one operator, and reports each finding once."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_opregress.checks.findings import ExpectationFailed, Finding, explain, in_order
from pytest_opregress.checks.replicas import MATCHES_NO_NODE
from pytest_opregress.errors import HarnessError, InputError, Problem, suggest
from pytest_opregress.kube.objects import name_of, namespace_of, pod_template
from pytest_opregress.runner.result import Result, Verdict
from pytest_opregress.runner.scenario_run import Overrides, ScenarioRun
from pytest_opregress.runner.trial import Lab, Trial
from pytest_opregress.scenario import loader
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.model import Variant
from pytest_opregress.scenario.steps import Apply
from pytest_opregress.sources import source
from pytest_opregress.tools.programs import Programs
from pytest_opregress.tools.versions import Version

SHAPES = Path(__file__).parent / "shapes"
BASELINE_TAG, ADVISORY_TAG = "baseline", "advisory"
FALLBACK_NAMESPACE = "operator"
VARS = ("namespace", "values")


def shape_files() -> list[Path]:
    return sorted(SHAPES.glob("*.scenario.yaml"))


def shape_vars(operator: str, given: dict[str, str], programs: Programs, version: Version) -> dict[str, str]:
    """The shapes' vars for this operator. Renders it once, so that a broken one is reported once."""
    problems = [
        Problem("--scenario-var", None, f"the audit has no var {name!r}: {suggest(name, VARS)}")
        for name in given
        if name not in VARS
    ]
    paths = {"operator": operator, **({"values": given["values"]} if given.get("values") else {})}
    paths = {name: str(Path(path).expanduser().absolute()) for name, path in paths.items()}
    for name, path in paths.items():
        if reason := source.absence(Path(path)):
            problems.append(
                Problem("--audit-operator" if name == "operator" else "--scenario-var values", None, reason)
            )
    if problems:
        raise InputError(problems)
    step = Apply.model_validate({"path": paths["operator"], "values": paths.get("values", "")})
    sources = source.Sources(programs, version)
    sources.check(step, given.get("namespace", FALLBACK_NAMESPACE))
    namespace = given.get("namespace", FALLBACK_NAMESPACE)
    if "namespace" not in given:
        with suppress(HarnessError):  # a chart that renders only for a live cluster
            objects = sources.render(step, FALLBACK_NAMESPACE).objects
            used = Counter(filter(None, (namespace_of(obj) for obj in objects if pod_template(obj))))
            brought = [name_of(obj) for obj in objects if obj["kind"] == "Namespace"]
            namespace = next(iter([name for name, _ in used.most_common()] or brought), FALLBACK_NAMESPACE)
    return paths | {"namespace": namespace}


class Auditor:
    def __init__(self, lab: Lab, variables: dict[str, str], overrides: Overrides, is_strict: bool) -> None:
        self._lab, self._variables, self._overrides, self._is_strict = lab, variables, overrides, is_strict
        self._baselines: dict[Version, list[Finding]] = {}

    def run(self, trial: Trial, shape: Variant, version: Version) -> None:
        """Fills in the trial's result. Raises only HarnessError."""
        result = trial.result
        try:
            if BASELINE_TAG in shape.content.tags:
                findings = self._baselines[version] = self._survey(trial, shape, version)
            else:
                known = self._baseline(result, version)
                findings = [new for new in self._survey(trial, shape, version) if not _is_among(new, known)]
        except HarnessError as error:
            result.explanation = str(error)
            raise
        trial.findings = findings
        if not findings:
            result.verdict = Verdict.VERIFIED
            return
        # A DaemonSet for hardware or an OS that the shape lacks is usually meant to match no node.
        is_advisory = ADVISORY_TAG in shape.content.tags or all(map(_is_idle_daemon_set, findings))
        result.verdict = Verdict.SKIPPED if is_advisory and not self._is_strict else Verdict.REGRESSED
        result.cause, result.explanation = (
            findings[0].cause.value,
            explain(findings, f"shape {shape.scenario}"),
        )

    def _baseline(self, like: Result, version: Version) -> list[Finding]:
        """What is wrong on any cluster. Another xdist worker may have run that shape, or -k left it out."""
        if version not in self._baselines:
            shapes = [variant for file in shape_files() for variant in loader.load(file, self._variables)]
            shape = next(shape for shape in shapes if BASELINE_TAG in shape.content.tags)
            trial = Trial(self._lab, replace(like, steps=[], stand_ins=[], notes=[]))
            try:
                self._baselines[version] = self._survey(trial, shape, version)
            finally:
                trial.finish(has_failed=False)
        return self._baselines[version]

    def _survey(self, trial: Trial, shape: Variant, version: Version) -> list[Finding]:
        """Unlike a scenario, it goes on after a failed step: one broken workload must not hide the next."""
        run = ScenarioRun(trial, shape, version, self._overrides)
        run.start()
        findings: list[Finding] = []
        for index in range(len(shape.content.steps)):
            try:
                run.perform(index)
            except ExpectationFailed as failure:
                for finding in failure.findings:
                    findings += [] if _is_among(finding, findings) else [finding]
        trial.require_overrides_used(set())
        trial.check_health()
        return in_order(findings)


def _is_idle_daemon_set(finding: Finding) -> bool:
    return finding.cause is Cause.NODE_NOT_COVERED and finding.message == MATCHES_NO_NODE


def _is_among(finding: Finding, known: list[Finding]) -> bool:
    return any(
        (old.cause, old.workload) == (finding.cause, finding.workload)
        and (old.gist <= finding.gist or _is_idle_daemon_set(old))
        for old in known
    )
