"""The storage add-on, with the real scheduler and volume controller."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import failure, pod, thing, workload
from claims import claim, with_claim
from project import after_looks, api_of, cluster_of, eventually, final_notes

from pytest_opregress.addons.storage import PROVISIONER, Storage, make_folder
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, name_of
from pytest_opregress.kube.resources import CLAIMS, NODES, PODS, VOLUMES
from pytest_opregress.kube.volumes import STORAGE_CLASSES

pytestmark = pytest.mark.operator_cluster(addons=["storage"])
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


def database(name="db", **claim_spec):
    template = {"metadata": {"name": "data"}, "spec": claim("data", **claim_spec)["spec"]}
    return workload("StatefulSet", name, extra={"volumeClaimTemplates": [template]})


def storage_class(name, provisioner=PROVISIONER, **fields):
    fields = {"volumeBindingMode": "WaitForFirstConsumer", **fields}
    return thing("StorageClass", name, "storage.k8s.io/v1", provisioner=provisioner, **fields)


def volume_of(cluster, name):
    api = api_of(cluster)
    return api.get(VOLUMES, None, api.get(CLAIMS, "default", name)["spec"]["volumeName"])


def test_a_claim_waits_for_its_pod_and_its_volume_then_holds_the_pod_to_that_node(operator_cluster):
    api = api_of(operator_cluster)
    operator_cluster.apply([claim("unused"), database()], missing_volumes="stub")
    operator_cluster.expect_pods("sts/db")
    home = api.get(PODS, "default", "db-0")["spec"]["nodeName"]
    assert [volume["spec"]["claimRef"]["name"] for volume in api.items(VOLUMES)] == ["data-db-0"]
    assert any(line.startswith("storage: ") for line in operator_cluster._execution.draft.stand_ins)

    operator_cluster.patch(f"node/{home}", {"spec": {"unschedulable": True}})
    operator_cluster.drain(f"kubernetes.io/hostname={home}")
    (finding,) = failure(operator_cluster.expect_pods, "sts/db").findings
    assert finding.cause == "Unschedulable"
    assert f"the volume of claim data-db-0 is tied to {home}, which is cordoned" in finding.message
    assert "uncordon" in finding.hint

    taint = {"key": "repair", "effect": "NoSchedule"}
    operator_cluster.patch(f"node/{home}", {"spec": {"unschedulable": None, "taints": [taint]}})
    (finding,) = failure(operator_cluster.expect_pods, "sts/db").findings
    assert "does not hold its volume" in str(finding)
    assert "cannot leave the node of its volume: tolerate repair:NoSchedule, or" in finding.hint

    operator_cluster.patch(f"node/{home}", {"spec": {"taints": None}})
    operator_cluster.expect_pods("sts/db")
    assert api.get(PODS, "default", "db-0")["spec"]["nodeName"] == home


def test_an_old_refusal_is_no_verdict_while_the_volume_is_on_its_way(operator_cluster, monkeypatch):
    operator_cluster.apply([claim("data"), pod("a", nodeSelector={"disk": "fast"}, **with_claim("data"))])
    assert failure(operator_cluster.expect_pods, "pod/a").cause == "Unschedulable"
    reconcile = Storage.reconcile
    monkeypatch.setattr(Storage, "reconcile", lambda *_: None)

    def resume():
        monkeypatch.setattr(Storage, "reconcile", reconcile)
        operator_cluster._execution.context.addons.catch_up()

    after_looks(monkeypatch, 20, resume)
    operator_cluster.patch("node/worker-1", {"metadata": {"labels": {"disk": "fast"}}})
    operator_cluster.expect_pods("pod/a")


def test_claims_that_others_make_are_served_and_reclaimed_by_their_policy(operator_cluster):
    api = api_of(operator_cluster)
    operator_cluster.apply(storage_class("keep", reclaimPolicy="Retain", parameters={"type": "ssd"}))
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("tmp")["spec"]}}}
    volumes = [*with_claim("kept")["volumes"], scratch]
    api.create(CLAIMS, claim("kept", namespace="default", storageClassName="keep"))
    api.create(PODS, pod("a", namespace="default", volumes=volumes))
    eventually(lambda: api.get(PODS, "default", "a")["spec"].get("nodeName"))
    kept, dropped = (name_of(volume_of(operator_cluster, name)) for name in ("kept", "a-tmp"))
    operator_cluster.delete("pod/a")
    operator_cluster.delete("pvc/kept")
    operator_cluster.expect_object(f"pv/{dropped}", absent=True)
    operator_cluster.expect_object(f"pv/{kept}", {"status": {"phase": "Released"}})
    assert "not exercised: storageclass/keep: its parameters" in final_notes(operator_cluster)
    assert api.get(VOLUMES, None, kept)


def test_what_is_not_provisioned_says_why(operator_cluster):
    faults = {
        "empty": ({"storageClassName": ""}, "turns provisioning off"),
        "other": ({"storageClassName": "gp3"}, "gp3, which does not exist"),
        "shared": ({"accessModes": ["ReadWriteMany"]}, "cannot be ReadWriteMany"),
        "block": ({"volumeMode": "Block"}, "volumeMode Block"),
        "picky": ({"selector": {"matchLabels": {"a": "b"}}}, "with a selector"),
        "clone": ({"dataSource": {"kind": "PersistentVolumeClaim", "name": "data-fine-0"}}, "data source"),
        "hasty": ({"storageClassName": "now"}, "lacks WaitForFirstConsumer"),
    }
    sets = [database(name, **spec) for name, (spec, _) in faults.items()]
    operator_cluster.apply([storage_class("now", volumeBindingMode="Immediate"), database("fine"), *sets])
    findings = failure(operator_cluster.expect_pods, "all").findings
    found = {finding.workload.removeprefix("statefulset/"): finding for finding in findings}
    assert found.keys() == faults.keys()
    for name, (_, text) in faults.items():
        assert (found[name].cause, found[name].state.is_pending) == ("Unschedulable", False)
        assert text in found[name].message
    assert len(api_of(operator_cluster).items(VOLUMES)) == 1

    operator_cluster.apply(database("stubbed", accessModes=["ReadWriteMany"]), missing_volumes="stub")
    operator_cluster.expect_pods("sts/stubbed")
    operator_cluster.apply([claim("data"), pod("direct", nodeName="worker-0", **with_claim("data"))])
    notes = final_notes(operator_cluster)
    assert "warning: persistentvolumeclaim/data-block-0 in default: it was not provisioned" in notes
    assert "pod/direct names its node" in notes


@pytest.mark.operator_cluster(addons=[])
def test_without_it_nothing_is_left_and_the_hint_names_it(operator_cluster):
    api = api_of(operator_cluster)
    assert (api.items(STORAGE_CLASSES), api.items(VOLUMES), api.items(CLAIMS)) == ([], [], [])
    operator_cluster.apply(database())
    assert "`addons: [storage]`" in failure(operator_cluster.expect_pods, "sts/db").findings[0].hint


def test_the_pod_that_makes_a_folder_is_replaced_if_admission_gave_it_a_selector(operator_cluster):
    """The node has no kubelet, so the test writes the pod's status."""
    client = cluster_of(operator_cluster).client
    node = client.api.create(NODES, thing("Node", "real", status={"images": [{"names": ["example.test/pause:1"]}]}))
    client.api.create(PODS, pod("data", namespace=SYSTEM_NAMESPACE, nodeName="real", nodeSelector={"a": "b"}))

    def without_selector():
        found = client.api.get(PODS, SYSTEM_NAMESPACE, "data")
        return found and "nodeSelector" not in found["spec"] and found

    with ThreadPoolExecutor() as pool:
        making = pool.submit(make_folder, client, node, "/volumes/data")
        assert eventually(without_selector, 30)["spec"]["containers"][0]["command"][-1] == "/volumes/data"
        done = '--patch={"status": {"phase": "Succeeded"}}'
        operator_cluster.kubectl("patch", "pod/data", f"-n={SYSTEM_NAMESPACE}", "--subresource=status", done)
        making.result()
    assert client.api.get(PODS, SYSTEM_NAMESPACE, "data") is None
