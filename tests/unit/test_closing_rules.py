"""What the closing check finds, on a cluster that is only a list of objects."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from builders import pod, thing
from fakes import FakeView, placed, stored, unschedulable

from pytest_opregress import Cause
from pytest_opregress.runner.closing import Closing, PassedExpectation
from pytest_opregress.scenario.images import ImageSpec
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.sources.images import ImagePlan


def closing_after(view, *expectations, image=None):
    images = ImagePlan({"op": ImageSpec.model_validate(image or {})}, Path(), {})
    context = Mock(images=images, namespace="default", timeout=1, view=lambda: view)
    context.lease.pods.api_clients.return_value = []
    context.waiter.has_outside_actor.return_value = False
    closing = Closing(context)
    for number, keys in enumerate(expectations):
        closing.note_pass(PassedExpectation(Expect.model_validate(keys), context, number))
    return closing, context


@pytest.mark.parametrize(
    "image", [{"run": ["op"]}, {"files": {"/op": "op"}}, {"pull": True}, {"archive": "op.tar"}, {}]
)
def test_absence_proves_nothing_if_the_operator_never_started(image):
    view = FakeView(unschedulable(pod("op", image="op", nodeSelector={"a": "b"})))
    closing, context = closing_after(view, {"object": "configmap/bad", "absent": True}, image=image)
    closing.await_rest(None, 1)
    goal, _ = context.waiter.wait.call_args.args
    assert [finding.cause for finding in goal.check(view)] == ([Cause.CRASHED] if image else [])


@pytest.mark.parametrize("earlier", [{"matches": {"data": {"a": "1"}}}, {"cel": "self.data.a == '1'"}])
@pytest.mark.parametrize(
    ("later", "is_about_other_fields"),
    [
        ({"matches": {"data": {"ab": "2"}}}, True),
        ({"cel": "self.data.ab == '2'"}, True),
        ({"matches": {"data": {"a": "0"}}}, False),
        ({"cel": "self.data['a'] == '0'"}, False),
        ({"cel": "size(self.data) == 2"}, False),
    ],
)
def test_only_an_expectation_about_the_same_fields_replaces_an_earlier_one(earlier, later, is_about_other_fields):
    view = FakeView(stored(thing("ConfigMap", "x") | {"data": {"a": "0", "ab": "2"}}))
    closing, _ = closing_after(view, {"object": "configmap/x", **earlier}, {"object": "configmap/x", **later})
    assert [passed.number for passed, _ in closing.lapsed()] == ([0] if is_about_other_fields else [])


@pytest.mark.parametrize(("account", "is_real"), [("op", True), ("default", True), ("op", False)])
def test_among_real_containers_an_operator_is_one_with_its_own_account(account, is_real):
    view = FakeView(unschedulable(pod("op", image="op", nodeSelector={"a": "b"}, serviceAccountName=account)))
    view.has_program = lambda *_: is_real
    closing, context = closing_after(view, {"object": "configmap/bad", "absent": True})
    closing.await_rest(None, 1)
    goal, _ = context.waiter.wait.call_args.args
    assert bool(goal.check(view)) == (is_real and account == "op")


def test_that_an_object_exists_does_not_replace_what_it_held():
    view = FakeView(stored(thing("ConfigMap", "x") | {"data": {"a": "0"}}))
    closing, _ = closing_after(
        view, {"object": "configmap/x", "matches": {"data": {"a": "1"}}}, {"object": "configmap/x"}
    )
    assert [passed.number for passed, _ in closing.lapsed()] == [0]


@pytest.mark.parametrize(
    ("later", "lapsed"), [({}, [0]), ({"count": 1}, [0]), ({"nodes": "worker", "pinned": False}, [])]
)
def test_a_placement_stands_until_a_later_expectation_names_another(later, lapsed):
    view = FakeView(placed(pod("a", labels={"a": "a"}), on="worker-0"))
    earlier = {"pods": "a=a", "count": 2, "nodes": "control-plane", "pinned": False}
    closing, _ = closing_after(view, earlier, {"pods": "a=a", **later})
    assert [passed.number for passed, _ in closing.lapsed()] == lapsed
