"""A step judges what the operator did, and its failure says why the operator did not."""

import pytest
from builders import SCRIPTED, deployment, failure, scripted, thing
from kubernetes import client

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
