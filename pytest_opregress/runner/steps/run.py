"""The `run` step."""

import os
import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.errors import require_allowed
from pytest_opregress.live.context import StepContext
from pytest_opregress.live.environment import command_environment
from pytest_opregress.processes.commands import find_executable
from pytest_opregress.processes.process import Process
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.redaction import commands, passwords
from pytest_opregress.redaction.passwords import names_a_password
from pytest_opregress.results.findings import Cause, ExpectationFailed, Finding
from pytest_opregress.scenario.variables import KUBECONFIG
from pytest_opregress.text import clip, last_lines

_NOT_RUN = {126: "a program cannot be executed", 127: "a program is not found"}


def perform(context: StepContext, command: Sequence[str]) -> str:
    """The command's output. Raises ExpectationFailed unless it exits 0 in time."""
    cluster, programs, folder, timeout = context.cluster, context.programs, context.images.folder, context.timeout
    env = command_environment(cluster)
    tool_folders = _tool_folders(context.client.version, programs, command)
    env["PATH"] = os.pathsep.join([*tool_folders, env.get("PATH", os.defpath)])
    words = [word.replace(KUBECONFIG, str(cluster.kubeconfig)) for word in command]
    words[0] = find_executable(words[0], folder, env["PATH"])
    title = clip(shlex.join(command), 300)
    process = Process(words, cluster.plane.folder, "run", env=env, cwd=folder)
    started = time.monotonic()
    pause = context.waiter.timing.first_progress
    try:
        while (code := process.wait(min(pause, started + timeout - time.monotonic()))) is None:
            if (waited := time.monotonic() - started) >= timeout:
                break
            programs.progress(f"waiting {waited:.0f}s of {timeout:g}s for {Path(command[0]).name} to finish")
            pause = context.waiter.timing.progress_every
    finally:
        process.kill()
    context.draft.redactor.learn_values(commands.in_command(command, folder))  # The command may have made them.
    context.draft.redactor.learn_values(passwords.in_settings(env, names_a_password))
    output = process.output()
    process.discard_output()
    cluster.check_health()
    if code is None:
        raise HarnessError(
            f"`{title}` did not finish in {timeout:g}s: raise the step's timeout.\n{last_lines(output, 15)}"
        )
    if code in _NOT_RUN:
        raise HarnessError(
            f"`{title}` exited with {code}, as a shell does when {_NOT_RUN[code]}:\n{last_lines(output, 15)}"
        )
    if code:
        require_allowed(output)
        details = ("end of its output:", *(f"  {line}" for line in last_lines(output, 20).splitlines()))
        message, expected = f"expected exit code 0, actual exit code {code}", (title, "expected exit code 0")
        raise ExpectationFailed([Finding(Cause.MISMATCH, f"command {title}", message, details, expected=expected)])
    context.client.round_trips.await_admission()  # The command may have changed a namespace.
    return output


def _tool_folders(version: Version, programs: Programs, command: Sequence[str]) -> list[str]:
    """A command that names kubectl or helm gets ours; a script finds them if they are cached."""
    folders = []
    for tool in ("kubectl", "helm"):
        is_named = any(re.search(rf"(?<![\w/.-]){tool}(?![\w/.-])", word) for word in command)
        may_download = is_named and not programs.supplied
        if found := programs.path(tool, version) if may_download else programs.at_hand(tool, version):
            folders.append(str(found.parent))
    return folders
