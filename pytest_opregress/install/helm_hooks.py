"""The hooks that Helm is waiting for."""

from dataclasses import replace

from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.view import View
from pytest_opregress.checks.workloads import workloads_of
from pytest_opregress.install.renderers import HOOK
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    is_true,
    uid_of,
)
from pytest_opregress.kube.resources import JOBS, PODS
from pytest_opregress.results.causes import Cause
from pytest_opregress.results.findings import Finding, Outlook


class Hooks:
    """Watches the hooks of one run of Helm, and is made before it starts."""

    def __init__(self, view: View) -> None:
        self._earlier = set(map(uid_of, _hooks(view)))
        self.crashes: list[Finding] = []  # The last that were seen, since Helm may delete a hook that has failed.

    def holdups(self, view: View) -> list[Finding]:
        findings = [finding for hook in _hooks(view) if self._is_awaited(hook) for finding in _judge(view, hook)]
        self.crashes = [finding for finding in findings if finding.cause is Cause.CRASHED] or self.crashes
        return findings

    def _is_awaited(self, hook: Object) -> bool:
        is_done = is_true(hook, "Complete") or dig(hook, "status", "phase") == "Succeeded"
        return uid_of(hook) not in self._earlier and not is_done and not is_terminating(hook)


def _hooks(view: View) -> list[Object]:
    """A Job's pods can carry its annotations too."""
    pods = [pod for pod in view.items(PODS) if not dig(pod, "metadata", "ownerReferences")]
    return [obj for obj in (*view.items(JOBS), *pods) if HOOK in annotations_of(obj)]


def _judge(view: View, hook: Object) -> list[Finding]:
    remark = f"Helm waits for this {annotations_of(hook)[HOOK]} hook"
    has_failed = is_true(hook, "Failed") or dig(hook, "status", "phase") == "Failed"
    findings = []
    for workload in workloads_of(view, hook):
        for finding in judge_workload(view, workload, ("Succeeded",)):
            # Helm ends by itself when a hook has failed, and until then a crashed one may pass on another try.
            outlook = Outlook.PROGRESSING if has_failed else Outlook.PENDING if finding.cause is Cause.CRASHED else None
            findings.append(replace(finding, outlook=outlook or finding.outlook, details=(*finding.details, remark)))
    return findings
