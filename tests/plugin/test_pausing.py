"""Stopping at a failure to look at the cluster, in a real terminal and without one."""

import re
import shlex
import subprocess
import sys

import pexpect
import pytest
from builders import SCRIPTED, apply, deployment, expect, scripted
from project import eventually

from pytest_opregress.programs.cache import Programs

PYTEST = [sys.executable, "-m", "pytest", "--cluster-reuse", "--color=no"]


@pytest.fixture
def failing(project):
    answers = "print('ready'); wait_for('question'); print('the answer')"
    stuck = deployment("stuck", nodeSelector={"a": "b"})
    steps = [apply(*scripted(answers), stuck), expect(pods="deploy/stuck") | {"timeout": "1s"}]
    project.scenario("fails", *steps, images=SCRIPTED)
    return project


@pytest.mark.parametrize(("option", "prompt", "answer"), [("--scenario-pause", "Enter", ""), ("--pdb", "(Pdb)", "c")])
def test_the_cluster_and_its_programs_live_until_the_person_goes_on(failing, option, prompt, answer):
    with pexpect.spawn(PYTEST[0], [*PYTEST[1:], option], cwd=failing.path, timeout=120, encoding="utf-8") as terminal:
        terminal.expect_exact(prompt)
        assert "Unschedulable: pod stuck-" in terminal.before
        kubeconfig = re.search(r"export KUBECONFIG=(\S+)", terminal.before)[1]

        def kubectl(*words):
            command = [Programs().path("kubectl"), f"--kubeconfig={kubeconfig}", *words]
            return subprocess.check_output(command, text=True, timeout=120)

        kubectl("create", "configmap", "question")
        kubectl("label", "node", "worker-0", "a=b")
        kubectl("rollout", "status", "deployment/stuck")
        eventually(lambda: "the answer" in kubectl("logs", "deployment/op"))
        terminal.sendline(answer)
        terminal.expect(r"regressed \(Unschedulable\)")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 1


def test_a_pause_waits_for_no_pipe(failing):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PYTEST, "--scenario-pause"], cwd=failing.path, text=True, **pipes) as process:
        assert process.wait(120) == 1
        assert "there is no terminal, so the run goes on" in process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize("line", ["{} --numprocesses=1", "set -m; {} & wait $!"], ids=["worker", "background"])
def test_a_pause_does_not_wait_for_a_terminal_that_it_cannot_read(failing, line):
    script = line.format(shlex.join([*PYTEST, "--scenario-pause"]))
    text, status = pexpect.run(shlex.join(["bash", "-c", script]), cwd=failing.path, timeout=120, withexitstatus=True)
    assert (status, b"there is no terminal" in text) == (1, True)
