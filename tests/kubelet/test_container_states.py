"""A container's states, on a virtual clock."""

import pytest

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


def started(policy="Always", launch=Program):
    container = Container({"name": "main", "image": "a"}, policy, launch)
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
