"""Runs the user's commands against the test's cluster."""

import os
import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_opregress.checks.findings import ExpectationFailed, Finding
from pytest_opregress.clusters.cluster import Cluster
from pytest_opregress.errors import HarnessError
from pytest_opregress.runner.waiting import FIRST_PROGRESS, PROGRESS_EVERY
from pytest_opregress.scenario.causes import Cause
from pytest_opregress.scenario.variables import KUBECONFIG
from pytest_opregress.text import clip, last_lines
from pytest_opregress.tools.process import Process, find_executable
from pytest_opregress.tools.programs import Programs


def environment(cluster: Cluster) -> dict[str, str]:
    """The user's own, but aimed at the test's cluster and at no other."""
    env = {name: value for name, value in os.environ.items() if not re.match(r"KUBERNETES_|HELM_KUBE", name)}
    direct = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), "127.0.0.1", "localhost"]))
    cache = str(cluster.folder.path / "kubectl-cache")
    return env | {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": cache,
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def run(cluster: Cluster, programs: Programs, command: Sequence[str], folder: Path, timeout: float) -> str:
    """The command's output. Raises ExpectationFailed unless it exits 0 in time."""
    env = environment(cluster)
    env["PATH"] = os.pathsep.join([*_tool_folders(cluster, programs, command), env.get("PATH", os.defpath)])
    words = [word.replace(KUBECONFIG, str(cluster.kubeconfig)) for word in command]
    words[0] = find_executable(words[0], folder, env["PATH"])
    title = clip(shlex.join(command), 300)
    process = Process(words, cluster.folder, "run", env=env, cwd=folder)
    started, pause = time.monotonic(), FIRST_PROGRESS
    try:
        while (code := process.wait(min(pause, started + timeout - time.monotonic()))) is None:
            if (waited := time.monotonic() - started) >= timeout:
                break
            programs.progress(f"waiting {waited:.0f}s of {timeout:g}s for {Path(command[0]).name} to finish")
            pause = PROGRESS_EVERY
    finally:
        process.kill()
    output = process.output()
    process.discard_output()
    cluster.check_health()
    if code is None:
        raise HarnessError(
            f"`{title}` did not finish in {timeout:g}s: raise the step's timeout.\n{last_lines(output, 15)}"
        )
    if code:
        details = ("end of its output:", *(f"  {line}" for line in last_lines(output, 20).splitlines()))
        raise ExpectationFailed(
            [
                Finding(
                    Cause.MISMATCH,
                    f"command {title}",
                    f"expected exit code 0, actual exit code {code}",
                    details,
                )
            ]
        )
    return output


def _tool_folders(cluster: Cluster, programs: Programs, command: Sequence[str]) -> list[str]:
    """A command that names kubectl or helm gets ours; a script finds them if they are cached."""
    folders = []
    for tool in ("kubectl", "helm"):
        is_named = any(re.search(rf"(?<![\w/.-]){tool}(?![\w/.-])", word) for word in command)
        if found := (programs.path if is_named and not programs.supplied else programs.at_hand)(tool, cluster.version):
            folders.append(str(found.parent))
    return folders
