"""The checks, on states that a real cluster passes through too quickly to be caught in."""

import pytest
from builders import CONTROL_PLANE, TOLERATE_ALL, cron_job, deployment, pod, thing, widget
from fakes import FakeView, placed, rolled_out, stored, unschedulable

from pytest_opregress import HarnessError
from pytest_opregress.backends.real_pods import failed_pulls, require_pulled
from pytest_opregress.checks import expectations
from pytest_opregress.checks.pods import selects_a_program
from pytest_opregress.results.findings import FindingState
from pytest_opregress.scenario.steps import Expect

WEB = deployment("web", replicas=2)
EXITED = {"terminated": {"exitCode": 3, "reason": "Error"}}


def test_a_whole_deployment_on_its_nodes_has_no_finding():
    assert (
        FakeView(*rolled_out(WEB, "worker-0", "worker-1")).check(pods="deployment/web", nodes="worker", count=2) == []
    )


@pytest.mark.parametrize("selection", ["app=nothing", "deployment/nothing", "pod/nothing", "all", "daemonset/*"])
def test_an_empty_selection_fails(selection):
    assert FakeView().causes(pods=selection) == ["Missing"]


def test_missing_names_what_is_near():
    (finding,) = FakeView(
        stored(deployment("webhook") | {"metadata": {"name": "webhook", "namespace": "other"}})
    ).check(pods="deploy/webhok")
    assert "near: deployment/webhook in namespace other" in finding.details


def test_a_missing_replica_is_waited_for():
    (finding,) = FakeView(*rolled_out(WEB, "worker-0")).check(pods="deployment/web")
    assert (finding.message, finding.state.is_pending) == (
        "it has 1 of 2 pods at its present generation",
        True,
    )


def test_pods_do_not_count_until_the_controller_has_seen_the_change():
    top, *rest = rolled_out(WEB, "worker-0", "worker-1")
    (finding,) = FakeView(stored(top, generation=2, observedGeneration=1), *rest).check(pods="deployment/web")
    assert "has not seen its latest change" in finding.message


def test_the_pods_of_an_older_template_do_not_count():
    _, *old = rolled_out(WEB, "worker-0", "worker-1")
    changed = stored(deployment("web", replicas=2, image="example.test/app:2"), observedGeneration=1)
    (finding,) = FakeView(changed, *old).check(pods="app=web")
    assert finding.message == "it has 0 of 2 pods at its present generation, and 2 older"


def test_a_controllers_failure_counts_only_while_the_server_still_refuses():
    top, replica_set = rolled_out(WEB)
    replica_set["status"] = {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}
    (refused,) = FakeView(top, replica_set, refusal="exceeded quota").check(pods="deployment/web")
    (lifted,) = FakeView(top, replica_set).check(pods="deployment/web")
    assert (refused.cause, refused.state, lifted.state.is_pending) == ("Rejected", FindingState.STEADY, True)


def test_a_pod_that_has_restarted_is_crashed_although_it_is_ready_again():
    view = FakeView(placed(pod("a"), restartCount=1, lastState=EXITED), logs={"a": "last words"})
    (finding,) = view.check(pods="pod/a")
    assert (finding.cause, finding.details[-1].strip()) == ("Crashed", "last words")
    assert view.check(pods="pod/a", state="Scheduled") == []


def test_running_needs_ready():
    assert FakeView(placed(pod("a"), ready=False)).causes(pods="pod/a") == ["Mismatch"]


def test_a_pod_on_the_right_node_must_be_pinned_there():
    free = FakeView(placed(pod("a", tolerations=TOLERATE_ALL), "control-plane-0"))
    pinned = FakeView(placed(pod("a", tolerations=TOLERATE_ALL, nodeSelector={CONTROL_PLANE: ""}), "control-plane-0"))
    assert (free.causes(pods="all", nodes="control-plane"), pinned.causes(pods="all", nodes="control-plane")) == (
        ["WrongNode"],
        [],
    )
    assert free.check(pods="all", nodes="control-plane", pinned=False) == []


@pytest.mark.parametrize(
    ("profile", "annotation"),
    [("openshift", "openshift.io/node-selector"), ("kubernetes", "scheduler.alpha.kubernetes.io/node-selector")],
)
def test_the_hint_for_a_default_selector_names_the_platforms_annotation(profile, annotation):
    view = FakeView(unschedulable(pod("a", nodeSelector={"a": "b"})), injected={"a": "b"}, profile=profile)
    (finding,) = view.check(pods="all")
    assert (finding.hint, finding.state) == (f'annotate namespace default with {annotation}: ""', FindingState.STEADY)


def test_a_pod_that_lacks_only_room_may_be_tried_again():
    (finding,) = FakeView(unschedulable(pod("a"), "0/3 nodes are available: 2 Insufficient cpu")).check(pods="all")
    assert (finding.cause, finding.state) == ("Unschedulable", FindingState.RETRIED)


def test_nodes_that_match_nothing_are_an_error():
    with pytest.raises(HarnessError, match="did you mean 'worker'"):
        FakeView(placed(pod("a"))).check(pods="pod/a", everyNode="workers")


def test_a_mistyped_kind_is_not_absent():
    (finding,) = FakeView().check(object="configmpa/c", absent=True)
    assert (finding.cause, "did you mean 'configmap'" in finding.message) == ("ApiNotServed", True)


def test_a_forbidden_event_or_log_line_is_final():
    event = stored(thing("Event", "e", reason="Panic", involvedObject={"kind": "Pod", "name": "a"}))
    view = FakeView(event, placed(pod("a")), logs={"a": "fine\npanic: oh no\n"})
    findings = [*view.check(event="Panic", absent=True), *view.check(log="panic", of="pod/a", absent=True)]
    assert [finding.state for finding in findings] == [FindingState.FINAL] * 2


@pytest.mark.parametrize("count", [">=1", 2])
def test_a_count_hides_no_refused_workload(count):
    top, replica_set = rolled_out(deployment("bad"))
    replica_set["status"] = {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}
    view = FakeView(*rolled_out(WEB, "worker-0", "worker-1"), top, replica_set, refusal="no account")
    assert view.causes(pods="app", count=count) == ["Rejected"]


def test_a_failed_create_that_a_dry_run_cannot_show_is_named_while_it_lasts():
    top, replica_set = rolled_out(WEB)
    about = {"uid": replica_set["metadata"]["uid"]}
    event = stored(thing("Event", "e", reason="FailedCreate", message="no claim", involvedObject=about))
    (finding,) = FakeView(top, replica_set, event).check(pods="deploy/web")
    assert (finding.message, finding.state) == ("no claim (FailedCreate)", FindingState.BACKING_OFF)
    assert FakeView(*rolled_out(WEB, "worker-0", "worker-1"), event).check(pods="deploy/web") == []


@pytest.mark.parametrize(
    ("restarts", "allowed", "causes"),
    [
        (1, "<=1", []),
        (2, "<=1", ["Crashed"]),
        (0, "<=1", []),
        (0, ">=1", ["Mismatch"]),
        (5, ">=1", []),
        (1, 0, ["Crashed"]),
    ],
)
def test_restarts(restarts, allowed, causes):
    view = FakeView(placed(pod("a"), restartCount=restarts, lastState=EXITED if restarts else {}))
    assert view.causes(pods="pod/a", restarts=allowed) == causes


def test_an_allowed_exit_is_waited_out_and_one_too_many_is_not():
    def state(restarts):
        down = placed(pod("a"), ready=False, restartCount=restarts, lastState=EXITED, state={"waiting": {}})
        return [finding.state for finding in FakeView(down).check(pods="pod/a", restarts="<=1")]

    assert (state(0), state(1)) == ([FindingState.PENDING], [FindingState.STEADY])


DIGEST = "sha256:" + "a" * 64
UNPARSED = 'Failed to apply default image tag "YOUR_IMAGE": couldn\'t parse image name "YOUR_IMAGE": invalid'


@pytest.mark.parametrize(
    ("image", "reason", "message", "is_current"),
    [
        ("YOUR_IMAGE", "InvalidImageName", UNPARSED, True),
        ("app:2", "InvalidImageName", UNPARSED, False),
        ('a"b', "InvalidImageName", r'couldn\'t parse image name "a\"b": invalid', True),
        ("app:1", "ImagePullBackOff", 'Back-off pulling image "app:1"', True),
        ("app:2", "ImagePullBackOff", 'Back-off pulling image "app:1"', False),
        ("app:2", "ErrImageNeverPull", 'Container image "app:1" is not present with pull policy of Never', False),
        ("app", "ErrImagePull", 'failed to pull and unpack image "docker.io/library/app:latest": not found', True),
        ("app:2", "ErrImagePull", 'failed to pull and unpack image "docker.io/library/app:latest": not found', False),
        ("index.docker.io/o/app:1", "ErrImagePull", 'failed to pull and unpack image "docker.io/o/app:1"', True),
        (f"a.test/app:1@{DIGEST}", "ErrImagePull", f'failed to pull and unpack image "a.test/app@{DIGEST}"', True),
        ("app:2", "ErrImagePull", "initializing source docker://app:2: manifest unknown", True),
    ],
)
def test_a_kubelets_complaint_about_an_image_that_has_been_replaced_is_waited_out(image, reason, message, is_current):
    state = {"waiting": {"reason": reason, "message": message}}
    view = FakeView(placed(pod("a", image=image), phase="Pending", ready=False, image=image, state=state))
    (finding,) = view.check(pods="pod/a")
    expected = ("CannotStart", FindingState.STEADY) if is_current else ("Mismatch", FindingState.PROGRESSING)
    assert (finding.cause, finding.state) == expected
    assert bool(list(failed_pulls(view))) == (is_current and reason != "InvalidImageName")


def test_a_failed_pull_is_an_error_with_the_backends_remedy():
    state = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
    view = FakeView(placed(pod("a", image="app:1"), phase="Pending", ready=False, image="app:1", state=state))
    with pytest.raises(HarnessError, match=r"app:1 of pod a cannot be pulled: ErrImagePull: not found\nPush it"):
        require_pulled(view, "Push it")


def test_an_init_container_that_has_not_ended_is_named():
    waiting = placed(pod("a", initContainers=[{"name": "migrate"}]), phase="Pending", state={"waiting": {}})
    waiting["status"]["initContainerStatuses"] = [{"name": "migrate", "state": {"running": {"startedAt": "t"}}}]
    (finding,) = FakeView(waiting, logs={"a": "no database yet"}).check(pods="pod/a")
    assert "init container migrate has not ended" in finding.message
    assert "no database yet" in str(finding)


READY = {"type": "Ready", "status": "True"}


@pytest.mark.parametrize(
    ("status", "expect", "is_stale"),
    [
        ({"observedGeneration": 2, "phase": "Up"}, {"matches": {"status": {"phase": "Up"}}}, True),
        ({"observedGeneration": 3, "phase": "Up"}, {"matches": {"status": {"phase": "Up"}}}, False),
        ({"observedGeneration": 2}, {"matches": {"spec": {"size": 1}}}, False),
        ({"observedGeneration": 2}, {"matches": {"status": {"observedGeneration": 2}}}, False),
        ({"observedGeneration": "5f4c", "phase": "Up"}, {"matches": {"status": {"phase": "Up"}}}, False),
        ({"conditions": [READY | {"observedGeneration": 2}]}, {"matches": {"status": {"conditions": [READY]}}}, True),
        ({"conditions": [READY, {"observedGeneration": 2}]}, {"matches": {"status": {"conditions": [READY]}}}, False),
        (
            {"conditions": [READY | {"observedGeneration": 2}]},
            {"cel": "self.status.conditions.exists(c, c.type == 'Ready')"},
            True,
        ),
        (
            {"conditions": [READY | {"observedGeneration": 2}]},
            {"cel": "self.status.conditions.all(c, c.status == 'True')"},
            True,
        ),
        ({"observedGeneration": 2, "phase": "Up"}, {"cel": "self.status.phase == 'Up'"}, True),
    ],
)
def test_a_status_of_an_older_generation_does_not_match(status, expect, is_stale):
    findings = FakeView(stored(widget("w", spec={"size": 1}), generation=3, **status)).check(
        object="widget/w", **expect
    )
    assert ["observedGeneration is 2, of generation 3" in finding.message for finding in findings] == [True] * is_stale


@pytest.mark.parametrize(("observed", "causes"), [(2, []), (1, ["Mismatch"])])
def test_without_a_status_subresource_the_write_of_the_status_is_allowed_for(observed, causes):
    gadget = stored(thing("Gadget", "g", "example.test/v1"), generation=3, observedGeneration=observed, up=True)
    assert FakeView(gadget).causes(object="gadget/g", matches={"status": {"up": True}}) == causes


def test_cel_shows_the_values_that_it_read_but_not_a_secrets():
    view = FakeView(*rolled_out(WEB, "worker-0", "worker-1"), stored(thing("Secret", "s", data={"pin": "MTI="})))
    assert view.check(pods="deploy/web", cel="self.spec.nodeName.startsWith('worker')") == []
    (finding,) = view.check(pods="deploy/web", cel="self.spec.nodeName == 'worker-0'")
    assert (finding.subject, 'self.spec.nodeName = "worker-1"' in finding.message) == (
        "pod web-a-1 (deployment/web)",
        True,
    )
    assert (finding.shows("worker-1"), finding.shows("worker-0")) == (True, False)
    (finding,) = view.check(object="secret/s", cel="self.data.pin == ''")
    assert "self.data.pin = [hidden]" in finding.message
    assert view.causes(object="deployment/web", cel="self.spec.absent > 1") == ["Mismatch"]


@pytest.mark.parametrize("selection", ["all", "cronjob/c", "cronjob/*"])
@pytest.mark.parametrize(
    ("spec", "causes"),
    [
        ({}, []),
        ({"nodeSelector": {"a": "b"}}, ["Unschedulable"]),
        ({"container": {"resources": {"requests": {"cpu": "9"}}}}, ["Unschedulable"]),
        ({"tolerations": TOLERATE_ALL}, ["WrongNode"]),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}, ["Unschedulable"]),
        ({"container": {"envFrom": [{"secretRef": {"name": "absent"}}]}}, ["CannotStart"]),
    ],
    ids=str,
)
def test_a_cron_job_is_judged_by_its_template(selection, spec, causes):
    assert FakeView(stored(cron_job("c", **spec))).causes(pods=selection, nodes="worker") == causes


def test_a_cron_jobs_finished_run_changes_nothing_and_a_count_waits_for_one():
    made_by = stored(cron_job("c"))
    run = stored(thing("Job", "c-1", "batch/v1", spec={}), made_by, conditions=[{"type": "Complete", "status": "True"}])
    done = placed(
        pod("c-1-a", restartPolicy="Never"), owner=run, phase="Succeeded", state={"terminated": {"exitCode": 0}}
    )
    assert FakeView(made_by, run, done).check(pods="cronjob/c") == []
    assert FakeView(made_by, run, done, placed(pod("web"))).check(pods="all", count=1) == []
    assert [f.state for f in FakeView(made_by).check(pods="cronjob/c", count=1)] == [FindingState.PROGRESSING]
    assert FakeView(made_by, refusal="violates PodSecurity").causes(pods="all") == ["Rejected"]


def test_a_nodes_event_is_seen_from_the_scenarios_namespace():
    event = stored(thing("Event", "e", reason="NodeNotReady", involvedObject={"kind": "Node", "name": "worker-0"}))
    expect = Expect.model_validate({"event": "NodeNotReady", "absent": True})
    assert [finding.cause for finding in expectations.check(FakeView(event), expect, "mine")] == ["Mismatch"]


def test_a_cron_job_is_no_pod_of_a_label_selector_but_is_judged_under_it():
    assert FakeView(stored(cron_job("c"))).causes(pods="app=c") == ["Missing"]
    assert FakeView(stored(cron_job("c", nodeSelector={"a": "b"}))).causes(pods="app=c") == ["Unschedulable"]
    assert FakeView(stored(cron_job("c"))).causes(pods="cronjob/c", cel="has(self.spec.nodeSelector)") == ["Mismatch"]


def test_a_deployment_whose_replica_set_is_refused_says_so():
    refused = {"type": "Progressing", "reason": "ReplicaSetCreateError", "message": "exceeded quota"}
    (finding,) = FakeView(stored(WEB, conditions=[refused])).check(pods="deploy/web")
    assert (finding.cause, finding.message) == ("Rejected", "exceeded quota")


def test_a_pod_that_was_seen_running_is_about_a_program_that_has_just_ended(monkeypatch):
    view = FakeView(placed(pod("a")), placed(pod("b")), logs={"a": ""})
    monkeypatch.setattr(view, "running_programs", list)
    assert [selects_a_program(view, Expect(pods=f"pod/{name}"), "default") for name in "ab"] == [True, False]
