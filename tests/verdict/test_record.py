"""The record's order and limits, and the readers that fill it."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from builders import pod, thing
from fakes import FakeView, placed

from pytest_opregress.backends.audit_log import LOG_FILE
from pytest_opregress.backends.recording import PodRecorder, RequestLog
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.processes.process import Tail
from pytest_opregress.results import record as limits
from pytest_opregress.results.record import Busy, Change, Exit, ObjectKey, Output, PodChange, PodKey, Record, Request
from pytest_opregress.verdict.conduct import Conduct
from pytest_opregress.verdict.timing import Timing

LOUD, QUIET = (PodKey(name, "default", name, f"pod/{name}", {}) for name in ("loud", "quiet"))


def test_entries_are_in_the_order_of_their_times():
    record = Record()
    for entry in (Change(3), Output(2, LOUD, "main", "a"), Busy(1, "late news")):
        record.add(entry)
    assert ([entry.time for entry in record.entries()], record.since(2)) == ([1, 2, 3], [Change(3)])


def test_it_is_bounded_and_a_verdict_forgets_nothing_by_that(monkeypatch):
    monkeypatch.setattr(limits, "MOST_ENTRIES", 10)
    monkeypatch.setattr(limits, "MOST_LOG_CHARACTERS", 2000)
    record = Record()
    conduct, key = Conduct(record), ObjectKey.of(CONFIG_MAPS, "default", "a")
    record.add(Request(0, "update", key, 403, "system:serviceaccount:a:b"))
    record.add(Output(0, QUIET, "main", "hello"))
    for number in range(100):
        record.add(Busy(number, ""))
        record.add(Output(number, LOUD, "main", "Observed a panic\n" if number == 50 else f"line {number}\n"))
    logs = record.logs(lambda _: True)
    assert (len(record.since(0)), record.shortened_logs, logs[QUIET, "main"]) == (10, {LOUD}, "hello")
    assert [text in logs[LOUD, "main"] for text in ("line 0\n", "panic", "line 99")] == [True, False, True]
    refusals = list(conduct.refusals.standing(FakeView(thing("Namespace", "default")), Timing(), 0))
    assert (len(refusals), list(conduct.panics.values())) == (1, ["Observed a panic"])


def test_each_exit_is_recorded_once_even_if_no_look_saw_it():
    record, ended = Record(), {"terminated": {"exitCode": 3}}
    recorder = PodRecorder(record)
    for status in ({}, {}, {"state": {"waiting": {}}, "lastState": ended}, {"restartCount": 3, "lastState": ended}):
        recorder.observe_all([placed(pod("a"), **status)])
    recorder.observe_all([])
    assert [entry.code for entry in record.entries() if isinstance(entry, Exit)] == [3, 3, 3]
    assert [entry.stage for entry in record.entries() if isinstance(entry, PodChange)] == ["Ready"] * 3 + ["Gone"]


def test_requests_keep_their_distance_however_late_they_are_read_and_whatever_the_servers_clock(tmp_path):
    log, record = tmp_path / LOG_FILE, Record()
    log.write_text("an earlier test's\n")
    client = SimpleNamespace(discovery=SimpleNamespace(served_by=lambda _: [CONFIG_MAPS]))
    reader = RequestLog(tmp_path, client, record, ignored_users=())
    times = ("requestReceivedTimestamp", "stageTimestamp")
    with log.open("a") as file:
        for seconds in (0, 0.5, 3):
            stamp = datetime(2001, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
            target = {"apiVersion": "v1", "resource": "configmaps", "namespace": "n", "name": "a"}
            event = {"verb": "patch", "user": {"username": "admin"}, "requestURI": "/", "objectRef": target}
            for stage in ("RequestReceived", "ResponseComplete"):
                print(json.dumps(event | dict.fromkeys(times, stamp.isoformat()) | {"stage": stage}), file=file)
    reader.catch_up()
    reader.close()
    first, *later = record.entries()
    assert [entry.time - first.time for entry in later] == pytest.approx([0.5, 3])
    assert str(first.key) == "configmap/a in namespace n"


def test_a_tail_misses_nothing_when_its_file_is_renamed(tmp_path):
    log = tmp_path / "log"
    tail = Tail(log)
    log.write_bytes(b"a")
    assert tail.read() == b"a"
    with log.open("ab") as file:
        file.write(b"b")
    log.rename(tmp_path / "old")
    log.write_bytes(b"c")
    assert (tail.read(), tail.read()) == (b"bc", b"")
    tail.close()
