"""Keeps the simulated nodes of a kind cluster alive."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import timestamp
from pytest_opregress.kube.resources import LEASES
from pytest_opregress.kubelet.nodes import LEASE_NAMESPACE
from pytest_opregress.processes.threads import in_background


class NodeHeartbeat:
    """Renews the nodes' leases, for a controller manager that would otherwise call them lost."""

    def __init__(self, api: Api, names: Callable[[], Sequence[str]]) -> None:
        self._api, self._names = api, names
        self._stopping = threading.Event()
        self._thread = in_background("leases", self._run)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _run(self) -> None:
        while not self._stopping.is_set():
            for name in self._names():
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
