"""A simulated kubelet's refusals, as the checks and the result show them. `test_parity_refusals.py` provokes them."""

import pytest
from builders import cron_job, deployment, failure
from project import notes_of

UNSAFE = {"securityContext": {"sysctls": [{"name": "kernel.sem", "value": "1"}]}}
ROOT = {"securityContext": {"runAsNonRoot": True, "runAsUser": 0}}


def test_a_cron_job_is_refused_before_its_first_run(operator_cluster):
    faults = {"InvalidImageName": {"image": "a:"}, "SysctlForbidden": UNSAFE, "CreateContainerConfigError": ROOT}
    operator_cluster.apply([cron_job(reason.lower(), **spec) for reason, spec in faults.items()])
    for reason in faults:
        error = failure(operator_cluster.expect_pods, f"cronjob/{reason.lower()}")
        assert (error.cause, f"{reason}: " in str(error)) == ("CannotStart", True)


@pytest.mark.parametrize(
    ("spec", "reason"), [(UNSAFE, "SysctlForbidden"), ({"nodeName": "worker-0", "hostNetwork": True}, "NodePorts")]
)
def test_a_deployment_that_replaces_its_refused_pods_without_end(operator_cluster, spec, reason):
    operator_cluster.apply(deployment("a", replicas=2, container={"ports": [{"containerPort": 80}]}, **spec))
    error = failure(operator_cluster.expect_pods, "deploy/a")
    assert (error.cause, reason in str(error)) == ("CannotStart", True)


def test_an_image_that_ko_would_build_is_not_an_invalid_name(operator_cluster):
    operator_cluster.apply(deployment("a", image="ko://example.test/Org/cmd/a"))
    operator_cluster.expect_pods("deploy/a")
    assert "warning: the image ko://example.test/Org/cmd/a runs only once ko" in notes_of(operator_cluster)
