"""Runs Helm or kubectl against the test's cluster, and says what holds it up or why it gave up."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_opregress.checks.rejections import rejected
from pytest_opregress.checks.unserved import dead_api_services, failing_conversions, move_hint, unserved_hint
from pytest_opregress.checks.view import View
from pytest_opregress.errors import HarnessError
from pytest_opregress.install.manifests import with_their_crds
from pytest_opregress.kube.errors import WebhookUnavailable, is_passing_trouble, is_unanswered_call, require_allowed
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import group_of, is_built_in
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.environment import command_environment
from pytest_opregress.live.view import blame_webhook
from pytest_opregress.processes.commands import Command
from pytest_opregress.processes.process import Process
from pytest_opregress.results.findings import Cause, Finding, FindingState
from pytest_opregress.verdict.policy import Goal

LONGEST_STOP = 10
_HINTS = {
    "may not be more than 262144": "shorten it, or have users apply it with --server-side, which is `serverSide: true`",
    "must have at most 262144": "shorten it, or have users apply it with --server-side, which is `serverSide: true`",
    'in version "cert-manager.io/': "add `addons: [cert-manager]` to `cluster`, or install its CRDs first",
    "no matches for kind": "install its CRD in an earlier step, or set `missingCRDs: stub`",
    "field is immutable": "an upgrade cannot change that field: keep it as it was, or rename the object",
    "invalid ownership metadata": "something other than this release made that object",
}
_UNSERVED = re.compile(r'no matches for kind "([^"]*)" in version "([^"]*)"')
_NO_API = re.compile("the server is currently unable to handle|unable to retrieve the complete list of server APIs")
_NO_SERVER = re.compile(
    r"(?i)cluster unreachable|unable to connect to the server|the connection to the server .* was refused"
    r"|failed to download openapi|you must be logged in|^panic:|the server is currently unable to handle",
    re.MULTILINE,
)


class InstallerRun:
    """One run of an installer's program. `running` makes it."""

    def __init__(self, context: StepContext, title: str, process: Process) -> None:
        self._context, self._title, self._process = context, title, process

    def await_file(self, file: Path) -> bool:
        """False if the program ends before it has made the file."""
        timing = self._context.waiter.timing
        deadline = time.monotonic() + self._context.timeout + timing.overtime
        while not file.exists():
            if self._process.wait(0.01) is not None:
                return False
            if time.monotonic() > deadline:
                self._context.cluster.check_health()
                raise HarnessError(f"time ran out before {self._title} had rendered its chart: raise `timeout`")
        return True

    def await_end(self, holdups: Callable[[View], list[Finding]] = lambda _: []) -> str | None:
        """Returns the program's output if it failed. Raises ExpectationFailed once what `holdups` finds is hopeless."""
        context = self._context
        at_work = Finding(Cause.MISMATCH, self._title, "it is still at work", state=FindingState.PROGRESSING)

        def check(view: View) -> list[Finding]:
            return [] if self._process.wait(0.1) is not None else holdups(view) or [at_work]

        context.wait(Goal(f"{self._title} to finish", check, context.timeout))
        context.cluster.check_health()
        if (code := self._process.exit_code()) not in (0, 1):
            raise HarnessError(f"{self._title} ended with the exit code {code}: {self._process.output()[-2000:]}")
        return self._process.output() if code else None

    def note_warnings(self, pattern: str) -> None:
        """The pattern's group is a warning of the API server's."""
        for text in re.findall(pattern, self._process.output(), re.MULTILINE):
            self._context.draft.note_server_warning(text)


@contextmanager
def running(context: StepContext, title: str, command: Command, env: Mapping[str, str]) -> Iterator[InstallerRun]:
    """Each run has a discovery cache of its own, since kinds come and go between steps."""
    with TemporaryDirectory(dir=context.cluster.plane.folder.path) as cache:
        own = {"KUBECACHEDIR": cache, "KUBERC": "off"}
        process = Process(command, context.cluster.plane.folder, title, env={**env, **own})
        try:
            yield InstallerRun(context, title, process)
        finally:
            if process.exit_code() is None:
                process.terminate()  # Helm then marks its release as failed, and does not leave it pending.
                process.wait(LONGEST_STOP)
            process.kill()
            process.discard_output()


def installer_environment(context: StepContext) -> dict[str, str]:
    """kubectl's own variables, such as KUBECTL_APPLYSET, could change what it does."""
    env = command_environment(context.cluster)
    return {name: value for name, value in env.items() if not name.startswith(("KUBECTL_", "POD_NAMESPACE"))}


def refusal(context: StepContext, subject: str, message: str, sent: list[Object]) -> Finding:
    """Raises HarnessError where the message tells of trouble with the cluster, and not of a refusal."""
    require_allowed(message)
    if context.cluster.is_shared and "invalid ownership metadata" in message:
        raise HarnessError(f"{subject} would overwrite an object that may be someone else's: {message}")
    if is_unanswered_call(message):
        context.cluster.pods.require_images(context.view())
        blame_webhook(context.cluster, WebhookUnavailable(subject, 500, message, []))
    elif _NO_API.search(message) and (dead := dead_api_services(context.view())):
        message = "; ".join([message, *dead])
    elif _NO_SERVER.search(message) or is_passing_trouble(message):
        raise HarnessError(f"{subject} could not do its work: {message}")
    elif "failed to delete release" in message:  # Helm does not say why.
        message = "; ".join([message, *failing_conversions(context.view()), *dead_api_services(context.view())])
    finding = rejected(subject, subject, message, {})
    hint = next((remedy for text, remedy in _HINTS.items() if text in message), finding.hint)
    if unserved := _UNSERVED.search(message):
        kind, api_version = unserved.groups()
        if is_built_in(api_version):
            remedy = unserved_hint(context.client.discovery.resources(), api_version, kind)
            hint = f"{remedy}; `unservedAPIs: skip` leaves it out"
        elif dead := dead_api_services(context.view(), group_of(api_version)):
            finding, hint = replace(finding, details=tuple(dead)), ""
        elif any((obj["kind"], obj["apiVersion"]) == (kind, api_version) for obj in with_their_crds(sent)):
            hint = f"it comes together with its CRD, which the installer does not wait for: ship the {kind} apart"
        else:
            hint = move_hint(context.client.discovery.resources(), api_version, kind) or hint
    return replace(finding, hint=hint, objects=())
