"""A test sees nothing of the one before it."""

import socket
import time

import pytest
from builders import deployment, pod, thing, widget, widget_crd
from project import FIXTURES, REPOSITORY, api_of, cluster_of

from pytest_opregress.kube.objects import uid_of
from pytest_opregress.kube.resources import CRDS, DEPLOYMENTS, NODES, PODS, VALIDATING_WEBHOOKS
from pytest_opregress.kube.watch import Watch

TESTS = """
    import json, pytest
    from builders import *

    KINDS = "ns,nodes,crd,clusterroles,priorityclasses,pv,validatingwebhookconfigurations,all,cm,secrets,sa,quota,pvc"
    HELD = {"finalizers": ["example.test/hold"]}
    seen = {}

    def state(cluster):
        items = json.loads(cluster.kubectl("get", KINDS, "-A", "-o=json"))["items"]
        return {
            (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]): (
                item["metadata"].get("labels"), item.get("data"), item.get("spec"), item.get("rules")
            )
            for item in items
            if "opregress-system" not in item["metadata"].values()
        }

    def server(cluster):
        return cluster.api_client.configuration.host

    def test_first(operator_cluster):
        operator_cluster.expect_event("anything", absent=True)
        seen["state"], seen["server"] = state(operator_cluster), server(operator_cluster)

    def test_makes_a_mess(operator_cluster):
        rbac = "rbac.authorization.k8s.io"
        everything = [{"apiGroups": ["example.test"], "resources": ["*"], "verbs": ["*"]}]
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        aggregated = {"labels": {f"{rbac}/aggregate-to-view": "true"}}
        operator_cluster.apply([
            thing("Namespace", "mess", metadata=HELD),
            widget_crd(), widget("held", namespace="mess", metadata=HELD), widget("plain"),
            thing("ClusterRole", "mess", f"{rbac}/v1", rules=everything, metadata=aggregated),
            thing("PriorityClass", "mess", "scheduling.k8s.io/v1", value=1, globalDefault=True),
            thing("Service", "mess", spec={"selector": {"app": "web"}, "ports": [{"port": 1}]}),
            thing("ConfigMap", "mess", namespace="kube-system", metadata=HELD),
            thing("PersistentVolumeClaim", "mess", spec=claim),
            deployment("web", replicas=5), daemon_set("agent", namespace="kube-system"), job("once"),
            deployment("stuck", namespace="mess", nodeSelector={"a": "b"}),
        ], missing_volumes="stub")
        operator_cluster.expect_event("FailedScheduling", namespace="mess")
        operator_cluster.apply(thing("ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
        operator_cluster.nodes("worker", labels={"mess": "yes"}, taints=["mess:NoSchedule"], cordon=True)
        operator_cluster.patch("ns/kube-system", {"metadata": {"labels": restricted}})
        operator_cluster.patch("clusterrole/system:basic-user", {"rules": everything})
        operator_cluster.delete("clusterrole/system:heapster")
        operator_cluster.kubectl("delete", "ns/mess", "--wait=false")
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["configmaps", "pods"], "operations": ["*"]}
        hook = {"name": "a.example.test", "clientConfig": {"service": {"name": "gone", "namespace": "default"}},
                "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hooks = thing("ValidatingWebhookConfiguration", "mess", "admissionregistration.k8s.io/v1", webhooks=[hook])
        operator_cluster.kubectl("create", "-f-", input=json.dumps(hooks))
        operator_cluster.kubectl("config", "set-context", "--current", "--namespace=mess")

    @pytest.mark.operator_cluster(namespace="mess")
    def test_can_use_the_same_names(operator_cluster):
        assert server(operator_cluster) == seen["server"]
        operator_cluster.expect_event("FailedScheduling", absent=True)
        pods = [pod("a", namespace=name) for name in ("mess", "default", "kube-system")]
        operator_cluster.apply([widget_crd(), *pods])
        operator_cluster.expect_object("widget/held", absent=True)
        operator_cluster.expect_pods("all", count=3, holds=6)  # past the namespace controller's delay

    def test_sees_none_of_it(operator_cluster):
        assert server(operator_cluster) == seen["server"]
        assert state(operator_cluster) == seen["state"]

    def test_breaks_what_cannot_be_put_back(operator_cluster):
        operator_cluster.kubectl("delete", "ns/kube-node-lease", "--wait=false")

    def test_gets_a_new_cluster(operator_cluster):
        assert server(operator_cluster) != seen["server"]
        operator_cluster.expect_object("ns/kube-node-lease", {"status": {"phase": "Active"}})
"""


@pytest.mark.slow
def test_a_mess_is_cleared_away(project):
    project.write("builders.py", (REPOSITORY / "tests" / "builders.py").read_text())
    project.run(project.write("test_mess.py", TESTS)).assert_outcomes(passed=6)


@pytest.mark.slow
@pytest.mark.parametrize("count", [40, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_random_tests_find_nothing_of_each_other(project, monkeypatch, count):
    monkeypatch.setenv("RANDOM_TESTS", str(count))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"))
    outcome = project.run(project.write("test_random.py", (FIXTURES / "random_tests.py").read_text()))
    outcome.assert_outcomes(passed=count + 6)


@pytest.mark.operator_cluster(nodes=[{"name": "a"}])
def test_a_taint_that_the_controller_tries_again_does_not_reach_the_next_node_of_that_name(operator_cluster):
    cluster, api = cluster_of(operator_cluster), api_of(operator_cluster)
    (node,) = api.items(NODES)
    fresh = {"metadata": {"name": "a-0", "labels": node["metadata"]["labels"]}, "status": node["status"]}
    for _ in range(3):
        api.patch(NODES, node, {"spec": {"unschedulable": True}})
        for number in "123":  # The controller's write of the cordon's taint conflicts with one of these.
            api.patch(NODES, node, {"metadata": {"labels": {"write": number}}})
        cluster.clean_up()
        made = api.create(NODES, fresh)
        time.sleep(0.3)
        assert api.get(NODES, None, "a-0")["metadata"] == made["metadata"]


def test_a_pod_that_admission_holds_up_is_not_created_after_the_reset(operator_cluster):
    cluster, api = cluster_of(operator_cluster), api_of(operator_cluster)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        hook = {
            "name": "slow.example.test",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}/"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {"app": "web"}},
            "failurePolicy": "Ignore",
            "timeoutSeconds": 1,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        api.create(VALIDATING_WEBHOOKS, {"metadata": {"name": "slow"}, "webhooks": [hook]})
        cluster.client.round_trips.await_controllers()
        api.create(DEPLOYMENTS, deployment("web", namespace="default"))
        with silent.accept()[0]:
            cluster.clean_up()
            late = []
            watch = Watch(api, PODS, lambda obj, _: late.append(obj["metadata"]["name"]), namespace="default")
            time.sleep(1.2)
            watch.stop()
    assert late == []


def test_an_event_about_a_pod_or_node_of_any_earlier_test_is_hidden(operator_cluster):
    cluster, api = cluster_of(operator_cluster), api_of(operator_cluster)
    pods = [api.create(PODS, pod(name, namespace="default", nodeSelector={"a": "b"})) for name in ("left", "deleted")]
    node = api.create(NODES, thing("Node", "deleted"))
    api.delete(PODS, pods[1])
    api.delete(NODES, node)
    cluster.clean_up()
    cluster.clean_up()
    events = [{"kind": "Event", "involvedObject": {"uid": uid}} for uid in (*map(uid_of, [*pods, node]), "new")]
    assert cluster.visible(events, "default") == events[3:]


def test_a_reset_that_a_dead_conversion_webhook_interrupts_still_hides_the_earlier_events(operator_cluster):
    cluster, api, crd = cluster_of(operator_cluster), api_of(operator_cluster), widget_crd()
    (old,) = crd["spec"]["versions"]
    crd["spec"]["versions"] = [old | {"storage": False}, old | {"name": "v2"}]
    operator_cluster.apply([crd, widget("held", metadata={"finalizers": ["example.test/hold"]})])
    web = api.create(DEPLOYMENTS, deployment("web", namespace="default"))
    # The widget can now be listed but not deleted, since only a write needs the conversion.
    hook = {"clientConfig": {"service": {"name": "gone", "namespace": "default"}}, "conversionReviewVersions": ["v1"]}
    versions = [old, old | {"name": "v2", "storage": False}]
    api.patch(CRDS, crd, {"spec": {"versions": versions, "conversion": {"strategy": "Webhook", "webhook": hook}}})
    cluster.clean_up()
    assert api.items(CRDS) == []
    assert cluster.visible([{"kind": "Event", "involvedObject": {"uid": uid_of(web)}}], "default") == []


@pytest.mark.own_planes
def test_the_next_plane_boots_while_a_test_runs(project):
    project.write(
        "test_a.py",
        """
        import time, psutil, pytest

        def servers():
            return {child.pid for child in psutil.Process().children(True) if child.name() == "kube-apiserver"}

        def test_first(operator_cluster):
            deadline = time.monotonic() + 120
            while len(servers()) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            pytest.both = servers()

        @pytest.mark.operator_cluster(profile="openshift")
        def test_second(operator_cluster):
            assert servers() == pytest.both
        """,
    )
    project.run().assert_outcomes(passed=2)
