"""What an operator is, and when it is healthy."""

from datetime import UTC, datetime, timedelta

import pytest
from builders import deployment, job, pod, thing
from fakes import FakeView, placed, rolled_out, stored

from pytest_opregress import Cause, Finding
from pytest_opregress.kube.objects import api_time
from pytest_opregress.kube.resources import CONFIG_MAPS, DEPLOYMENTS, EVENTS, SECRETS
from pytest_opregress.results.findings import FindingState
from pytest_opregress.results.record import Change, Exit, ObjectKey, Output, PodKey, Request
from pytest_opregress.scenario.model import Symptom
from pytest_opregress.verdict.allowances import Allowances, Syntax
from pytest_opregress.verdict.symptoms import StepSymptom, explained

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PANIC = "E0101 10:00:00.1 runtime.go:78] Observed a panic: no such file\n"
OWNER = {"apiVersion": "example.test/v1", "kind": "Widget", "name": "w", "uid": "w", "controller": True}


def ago(seconds):
    return api_time(NOW - timedelta(seconds=seconds))


def with_operator(*others, log="", container=None, **status):
    objects = rolled_out(deployment("op", restartPolicy="Always", container=container), "worker-0")
    objects[-1]["metadata"]["labels"] = {"app": "op", "pod-template-hash": "a"}
    objects[-1]["status"]["containerStatuses"][0] |= {"state": {"running": {"startedAt": ago(60)}}, **status}
    return FakeView(*objects, thing("Namespace", "default"), *others, logs={"op-a-0": log}).installed(objects[0])


def asks(
    view, verb="create", code=403, resource=CONFIG_MAPS, name="", by="Pod/op-a-0", namespace="default", time=1, **keys
):
    keys = {"is_rbac_denial": code == 403, "user": "system:serviceaccount:default:op", **keys}
    view.record.add(Request(time, verb, ObjectKey.of(resource, namespace, name), code, pod_uid=by, **keys))
    return view


def causes(view, **options):
    return [fault.cause for fault in view.health(now=NOW, **options).faults]


def test_an_operator_is_what_the_test_made_to_keep_running_with_a_program():
    def bare(name, **metadata):
        made = placed(pod(name))
        return made | {"metadata": made["metadata"] | metadata}

    mine = [bare("op"), bare("idle"), bare("leaving", deletionTimestamp="t"), bare("owned", ownerReferences=[OWNER])]
    mine += [placed(pod("once", restartPolicy="Never")), stored(job("hook"))]
    csv = {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion"}
    others = [bare("operand"), bare("by-olm", ownerReferences=[csv])]
    view = FakeView(*mine, *others, bare("gen-x7", generateName="gen-")).installed(*mine, stored(pod("")))
    view.has_program = lambda made, _: made.get("metadata", {}).get("name") != "idle"
    assert sorted(item.title for item in view.health().operators) == ["pod/by-olm", "pod/gen-x7", "pod/op"]


def test_a_crash_is_a_loop_at_its_third_exit_since_the_last_change_and_else_must_be_outlived():
    def restarted(running, exits):
        last = {"terminated": {"exitCode": 2, "startedAt": ago(running + 6), "finishedAt": ago(running + 1)}}
        view = with_operator(restartCount=5, lastState=last, state={"running": {"startedAt": ago(running)}})
        for entry in [Change(0), *[Exit(1, PodKey.of(view.own_pods()[0]), "main", 2)] * exits]:
            view.record.add(entry)
        return view.health(now=NOW)

    assert [fault.state for fault in restarted(running=7, exits=2).faults] == [FindingState.PROGRESSING]
    assert [fault.state for fault in restarted(running=8, exits=3).faults] == [FindingState.STEADY]
    recovered = restarted(running=8, exits=2)
    assert (recovered.faults, [text[:34] for text in recovered.warnings()]) == (
        [],
        ["the operator crashed and recovered"],
    )


@pytest.mark.parametrize(("delay", "state"), [(15, FindingState.PENDING), (120, FindingState.PROGRESSING)])
def test_a_liveness_probe_that_has_not_passed_is_no_verdict_within_its_delay(delay, state):
    view = with_operator(container={"livenessProbe": {"initialDelaySeconds": delay}})
    assert causes(view) == []
    view.liveness = "statuscode: 500"
    assert [(fault.cause, fault.state) for fault in view.health(now=NOW).faults] == [("Crashed", state)]


def test_an_operator_that_is_not_ready_is_waited_for_until_its_pod_is_as_old_as_the_timeout():
    view = with_operator()
    assert not view.health(now=NOW).is_something_starting
    view.own_pods()[0]["status"]["conditions"] = []
    assert [view.health(now=NOW, seconds=age).is_something_starting for age in (29, 31)] == [True, False]
    assert not view.health([{"cause": "Mismatch"}], NOW).is_something_starting


def test_a_pod_that_was_preempted_has_its_own_cause():
    view = with_operator(state={"terminated": {"exitCode": 137}})
    view.own_pods()[0]["status"] |= {"phase": "Failed", "reason": "Preempting", "message": "for a critical pod"}
    assert causes(view) == ["CannotStart"]


def test_a_panic_counts_in_a_replaced_pod_across_pieces_and_is_not_hidden_by_an_allowed_one():
    view, gone = with_operator(log=PANIC), PodKey("gone", "default", "op-b-0", "deployment/op", {})
    allow = [{"cause": "Crashed", "text": "no such file"}]
    assert (causes(view), causes(view, allow=allow)) == (["Crashed"], [])
    view.record.add(Output(1, PodKey("x", "default", "x", "deployment/operand", {}), "main", "Observed a panic: x\n"))
    assert causes(view, allow=allow) == []
    for piece in ("Observed a pa", "nic: nil map\n  at sync.go:7\n"):
        view.record.add(Output(1, gone, "main", piece))
    (fault,) = view.health(allow, NOW).faults
    assert ("nil map" in fault.message, "    at sync.go:7" in fault.details) == (True, True)


@pytest.mark.parametrize(
    ("refusal", "is_a_fault"),
    [
        ({}, True),
        ({"code": 422}, True),
        ({"code": 500, "message": "failed calling webhook"}, True),
        ({"code": 404, "namespace": "never"}, True),
        ({"verb": "list"}, False),
        ({"code": 409}, False),
        ({"code": 404}, False),
        ({"code": 500, "message": "etcdserver: timeout"}, False),
        ({"resource": EVENTS}, False),
        ({"is_dry_run": True}, False),
        ({"namespace": "gone"}, False),
        ({"is_rbac_denial": False, "message": "because it is being terminated"}, False),
        ({"by": "a replaced pod"}, False),
    ],
    ids=str,
)
def test_which_refusals_are_faults(refusal, is_a_fault):
    view = asks(asks(with_operator(), "list", 200, SECRETS), **refusal)
    assert causes(view) == (["Rejected"] if is_a_fault else [])


@pytest.mark.parametrize(
    ("refused", "later", "still_stands"),
    [
        ({}, {"code": 201, "name": "a"}, False),
        ({}, {"code": 409, "name": "a"}, False),
        ({}, {"code": 201, "name": "a", "is_dry_run": True}, True),
        ({}, {"code": 201, "name": "a", "resource": SECRETS}, True),
        ({"code": 422, "name": "a"}, {"code": 201, "name": "b"}, True),
        ({"code": 422}, {"code": 201, "name": "b"}, True),
        ({"code": 422}, {"code": 201}, False),
        ({"code": 422, "name": "a", "verb": "update"}, {"code": 409, "name": "a", "verb": "update"}, True),
        ({"code": 422, "name": "a", "verb": "update"}, {"code": 200, "name": "a", "verb": "delete"}, False),
        ({"code": 422, "name": "a", "verb": "update"}, {"code": 200, "name": "a", "verb": "get"}, True),
    ],
)
def test_what_settles_a_refusal(refused, later, still_stands):
    assert bool(causes(asks(asks(with_operator(), **refused), **later))) is still_stands


def test_a_refusal_that_comes_back_after_a_success_stands_until_it_stops():
    view = with_operator()
    for time, code in ((1, 422), (1, 200), (4, 422), (4, 200)):
        asks(view, "patch", code, name="a", time=time)
    assert (causes(view, seconds=8), causes(view, seconds=9)) == (["Rejected"], [])


def test_a_refusal_ends_once_the_test_has_revised_something_and_the_next_try_has_not_come():
    view = asks(asks(with_operator(), "patch", 422, name="a", time=1), "patch", 422, name="a", time=4)
    asks(view, "create", 201, SECRETS, "new", by="", user="admin", time=5)
    assert causes(view, seconds=99) == ["Rejected"]
    asks(view, "patch", 200, SECRETS, "spec", by="", user="admin", time=5)
    assert (causes(view, seconds=8), causes(view, seconds=9)) == (["Rejected"], [])
    assert len(list(view.health(now=NOW, seconds=9).warnings())) == 1


def test_an_operator_cannot_escape_by_its_own_act_and_an_idle_one_counts_only_if_none_has_run():
    idle = stored(deployment("spare", replicas=0, restartPolicy="Always"), observedGeneration=1)
    for view, expected in ((FakeView(idle), ["Missing"]), (with_operator(idle), [])):
        view.installed(idle).has_program = lambda *_: True
        assert causes(view) == expected
    view = asks(with_operator(), "patch", 200, DEPLOYMENTS, "op")
    view.objects = [obj for obj in view.objects if obj["kind"] in ("Namespace", "Node")]
    assert causes(view) == []
    assert causes(asks(view, "delete", 200, DEPLOYMENTS, "op")) == ["Missing"]
    assert causes(asks(view, "delete", 200, DEPLOYMENTS, "op", by="", user="admin")) == []


@pytest.mark.parametrize("rest", ["as admin: " + "long words " * 20, "with tiger Lamp4 river"])
def test_the_remedy_for_a_panic_never_holds_a_part_of_its_line(rest):
    (fault,) = with_operator(log=f"Observed a panic: {rest}\n").health(now=NOW).faults
    assert 'text: "Observed a panic"}' in fault.hint


def test_a_right_that_has_been_granted_since_is_no_longer_refused():
    view = asks(with_operator())
    view.granted.add("create configmaps")
    assert causes(view) == []


def test_refused_reads_are_a_fault_only_if_nothing_was_served():
    view = asks(asks(asks(with_operator(), "list"), code=201, resource=EVENTS), "update", 200, is_on_a_lock=True)
    assert causes(view) == ["Rejected"]
    health = asks(view, "get", 404, SECRETS, "a").health(now=NOW)
    assert (health.faults, [text[:41] for text in health.warnings()]) == (
        [],
        ["the operator was refused: list configmaps"],
    )


@pytest.mark.parametrize(
    ("keys", "is_named"),
    [
        ({}, False),
        ({"text": "configmap"}, False),
        ({"log": "starting"}, False),
        ({"text": "create configmaps"}, True),
        ({"log": "cannot reconcile"}, True),
    ],
    ids=str,
)
def test_a_missing_symptom_must_name_the_fault_of_an_unhealthy_operator(keys, is_named):
    health = asks(with_operator(log="starting\nERROR cannot reconcile\nretrying\n")).health(now=NOW)
    findings = explained(health, [Finding(Cause.MISSING, "configmap/a", "never appeared")])
    symptom = StepSymptom(Symptom.model_validate({"cause": "Missing", **keys}), None)
    assert (findings[0].cause, not list(symptom.differences(findings, health))) == ("Missing", is_named)


def test_a_caught_failure_excuses_only_its_own_cause_and_workload():
    allowances = Allowances()
    allowances.note_caught([Finding(Cause.UNSCHEDULABLE, "", "", workload="deployment/op")])
    faults = [
        (Cause.UNSCHEDULABLE, "deployment/op"),
        (Cause.CRASHED, "deployment/op"),
        (Cause.UNSCHEDULABLE, "deployment/op2"),
    ]
    assert [allowances.excuses(Finding(cause, "", "", workload=title)) for cause, title in faults] == [
        True,
        False,
        False,
    ]


def test_a_caught_exit_does_not_excuse_a_panic():
    allowances, exited = Allowances(), Finding(Cause.CRASHED, "", "", workload="deployment/op")
    allowances.note_caught([exited])
    (panic,) = with_operator(log=PANIC).health(now=NOW).faults
    assert (allowances.excuses(exited), allowances.excuses(panic)) == (True, False)


def test_a_remedy_is_written_as_the_test_is():
    assert 'allow: [{cause: Crashed, text: "a: \\"b"}]' in Allowances().remedy(Cause.CRASHED, 'a: "b')
    assert "allow=[{'cause': 'Crashed', 'text': 'a'}]" in Allowances(syntax=Syntax.PYTHON).remedy(Cause.CRASHED, "a")
