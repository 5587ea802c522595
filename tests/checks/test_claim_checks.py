"""What a pod's claims say about a refusal of the scheduler."""

import pytest
from builders import pod, thing
from claims import claim, with_claim
from fakes import FakeView, placed, stored, unschedulable

from pytest_opregress.kube.volumes import SELECTED_NODE


def bound_claim(node, made_at):
    data = stored(claim("data", volumeName="v"), phase="Bound")
    data["metadata"]["annotations"] = {SELECTED_NODE: node}
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}}
    return [data, thing("PersistentVolume", "v", metadata={"creationTimestamp": made_at}, spec=spec)]


def finding_with(*objects):
    waiting = unschedulable(pod("a", **with_claim("data")))
    waiting["metadata"]["creationTimestamp"] = "2"
    (finding,) = FakeView(waiting, *objects).check(pods="pod/a")
    return finding


@pytest.mark.parametrize(("made_at", "is_shared", "is_pending"), [("3", 0, True), ("1", 0, False), ("3", 1, False)])
def test_only_a_volume_just_made_for_the_pod_is_waited_for(made_at, is_shared, is_pending):
    others = [placed(pod("b", **with_claim("data")))] if is_shared else []
    assert finding_with(*bound_claim("worker-0", made_at), *others).state.is_pending == is_pending


def test_a_volume_on_a_node_that_has_gone_is_hopeless():
    finding = finding_with(*bound_claim("worker-9", "3"))
    assert "tied to a node that is gone" in finding.message
    assert not finding.state.is_pending
