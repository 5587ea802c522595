"""The order in which SCCs are tried."""

from typing import NamedTuple

from pytest_opregress.kube.objects import Object, name_of


class _Weights(NamedTuple):
    privileged: int
    host_ports: int
    host_network: int
    host_volumes: int
    other_volumes: int


_WEIGHTS = _Weights(1_600_000, 800_000, 400_000, 200_000, 100_000)
_WEIGHTS_BEFORE_4_9 = _Weights(1_000_000, 400_000, 200_000, 100_000, 50_000)
_STRATEGIES = {"RunAsAny": 40_000, "MustRunAsNonRoot": 30_000, "MustRunAsRange": 20_000, "MustRunAs": 10_000}
_TRIVIAL_VOLUMES = {"secret", "configMap", "emptyDir", "downwardAPI", "projected", "none"}


def in_trial_order(sccs: list[Object], release: int) -> list[Object]:
    return sorted(sccs, key=lambda scc: (-(scc.get("priority") or 0), points(scc, release), name_of(scc)))


def points(scc: Object, release: int) -> int:
    """How permissive OpenShift takes the SCC to be."""
    weights = _WEIGHTS if release >= 9 else _WEIGHTS_BEFORE_4_9
    return (
        weights.privileged * bool(scc.get("allowPrivilegedContainer"))
        + weights.host_ports * bool(scc.get("allowHostPorts"))
        + weights.host_network * bool(scc.get("allowHostNetwork"))
        + _volume_points(set(scc["volumes"]), weights)
        + _STRATEGIES[scc["runAsUser"]["type"]]
        + _STRATEGIES[scc["seLinuxContext"]["type"]]
        + _capability_points(scc)
    )


def _volume_points(volumes: set[str], weights: _Weights) -> int:
    if volumes & {"hostPath", "*"}:
        return weights.host_volumes
    return weights.other_volumes if volumes - _TRIVIAL_VOLUMES else 0


def _capability_points(scc: Object) -> int:
    allowed = [name.upper() for name in scc.get("allowedCapabilities") or []]
    dropped = [name.upper() for name in scc.get("requiredDropCapabilities") or []]
    total = 5000 + 300 * len(scc.get("defaultAddCapabilities") or [])
    total += 4000 if "*" in allowed or "ALL" in allowed else 10 * len(allowed)
    total -= 3000 if "ALL" in dropped else 50 * len(dropped)
    return min(max(total, 0), 9999)
