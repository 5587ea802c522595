"""The cluster and the pods that the parity tests share. `make test-kind` runs those tests on kind."""

import json

import pytest
from builders import failure, pod, python
from project import REPOSITORY

IMAGE, CRASHER = "example.test/idle", "example.test/crasher"
CRASH = "import sys; print('last words'); sys.exit(3)"
BUILD = REPOSITORY / "scenarios" / "stand-in" / "operand"
MOUNT = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
NAMED = {"nodeName": "worker-0"}
NODES = [{"name": "master", "role": "control-plane"}, {"name": "worker", "count": 2}]
SHAPE = {"profile": "openshift", "default_node_selector": "node-role.kubernetes.io/worker=", "nodes": NODES}
DEAF_TO_SIGTERM = ["python", "-c", "import signal; signal.pause()"]  # as PID 1

ON_ONE_SHAPE = [
    pytest.mark.slow,
    pytest.mark.operator_cluster(
        **SHAPE,
        images={IMAGE: {"build": BUILD}, CRASHER: {"build": BUILD, "run": python(CRASH)}},
        namespace="parity",
    ),
]
# On a real node every pod that a test makes is an operator, and these tests make some that are meant not to run.
WITH_BROKEN_PODS = pytest.mark.operator_cluster(allow=[{"cause": "CannotStart"}, {"cause": "Mismatch"}])


def phase_and_reason(operator_cluster):
    status = json.loads(operator_cluster.kubectl("get", "pod/a", "-n", "parity", "-o", "json"))["status"]
    state = next(iter(status.get("containerStatuses", [{"state": {"": {}}}])[0]["state"].values()))
    return status["phase"], status.get("reason") or state.get("reason")


def other(name, **keys):
    return {"name": name, "image": IMAGE, **keys}


def sidecar(**keys):
    return other("side", restartPolicy="Always", **keys)


def in_group(group, name, spec):
    return pod(name, **{"image": IMAGE, **spec, "labels": {"group": group, **spec.get("labels", {})}})


def running(name, code, container=None, **spec):
    return pod(name, image=IMAGE, container={"command": ["python", "-uc", code], **(container or {})}, **spec)


def statuses(operator_cluster):
    pods = json.loads(operator_cluster.kubectl("get", "pods", "-n=parity", "-o=json", immediately=True))["items"]
    return {item["metadata"]["name"]: item["status"] for item in pods}


def asking(**amounts):
    return {"resources": {"requests": amounts, "limits": amounts}}


def mounting(**source):
    return {"container": MOUNT, "volumes": [{"name": "v", **source}]}


def first_reason(status):
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return status.get("reason") or next(c["state"]["waiting"]["reason"] for c in containers if "waiting" in c["state"])


def refusals(operator_cluster, rows):
    """All the pods are applied at once, since a real kubelet is slow. Returns the rows that turned out otherwise."""
    operator_cluster.apply([in_group("refused", name, row[0]) for name, row in rows.items()])
    error = failure(operator_cluster.expect_pods, "group=refused", timeout=10)
    present, wrong = statuses(operator_cluster), {}
    for name, (_, phase, reason, words) in rows.items():
        finding = next(item for item in error.findings if f"pod {name} " in item.subject)
        seen = (finding.cause, present[name]["phase"], first_reason(present[name]))
        if seen != ("CannotStart", phase, reason) or words not in finding.message or not finding.hint:
            wrong[name] = (*seen, finding.message, finding.hint)
    return wrong
