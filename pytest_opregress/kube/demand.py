"""What a pod takes of its node: resources, in the kubelet's units, and host ports."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object, dig, is_sidecar, maps
from pytest_opregress.kube.quantities import quantity

_ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True)
class HostPort:
    address: str
    protocol: str
    number: int

    def clashes_with(self, other: "HostPort") -> bool:
        is_same_address = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return is_same_address and (self.protocol, self.number) == (other.protocol, other.number)


def amounts(quantities: Mapping[str, str] | None) -> Counter[str]:
    """CPU is in thousandths, and all else in whole units."""
    return Counter(
        {name: math.ceil(quantity(text) * (1000 if name == "cpu" else 1)) for name, text in (quantities or {}).items()}
    )


def requests_of(pod: Object) -> Counter[str]:
    """The most that it needs at any stage of its life, with its own place among the node's `pods`."""
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in maps(pod, "spec", "initContainers"):
        beside_sidecars = lasting + amounts(dig(container, "resources", "requests"))
        peak |= beside_sidecars
        if is_sidecar(container):
            lasting = beside_sidecars
    for container in maps(pod, "spec", "containers"):
        lasting += amounts(dig(container, "resources", "requests"))
    needed = Counter({**(peak | lasting), **amounts(dig(pod, "spec", "resources", "requests")), "pods": 1})
    return needed + amounts(dig(pod, "spec", "overhead"))


def host_ports_of(pod: Object) -> list[HostPort]:
    """The API server has already given each port of a `hostNetwork` pod its `hostPort`."""
    lasting = [*filter(is_sidecar, maps(pod, "spec", "initContainers")), *maps(pod, "spec", "containers")]
    return [
        HostPort(port.get("hostIP") or _ANY_ADDRESS, port.get("protocol") or "TCP", port["hostPort"])
        for container in lasting
        for port in maps(container, "ports")
        if port.get("hostPort")
    ]
