"""The tests that the benchmark times. It copies this file into an empty project."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pytest

from pytest_opregress import ExpectationFailed, OperatorCluster

NODES = int(os.environ.get("NODES", "2"))
SMALL_TESTS = 1000
PROGRAM = ["sh", "-c", "echo up; exec sleep 600"]
WAYS = [{"run": PROGRAM}, {"files": {"/a": __file__}, "entrypoint": PROGRAM}]


def workload(kind: str, **spec: Any) -> dict[str, Any]:
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}], **spec}}
    body = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "a"}, "spec": body}


def record(**figures: float) -> None:
    with Path("figures.jsonl").open("a") as file:
        print(json.dumps(figures), file=file)


@pytest.fixture
def measured() -> Iterator[None]:
    started = time.monotonic()
    yield
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    own, *plane = (process.memory_info().rss / 2**20 for process in family)
    record(seconds=time.monotonic() - started, megabytes=own, plane_megabytes=sum(plane))


@pytest.mark.parametrize("number", range(SMALL_TESTS))
@pytest.mark.operator_cluster(namespace="small")
def test_small(measured: None, operator_cluster: OperatorCluster, number: int) -> None:
    operator_cluster.apply(workload("Deployment"))
    operator_cluster.expect_pods("deployment/a", nodes="worker")


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("a", {"nodeSelector": {"no": "such"}}),
        ("a", {"serviceAccountName": "absent"}),
        ("a", {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": "99"}}}]}),
        ("a", {"containers": [{"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "absent"}}]}]}),
        ("mistyped", {}),
    ],
)
def test_hopeless(operator_cluster: OperatorCluster, name: str, spec: dict[str, Any]) -> None:
    operator_cluster.apply(workload("Deployment", **spec))
    started = time.monotonic()
    with pytest.raises(ExpectationFailed):
        operator_cluster.expect_pods(f"deployment/{name}")
    record(seconds=time.monotonic() - started)


@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=pytest.mark.operator_cluster(images={"a": WAYS[n % 2]})) for n in range(22)]
)
def test_program(measured: None, operator_cluster: OperatorCluster, number: int) -> None:
    operator_cluster.apply(workload("Deployment"))
    operator_cluster.expect_log("up", of="deployment/a")


@pytest.mark.operator_cluster(nodes=[{"name": "worker", "count": NODES}], timeout=300)
def test_many_nodes(operator_cluster: OperatorCluster) -> None:
    operator_cluster.apply(workload("DaemonSet"))
    operator_cluster.expect_pods("daemonset/a", every_node="worker", count=NODES)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    record(megabytes=int(peak.split()[1]) / 1024)


@pytest.mark.parametrize("count", [200, 2000])
@pytest.mark.operator_cluster(nodes=[{"name": "worker", "count": 20}], timeout=300)
def test_many_pods(operator_cluster: OperatorCluster, count: int) -> None:
    deployment = workload("Deployment")
    deployment["spec"]["replicas"] = count
    started = time.process_time()
    operator_cluster.apply(deployment)
    operator_cluster.expect_pods("deployment/a", count=count)
    record(cpu_seconds=time.process_time() - started)
