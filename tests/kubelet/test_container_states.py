"""A container's states, on a virtual clock."""

import queue

import pytest
from project import eventually

from pytest_opregress.kubelet.container import Container


class Program:
    """A process that ends when the test sets its `code`."""

    code = None

    def exit_code(self):
        return self.code

    def new_output(self):
        return ""

    def kill(self):
        pass

    def discard_output(self):
        pass


def started(policy="Always", launch=Program, **spec):
    container = Container({"name": "main", "image": "a", **spec}, policy, launch)
    container.advance(0)
    return container


def state_at(container, now):
    container.advance(now)
    ((state, details),) = container.status()["state"].items()
    return details.get("reason", state)


@pytest.mark.parametrize(
    ("policy", "state"), [("Always", "running"), ("OnFailure", "Completed"), ("Never", "Completed")]
)
def test_with_no_program_it_runs_or_succeeds_at_once(policy, state):
    assert state_at(started(policy, None), 0) == state


@pytest.mark.parametrize(
    ("policy", "code", "state"),
    [
        *[("Always", 0, "CrashLoopBackOff"), ("Always", 1, "CrashLoopBackOff")],
        *[("OnFailure", 0, "Completed"), ("OnFailure", 1, "CrashLoopBackOff"), ("Never", 1, "Error")],
    ],
)
def test_an_exit_follows_the_restart_policy(policy, code, state):
    container = started(policy)
    container.process.code = code
    assert (state_at(container, 0.8), container.is_ready) == (state, False)


def test_the_back_off_doubles_up_to_a_limit():
    container, now = started(), 0
    for restarts, backoff in enumerate([1, 2, 4, 8, 10, 10], 1):
        container.process.code = 7
        container.advance(now)
        assert state_at(container, now + backoff - 0.01) == "CrashLoopBackOff"
        now += backoff
        assert state_at(container, now) == "running"
        status = container.status()
        assert (status["restartCount"], status["lastState"]["terminated"]["exitCode"]) == (restarts, 7)


def test_it_is_ready_as_soon_as_it_runs():
    assert started().is_ready


def test_a_containers_own_rules_come_before_its_policy():
    rules = [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]
    container = started("Never", restartPolicyRules=rules)
    container.process.code = 42
    assert (state_at(container, 0), state_at(container, 1)) == ("CrashLoopBackOff", "running")
    container.process.code = 1
    assert state_at(container, 2) == "Error"


class SandboxedProgram(Program):
    """Its hooks last until the test lets them end."""

    is_out_of_memory, is_deaf, signals = False, False, 0

    def __init__(self):
        self.hook_ends = queue.SimpleQueue()

    def run_hook(self, handler):
        return self.hook_ends.get()

    def terminate(self):
        self.signals += 1

    def kill(self):
        self.code = 137 if self.code is None else self.code

    def has_missed_the_signal(self):
        return self.is_deaf

    def start_error(self):
        return None

    probe = is_starved = start_error


def end_hook(container, name, failure=None):
    container.process.hook_ends.put(failure)
    eventually(lambda: container.hooks[name].is_over)


def killed_at(container, grace, since=0):
    return next(now for now in range(since, 100) if container.stop(now, grace, grace) or container.process.code)


@pytest.mark.parametrize(("grace", "is_deaf", "end"), [(30, False, 31), (30, True, 4), (20, True, 21), (1, False, 3)])
def test_only_a_deaf_program_is_spared_the_default_grace_period(grace, is_deaf, end):
    container = started(launch=SandboxedProgram)
    container.process.is_deaf = is_deaf
    assert (killed_at(container, grace), container.process.signals) == (end, 1)


@pytest.mark.parametrize("hook_ends", [True, False])
def test_the_signal_waits_for_pre_stop_but_not_past_the_grace_period(hook_ends):
    container = started(launch=SandboxedProgram, lifecycle={"preStop": {"sleep": {}}})
    assert (container.stop(0, 10, 10), container.stop(5, 10, 10), container.process.signals) == (False, False, 0)
    if hook_ends:
        end_hook(container, "preStop")
    assert killed_at(container, 10, since=6) == (11 if hook_ends else 13)
    container.process.hook_ends.put(None)


@pytest.mark.parametrize("failure", [None, "no such file"])
def test_it_counts_as_running_only_once_post_start_has_succeeded(failure):
    container = started(launch=SandboxedProgram, lifecycle={"postStart": {"sleep": {}}})
    assert (state_at(container, 5), container.is_ready) == ("ContainerCreating", False)
    end_hook(container, "postStart", failure)
    container.advance(6)
    assert (container.is_ready, container.process.signals) == ((False, 1) if failure else (True, 0))
