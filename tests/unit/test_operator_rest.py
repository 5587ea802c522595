"""When an operator counts as at rest, on a virtual clock."""

import json

import pytest

from pytest_opregress.backends.audit_log import LOG_FILE, RequestLog
from pytest_opregress.results.activity import Activity
from pytest_opregress.runner.operator_rest import OperatorRest
from pytest_opregress.verdict.timing import Timing

ACCOUNT = "system:serviceaccount:a:op"


def first_rest(activity_at):
    rest = OperatorRest(Timing(), now=0)
    for tick in range(600):
        rest.observe(activity_at(now := tick / 10), now)
        if rest.is_at_rest(now):
            return pytest.approx(now, abs=0.11)
    return None


@pytest.mark.parametrize(
    ("activity_at", "seconds"),
    [
        pytest.param(lambda now: Activity(), 2, id="idle"),
        pytest.param(lambda now: Activity({"create a": now >= 1.5}), 3.5, id="a write"),
        pytest.param(lambda now: Activity(runs=frozenset([now >= 1.9])), 3.9, id="a restart"),
        pytest.param(lambda now: Activity(awaits_leadership=now <= 15), 17, id="waiting for leadership"),
        pytest.param(lambda now: Activity({f"create {min(int(now), 40)}": 1}), 42, id="new work each second"),
        pytest.param(lambda now: Activity({f"create secrets s{int(now)}": 1}), 21, id="a leak"),
        pytest.param(lambda now: Activity({"update status": int(now)}), 7, id="a heartbeat"),
        pytest.param(lambda now: Activity(is_computing=now < 30, cpu_seconds=now / 100), 31.9, id="starved"),
        pytest.param(lambda now: Activity(is_computing=True, cpu_seconds=now), 9.9, id="spinning"),
        pytest.param(lambda now: Activity(is_computing=round(now * 10) % 5 == 1), 2, id="polling"),
    ],
)
def test_rest(activity_at, seconds):
    assert first_rest(activity_at) == seconds


def test_each_change_by_the_test_gives_the_operator_its_time_again():
    rest = OperatorRest(Timing(), now=0)
    rest.note_change(50)
    assert (rest.is_at_rest(51.9), rest.is_at_rest(52)) == (False, True)


def entry(verb, resource, code=200, group=None, user=ACCOUNT, uri="/"):
    target = {"resource": resource, "apiGroup": group, "namespace": "a", "name": "x"}
    status = {"code": code, "message": "no" if code > 299 else None}
    event = {"user": {"username": user}, "verb": verb, "objectRef": target, "responseStatus": status, "requestURI": uri}
    return json.dumps(event) + "\n"


def test_the_audit_log_tells_work_from_talk_and_keeps_the_refusals_that_stand(tmp_path, request):
    file = tmp_path / LOG_FILE
    file.write_text(entry("create", "earlier") + entry("create", "half")[:20])
    log = RequestLog(tmp_path, {"controller"})
    request.addfinalizer(log.close)
    with file.open("a") as output:
        output.write(entry("create", "half")[20:] + entry("get", "pods") + entry("get", "pods", 404))
        output.write(entry("update", "leases", group="coordination.k8s.io") + entry("create", "pods", 409))
        output.write(entry("create", "pods", uri="/?dryRun=All") + entry("create", "pods", user="controller"))
        output.write(entry("list", "nodes", 403) + entry("create", "jobs", 403) + entry("create", "jobs", 201))
    file.rename(tmp_path / "rotated")
    file.write_text(entry("create", "deployments", 403, "apps"))
    assert log.writes() == {"create jobs x in a": 1}
    assert log.refusals() == [
        f"create deployments.apps x in a, as {ACCOUNT}: 403 no",
        f"list nodes x in a, as {ACCOUNT}: 403 no",
    ]
