import subprocess
import threading

import pytest
from builders import apart_from_itself, budget, daemon_set, deployment, failure, pod, python, thing, widget, widget_crd
from kubernetes import client
from project import after_looks, api_of, cluster_of, notes_of

from pytest_opregress import HarnessError
from pytest_opregress.kube.resources import CONFIG_MAPS
from pytest_opregress.runner import evidence


def pod_names(operator_cluster):
    return set(operator_cluster.kubectl("get", "pods", "-o=name").split())


def test_object_expectations(operator_cluster):
    operator_cluster.apply(thing("ConfigMap", "c", data={"a": "1", "b": "2"}))
    operator_cluster.patch("cm/c", {"data": {"b": None}})
    operator_cluster.expect_object("ConfigMap/c", {"data": {"a": "1", "b": None}})
    assert 'data.a: expected "2", actual "1"' in str(
        failure(operator_cluster.expect_object, "cm/c", {"data": {"a": "2"}})
    )
    assert failure(operator_cluster.expect_object, "cm/c", absent=True).cause == "Mismatch"
    assert failure(operator_cluster.expect_object, "cm/d").cause == "Missing"


def test_a_deleted_object_is_missing_and_its_deleter_is_named(operator_cluster):
    operator_cluster.apply(deployment("web"))
    operator_cluster.expect_pods("deploy/web")
    operator_cluster.delete("deploy/web")
    for expect in (operator_cluster.expect_object, operator_cluster.expect_pods):
        (finding,) = failure(expect, "deploy/web").findings
        assert finding.message == "it no longer exists in namespace default"
        assert "context: the test deleted deployment/web" in finding.details


def test_the_evidence_of_a_missing_operand_has_the_custom_resource(operator_cluster):
    operator_cluster.apply([widget_crd(), widget("w", status={"message": "no such size"})])
    findings = failure(operator_cluster.expect_object, "cm/operand").findings
    assert "message: no such size" in evidence.gather(cluster_of(operator_cluster), findings)["objects.yaml"]


def test_a_patch_warns_of_an_unknown_field(operator_cluster):
    operator_cluster.apply(deployment("web"))
    operator_cluster.patch("deploy/web", {"spec": {"paused": False, "replicass": 2}})
    assert notes_of(operator_cluster) == 'warning: deployment/web: unknown field "spec.replicass"'


def test_a_mistyped_kind_is_not_absent(operator_cluster):
    error = failure(operator_cluster.expect_object, "configmpa/c", absent=True)
    assert (error.cause, "did you mean 'configmap'" in str(error)) == ("ApiNotServed", True)


def test_event_expectations(operator_cluster):
    operator_cluster.expect_event("FailedScheduling", absent=True)
    assert failure(operator_cluster.expect_event, "FailedScheduling").cause == "Missing"
    operator_cluster.apply(deployment("web", nodeSelector={"a": "b"}))
    assert failure(operator_cluster.expect_event, "FailedScheduling", absent=True).cause == "Mismatch"
    operator_cluster.expect_event("didn't match")


def test_holds_fails_when_it_stops_being_true(operator_cluster, monkeypatch):
    operator_cluster.apply(thing("ConfigMap", "c"))
    operator_cluster.expect_object("cm/c", holds="300ms")
    api = api_of(operator_cluster)
    after_looks(monkeypatch, 3, lambda: api.delete(CONFIG_MAPS, thing("ConfigMap", "c", namespace="default")))
    assert failure(operator_cluster.expect_object, "cm/c", holds=60).cause == "Missing"


def test_it_waits_for_what_the_tests_own_thread_will_make(operator_cluster, monkeypatch):
    core, is_due = client.CoreV1Api(operator_cluster.api_client), threading.Event()

    def create_when_due():
        is_due.wait(60)
        core.create_namespaced_config_map("default", {"metadata": {"name": "late"}})

    threading.Thread(target=create_when_due).start()
    after_looks(monkeypatch, 30, is_due.set)  # With no thread, the wait would have given up long before.
    operator_cluster.expect_object("cm/late")


def test_patch_and_delete_need_their_object(operator_cluster):
    assert failure(operator_cluster.delete, "cm/typo").cause == "Missing"
    assert failure(operator_cluster.patch, "cm/typo", {"data": {}}).cause == "Missing"
    assert failure(operator_cluster.patch, "ns/default", {"metadata": {"labels": {"a": "!"}}}).cause == "Rejected"


def test_delete_takes_a_workloads_pods_with_it_and_names_a_finalizer(operator_cluster):
    operator_cluster.apply([deployment("web"), thing("ConfigMap", "c", metadata={"finalizers": ["example.test/hold"]})])
    operator_cluster.expect_pods("deploy/web")
    operator_cluster.delete("deploy/web")
    assert pod_names(operator_cluster) == set()
    assert "example.test/hold" in str(failure(operator_cluster.delete, "cm/c"))


def test_garbage_collection_knows_a_new_crd(operator_cluster):
    operator_cluster.apply([widget_crd(), widget("w")])
    uid = operator_cluster.kubectl("get", "widget/w", "-o=jsonpath={.metadata.uid}")
    owner = {"apiVersion": "example.test/v1", "kind": "Widget", "name": "w", "uid": uid}
    operator_cluster.apply(thing("ConfigMap", "child", metadata={"ownerReferences": [owner]}))
    operator_cluster.delete("widget/w")
    operator_cluster.expect_object("cm/child", absent=True)


def test_a_new_taint_evicts_and_repels(operator_cluster):
    operator_cluster.apply(deployment("web"))
    operator_cluster.expect_pods("deploy/web")
    operator_cluster.nodes("worker", taints=["broken:NoExecute"])
    assert "untolerated taint broken:NoExecute" in str(failure(operator_cluster.expect_pods, "deploy/web"))
    operator_cluster.nodes("worker", taints=[])
    operator_cluster.expect_pods("deploy/web")


def test_restart_replaces_every_pod(operator_cluster):
    operator_cluster.apply([deployment("web", replicas=2), daemon_set("agent")])
    operator_cluster.expect_pods("all")
    before = pod_names(operator_cluster)
    operator_cluster.restart("deploy/web")
    operator_cluster.restart("ds/*")
    operator_cluster.expect_pods("all", count=4)
    assert not before & pod_names(operator_cluster)


@pytest.mark.operator_cluster(profile="openshift", default_node_selector="node-role.kubernetes.io/worker=")
def test_restart_of_a_daemon_set_is_not_held_up_by_nodes_that_openshift_would_skip(operator_cluster):
    operator_cluster.apply(daemon_set("agent", tolerations=[{"operator": "Exists"}]))
    operator_cluster.expect_pods("ds/agent", count=2)
    operator_cluster.restart("ds/agent")


def test_a_stalled_restart_reports_its_pods_cause(operator_cluster):
    operator_cluster.apply(deployment("web", replicas=2, affinity=apart_from_itself("web")))
    operator_cluster.expect_pods("deploy/web")
    error = failure(operator_cluster.restart, "deploy/web")
    assert (error.cause, "anti-affinity" in str(error)) == ("Unschedulable", True)


def test_drain_moves_pods_within_their_budget_and_spares_daemon_sets(operator_cluster):
    operator_cluster.apply([deployment("web", replicas=2), budget("web", minAvailable=1), daemon_set("agent")])
    operator_cluster.expect_pods("all")
    before = pod_names(operator_cluster)
    operator_cluster.drain("worker")
    operator_cluster.expect_pods("all", count=4)
    assert sorted(name.split("-")[0] for name in before & pod_names(operator_cluster)) == ["pod/agent"] * 2


def test_a_budget_blocks_a_drain_and_the_node_is_uncordoned(operator_cluster):
    operator_cluster.apply([deployment("web"), budget("web", minAvailable=1)])
    error = failure(operator_cluster.drain, "worker")
    assert (error.cause, "disruption budget" in str(error)) == ("DrainBlocked", True)
    assert "SchedulingDisabled" not in operator_cluster.kubectl("get", "nodes")
    assert "run more replicas" in error.findings[0].hint


def test_a_drain_that_strands_a_spare_replica_does_not_ask_for_more(operator_cluster):
    operator_cluster.apply(
        [deployment("web", replicas=3, affinity=apart_from_itself("web")), budget("web", minAvailable=2)]
    )
    operator_cluster.expect_object("deploy/web", {"status": {"readyReplicas": 2}})
    assert "too few are Ready" in failure(operator_cluster.drain, "kubernetes.io/hostname=worker-0").findings[0].hint


def test_run(operator_cluster):
    assert "worker-0" in operator_cluster.run(["kubectl", "get", "nodes"])
    error = failure(operator_cluster.run, python("print('oh dear'); raise SystemExit(4)"))
    assert (error.cause, "exit code 4" in str(error)) == ("Mismatch", True)
    assert error.findings[0].details[-1].strip() == "oh dear"
    assert (error.findings[0].shows("oh dear"), error.findings[0].shows("SystemExit")) == (True, False)
    with pytest.raises(HarnessError, match="no executable 'no-such-program' on PATH"):
        operator_cluster.run(["no-such-program"])
    with pytest.raises(HarnessError, match="raise the step's timeout"):
        operator_cluster.run(["sleep", "60"], timeout=0.2)
    with pytest.raises(subprocess.CalledProcessError, match="NotFound"):
        operator_cluster.kubectl("get", "pod/absent")


@pytest.mark.operator_cluster(pod_security="restricted")
def test_pod_security_applies_until_the_namespace_says_otherwise(operator_cluster):
    assert "violates PodSecurity" in str(failure(operator_cluster.apply, pod("a")))
    operator_cluster.patch("ns/default", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    operator_cluster.apply(pod("a"))
    operator_cluster.expect_pods("pod/a")


@pytest.mark.operator_cluster(default_node_selector="kubernetes.io/hostname=worker-0")
def test_upstream_counts_a_daemon_sets_stranded_pods_and_ignores_openshifts_annotation(operator_cluster):
    operator_cluster.patch("ns/default", {"metadata": {"annotations": {"openshift.io/node-selector": ""}}})
    operator_cluster.apply(daemon_set("agent"))
    assert failure(operator_cluster.expect_pods, "ds/agent").cause == "Unschedulable"


def test_patch_and_delete_can_be_expected_to_be_refused(operator_cluster):
    operator_cluster.apply([thing("ConfigMap", "frozen", immutable=True), thing("ConfigMap", "free")])
    change = {"data": {"a": "b"}}
    operator_cluster.patch("cm/frozen", change, refused="immutable")
    operator_cluster.delete("ns/default", refused="may not be deleted")
    assert failure(operator_cluster.patch, "cm/frozen", change, refused="something else").cause == "Rejected"
    assert failure(operator_cluster.patch, "cm/free", change, refused="immutable").cause == "Mismatch"
    assert failure(operator_cluster.delete, "cm/free", refused="forbidden").cause == "Mismatch"


def test_the_finalizer_that_holds_a_deletion_is_named_wherever_it_is(operator_cluster):
    held = {"finalizers": ["example.test/hold"]}
    web = deployment("web")
    web["spec"]["template"]["metadata"] |= held
    operator_cluster.apply([web, widget_crd(), widget("w", metadata=held)])
    operator_cluster.expect_pods("deploy/web")
    for name in ("crd/widgets.example.test", "deploy/web"):
        assert "which has the finalizers example.test/hold" in str(failure(operator_cluster.delete, name, timeout=0.1))


def test_a_timed_toleration_is_waited_for(operator_cluster):
    brief = [{"key": "leaving", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3}]
    operator_cluster.nodes("kubernetes.io/hostname=worker-1", cordon=True)
    operator_cluster.apply(deployment("web", tolerations=brief))
    operator_cluster.expect_pods("deploy/web")
    operator_cluster.nodes("kubernetes.io/hostname=worker-1", cordon=False)
    operator_cluster.nodes("kubernetes.io/hostname=worker-0", taints=["leaving:NoExecute"])
    operator_cluster.expect_pods("deploy/web", nodes="kubernetes.io/hostname=worker-1", pinned=False)
