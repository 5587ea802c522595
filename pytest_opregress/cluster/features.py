"""The feature gates, the APIs and the DNS domain that a `cluster` block gives to a control plane."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_opregress.errors import HarnessError
from pytest_opregress.programs.versions import Version
from pytest_opregress.scenario.cluster import DEFAULT_DOMAIN, ClusterSpec


class FeatureRefused(HarnessError):
    """This version of Kubernetes does not have a gate or an API that the `cluster` block names under `key`."""

    def __init__(self, key: str, version: Version, why: str) -> None:
        super().__init__(f"{key}: Kubernetes {version} {why}. Correct it, or narrow `kubernetes` to versions that fit")
        self.key = key


@dataclass(frozen=True)
class Features:
    """A `PlaneSpec` holds it."""

    gates: tuple[tuple[str, bool], ...] = ()
    apis: tuple[str, ...] = ()
    dns_domain: str = DEFAULT_DOMAIN

    @classmethod
    def of(cls, spec: ClusterSpec) -> "Features":
        return cls(tuple(sorted(spec.feature_gates.items())), tuple(sorted(set(spec.apis))), spec.dns_domain)

    @property
    def gate_flags(self) -> dict[str, str]:
        """Every program of the control plane gets these."""
        gates = ",".join(f"{name}={str(is_on).lower()}" for name, is_on in self.gates)
        return {"feature-gates": gates} if gates else {}

    def server_flags(self, platforms: Mapping[str, str]) -> dict[str, str]:
        """The platform's own flags for the API server, with these gates and APIs added to its lists."""
        flags = dict(platforms)
        own = self.gate_flags | ({"runtime-config": ",".join(f"{api}=true" for api in self.apis)} if self.apis else {})
        for name, entries in own.items():
            flags[name] = ",".join(filter(None, [flags.get(name), entries]))
        return flags
