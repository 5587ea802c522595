"""One test's use of a cluster, from taking it to giving it back, with a record of all that happened."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from pytest_opregress.checks.findings import MOST_EXPLAINED, ExpectationFailed, Finding
from pytest_opregress.clusters.admission import AdmissionRefused
from pytest_opregress.clusters.cluster import Cluster, Request
from pytest_opregress.clusters.pool import Pool
from pytest_opregress.errors import HarnessError, suggest
from pytest_opregress.kube.resources import SECRETS
from pytest_opregress.kube.secrets import Redactor
from pytest_opregress.runner import evidence
from pytest_opregress.runner.result import FindingRecord, Result, StepRecord
from pytest_opregress.runner.session import Session
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.steps import Step
from pytest_opregress.text import clip, last_lines, one_line, printable
from pytest_opregress.tools.programs import Programs


@dataclass(frozen=True)
class Lab:
    """What the tests of one pytest process share."""

    pool: Pool
    programs: Programs
    wants_evidence: bool


class Trial:
    def __init__(self, lab: Lab, result: Result) -> None:
        self.lab, self.result = lab, result
        self.redactor = Redactor()
        self.evidence: dict[str, str] = {}
        self.findings: list[Finding] = []  # of the failed step, not redacted
        self._cluster: Cluster | None = None
        self._session: Session | None = None

    def start(self, request: Request, namespace: str, timeout: float | None) -> Session:
        """Raises ExpectationFailed if the API server refuses the scenario's admission settings."""
        try:
            self.lab.pool.backend.prepare(request)
            self._cluster = cluster = self.lab.pool.acquire(request, self.redactor, self.result.test)
        except AdmissionRefused as refusal:
            self.evidence[evidence.SERVER_LOG] = last_lines(refusal.log, evidence.MOST_LOG_LINES)
            subject = "kube-apiserver would not start with this `admission`"
            self.findings = [Finding(Cause.CONTROL_PLANE_FAILED, subject, str(refusal))]
            raise ExpectationFailed(self.findings) from None
        self.result.simulated = list(cluster.simulations)
        for name, spec in request.images.specs.items():
            remarks = [spec.stand_in] if spec.stand_in else []
            remarks += ["run as a local process"] if spec.run and not cluster.runs_containers else []
            self.result.stand_ins += [f"{name}: {'; '.join(remarks)}"] if remarks else []
        self._session = Session(cluster, self.lab.programs, namespace, timeout)
        self._session.notes += [f"image {name} replaced by {image}" for name, image in request.images.overrides.items()]
        return self._session

    @contextmanager
    def recording(self, step: Step, line: int | None) -> Iterator[StepRecord]:
        record = StepRecord(str(step), line, "error", time.time())
        self.result.steps.append(record)
        try:
            yield record
            record.status = "passed"
        except ExpectationFailed as failure:
            record.status, self.findings = "failed", failure.findings
            raise
        finally:
            record.seconds = round(time.time() - record.started, 3)

    def check_health(self) -> None:
        """A verdict counts only if the cluster worked to the end."""
        if self._cluster:
            self._cluster.check_health()
            self._cluster.api.send("GET", SECRETS.path("default"), query={"limit": "1"})

    def require_overrides_used(self, excused: set[str]) -> None:
        images = self._cluster.request.images if self._cluster else None
        if images and (unused := images.overrides.keys() - images.used_overrides - excused):
            name = min(unused)
            raise HarnessError(
                f"--scenario-image {name}: nothing that this test applied names that image, so the build "
                f"was not tested: {suggest(name, images.seen)}"
            )

    def _warn_of_idle_commands(self) -> None:
        """With a mistyped image name no operator runs, and whatever it should have made is just missing."""
        if self._session and self._cluster and not self._cluster.runs_containers:
            images = self._cluster.request.images
            for name in [key for key, spec in images.specs.items() if spec.run and key not in images.matched_keys]:
                self._session.note(f"warning: nothing used the image {name}, so its `run` never started")

    def gather_evidence(self) -> None:
        if self._cluster and self.lab.wants_evidence:
            self.evidence |= evidence.gather(self._cluster, self.findings)

    def learn_secrets(self) -> None:
        """The watch on Secrets may lag behind."""
        if self._cluster:
            with suppress(HarnessError):
                for secret in self._cluster.api.send_once("GET", SECRETS.path()).json()["items"] or ():
                    self.redactor.learn(secret | {"kind": "Secret"})

    def clean(self, text: str) -> str:
        return printable(self.redactor.text(text))

    def clean_finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            subject=self.clean(finding.subject),
            message=self.clean(finding.message),
            details=tuple(self.clean("\n".join(finding.details)).splitlines()),
            hint=self.clean(finding.hint),
            workload=self.clean(finding.workload),
            brief=self.clean(finding.brief),
            objects=(),
        )

    def seal(self) -> None:
        """Make the result and the evidence fit to be shown. Safe to call again."""
        result = self.result
        result.notes = [one_line(self.clean(note)) for note in (self._session.notes if self._session else result.notes)]
        result.stand_ins = [one_line(self.clean(text)) for text in result.stand_ins]
        result.title, result.rerun = one_line(self.clean(result.title)), self.clean(result.rerun)
        result.description, result.explanation = (
            self.clean(result.description),
            self.clean(result.explanation),
        )
        for step in result.steps:
            step.title = clip(one_line(self.clean(step.title)), 300)
        if result.cause:
            result.findings = [_record(self.clean_finding(finding)) for finding in self.findings[:MOST_EXPLAINED]]
        self.evidence = {name: self.clean(text) for name, text in self.evidence.items()}

    def finish(self, has_failed: bool) -> None:
        if has_failed or self.result.kind != "fixture":  # Python tests often share one marker
            self._warn_of_idle_commands()
        self.learn_secrets()
        self.seal()
        cluster, self._cluster, self._session = self._cluster, None, None
        if cluster:
            self.lab.pool.release(cluster, has_failed)


def _record(finding: Finding) -> FindingRecord:
    summary = one_line(finding.brief or finding.message)
    return FindingRecord(finding.cause.value, finding.subject, finding.workload, summary, finding.hint, str(finding))
