"""A step judges what the operator did, and its failure says why the operator did not."""

import subprocess
import threading
from functools import partial

import pytest
from builders import SCRIPTED, deployment, failure, pod, scripted, thing
from kubernetes import client
from project import after_looks, api_of

from pytest_opregress import HarnessError
from pytest_opregress.kube.resources import CONFIG_MAPS, PODS
from pytest_opregress.programs.cache import Programs

pytestmark = pytest.mark.operator_cluster(images=SCRIPTED)
CHANGE = thing("ConfigMap", "change")


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.apply(CHANGE),
        lambda cluster: cluster.kubectl("create", "configmap", "change"),
        lambda cluster: client.CoreV1Api(cluster.api_client).create_namespaced_config_map("default", CHANGE),
    ],
    ids=["step", "kubectl", "client"],
)
def test_the_old_pod_does_not_pass_for_the_one_that_a_change_brings(operator_cluster, change):
    operator_cluster.apply([*scripted("wait_for('change'); think(); strand('web')"), deployment("web")])
    operator_cluster.expect_pods("all")
    change(operator_cluster)
    assert failure(operator_cluster.expect_pods, "deploy/web", timeout=1).cause == "Unschedulable"


def test_a_passing_state_that_a_change_brings_can_be_expected(operator_cluster):
    script = "wait_for('change'); make('busy')\nwhile call('GET', CONFIG_MAPS + '/seen') != 200: think()"
    operator_cluster.apply([*scripted(script + "\ncall('DELETE', CONFIG_MAPS + '/busy')"), CHANGE])
    operator_cluster.expect_object("cm/busy")
    operator_cluster.apply(thing("ConfigMap", "seen"))
    operator_cluster.expect_object("cm/busy", absent=True)


def test_a_failure_names_the_refused_request_and_the_operators_last_error(operator_cluster):
    _, operator = scripted("make('wanted'); print('ERROR cannot reconcile')")
    operator_cluster.apply([operator, thing("ConfigMap", "state", data={"phase": "New"})])
    operator_cluster.expect_log("ERROR", of="deploy/op")
    for expected in (["cm/wanted"], ["cm/state", {"data": {"phase": "Done"}}]):
        explanation = str(failure(operator_cluster.expect_object, *expected, timeout=0.1))
        assert "create configmaps in default, as system:serviceaccount:default:default: 403" in explanation
        assert "the operator's last warnings:\n    ERROR cannot reconcile" in explanation


def test_an_object_that_the_operator_deleted_is_put_down_to_it(operator_cluster):
    operator_cluster.apply(scripted("make('brief'); call('DELETE', CONFIG_MAPS + '/brief'); print('done')"))
    operator_cluster.expect_log("done", of="deploy/op")
    explanation = str(failure(operator_cluster.expect_object, "cm/brief", timeout=0.1))
    assert ("deployment/op deleted configmap/brief" in explanation, "never appeared" in explanation) == (True, False)


def test_an_operator_may_exit_as_often_as_restarts_allows(operator_cluster):
    operator_cluster.apply(scripted("make('first-run') and exit(0)"))
    operator_cluster.expect_pods("deploy/op", restarts="<=1")
    assert failure(operator_cluster.expect_pods, "deploy/op").cause == "Crashed"


def test_a_new_operator_is_not_at_rest_until_it_leads(operator_cluster):
    lease = "LEASES = '/apis/coordination.k8s.io/v1/namespaces/default/leases'\n"
    old = lease + "call('POST', LEASES, {'metadata': {'name': 'op'}})"
    new = lease + "for _ in range(5): call('GET', LEASES + '/op'); time.sleep(1)\n"
    new += "call('PATCH', LEASES + '/op', {'spec': {'holderIdentity': 'new'}}); strand('web')"
    operator_cluster.apply([*scripted(old), deployment("web")])
    operator_cluster.expect_object("lease/op")
    operator_cluster.apply(scripted(new))
    assert failure(operator_cluster.expect_pods, "deploy/web", timeout=8).cause == "Unschedulable"


def test_a_new_leader_need_not_wait_out_the_lock_of_the_old_one_and_renewals_are_no_work(operator_cluster):
    elect = """
KEY, LOCK = 'control-plane.alpha.kubernetes.io/leader', CONFIG_MAPS + '/lock'
mine = {'metadata': {'name': 'lock', 'annotations': {KEY: json.dumps({'holderIdentity': os.environ['HOSTNAME']})}}}
if call('POST', CONFIG_MAPS, mine) != 201:
    while json.loads(read(LOCK)['metadata']['annotations'][KEY])['holderIdentity']: time.sleep(3)
    make('took-over')
while True: call('PATCH', LOCK, mine); time.sleep(0.2)
"""
    operator_cluster.apply(scripted(elect))
    operator_cluster.restart("deploy/op")
    assert operator_cluster.kubectl("get", "cm/took-over", "--output=name") == "configmap/took-over\n"


def test_what_comes_and_goes_between_two_looks_ends_a_hold(operator_cluster, monkeypatch):
    def blink():
        api = api_of(operator_cluster)
        for resource, obj in (
            (CONFIG_MAPS, thing("ConfigMap", "a", namespace="default")),
            (PODS, pod("a", namespace="default")),
        ):
            api.delete(resource, api.create(resource, obj), gracePeriodSeconds=0)

    for hold in (
        partial(operator_cluster.expect_object, "cm/a", absent=True),
        partial(operator_cluster.expect_pods, "app=a", count=0),
    ):
        with monkeypatch.context() as patch:
            after_looks(patch, 3, blink)
            assert failure(hold, holds=20).cause == "Mismatch"


def test_reading_the_kubeconfig_switches_nothing_off_and_a_write_with_it_is_a_change(operator_cluster):
    kubectl = [Programs().path("kubectl"), f"--kubeconfig={operator_cluster.kubeconfig}"]
    operator_cluster.apply(thing("ConfigMap", "mine"))
    operator_cluster.expect_object("cm/mine")
    subprocess.run([*kubectl, "delete", "cm/mine"], check=True)
    operator_cluster.apply(scripted("make('busy'); think(); call('DELETE', CONFIG_MAPS + '/busy')"))
    operator_cluster.expect_object("cm/busy")
    assert "add `transient=True`" in str(failure(operator_cluster.apply, CHANGE))


def test_an_earlier_expectation_that_has_lapsed_is_the_failure(operator_cluster):
    operator_cluster.apply([*scripted("think(); think(); strand('web')"), deployment("web")])
    operator_cluster.expect_pods("deploy/web")
    assert failure(operator_cluster.expect_object, "cm/never", timeout=1).cause == "Unschedulable"


def test_since_counts_only_what_came_from_that_step_on(operator_cluster):
    event = thing("Event", "e", involvedObject={"namespace": "default"}, reason="Early", count=1)
    operator_cluster.apply(
        [*scripted("print('early', flush=True); wait_for('change'); print('late', flush=True)"), event]
    )
    operator_cluster.apply(CHANGE, name="batched")
    operator_cluster.patch("cm/change", {"data": {"a": "b"}}, name="second")
    operator_cluster.expect_log("late", of="deploy/op", since="batched")
    operator_cluster.expect_log("early", of="deploy/op", since="second", absent=True)
    operator_cluster.expect_event("Early", since="second", absent=True)
    operator_cluster.patch("event/e", {"count": 2})
    operator_cluster.expect_event("Early", since="second")
    with pytest.raises(HarnessError, match="did you mean 'second'"):
        operator_cluster.expect_event("Early", since="secnod")


def test_since_leaves_out_what_the_old_pod_logs_while_it_is_replaced(operator_cluster):
    operator_cluster.apply(scripted("import signal; signal.signal(15, lambda *_: exit(print('OLD')))"))
    operator_cluster.restart("deploy/op", name="again")
    operator_cluster.expect_log("OLD", of="deploy/op")
    operator_cluster.expect_log("OLD", of="deploy/op", since="again", absent=True)


def test_a_threads_write_through_the_client_does_not_end_the_round(operator_cluster):
    operator_cluster.apply([*scripted("pass"), thing("ConfigMap", "mine")])
    operator_cluster.expect_object("cm/mine")
    core = client.CoreV1Api(operator_cluster.api_client)
    thread = threading.Thread(target=core.delete_namespaced_config_map, args=("mine", "default"))
    thread.start()
    thread.join()
    assert failure(operator_cluster.apply, CHANGE).cause == "Missing"
