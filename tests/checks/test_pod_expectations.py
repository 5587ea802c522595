import pytest
from builders import CONTROL_PLANE, TOLERATE_ALL, cron_job, daemon_set, deployment, failure, job, pod, thing, workload

from pytest_opregress import HarnessError

NOWHERE = {"zone": "nowhere"}


@pytest.mark.parametrize("selection", ["app=nothing", "deployment/nothing", "pod/nothing", "all", "daemonset/*"])
def test_an_empty_selection_fails(operator_cluster, selection):
    assert failure(operator_cluster.expect_pods, selection).cause == "Missing"


def test_a_workload_with_no_replicas_fails_unless_none_are_asked_for(operator_cluster):
    operator_cluster.apply(deployment("web", replicas=0))
    assert failure(operator_cluster.expect_pods, "deploy/web").cause == "Missing"
    operator_cluster.expect_pods("deploy/web", count=0)


def test_one_bad_pod_among_good_ones_fails(operator_cluster):
    labels = {"app": "web"}
    operator_cluster.apply([*(pod(f"good-{n}", labels) for n in range(4)), pod("bad", labels, nodeSelector=NOWHERE)])
    for selection in ("app=web", "all"):
        error = failure(operator_cluster.expect_pods, selection)
        assert [(finding.cause, finding.subject) for finding in error.findings] == [("Unschedulable", "pod bad")]


def test_a_pod_on_the_right_node_by_luck_fails(operator_cluster):
    term = {"matchExpressions": [{"key": CONTROL_PLANE, "operator": "Exists"}]}
    liking = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    }
    operator_cluster.apply(deployment("lucky", tolerations=TOLERATE_ALL, affinity=liking))
    operator_cluster.expect_pods("deploy/lucky", nodes="control-plane", pinned=False)
    error = failure(operator_cluster.expect_pods, "deploy/lucky", nodes="control-plane")
    assert error.cause == "WrongNode"
    assert "worker-1 (worker)  would take it" in str(error)


def test_a_cordon_does_not_pin_a_pod_but_its_own_node_name_does(operator_cluster):
    operator_cluster.nodes("kubernetes.io/hostname=worker-1", cordon=True)
    operator_cluster.apply([pod("free"), pod("tied", nodeName="worker-0")])
    operator_cluster.expect_pods("pod/tied", nodes="kubernetes.io/hostname=worker-0")
    assert (
        failure(operator_cluster.expect_pods, "pod/free", nodes="kubernetes.io/hostname=worker-0").cause == "WrongNode"
    )


def test_a_pod_on_a_node_that_does_not_exist_is_not_scheduled(operator_cluster):
    operator_cluster.apply(pod("lost", nodeName="gone"))
    assert failure(operator_cluster.expect_pods, "pod/lost", state="Scheduled", nodes="worker").cause == "Unschedulable"


def test_nodes_that_match_nothing_are_an_error(operator_cluster):
    operator_cluster.apply(pod("a"))
    with pytest.raises(HarnessError, match="did you mean 'worker'"):
        operator_cluster.expect_pods("pod/a", every_node="workers")


def test_a_daemon_set_must_cover_every_node(operator_cluster):
    operator_cluster.apply([daemon_set("agent"), daemon_set("idle", nodeSelector=NOWHERE)])
    operator_cluster.expect_pods("ds/agent", every_node="worker", nodes="worker", count=2)
    error = failure(operator_cluster.expect_pods, "ds/agent", every_node=["worker", "control-plane"])
    assert error.cause == "NodeNotCovered"
    assert f"control-plane-0 (control-plane)  has untolerated taint {CONTROL_PLANE}:NoSchedule" in str(error)
    assert failure(operator_cluster.expect_pods, "ds/idle").cause == "NodeNotCovered"


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet", "StatefulSet"])
def test_old_pods_do_not_pass_for_a_new_generation(operator_cluster, kind):
    operator_cluster.apply(workload(kind, "web"))
    operator_cluster.expect_pods(f"{kind}/web")
    operator_cluster.apply(workload(kind, "web", container={"envFrom": [{"secretRef": {"name": "absent"}}]}))
    assert failure(operator_cluster.expect_pods, f"{kind}/web").cause == "CannotStart"
    assert failure(operator_cluster.expect_pods, "app=web").cause == "CannotStart"


def test_a_refused_replica_fails_until_the_refusal_is_lifted(operator_cluster):
    operator_cluster.apply([thing("ResourceQuota", "few", spec={"hard": {"pods": "2"}}), deployment("web", replicas=3)])
    for selection in ("deploy/web", "app=web", "all"):
        error = failure(operator_cluster.expect_pods, selection)
        assert error.cause == "Rejected"
        assert "exceeded quota" in str(error)
    operator_cluster.delete("quota/few")
    operator_cluster.expect_pods("deploy/web", count=3)
    assert "opregress.test" not in operator_cluster.kubectl("get", "deploy,rs", "-o=yaml"), (
        "looking must change nothing"
    )


def test_a_refusal_of_what_the_controller_adds_to_a_pod_is_named(operator_cluster):
    operator_cluster.apply(workload("StatefulSet", name := "a" * 58))
    error = failure(operator_cluster.expect_pods, f"sts/{name}")
    assert (error.cause, "no more than 63" in str(error)) == ("Rejected", True)


@pytest.mark.operator_cluster(pod_security="restricted")
def test_a_cron_jobs_template_meets_real_admission(operator_cluster):
    operator_cluster.apply(cron_job("nightly"))
    assert "violates PodSecurity" in str(failure(operator_cluster.expect_pods, "all"))
    operator_cluster.patch("ns/default", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    operator_cluster.expect_pods("cronjob/nightly", nodes="worker")


def test_a_stale_unschedulable_is_not_a_verdict(operator_cluster):
    operator_cluster.apply(deployment("web", nodeSelector=NOWHERE))
    assert failure(operator_cluster.expect_pods, "deploy/web").cause == "Unschedulable"
    operator_cluster.nodes("worker", labels=NOWHERE)
    operator_cluster.expect_pods("deploy/web", nodes="zone=nowhere")


@pytest.mark.operator_cluster(nodes=[{"name": "small", "capacity": {"cpu": 1, "example.test/gpu": 1}}])
def test_capacity(operator_cluster):
    fits, too_big = ({"resources": {"limits": amounts}} for amounts in ({"example.test/gpu": 1}, {"cpu": 2}))
    operator_cluster.apply([pod("fits", container=fits), pod("big", container=too_big)])
    operator_cluster.expect_pods("pod/fits")
    assert "Insufficient cpu" in str(failure(operator_cluster.expect_pods, "pod/big"))


@pytest.mark.operator_cluster(nodes=[{"name": "small", "capacity": {"cpu": 1}}])
@pytest.mark.parametrize(
    ("init", "fits"),
    [
        ({"resources": {"requests": {"cpu": "2"}}}, False),
        ({"resources": {"requests": {"cpu": "600m"}}, "restartPolicy": "Always"}, False),
        ({"resources": {"requests": {"cpu": "600m"}}}, True),
    ],
    ids=["big-init", "sidecar", "small-init"],
)
def test_a_cron_job_needs_the_room_that_the_scheduler_asks_for_its_pod(operator_cluster, init, fits):
    spec = {
        "container": {"resources": {"requests": {"cpu": "600m"}}},
        "initContainers": [{"name": "first", "image": "example.test/first:1", **init}],
    }
    operator_cluster.apply([pod("a", **spec), cron_job("nightly", **spec)])
    for selection in ("pod/a", "cronjob/nightly"):
        if fits:
            operator_cluster.expect_pods(selection)
        else:
            assert "Insufficient cpu" in str(failure(operator_cluster.expect_pods, selection))


def test_counts(operator_cluster):
    operator_cluster.apply(deployment("web", replicas=30))
    for wrong in (0, 1, ">30"):
        assert failure(operator_cluster.expect_pods, "app=web", count=wrong).cause == "Mismatch"
    operator_cluster.expect_pods("app=web", count=">=2")


def test_none_is_not_true_just_because_it_is_early(operator_cluster):
    operator_cluster.apply(deployment("web"))
    assert failure(operator_cluster.expect_pods, "app=web", count=0).cause == "Mismatch"


def test_a_job_succeeds(operator_cluster):
    operator_cluster.apply([job("once"), deployment("web")])
    operator_cluster.expect_pods("job/once", state="Succeeded")
    operator_cluster.expect_pods("all", state=["Running", "Succeeded"])
    assert "expected Running, actual Succeeded" in str(failure(operator_cluster.expect_pods, "job/once"))


@pytest.mark.operator_cluster(
    nodes=[{"name": "arm", "arch": "arm64"}, {"name": "win", "os": "windows"}],
    images={"example.test/amd": {"platforms": ["linux/amd64", "windows/amd64"]}},
)
def test_an_image_starts_only_on_its_platforms(operator_cluster):
    operator_cluster.apply([daemon_set("any"), daemon_set("amd", image="example.test/amd:1")])
    for name, node in (("any", "win-0 (win)"), ("amd", "arm-0 (arm)")):
        (finding,) = failure(operator_cluster.expect_pods, f"ds/{name}").findings
        assert (finding.cause, node in finding.subject) == ("CannotStart", True)
        assert "no match for platform in manifest" in finding.message


def test_a_controller_that_keeps_replacing_refused_pods_still_gets_a_verdict(operator_cluster):
    operator_cluster.apply(deployment("web", os={"name": "windows"}))
    assert "PodOSNotSupported" in str(failure(operator_cluster.expect_pods, "deploy/web"))
