"""Which templates of a suite's run count, and under what title."""

import pytest
from builders import deployment

from pytest_opregress.audit import suite
from pytest_opregress.audit.attribution import culprit_in_suite
from pytest_opregress.kube.resources import CONFIG_MAPS, Resource
from pytest_opregress.results.record import ObjectKey, Request

QUEUES = Resource("example.test/v1", "Queue", "queues")


def made(uid="1", replicas=1, **spec):
    obj = deployment("mail", replicas, namespace="a", **spec)
    obj["metadata"]["uid"] = uid
    return obj


def write(resource, namespace="a"):
    return Request(1.5, "patch", ObjectKey.of(resource, namespace, "mail"), user="admin")


@pytest.mark.parametrize(
    ("second", "writes", "counted"),
    [
        (made(), [], [0]),
        (made(nodeSelector={"a": "b"}), [], [1]),
        (made(nodeSelector={"a": "b"}), [write(CONFIG_MAPS), write(QUEUES, "b")], [1]),
        (made(nodeSelector={"a": "b"}), [write(QUEUES)], [0, 1]),
        (made(uid="2"), [], [1]),
        (made(replicas=3), [write(QUEUES)], [0, 1]),
    ],
)
def test_a_template_counts_unless_the_operator_has_replaced_it_unasked(monkeypatch, second, writes, counted):
    monkeypatch.setattr(suite, "time", type("Clock", (), {"monotonic": iter([1, 2]).__next__}))
    run = suite.SuiteRun(None, None, None)
    for obj in (made(), second):
        run._observe(obj, is_gone=False)
    for request in writes:
        run._note_write(request)
    assert [number for number, item in enumerate(run._seen) if not run._was_only_a_draft(item)] == counted


def test_a_title_has_no_name_that_the_suite_could_have_made_up():
    obj = deployment("x7f-server", container={"name": "x7f-leader"})
    obj["metadata"]["ownerReferences"] = [{"kind": "Queue", "name": "x7f"}]
    assert culprit_in_suite(obj).title == "deployment of queue/* (*-leader)"
