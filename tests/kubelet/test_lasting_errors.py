"""The kubelet and the watches ride out passing trouble, and report what lasts. Each request takes 5 virtual seconds."""

import json
import threading
from types import SimpleNamespace

import pytest
from builders import pod
from project import eventually

from pytest_opregress import leaves
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube import errors, watch
from pytest_opregress.kube.resources import PODS
from pytest_opregress.kubelet import kubelet
from pytest_opregress.scenario.cluster import ClusterSpec

NODE = plan_nodes(ClusterSpec(), leaves.platforms()["kubernetes"])[-1]
WEBHOOK_DOWN = 'Internal error occurred: failed calling webhook "a.test": connection refused'
DENIAL = 'admission webhook "a.test" denied the request: no'


def error(status, message="no"):
    return errors.from_response("a request", status, json.dumps({"message": message}).encode())


class Server:
    """Gives its answers in turn: an error, something to call, or None for success. Then it is done."""

    def __init__(self):
        self.now, self.answers, self.done = 0, [], threading.Event()

    def monotonic(self):
        return self.now

    def send(self, *_, **__):
        self.now += 5
        if not self.answers:
            self.done.set()
        elif answer := self.answers.pop(0):
            raise answer() if callable(answer) else answer
        listing = {"metadata": {"resourceVersion": "1"}}
        return SimpleNamespace(json=lambda: listing, stream=lambda _: [], close=lambda: None, shutdown=lambda: None)

    send_once = send


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(kubelet, "time", server)
    monkeypatch.setattr(watch, "time", server)
    monkeypatch.setattr(kubelet, "BLOCKED_SECONDS", 0)
    monkeypatch.setattr(kubelet, "TICK_SECONDS", 0.001)
    monkeypatch.setattr(watch, "PAUSE_SECONDS", 0)
    return server


@pytest.fixture
def node(server, tmp_path):
    made = kubelet.Kubelet(server, [NODE], ImagePlan({}, tmp_path, {}), (), print)
    yield made
    made.stop()


def bound(name):
    obj = pod(name, namespace="default", nodeName=NODE.name)
    obj["metadata"]["uid"] = name
    return obj | {"status": {"conditions": [{"type": "PodScheduled", "status": "True"}]}}


def play(server, node, answers, name="a"):
    server.answers = list(answers)
    server.done.clear()
    node.observe(bound(name), is_gone=False)
    assert server.done.wait(60)


@pytest.mark.parametrize(
    "answers",
    [
        [error(401)] * 5,
        [error(403)] * 5,
        [error(500)] * 5,
        [error(400, DENIAL)] * 5,
        [errors.Unreachable("no answer", was_sent=False)] * 5,
        [error(500, WEBHOOK_DOWN)] * 61,
        [error(422, "status.phase: Unsupported value")],
    ],
)
def test_the_kubelet_reports_what_lasts(server, node, answers):
    play(server, node, answers)
    with pytest.raises(HarnessError, match=r"simulated kubelet.*pod default/a") as caught:
        node.check_health()
    assert str(answers[0]) in str(caught.value)


@pytest.mark.parametrize(
    "answers",
    [
        [error(401), error(403), error(500)],
        [error(400, DENIAL)] * 3,
        [error(500), *[error(500, WEBHOOK_DOWN)] * 40, error(500)],
        [error(403, "unable to create new content in namespace a because it is being terminated")] * 70,
        [error(404, 'serviceaccounts "a" not found')] * 70,
        [error(409, "Precondition failed: UID in precondition")] * 70,
        [error(422, "metadata.uid: Invalid value: field is immutable")] * 70,
    ],
)
def test_the_kubelet_rides_out_what_a_good_test_can_cause(server, node, answers):
    play(server, node, answers)
    assert node.check_health() is None


def test_a_success_starts_the_kubelets_patience_anew(server, node):
    play(server, node, [error(403)] * 3)
    server.answers = [error(403)] * 3
    server.done.clear()
    gated = bound("a")
    gated["spec"]["readinessGates"] = [{"conditionType": "a.test/b"}]
    node.observe(gated, is_gone=False)
    assert server.done.wait(60)
    assert node.check_health() is None


def test_a_released_pod_does_not_erase_the_failure_of_another(server, node):
    play(server, node, [error(422, "status.phase: Unsupported value")])
    threads = set(threading.enumerate())

    def release_and_fail():
        node._let_go()
        server.done.set()
        return OSError("the folder has gone")

    play(server, node, [release_and_fail], "b")
    node.stop()
    eventually(lambda: not any(thread.is_alive() for thread in threads if thread.name.endswith("-kubelet")))
    with pytest.raises(HarnessError, match="Unsupported value"):
        node.check_health()


def watch_through(server, answers):
    server.answers = list(answers)
    made = watch.Watch(server, PODS)
    eventually(lambda: made.failure or server.done.is_set())
    made.stop()
    return made.failure


@pytest.mark.parametrize("status", [401, 403, 500])
@pytest.mark.parametrize("listed", [[], [None]], ids=["list", "watch"])
def test_a_watch_reports_what_lasts(server, status, listed):
    failure = watch_through(server, [*listed, *[error(status)] * 6])
    assert isinstance(failure, HarnessError)
    assert f"cannot watch pods: for 20 s the API server answered {status}" in str(failure)


@pytest.mark.parametrize(
    "answers",
    [
        [None, *[error(403), error(401), error(403), None] * 5],
        [error(403), *[errors.Unreachable("restarting", was_sent=False)] * 10, error(403)],
        [None, *[error(410), None] * 10],
    ],
)
def test_a_watch_rides_out_what_passes(server, answers):
    assert watch_through(server, answers) is None
