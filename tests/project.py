"""A user's project, with an inner pytest to run in it."""

import itertools
import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import yaml

from pytest_opregress.verdict.policy import WaitPolicy

REPOSITORY = Path(__file__).parent.parent
FIXTURES = REPOSITORY / "tests" / "fixtures"
_EXCLUDE_REUSE = ("--cluster-backend", "--keep-cluster")


def restore_sigint():
    """A shell starts its background jobs with SIGINT ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Project:
    def __init__(self, pytester, reuses_planes):
        self.pytester = pytester
        self.path = pytester.path
        self._background = []
        self.reuses_planes = reuses_planes

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        file.write_text(text.lstrip("\n"))
        return file

    def scenario(self, name, *steps, **keys):
        return self.write(f"scenarios/{name}/scenario.yaml", {**keys, "steps": list(steps)})

    def run(self, *arguments):
        """The outcome, with the terminal's `text` and the JSON report's `results` by (scenario, variant)."""
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        if self.reuses_planes and not any(str(word).startswith(_EXCLUDE_REUSE) for word in arguments):
            arguments = ("--cluster-reuse", *arguments)
        outcome = self.pytester.runpytest_subprocess(f"--scenario-report={report}", *arguments, timeout=900)
        outcome.text = f"{outcome.stdout}\n{outcome.stderr}"
        listed = json.loads(report.read_text())["results"] if report.exists() else []
        outcome.results = {(result["scenario"], result["variant"]): result for result in listed}
        outcome.verdicts = {key: result["verdict"] for key, result in outcome.results.items()}
        return outcome

    def start(self, *arguments):
        with (self.path / f"output-{len(self._background)}.txt").open("w") as output:
            command = [sys.executable, "-m", "pytest", *arguments]
            process = subprocess.Popen(
                command,
                cwd=self.path,
                stdout=output,
                stderr=output,
                stdin=subprocess.DEVNULL,
                preexec_fn=restore_sigint,
            )
        self._background.append(process)
        return process

    def stop_background_runs(self):
        for process in self._background:
            process.kill()
            process.wait()


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.test"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)


def eventually(check, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return found


def still_running(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


def cluster_of(operator_cluster):
    """The backend's own object, for tests that reach below the public interface."""
    return operator_cluster._execution.context.cluster


def api_of(operator_cluster):
    return cluster_of(operator_cluster).client.api


def notes_of(operator_cluster):
    return "\n".join(map(str, operator_cluster._execution.draft.notes))


def final_notes(operator_cluster):
    operator_cluster._execution.note_what_was_not_real()
    return notes_of(operator_cluster)


def after_looks(monkeypatch, count, act):
    """Act once the waits have looked at the cluster this many times, however long that takes."""
    looks, decide = itertools.count(1), WaitPolicy.decide

    def decide_then_act(*arguments):
        decision = decide(*arguments)
        if next(looks) == count:
            act()
        return decision

    monkeypatch.setattr(WaitPolicy, "decide", decide_then_act)
