"""Which pods a kubelet ends to make room for a critical one."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_opregress.kubelet.tenant import Tenant


def choose_victims(candidates: Sequence[Tenant], lacking: Counter[str]) -> list[Tenant]:
    """A QoS class loses pods only for what the lower ones cannot free. The candidates must be able to free all."""
    victims: list[Tenant] = []
    worse = list(candidates)
    for quality in ("Guaranteed", "Burstable", "BestEffort"):
        own = [tenant for tenant in worse if tenant.quality == quality]
        worse = [tenant for tenant in worse if tenant.quality != quality]
        while rest := still_lacking(lacking, [*worse, *victims]):
            victims.append(min(own, key=lambda tenant: _rank(tenant, rest)))
            own.remove(victims[-1])
    return victims


def still_lacking(lacking: Counter[str], leaving: Iterable[Tenant]) -> Counter[str]:
    return lacking - sum((tenant.requests for tenant in leaving), Counter[str]())


def _rank(tenant: Tenant, lacking: Counter[str]) -> tuple[float, int, int]:
    """The pod that comes nearest to covering the lack is first, and of several the smallest."""
    distance = sum((left / lacking[name]) ** 2 for name, left in (lacking - tenant.requests).items())
    return distance, tenant.requests["memory"], tenant.requests["cpu"]
