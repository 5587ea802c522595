"""Node objects with no machine behind them."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import LEASES, NODES
from pytest_opregress.kube.watch import THREAD_PREFIX
from pytest_opregress.scenario.topology import GROUP_ANNOTATION, PlannedNode
from pytest_opregress.tools.versions import Version

LEASE_NAMESPACE = "kube-node-lease"


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def register(api: Api, nodes: Sequence[PlannedNode], version: Version, kubelet_port: int | None) -> None:
    """`kubelet_port` is where the API server finds the nodes' logs, on its own loopback."""
    with ThreadPoolExecutor(4, THREAD_PREFIX) as pool:
        list(pool.map(lambda node: api.create(NODES, _node_object(node, version, kubelet_port)), nodes))


def _node_object(node: PlannedNode, version: Version, kubelet_port: int | None) -> Object:
    times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
    pressures = [{"type": f"{name}Pressure", "status": "False", **times} for name in ("Memory", "Disk", "PID")]
    return {
        "metadata": {
            "name": node.name,
            "labels": node.labels,
            "annotations": {GROUP_ANNOTATION: node.group.name},
        },
        "spec": {"taints": [taint.to_api() for taint in node.taints]},
        "status": {
            "capacity": node.capacity,
            "allocatable": node.capacity,
            "conditions": [
                *pressures,
                {"type": "Ready", "status": "True", "reason": "KubeletReady", **times},
            ],
            # With an InternalIP, kind's network plugin would try to route to the node.
            "addresses": [{"type": "InternalIP" if kubelet_port else "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port or 0}},
            "nodeInfo": {
                "operatingSystem": node.group.os,
                "architecture": node.arch,
                "kubeletVersion": f"v{version.release.replace('*', '0')}",
                "containerRuntimeVersion": "simulated://1",
            },
        },
    }


class Heartbeat:
    """Renews the nodes' leases, for a controller manager that would otherwise call them lost."""

    def __init__(self, api: Api, names: Sequence[str]) -> None:
        self._api, self._names = api, names
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"{THREAD_PREFIX}-leases", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _run(self) -> None:
        while not self._stopping.is_set():
            for name in self._names:
                spec = {
                    "holderIdentity": name,
                    "leaseDurationSeconds": 40,
                    "renewTime": timestamp()[:-1] + ".000000Z",
                }
                lease = {"metadata": {"name": name, "namespace": LEASE_NAMESPACE}, "spec": spec}
                with suppress(HarnessError):
                    if not self._stopping.is_set() and not self._api.patch(LEASES, lease, {"spec": spec}):
                        self._api.create(LEASES, lease)
            self._stopping.wait(8)
