"""What a failure shows besides its fault, and that none of it can be taken for the fault."""

import pytest
from builders import deployment, failure, pod, thing, widget, widget_crd
from fakes import FakeView, placed, rolled_out, stored
from project import api_of

from pytest_opregress import Cause, Finding
from pytest_opregress.checks.history import custom_resources
from pytest_opregress.kube.api import MERGE_PATCH
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.results.record import ObjectChange, ObjectKey, Request
from pytest_opregress.scenario.model import Symptom
from pytest_opregress.verdict.symptoms import StepSymptom, explained, last_warnings, warnings_in

WHY = {"reason": "BadSpec", "message": "no such size"}
OPERATOR = {"user": "system:serviceaccount:default:op", "pod_uid": "Pod/op"}
EXITED = {"terminated": {"exitCode": 2, "reason": "Error"}}
PANIC = "panic: runtime error: index out of range [3] with length 3"
GO_TRACE = """
goroutine 7 [running]:
k8s.io/apimachinery/pkg/util/runtime.logPanic({0x1a2b3c0, 0xc000123})
\t/go/pkg/mod/k8s.io/apimachinery@v0.30.0/pkg/util/runtime/runtime.go:75 +0x85
panic({0x1a2b3c0?, 0xc000123?})
\t/usr/local/go/src/runtime/panic.go:770 +0x132
example.test/op.(*Reconciler).handleError
\t/src/errors.go:12
"""


def context_of(finding):
    return [line.removeprefix("context: ") for line in finding.details if line.startswith("context: ")]


@pytest.mark.parametrize(
    ("asked", "place"),
    [
        ({"matches": {"status": {"phase": "Ready"}}}, "status"),
        ({"matches": {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}}, "status.conditions[1]"),
        ({"cel": "self.status.phase == 'Ready'"}, "status"),
    ],
)
def test_a_wrong_status_comes_with_the_reason_and_message_beside_it(asked, place):
    conditions = [{"type": "Other", "reason": "Unrelated"}, {"type": "Ready", "status": "False", **WHY}]
    (finding,) = FakeView(stored(widget("w"), phase="Failed", conditions=conditions, **WHY)).check(
        object="widget/w", **asked
    )
    assert context_of(finding) == [f'{place}.reason is "BadSpec"', f'{place}.message is "no such size"']
    assert (finding.shows("BadSpec"), "BadSpec" in finding.message) == (False, False)


def test_a_reason_that_is_the_fault_is_shown_once_and_a_wrong_spec_has_none():
    view = FakeView(stored(widget("w"), **WHY))
    (finding,) = view.check(object="widget/w", matches={"status": {"reason": "Fine"}})
    assert (context_of(finding), finding.shows("BadSpec")) == (['status.message is "no such size"'], True)
    assert view.check(object="widget/w", matches={"spec": {"size": 1}})[0].details == ()


def test_a_pod_that_is_not_ready_comes_with_its_conditions_message():
    unready = placed(pod("a"), ready=False)
    unready["status"]["conditions"][0]["message"] = "gate closed"
    assert context_of(*FakeView(unready).check(pods="pod/a")) == ['status.conditions[0].message is "gate closed"']


def test_a_wrong_count_names_the_pods():
    view = FakeView(*rolled_out(deployment("web", replicas=2), "worker-0", "worker-1"))
    (finding,) = view.check(pods="deploy/web", count=3)
    assert (finding.message, context_of(finding)) == ("count: expected 3, actual 2", ["it counted web-a-0, web-a-1"])


def after(*requests):
    view = FakeView(placed(pod("op")))
    for time, (verb, code, keys) in enumerate(requests):
        keys = dict(keys)
        key = ObjectKey.of(CONFIG_MAPS, keys.pop("namespace", "default"), "c")
        view.record.add(Request(time, verb, key, code, **keys))
    return view


@pytest.mark.parametrize(
    ("requests", "has_existed", "context"),
    [
        ([("create", 201, {}), ("delete", 200, OPERATOR)], True, ["pod/op deleted configmap/c"]),
        ([("delete", 200, {}), ("update", 200, OPERATOR)], True, ["the test deleted configmap/c"]),
        ([("delete", 200, {}), ("create", 201, OPERATOR)], True, []),
        ([("create", 403, OPERATOR), ("delete", 404, OPERATOR), ("create", 201, {"is_dry_run": True})], False, []),
        ([("create", 201, {"namespace": "other"})], False, []),
    ],
)
def test_an_object_that_has_gone_is_not_said_to_have_never_appeared(requests, has_existed, context):
    (finding,) = after(*requests).check(object="configmap/c")
    words = "it no longer exists" if has_existed else "never appeared"
    assert (finding.cause, finding.message, context_of(finding)) == (
        "Missing",
        f"{words} in namespace default",
        context,
    )
    # This is what a baseline keeps of the finding.
    assert (finding.signature or {finding.message}) == {"never appeared in namespace default"}


def test_nor_are_objects_of_a_kind_or_what_only_a_look_has_seen():
    *_, replica = rolled_out(deployment("web"), "worker-0")
    replica["metadata"]["labels"]["pod-template-hash"] = "a"
    view = FakeView(replica)
    view.record.add(ObjectChange(1, ObjectKey.of(CONFIG_MAPS, "default", "c"), "op"))
    view.objects = []
    asked = [
        {"pods": "deploy/web"},
        {"pods": "pod/web-a-0"},
        {"object": "configmap/c"},
        {"object": "configmap", "count": 1},
    ]
    said = [view.check(**keys)[0].message.removesuffix(" in namespace default") for keys in asked]
    assert said == [*["it no longer exists"] * 3, "there is none"]
    assert view.check(pods="sts/web")[0].message == "never appeared in namespace default"


def test_the_custom_resources_are_those_that_the_test_wrote_and_that_are_still_there():
    view = FakeView(stored(widget("mine"), phase="Failed"), stored(widget("theirs")), stored(thing("ConfigMap", "c")))
    for kind, name, keys in (("widget", "mine", {}), ("widget", "gone", {}), ("widget", "theirs", OPERATOR)):
        view.record.add(Request(1, "create", ObjectKey.of(view.resolve(kind), "default", name), 201, **keys))
    view.record.add(Request(1, "create", ObjectKey.of(CONFIG_MAPS, "default", "c"), 201))
    assert custom_resources(view) == [stored(widget("mine"), phase="Failed")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("log", "warnings"),
    [
        (f"{PANIC}\n{GO_TRACE}", [PANIC]),
        ("E0101 Observed a panic\n" + GO_TRACE.replace("\n", "\n\t"), ["E0101 Observed a panic"]),
        ('Traceback:\n  File "errors.py", line 3, in f\n    raise KeyError(a)\nKeyError: 1\n', ["KeyError: 1"]),
        ("java.io.IOException: no\n\tat a.ErrorHandler.run(ErrorHandler.java:1)\n", ["java.io.IOException: no"]),
        ("panicked at a.rs:1\n   1: core::panicking::panic_fmt\n      at /panicking.rs:7\n", ["panicked at a.rs:1"]),
        ("ERROR\n  a.go:1: error\n  at least one error\n", ["ERROR", "  a.go:1: error", "  at least one error"]),
    ],
    ids=["go", "klog", "python", "java", "rust", "no trace"],
)
def test_a_stack_frame_is_no_warning(log, warnings, newline):
    assert warnings_in(log.replace("\n", newline)) == warnings


def test_the_panics_own_line_outlasts_a_long_trace():
    view = FakeView(placed(pod("op"), restartCount=1, lastState=EXITED), logs={"op": f"{PANIC}\n{GO_TRACE * 50}"})
    assert last_warnings(view) == [PANIC]
    assert context_of(*view.check(pods="pod/op")) == [f"earlier it logged: {PANIC}"]


def test_a_symptoms_log_may_still_name_a_frame():
    down = placed(pod("op"), state={"waiting": {}}, lastState=EXITED)
    view = FakeView(down, logs={"op": f"{PANIC}\n{GO_TRACE}"}).installed(down)
    symptom = StepSymptom(Symptom.model_validate({"cause": "Missing", "log": "handleError"}), None)
    assert list(symptom.differences([Finding(Cause.MISSING, "cm/a", "never appeared")], view.health())) == []


def test_a_pod_that_fails_under_an_scc_names_it():
    crashed = placed(pod("a"), restartCount=1, lastState=EXITED)
    crashed["metadata"]["annotations"] = {"openshift.io/scc": "restricted-v2"}
    view = FakeView(crashed, profile="openshift-4")
    (finding,) = explained(view.health(), view.check(pods="pod/a"))
    assert (context_of(finding), finding.shows("restricted")) == (["the SCC restricted-v2 admitted the pod"], False)


def test_a_password_in_a_status_is_hidden_in_the_context(operator_cluster):
    operator_cluster.apply([widget_crd(), widget("w")])
    status = {"phase": "Failed", "message": "cannot reach db://u:correct-horse@h"}
    path = "/apis/example.test/v1/namespaces/default/widgets/w"
    # The plugin would learn the password from a step, so it goes past the steps, as an operator's status does.
    api_of(operator_cluster).json("PATCH", path, {"status": status}, headers={"Content-Type": MERGE_PATCH})
    found = failure(operator_cluster.expect_object, "widget/w", {"status": {"phase": "Ready"}}, timeout=0.1)
    assert 'context: status.message is "cannot reach db://u:[hidden]@h"' in str(found)
