"""Volumes under a real kubelet and a default node selector, with and without the storage add-on."""

import pytest
from builders import failure, job, pod
from claims import claim, with_claim
from parity import BUILD, IMAGE, ON_ONE_SHAPE

pytestmark = ON_ONE_SHAPE


@pytest.mark.operator_cluster(addons=["storage"], images={"example.test/app": {"build": BUILD}})
@pytest.mark.parametrize("turn", ["first", "second"])
def test_any_user_can_write_and_the_data_lasts_for_one_test(operator_cluster, turn):
    operator_cluster.apply(claim("data"))
    programs = {
        "write": (1234, "assert os.listdir('/data') == []; open('/data/kept', 'w').write('1')"),
        "read": (4321, "assert open('/data/kept').read() == '1'; os.rename('/data/kept', '/data/left')"),
    }
    for name, (user, code) in programs.items():
        identity = {"runAsUser": user, "runAsGroup": user}
        keys = with_claim("data", command=["python", "-c", f"import os; {code}"], securityContext=identity)
        operator_cluster.apply(job(name, **keys))
        operator_cluster.expect_pods(f"job/{name}", state="Succeeded")


def test_as_on_embedded_there_is_no_default_class_without_the_add_on(operator_cluster):
    operator_cluster.expect_object("storageclass/standard")
    operator_cluster.apply([claim("data"), pod("a", image=IMAGE, **with_claim("data"))])
    (finding,) = failure(operator_cluster.expect_pods, "pod/a", timeout=20).findings
    assert (finding.cause, "got no default" in finding.message) == ("Unschedulable", True), finding.message
