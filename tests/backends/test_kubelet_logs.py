"""Logs of containers that a real kubelet replaces while they are read."""

from types import SimpleNamespace

import pytest

from pytest_opregress.backends import real_pods as kubelet_logs
from pytest_opregress.backends.real_pods import KubeletLogs
from pytest_opregress.checks.replicas import crashed
from pytest_opregress.errors import LogUnreadable
from pytest_opregress.kube.errors import ApiError

REMOVED = b"unable to retrieve container logs for containerd://1"
EXIT = {"terminated": {"exitCode": 3}}
RUNNING, ENDED = {"state": {"running": {}}}, {"state": EXIT}
BACKING_OFF = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": EXIT}
ENDED_AGAIN = ENDED | {"lastState": EXIT}


def pod_with(status):
    return {
        "metadata": {"name": "a", "namespace": "n", "uid": "1"},
        "spec": {"containers": [{"name": "c"}]},
        "status": {"containerStatuses": [{"name": "c", **status}]},
    }


def logs_from(present, previous=(), told=None):
    """A kubelet that gives these answers in turn, and repeats the last."""
    told = [] if told is None else told
    answers = {"false": list(present), "true": list(previous)}

    def send(method, path, query):
        left = answers[query["previous"]]
        if isinstance(answer := left.pop(0) if len(left) > 1 else left[0], int):
            raise ApiError(method, answer, "it has gone", [])
        return SimpleNamespace(data=answer)

    return KubeletLogs(SimpleNamespace(send=send), lambda pod, container, text: told.append(text))


@pytest.mark.parametrize("answer", [404, 400, REMOVED])
def test_a_log_that_could_not_be_read_is_not_an_empty_one(answer):
    logs, pod = logs_from([answer, b""]), pod_with(RUNNING)
    assert logs.read(pod, "c") == ""
    with pytest.raises(LogUnreadable, match="cannot read the log of pod a, container c"):
        logs.is_complete(pod)
    assert (logs.read(pod, "c"), logs.is_complete(pod)) == ("", True)


@pytest.mark.parametrize("status", [ENDED, BACKING_OFF, ENDED_AGAIN])
@pytest.mark.parametrize("late_answers", [0, 3])
def test_the_newest_run_stands_in_for_one_that_was_removed(status, late_answers):
    logs = logs_from([*[REMOVED] * late_answers, b"last words\n"], previous=[REMOVED])
    assert logs.read(pod_with(status), "c") == "last words\n"


def test_the_last_run_comes_before_the_present_one():
    logs, pod = logs_from([b"second\n"], previous=[b"first\n"]), pod_with(RUNNING | {"lastState": EXIT})
    assert (logs.read(pod, "c"), logs.is_complete(pod)) == ("first\nsecond\n", True)


@pytest.mark.parametrize(("answer", "words"), [(REMOVED, "its log could not be read"), (b"", "its log is empty")])
def test_a_crash_tells_a_lost_log_from_an_empty_one(monkeypatch, answer, words):
    monkeypatch.setattr(kubelet_logs, "_STATUS_LAG_SECONDS", 0)
    logs, pod = logs_from([answer]), pod_with(ENDED)
    view = SimpleNamespace(log=logs.read, is_log_complete=logs.is_complete, items=lambda *_: [])
    assert crashed(view, pod, pod["status"]["containerStatuses"][0]).details == (words,)


def test_the_listener_hears_each_part_of_a_log_once():
    logs = logs_from([b"a", b"ab", b"a", b"abc"], told=(told := []))
    for _ in range(5):
        logs.read(pod_with(RUNNING), "c")
    assert told == ["a", "b", "c"]
