"""The `run` step."""

import os
import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.workloads import all_workloads
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import require_allowed
from pytest_opregress.kube.objects import uid_of
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.environment import command_environment
from pytest_opregress.processes.commands import find_executable
from pytest_opregress.processes.process import Process
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction import commands, passwords
from pytest_opregress.redaction.passwords import names_a_password
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding, in_order
from pytest_opregress.scenario.scalars import folder_of
from pytest_opregress.scenario.variables import KUBECONFIG
from pytest_opregress.text import clip, last_lines
from pytest_opregress.verdict.symptoms import MOST_NAMED, explained, summary_of

_NOT_RUN = {126: "a program cannot be executed", 127: "a program is not found"}
_LOOK_SECONDS = 2
_OUTPUTS = "commands.txt"
_Troubles = dict[str, list[Finding]]  # by the uid of each workload


@dataclass(frozen=True)
class Finished:
    """A command that has ended."""

    title: str
    code: int
    output: str
    troubles: list[Finding]  # if it failed, what was wrong with the cluster's workloads while it ran


def perform(context: StepContext, command: Sequence[str]) -> str:
    """The command's output. Raises ExpectationFailed unless it exits 0 in time."""
    done = execute(context, command, folder_of(command, context.images.folder))
    if not done.code:
        return done.output
    require_allowed(done.output)
    details = ("end of its output:", *(f"  {line}" for line in last_lines(done.output, 20).splitlines()))
    message, expected = f"expected exit code 0, actual exit code {done.code}", (done.title, "expected exit code 0")
    details += tuple(_in_words(done.troubles))
    finding = Finding(Cause.MISMATCH, f"command {done.title}", message, details, expected=expected)
    raise ExpectationFailed(explained(context.waiter.health(context.view()), [finding]))


def execute(context: StepContext, command: Sequence[str], folder: Path) -> Finished:
    """Its whole output becomes evidence. Raises HarnessError if it cannot be run, or does not end in time."""
    cluster = context.cluster
    env = command_environment(cluster)
    tool_folders = _tool_folders(context.client.version, context.programs, command)
    env["PATH"] = os.pathsep.join([*tool_folders, env.get("PATH", os.defpath)])
    words = [word.replace(KUBECONFIG, str(cluster.kubeconfig)) for word in command]
    words[0] = find_executable(words[0], folder, env["PATH"])
    title = clip(shlex.join(command), 300)
    process = Process(words, cluster.plane.folder, "run", env=env, cwd=folder)
    troubles: _Troubles = {}
    try:
        code = _await_end(context, process, Path(command[0]).name, troubles)
    finally:
        process.kill()
        context.draft.redactor.learn_values(commands.in_command(command, folder))  # The command may have made them.
        context.draft.redactor.learn_values(passwords.in_settings(env, names_a_password))
        output, evidence = process.output(), context.draft.evidence
        evidence[_OUTPUTS] = f"{evidence.get(_OUTPUTS, '')}==> {shlex.join(command)}\n{output}\n"
        process.discard_output()
    cluster.check_health()
    if code == 0:
        context.client.round_trips.await_admission()  # The command may have changed a namespace.
        return Finished(title, code, output, [])
    _look_for_troubles(context, troubles)
    found = in_order(finding for findings in troubles.values() for finding in findings)
    if code is None:
        lines = [f"`{title}` did not finish in {context.timeout:g}s: raise the step's timeout.", last_lines(output, 15)]
        raise HarnessError("\n".join([*lines, *_in_words(found)]))
    if code in _NOT_RUN:
        raise HarnessError(
            f"`{title}` exited with {code}, as a shell does when {_NOT_RUN[code]}:\n{last_lines(output, 15)}"
        )
    return Finished(title, code, output, found)


def _await_end(context: StepContext, process: Process, name: str, troubles: _Troubles) -> int | None:
    started, timeout = time.monotonic(), context.timeout
    progress = context.waiter.progress_of(f"{name} to finish", timeout)
    while (code := process.wait(min(_LOOK_SECONDS, started + timeout - time.monotonic()))) is None:
        if (waited := time.monotonic() - started) >= timeout:
            break
        context.waiter.check_health()
        _look_for_troubles(context, troubles)
        context.waiter.after_look()
        if progress.is_due(waited):
            progress.tell(waited, context.view(), in_order(finding for found in troubles.values() for finding in found))
    return code


def _look_for_troubles(context: StepContext, troubles: _Troubles) -> None:
    """Each workload's last state is kept, since a suite deletes what it has made before it ends."""
    with suppress(HarnessError):  # This only explains a failure, and the command may be changing what can be read.
        context.cluster.pods.update_record(view := context.view())
        for workload in all_workloads(view):
            findings = judge_workload(view, workload, ("Running", "Succeeded"))
            steady = [finding for finding in findings if not finding.state.is_pending]
            if steady or not findings:  # A workload that is on its way in or out keeps its last state.
                troubles[uid_of(workload.object)] = steady[:1]


def _in_words(troubles: list[Finding]) -> list[str]:
    lines = [f"  {summary_of(finding)}" for finding in troubles[:MOST_NAMED]]
    return ["what was wrong in the cluster:", *lines] if lines else []


def _tool_folders(version: Version, programs: Programs, command: Sequence[str]) -> list[str]:
    """A command that names kubectl or helm gets ours; a script finds them if they are cached."""
    folders = []
    for tool in ("kubectl", "helm"):
        is_named = any(re.search(rf"(?<![\w/.-]){tool}(?![\w/.-])", word) for word in command)
        may_download = is_named and not programs.supplied
        if found := programs.path(tool, version) if may_download else programs.at_hand(tool, version):
            folders.append(str(found.parent))
    return folders
